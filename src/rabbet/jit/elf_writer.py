"""Small ELF files: objects that hold stubs and addresses, for lld, and a list of libraries, for the loader.

An assembler would take longer than the link, and could not spell every name that a symbol may have.
"""

import os
import struct
from collections.abc import Sequence
from typing import NamedTuple

from rabbet import arch
from rabbet.llvm.values import Visibility
from rabbet.system import elf

MOST_SECTIONS = 60_000
WRITABLE, LOADED, EXECUTABLE = 1, 2, 4

_PROGRAM_BITS, _SYMBOLS, _STRINGS, _RELOCATIONS, _GROUP = 1, 2, 3, 4, 17
_IS_COMDAT = b"\1\0\0\0"
_GLOBAL, _WEAK, _FUNCTION = 1 << 4, 2 << 4, 2
_VISIBILITIES = {Visibility.DEFAULT: 0, Visibility.HIDDEN: elf.HIDDEN, Visibility.PROTECTED: elf.PROTECTED}
_HEADER = struct.Struct("<16s2HI3QI6H")
_SECTION = struct.Struct("<2I4Q2I2Q")
_RELOCATION = struct.Struct("<Q2Iq")
_SEGMENT = struct.Struct("<2I6Q")
_ALIGNMENT = 16
_SHARED_LIBRARY, _READ_AND_WRITE = 3, 6
_LOAD, _DYNAMIC, _STACK = 1, 2, 0x6474E551
_NEEDED, _STRTAB, _SYMTAB = 1, 5, 6


class ObjectSymbol(NamedTuple):
    """A global or weak symbol of an object that is to be written."""

    name: str
    section: int = elf.UNDEFINED
    """Sections are numbered from 1."""
    value: int = 0
    is_weak: bool = False
    visibility: int = Visibility.DEFAULT
    function_size: int = 0


class Relocation(NamedTuple):
    """An `Elf64_Rela`, with its symbol given by name."""

    offset: int
    kind: int
    symbol: str
    addend: int = 0


class ObjectSection(NamedTuple):
    """A section of type `SHT_PROGBITS`, with its relocations."""

    name: str
    flags: int
    content: bytes
    relocations: Sequence[Relocation] = ()


def write_object(
    sections: Sequence[ObjectSection], symbols: Sequence[ObjectSymbol], comdats: Sequence[str] = ()
) -> bytes:
    """`comdats` name symbols. Each is an empty group, which makes the linker discard later ones of that name."""
    strings = bytearray(1)

    def spelled(name: str) -> int:
        start = len(strings)
        strings.extend(name.encode("utf-8", "surrogateescape") + b"\0")
        return start

    numbers = {symbol.name: number for number, symbol in enumerate(symbols, 1)}
    table = [bytes(elf.FULL_SYMBOL.size)]
    for name, section, value, is_weak, visibility, size in symbols:
        kind = (_WEAK if is_weak else _GLOBAL) | (_FUNCTION if size else 0)
        table.append(elf.FULL_SYMBOL.pack(spelled(name), kind, _VISIBILITIES[visibility], section, value, size))

    # Each section's name, type, flags, content, sh_link, sh_info and sh_entsize.
    entries = [(spelled(name), _PROGRAM_BITS, flags, content, 0, 0, 0) for name, flags, content, _ in sections]
    table_number = len(entries) + 1
    entries.append((spelled(".symtab"), _SYMBOLS, 0, b"".join(table), table_number + 1, 1, elf.FULL_SYMBOL.size))
    later = [(spelled(".note.GNU-stack"), _PROGRAM_BITS, 0, b"", 0, 0, 0)]
    for number, (name, _, _, relocations) in enumerate(sections, 1):
        packed = b"".join(_RELOCATION.pack(at, kind, numbers[to], addend) for at, kind, to, addend in relocations)
        later.append((spelled(f".rela{name}"), _RELOCATIONS, 0, packed, table_number, number, _RELOCATION.size))
    group = spelled(".group")
    later += [(group, _GROUP, 0, _IS_COMDAT, table_number, numbers[name], len(_IS_COMDAT)) for name in comdats]
    entries += [(spelled(".strtab"), _STRINGS, 0, bytes(strings), 0, 0, 0), *later]

    body, headers = bytearray(_HEADER.size), [bytes(_SECTION.size)]
    for start, kind, flags, content, link, info, entry_size in entries:
        alignment = _ALIGNMENT if flags & EXECUTABLE else 8
        headers.append(_SECTION.pack(start, kind, flags, 0, len(body), len(content), link, info, alignment, entry_size))
        body += content + bytes(-len(content) % _ALIGNMENT)
    layout = (len(body), 0, _HEADER.size, 0, 0, _SECTION.size, len(headers), table_number + 1)
    _HEADER.pack_into(body, 0, elf.MAGIC + b"\2\1\1", 1, arch.host().elf_machine, 1, 0, 0, *layout)
    return b"".join([body, *headers])


def write_dependent_library(needed: Sequence[str]) -> bytes:
    """An empty library that depends on these paths. A linker would write their sonames instead."""
    start = _HEADER.size + 3 * _SEGMENT.size
    symbols = start + 16 * (len(needed) + 3)
    entries, strings = [(_SYMTAB, symbols), (_STRTAB, symbols + elf.FULL_SYMBOL.size)], b"\0"
    for path in needed:
        entries.append((_NEEDED, len(strings)))
        strings += os.fsencode(path) + b"\0"
    dynamic = b"".join(struct.pack("<2Q", *entry) for entry in (*entries, (0, 0)))
    body = dynamic + bytes(elf.FULL_SYMBOL.size) + strings
    page = arch.host().largest_page
    segments = ((_LOAD, 0, start + len(body), page), (_DYNAMIC, start, len(dynamic), 8), (_STACK, 0, 0, 0))
    table = (_SEGMENT.pack(kind, _READ_AND_WRITE, at, at, at, size, size, align) for kind, at, size, align in segments)
    layout = (_HEADER.size, 0, 0, _HEADER.size, _SEGMENT.size, len(segments), 0, 0, 0)
    header = _HEADER.pack(elf.MAGIC + b"\2\1\1", _SHARED_LIBRARY, arch.host().elf_machine, 1, 0, *layout)
    return b"".join([header, *table, body])
