"""The last touches to a part, so that its references bind as they would in the whole module."""

from collections.abc import Sequence

from rabbet.cutter.model import Bindings
from rabbet.llvm.code_uses import is_used_by_data, replace_in_code
from rabbet.llvm.module import COMPILER_USED, Module
from rabbet.llvm.values import Visibility


def bind(module: Module, bindings: Bindings, suffix: str) -> None:
    _bind_locally(module, bindings.locally_bound, suffix)
    aliases = bindings.significant_aliases
    _keep_significant(module, [*aliases, *(_direct(name, suffix) for name in aliases)])


def _keep_significant(module: Module, names: Sequence[str]) -> None:
    """`--icf=safe` folds a function unless an object lists its address, or an alias's, as significant.

    LLVM does not list another part's alias, which is declared `unnamed_addr`. It does list a second declaration, of a
    name that stands for the same symbol.
    """
    seconds = []
    for symbol in module.find_all(names):
        if symbol.is_declaration and not symbol.is_thread_local and not symbol.name.startswith("\1"):
            seconds.append(module.add_declaration(f"\1{symbol.name}", symbol))
    if seconds:
        module.extend_used_list(COMPILER_USED, seconds)


def _direct(name: str, suffix: str) -> str:
    return f"{name}.direct{suffix}"


def _bind_locally(module: Module, names: Sequence[str], suffix: str) -> None:
    """Code reaches these exported definitions through hidden aliases. Data still names the symbols themselves."""
    for symbol in module.find_all(names):
        alias = _direct(symbol.name, suffix)
        if not symbol.is_declaration:
            module.add_hidden_alias(alias, symbol)
            continue
        direct = symbol
        if is_used_by_data(symbol):
            direct = module.declare_like(symbol)
            # Otherwise LLVM would conclude that the two have different addresses.
            direct.mark_unnamed_addr()
            replace_in_code(symbol, direct)
            # Should the optimizer yet move such a use into code, that must not take the symbol for a local one.
            module.redirect_uses(symbol, symbol.name)
        direct.name, direct.visibility = alias, Visibility.HIDDEN
