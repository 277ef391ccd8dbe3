"""The names that the loader has looked up for a shared library: those by which a program could interpose on it.

They are read from the library's dynamic section in this process, since its file may be stripped, or gone.
"""

import ctypes
import struct
from typing import NamedTuple

from rabbet import arch
from rabbet.system import elf

_PLTRELSZ, _STRTAB, _SYMTAB, _RELA, _RELASZ, _JMPREL, _RELACOUNT = 2, 5, 6, 7, 8, 23, 0x6FFFFFF9
_SYMBOLIC, _FLAGS, _SYMBOLIC_FLAG = 16, 30, 2
_DYNAMIC_ENTRY, _RELOCATION = struct.Struct("<2Q"), struct.Struct("<8x2I8x")
_THREAD_LOCAL = 6


class Reference(NamedTuple):
    """How a library's dynamic relocations use a name."""

    is_only_called: bool
    is_thread_local: bool
    size: int
    """Zero unless the library has a definition too."""


def references_of(dynamic_section: int, shift: int) -> dict[str, Reference]:
    """`shift` is the library's load bias."""
    tags: dict[int, int] = {}
    while 0 not in tags:
        tag, tags[tag] = _DYNAMIC_ENTRY.unpack(ctypes.string_at(dynamic_section, _DYNAMIC_ENTRY.size))
        dynamic_section += _DYNAMIC_ENTRY.size

    def address(tag: int) -> int:
        """glibc adds the bias in place, unless the section is read-only."""
        return tags[tag] + shift if tags[tag] < shift else tags[tag]

    kinds: dict[int, set[int]] = {}
    # Relative relocations come first, are by far the most, and name nothing.
    for table, size, skipped in ((_RELA, _RELASZ, tags.get(_RELACOUNT, 0) * _RELOCATION.size), (_JMPREL, _PLTRELSZ, 0)):
        if table in tags:
            entries = ctypes.string_at(address(table) + skipped, tags[size] - skipped)
            for kind, index in _RELOCATION.iter_unpack(entries):
                kinds.setdefault(index, set()).add(kind)

    is_symbolic = _SYMBOLIC in tags or tags.get(_FLAGS, 0) & _SYMBOLIC_FLAG
    references, only_calls = {}, {arch.host().relocations.jump_slot}
    for index, found in kinds.items():
        entry = ctypes.string_at(address(_SYMTAB) + index * elf.FULL_SYMBOL.size, elf.FULL_SYMBOL.size)
        start, info, other, section, _, size = elf.FULL_SYMBOL.unpack(entry)
        binds_to_itself = section and (is_symbolic or other & 3 == elf.PROTECTED)
        if start and not binds_to_itself:
            name = ctypes.string_at(address(_STRTAB) + start).decode("utf-8", "surrogateescape")
            references[name] = Reference(found == only_calls, info & 0xF == _THREAD_LOCAL, size if section else 0)
    return references
