"""The symbol table that bitcode carries for linkers, laid out as in LLVM's `IRSymtab.h`.

It is all that lld reads of a module before LTO, and the only place where the name of a comdat can be read.
"""

import struct
from typing import Any

from rabbet.llvm.hacks.bitstream import blob_of
from rabbet.system import elf
from rabbet.toolchain.version import Bitstream

# The version, and the offset and count of the comdats and of the symbols.
_HEADER = struct.Struct("<I16x4I")
# Both start with the offset and size of a name. A comdat has a kind; a symbol the size of its name in IR, and flags.
_COMDAT, _SYMBOL = struct.Struct("<3I"), struct.Struct("<2I4xI4xI")
_NO_DEDUPLICATE = 3
_VISIBILITY, _UNDEFINED, _WEAK, _GLOBAL = 3, 1 << 3, 1 << 4, 1 << 10
_VISIBILITIES = {1: elf.HIDDEN, 2: elf.PROTECTED}


class LinkerSymbols:
    """The comdats and symbols in one file's table."""

    def __init__(self, table: bytes, strings: bytes) -> None:
        def rows(layout: struct.Struct, start: int, count: int) -> list[tuple[Any, ...]]:
            entries = layout.iter_unpack(table[start : start + count * layout.size])
            return [(strings[offset : offset + size], *rest) for offset, size, *rest in entries]

        _, *ranges = _HEADER.unpack_from(table)
        self._comdats: list[tuple[bytes, int]] = rows(_COMDAT, *ranges[:2])
        self._symbols: list[tuple[bytes, int, int]] = rows(_SYMBOL, *ranges[2:])

    def comdats(self) -> list[bytes]:
        """The names of those that the linker deduplicates."""
        return [name for name, kind in self._comdats if kind != _NO_DEDUPLICATE]

    def visibilities(self) -> dict[bytes, int]:
        """The ELF visibility of each symbol, defined or not, that does not have the default."""
        restricted = ((name, flags & _VISIBILITY) for name, _, flags in self._symbols if flags & _GLOBAL)
        return {name: _VISIBILITIES[visibility] for name, visibility in restricted if visibility}

    def strong_references(self) -> set[bytes]:
        """The undefined symbols, less the weak ones. Assembly text can make one weak in an entry of its own."""
        undefined = [(name, flags & _WEAK) for name, _, flags in self._symbols if flags & _UNDEFINED]
        return {name for name, _ in undefined} - {name for name, is_weak in undefined if is_weak}

    def names_in_ir(self) -> list[bytes]:
        """Locals too, in the module's order: functions, and then variables."""
        return [name for name, in_ir, _ in self._symbols if in_ir]

    def names_in_assembly(self) -> set[bytes]:
        """The symbols that module-level assembly defines or uses."""
        return {name for name, in_ir, _ in self._symbols if not in_ir}


def read_linker_symbols(bitcode: bytes) -> LinkerSymbols | None:
    """None if the table is missing, or of another version. Writing the module again makes one."""
    table, strings = blob_of(bitcode, Bitstream.LINKER_SYMBOLS_BLOCK), blob_of(bitcode, Bitstream.STRINGS_BLOCK)
    if table is None or strings is None or int.from_bytes(table[:4], "little") != Bitstream.LINKER_SYMBOLS_VERSION:
        return None
    return LinkerSymbols(table, strings)
