"""The symbol table that bitcode carries for linkers, laid out as in LLVM's `IRSymtab.h`.

It is all that lld reads of a module before LTO, and the only place where the name of a comdat can be read.
"""

import struct
from typing import Any

from rabbet.llvm.hacks.bitstream import MAGIC, blob_of
from rabbet.system import elf
from rabbet.toolchain.version import RELEASES, Bitstream

# The version, the offset and count of the comdats and of the symbols, and the offset and size of the source's name.
_HEADER = struct.Struct("<I16x4I16x2I")
# Both start with the offset and size of a name. A comdat has a kind; a symbol the size of its name in IR, and flags.
_COMDAT, _SYMBOL = struct.Struct("<3I"), struct.Struct("<2I4xI4xI")
_VERSIONS = {release.linker_symbols for release in RELEASES.values()}
_NO_DEDUPLICATE = 3
_VISIBILITY, _UNDEFINED, _WEAK, _USED, _GLOBAL, _FORMAT_SPECIFIC = 3, 1 << 3, 1 << 4, 1 << 7, 1 << 10, 1 << 11
_MODULE_BLOCK = 8
# A module block with the record "version 2", and in it a summary block with the record "version 1".
_EMPTY_THIN_MODULE = struct.pack(
    "<7I",
    1 | 8 << 2 | 3 << 10,
    5,
    3 | 1 << 3 | 1 << 9 | 2 << 15 | 1 << 21 | 20 << 24,
    4,
    1,
    3 | 10 << 4 | 1 << 10 | 1 << 16,
    0,
)
_VISIBILITIES = {1: elf.HIDDEN, 2: elf.PROTECTED}


class LinkerSymbols:
    """The comdats and symbols in one file's table."""

    def __init__(self, table: bytes, strings: bytes) -> None:
        def rows(layout: struct.Struct, start: int, count: int) -> list[tuple[Any, ...]]:
            entries = layout.iter_unpack(table[start : start + count * layout.size])
            return [(strings[offset : offset + size], *rest) for offset, size, *rest in entries]

        _, *ranges, name_offset, name_size = _HEADER.unpack_from(table)
        self.source_filename = strings[name_offset : name_offset + name_size]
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

    def weak_symbols(self) -> list[bytes]:
        return [name for name, _, flags in self._symbols if flags & _WEAK]

    def definitions(self) -> list[str]:
        """Those that the linker resolves."""
        relevant = _GLOBAL | _FORMAT_SPECIFIC | _UNDEFINED
        return [_in_ir(name) for name, _, flags in self._symbols if flags & relevant == _GLOBAL]

    def marked_used(self) -> list[str]:
        """LTO keeps these, whatever the linker says."""
        return [_in_ir(name) for name, _, flags in self._symbols if flags & _USED]

    def names_in_ir(self) -> list[bytes]:
        """Locals too, in the module's order: functions, and then variables."""
        return [name for name, in_ir, _ in self._symbols if in_ir]

    def names_in_assembly(self) -> set[bytes]:
        """The symbols that module-level assembly defines or uses."""
        return {name for name, in_ir, _ in self._symbols if not in_ir}


def read_linker_symbols(bitcode: bytes) -> LinkerSymbols | None:
    """None if the table is missing, or of another version. Writing the module again makes one."""
    table, strings = blob_of(bitcode, Bitstream.LINKER_SYMBOLS_BLOCK), blob_of(bitcode, Bitstream.STRINGS_BLOCK)
    if table is None or strings is None or int.from_bytes(table[:4], "little") not in _VERSIONS:
        return None
    return LinkerSymbols(table, strings)


def without_module(bitcode: bytes) -> bytes | None:
    """A file that has the same symbols for lld, but nothing to load. None unless it has one module, and the table.

    lld reads the table in place of the module, and LTO opens a thin module no further than its summary. So an empty one
    will do. If another build of LLVM wrote the table, lld makes a new one from the module, and fails on this one.
    """
    blocks = _top_level_blocks(bitcode)
    tables = [block for number, block in blocks if number in (Bitstream.LINKER_SYMBOLS_BLOCK, Bitstream.STRINGS_BLOCK)]
    if len(tables) != 2 or sum(number == _MODULE_BLOCK for number, _ in blocks) != 1:
        return None
    return b"".join([MAGIC, _EMPTY_THIN_MODULE, *(bitcode[block] for block in tables)])


def _in_ir(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def _top_level_blocks(bitcode: bytes) -> list[tuple[int, slice]]:
    """The number of each, and its place, header included."""
    blocks, start = [], len(MAGIC)
    while bitcode.startswith(MAGIC) and start + 8 <= len(bitcode):
        header, words = struct.unpack_from("<2I", bitcode, start)
        blocks.append((header >> 2 & 0xFF, slice(start, start := start + 8 + 4 * words)))
    return blocks
