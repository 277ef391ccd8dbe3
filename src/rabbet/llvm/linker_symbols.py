"""The symbol table that bitcode carries for linkers, laid out as in LLVM's `IRSymtab.h`.

It is all that lld reads of a module before LTO, and the only place where the name of a comdat can be read.
"""

import struct
from typing import NamedTuple

from rabbet import elf
from rabbet.llvm.bitstream import blob_of
from rabbet.toolchain.version import Bitstream

# The version, and the offset and count of the comdats and of the symbols.
_HEADER = struct.Struct("<I16x4I")
# The offset and size of a name; and a comdat's kind, or a symbol's flags.
_COMDAT, _SYMBOL = struct.Struct("<3I"), struct.Struct("<2I12xI")
_NO_DEDUPLICATE, _GLOBAL = 3, 1 << 10
_VISIBILITIES = {1: elf.HIDDEN, 2: elf.PROTECTED}


class LinkerSymbols(NamedTuple):
    comdats: list[bytes]
    """Those of which a link keeps one copy."""
    visibilities: dict[bytes, int]
    """Of the symbols, defined or not, that do not have the default. As ELF numbers them."""
    names: list[bytes]
    """Of all symbols, locals too, in the module's order: functions, and then variables."""


def read_linker_symbols(bitcode: bytes) -> LinkerSymbols | None:
    """None if the table is missing, or of another version. Writing the module again makes one."""
    table, strings = blob_of(bitcode, Bitstream.LINKER_SYMBOLS_BLOCK), blob_of(bitcode, Bitstream.STRINGS_BLOCK)
    if table is None or strings is None or int.from_bytes(table[:4], "little") != Bitstream.LINKER_SYMBOLS_VERSION:
        return None

    def rows(layout: struct.Struct, start: int, count: int) -> list[tuple[bytes, int]]:
        entries = layout.iter_unpack(table[start : start + count * layout.size])
        return [(strings[offset : offset + size], value) for offset, size, value in entries]

    _, *ranges = _HEADER.unpack_from(table)
    symbols = rows(_SYMBOL, *ranges[2:])
    return LinkerSymbols(
        [name for name, kind in rows(_COMDAT, *ranges[:2]) if kind != _NO_DEDUPLICATE],
        {name: _VISIBILITIES[flags & 3] for name, flags in symbols if flags & 3 and flags & _GLOBAL},
        [name for name, _ in symbols],
    )
