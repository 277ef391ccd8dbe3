"""Keeping one module's `dso_local` from governing the code of the others that it is joined with. Runs in a worker.

A library's code binds to a `dso_local` function of its own module, but lets the loader choose for another's. And only
if all code reaches an ifunc through a table does the linker export the ifunc itself. Such code gets a second
declaration, of a name that stands for the same symbol.
"""

from collections.abc import Sequence

from rabbet.llvm.code_uses import is_used_by_code, replace_in_code
from rabbet.llvm.module import COMPILER_USED, Module
from rabbet.llvm.reading import locally_bound_functions
from rabbet.llvm.values import Global, Kind, Linkage, Visibility


def keep_references_indirect(modules: Sequence[Module], bitcodes: Sequence[bytes]) -> None:
    bound = [locally_bound_functions(bitcode) for bitcode in bitcodes]
    all_bound = set[str]().union(*bound)
    indirect = (symbol for module in modules for symbol in module.aliases_and_ifuncs())
    ifuncs = [s.name for s in indirect if s.kind == Kind.IFUNC and s.linkage not in Linkage.LOCAL and s.is_dso_local]
    for module, own in zip(modules, bound, strict=True):
        for symbol in module.find_all(ifuncs):
            if symbol.is_declaration and not symbol.is_dso_local and _may_be_preempted(symbol):
                _declare_again(module, symbol)
        named = module.find_all(sorted(all_bound - own)) if module.is_for_library else []
        functions = list(filter(_may_be_preempted, named))
        for symbol in functions:
            _declare_again(module, symbol)
        if functions:
            module.extend_used_list(COMPILER_USED, functions)  # A use keeps their addresses significant.


def keep_exports_replaceable(modules: Sequence[Module]) -> None:
    """For a library that is not to be optimized as by LTO: no module may look into another's exports."""
    odr = (*Linkage.UNDROPPABLE, *Linkage.UNDROPPABLE.values())
    definitions = (symbol for module in modules for symbol in module.globals() if not symbol.is_declaration)
    exports = [
        s.name for s in definitions if s.linkage not in (*Linkage.LOCAL, *odr) and s.visibility == Visibility.DEFAULT
    ]
    for module in modules:
        for symbol in module.find_all(exports):
            if symbol.is_declaration and not symbol.is_thread_local and _may_be_preempted(symbol):
                _declare_again(module, symbol)


def _may_be_preempted(symbol: Global) -> bool:
    is_visible = symbol.linkage not in Linkage.LOCAL and symbol.visibility == Visibility.DEFAULT
    return is_visible and is_used_by_code(symbol) and not symbol.name.startswith("\1")


def _declare_again(module: Module, symbol: Global) -> None:
    second = module.add_declaration(f"\1{symbol.name}", symbol)
    # Otherwise LLVM would conclude that the two have different addresses.
    second.mark_unnamed_addr()
    replace_in_code(symbol, second)
