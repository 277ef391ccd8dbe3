"""Taking out of one of LTO's inputs the definitions that the linker has taken from elsewhere. Runs in a worker.

The rules are those of `LTO::addRegularLTO` and `IRMover` in LLVM. One that is bound by the one-definition rule stays
for the optimizer to inline. Any other becomes a declaration, though an alias of it keeps the old content.
"""

from collections.abc import Sequence

from rabbet.llvm.context import Context
from rabbet.llvm.module import STRUCTOR_LISTS, Module
from rabbet.llvm.reading import read_module
from rabbet.llvm.values import Function, Global, Kind, Linkage
from rabbet.system.errors import HandOver

_EQUIVALENT = (Linkage.LINKONCE_ODR, Linkage.WEAK_ODR)


def drop_overridden(bitcode: bytes, names: Sequence[str]) -> bytes:
    """Raises HandOver for what only lld's own join does right."""
    with Context(keep_value_names=False) as context:
        module = read_module(context, bitcode)
        overridden = [symbol for symbol in module.find_all(names) if not symbol.is_declaration]
        companions = _locals_in_their_comdats(module, overridden)
        _check_replaceable(overridden)
        _drop_their_structors(module, set(overridden))
        module.drop_from_used_lists({*overridden, *companions})
        for symbol in companions:
            symbol.comdat = 0
        aliased = {alias.base for alias in module.aliases_and_ifuncs()}
        for symbol in overridden:
            _drop(module, symbol, is_aliased=symbol in aliased)
        _delete_unused(module)
        return module.to_bitcode()


def _locals_in_their_comdats(module: Module, overridden: Sequence[Global]) -> list[Global]:
    comdats, lost = {symbol.base.comdat for symbol in overridden} - {0}, set(overridden)
    others = [symbol for symbol in module.globals() if symbol.comdat in comdats and symbol not in lost]
    for symbol in others:
        if symbol.linkage not in Linkage.LOCAL or symbol.kind != Kind.FUNCTION:
            raise HandOver(f"'{symbol.name}' shares a comdat with an overridden definition")
    return others


def _check_replaceable(overridden: Sequence[Global]) -> None:
    for symbol in overridden:
        if symbol.linkage == Linkage.COMMON or symbol.kind == Kind.IFUNC:
            raise HandOver(f"the overridden '{symbol.name}' is a common symbol or an ifunc")
        if symbol.kind == Kind.FUNCTION and Function(symbol).block_addresses():
            raise HandOver(f"the overridden '{symbol.name}' has labels whose addresses are taken")


def _drop_their_structors(module: Module, overridden: set[Global]) -> None:
    for table in module.find_all(STRUCTOR_LISTS):
        rows = table.initializer.elements()
        kept = [row for row in rows if overridden.isdisjoint(row.elements()[2].globals_within())]
        if len(kept) < len(rows):
            module.keep_rows(table, kept)


def _drop(module: Module, symbol: Global, *, is_aliased: bool) -> None:
    if symbol.kind == Kind.ALIAS:
        module.redirect_uses(symbol, symbol.name)
        symbol.linkage = Linkage.INTERNAL
    elif symbol.linkage in _EQUIVALENT and not is_aliased:
        symbol.linkage, symbol.comdat = Linkage.AVAILABLE_EXTERNALLY, 0
    else:
        module.redirect_uses(symbol, symbol.name)
        symbol.make_internal()


def _delete_unused(module: Module) -> None:
    for symbol in module.globals():
        # Another input may use it.
        symbol.linkage = Linkage.UNDROPPABLE.get(symbol.linkage, symbol.linkage)
    module.run_passes("globaldce")
