"""Carrying what lld learnt from bitcode over to a link that has none.

In its own LTO, lld reads the bitcode's symbols in their place on the command line, but puts the compiled code last.
Our objects can only come last, so the others are patched to give the same result. lld itself says which definitions
in bitcode have prevailed. The rest follows its source:

- Of the comdats with one signature, the first that is read stays, whatever symbols they hold (the gABI's "Section
  Groups"; `ObjFile::parse` and `BitcodeFile::parse`). Those of compiled code all stay (`compileBitcodeFiles`).
- A symbol has the strictest visibility that any file gives it (the gABI's "Symbol Visibility"; `Symbol::resolve`).
"""

from collections.abc import Iterable, Mapping, Sequence, Set

from rabbet import elf
from rabbet.llvm.linker_symbols import LinkerSymbols
from rabbet.relocatable import EXCLUDED, Relocatable


def patch_objects(
    loaded: Sequence[bytes | LinkerSymbols],
    compiled: Sequence[bytes | bytearray],
    prevailing: Set[bytes],
    unexported: Iterable[bytes],
) -> tuple[list[bytes], list[bytes]]:
    """The native objects among those `loaded`, and the compiled ones."""
    visibilities = dict.fromkeys(unexported, elf.HIDDEN)
    for table in (item for item in loaded if isinstance(item, LinkerSymbols)):
        visibilities |= {name: min(kind, visibilities.get(name, kind)) for name, kind in table.visibilities.items()}

    native, comdat_is_in_bitcode = [], dict[bytes, bool]()
    for item in loaded:
        if isinstance(item, LinkerSymbols):
            for signature in item.comdats:
                comdat_is_in_bitcode.setdefault(signature, True)
        else:
            native.append(_without_losers(Relocatable(item), comdat_is_in_bitcode, prevailing, visibilities))
    return native, [_undisplaceable(Relocatable(code), visibilities) for code in compiled]


def _without_losers(
    file: Relocatable,
    comdat_is_in_bitcode: dict[bytes, bool],
    prevailing: Set[bytes],
    visibilities: Mapping[bytes, int],
) -> bytes:
    lost = (comdat for comdat in file.comdats() if comdat_is_in_bitcode.setdefault(comdat.signature, False))
    discarded = {member for comdat in lost for member in comdat.members}
    for member in discarded:
        file.sections[member].flags |= EXCLUDED
    for symbol in file.symbols(globals_only=True):
        if symbol.is_defined and (symbol.name in prevailing or symbol.section in discarded):
            file.undefine(symbol)
        if symbol.name in visibilities:
            file.restrict(symbol, visibilities[symbol.name])
    return file.to_bytes()


def _undisplaceable(file: Relocatable, visibilities: Mapping[bytes, int]) -> bytes:
    for comdat in file.comdats():
        file.disband(comdat)
    for symbol in file.symbols(globals_only=True) if visibilities else ():
        if symbol.name in visibilities:
            file.restrict(symbol, visibilities[symbol.name])
    return file.to_bytes()
