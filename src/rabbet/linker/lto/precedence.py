"""Carrying what lld learnt from bitcode over to a link that has none.

In its own LTO, lld reads the bitcode's symbols in their place on the command line, but puts the compiled code last.
Our objects can only come last, so the others are patched to give the same result. lld itself says which definitions
in bitcode have prevailed. The rest follows its source:

- Of the comdats with one signature, the first that is read stays, whatever symbols they hold (the gABI's "Section
  Groups"; `ObjFile::parse` and `BitcodeFile::parse`). Those of compiled code all stay (`compileBitcodeFiles`).
- A symbol has the strictest visibility that any file gives it (the gABI's "Symbol Visibility"; `Symbol::resolve`).
- A reference is weak only if all are, even those that the optimizer deletes (`Symbol::resolve`). That decides whether
  `--as-needed` keeps a library.
"""

from collections.abc import Iterable, Sequence, Set

from rabbet.llvm.hacks.linker_symbols import LinkerSymbols
from rabbet.system import elf
from rabbet.system.relocatable import EXCLUDED, ElfSymbol, Relocatable


def patch_objects(
    loaded: Sequence[bytes | LinkerSymbols],
    compiled: Sequence[bytes | bytearray],
    prevailing: Set[bytes],
    unexported: Iterable[bytes],
) -> tuple[list[bytes], list[bytes]]:
    """The native objects among those `loaded`, and the compiled ones."""
    facts = _BitcodeFacts([item for item in loaded if isinstance(item, LinkerSymbols)], prevailing, unexported)
    native = []
    for item in loaded:
        if isinstance(item, LinkerSymbols):
            facts.meet_bitcode(item)
        else:
            native.append(facts.without_losers(Relocatable(item)))
    return native, [facts.keep_comdats(Relocatable(code)) for code in compiled]


class _BitcodeFacts:
    """What the bitcode's symbol tables have told lld, to be written into the native objects."""

    def __init__(self, tables: Sequence[LinkerSymbols], prevailing: Set[bytes], unexported: Iterable[bytes]) -> None:
        self._prevailing = prevailing
        self._strong = {name for table in tables for name in table.strong_references()}
        self._weak_and_strong = self._strong & {name for table in tables for name in table.weak_symbols()}
        self._visibilities = dict.fromkeys(unexported, elf.HIDDEN)
        for name, visibility in (pair for table in tables for pair in table.visibilities().items()):
            self._visibilities[name] = min(visibility, self._visibilities.get(name, visibility))
        self._names_in_bitcode = {name for table in tables for name in (*table.comdats(), *table.names_in_ir())}
        self._comdat_is_in_bitcode: dict[bytes, bool] = {}

    def meet_bitcode(self, table: LinkerSymbols) -> None:
        for signature in table.comdats():
            self._comdat_is_in_bitcode.setdefault(signature, True)

    def without_losers(self, file: Relocatable) -> bytes:
        lost = (comdat for comdat in file.comdats() if self._comdat_is_in_bitcode.setdefault(comdat.signature, False))
        discarded = {member for comdat in lost for member in comdat.members}
        for member in discarded:
            file.sections[member].flags |= EXCLUDED
        for symbol in file.symbols(globals_only=True):
            if symbol.is_defined and (symbol.name in self._prevailing or symbol.section in discarded):
                file.undefine(symbol)
            self._qualify(file, symbol)
        return file.to_bytes()

    def keep_comdats(self, file: Relocatable) -> bytes:
        for comdat in file.comdats():
            # One that has been added since, as by instrumentation, competes as usual.
            if comdat.signature in self._names_in_bitcode:
                file.disband(comdat)
        for number, (name, is_defined) in enumerate(file.global_names(), file.sections[file.symbol_table].info):
            if name in self._visibilities or (not is_defined and name in self._weak_and_strong):
                self._qualify(file, file.symbol(number))
        return file.to_bytes()

    def _qualify(self, file: Relocatable, symbol: ElfSymbol) -> None:
        if symbol.name in self._visibilities:
            file.restrict(symbol, self._visibilities[symbol.name])
        if symbol.is_weak and not symbol.is_defined and symbol.name in self._strong:
            file.make_strong(symbol, symbol.kind)
