"""Rewriting the `.symtab` of a linked program, which lies at the end of its file."""

import struct
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rabbet.system import elf
from rabbet.system.relocatable import Relocatable

_NO_BITS, _LOADED = 8, 2
_SECTION_TABLE_AT = 0x28
_SECTION_HEADER = struct.Struct("<2I4Q2I2Q")


class Symbol(NamedTuple):
    """The fields of an entry."""

    name: bytes
    info: int
    visibility: int
    section: int
    value: int
    size: int


def rewrite_locals(path: str, rewrite: Callable[[list[Symbol]], Iterable[Symbol]]) -> bool:
    """Replace the local symbols, and shorten the file. False if it has no table, or anything refers to the table."""
    with open(path, "r+b") as file:
        content = file.read()
        if content[:6] != elf.MAGIC + b"\x02\x01":
            return False
        program = Relocatable(content)
        if not program.symbol_table or any(section.link == program.symbol_table for section in program.sections):
            return False
        table = program.sections[program.symbol_table]
        strings = program.sections[table.link]
        start = min(table.offset, strings.offset)
        last = {s: bytes(program.content(s)) for s in program.sections if s.offset >= start and s.kind != _NO_BITS}
        if strings is program.section_names or any(section.flags & _LOADED for section in last):
            return False

        names = last[strings]
        entries = elf.FULL_SYMBOL.iter_unpack(last[table])
        symbols = [Symbol(names[at : names.index(0, at)], *fields) for at, *fields in entries]
        locals_ = [symbols[0], *rewrite(symbols[1 : table.info])]
        last[table], last[strings] = _packed([*locals_, *symbols[table.info :]])
        table.info = len(locals_)

        tail = bytearray()
        for section, new in last.items():
            tail += bytes(-(start + len(tail)) % (section.alignment or 1))
            section.offset, section.size = start + len(tail), len(new)
            tail += new
        tail += bytes(-(start + len(tail)) % 8)
        file.seek(_SECTION_TABLE_AT)
        file.write((start + len(tail)).to_bytes(8, "little"))
        file.seek(start)
        file.writelines([tail, *(_SECTION_HEADER.pack(*section.fields()) for section in program.sections)])
        file.truncate()
    return True


def _packed(symbols: Iterable[Symbol]) -> tuple[bytes, bytes]:
    offsets, names, entries = {b"": 0}, bytearray(1), []
    for name, *fields in symbols:
        if name not in offsets:
            offsets[name] = len(names)
            names += name + b"\0"
        entries.append(elf.FULL_SYMBOL.pack(offsets[name], *fields))
    return b"".join(entries), bytes(names)
