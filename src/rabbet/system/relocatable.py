"""Editing an ELF object of any class and byte order, by the gABI's chapters "Sections" and "Symbol Table"."""

import struct
from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

ADDRESS_SIGNIFICANCE = 0x6FFF4C03
ALLOCATED, EXECUTABLE, MERGED, LINK_ORDER, IN_GROUP, RETAINED, EXCLUDED = 2, 4, 0x10, 0x80, 0x200, 1 << 21, 1 << 31
OS_ABI_OFFSET = 7

_SYMBOLS, _GROUP, _EXTENDED_INDICES = 2, 17, 18
_RELOCATIONS = (4, 9)
_RESERVED_INDICES, _EXTENDED_INDEX = 0xFF00, 0xFFFF
_SECTION_SYMBOL, _GLOBAL, _WEAK, _COMDAT, _HIDDEN = 3, 1, 2, 1, 2


class SectionHeader:
    """A section header whose fields may be changed."""

    def __init__(self, *header: int) -> None:
        self.header = header
        self.name_offset, self.kind, self.flags, self.address, self.offset, self.size = header[:6]
        self.link, self.info, self.alignment, self.entry_size = header[6:]

    def fields(self) -> tuple[int, ...]:
        place = self.address, self.offset, self.size
        return self.name_offset, self.kind, self.flags, *place, self.link, self.info, self.alignment, self.entry_size


class ElfSymbol(NamedTuple):
    """An entry of `.symtab`."""

    number: int
    name: bytes
    """That of its section, for a symbol that stands for one."""
    is_defined: bool
    section: int
    """0 if it is undefined, absolute or common."""
    kind: int
    is_weak: bool
    value: int

    @property
    def is_section(self) -> bool:
        return self.kind == _SECTION_SYMBOL


class Group(NamedTuple):
    """A section group: its `SHT_GROUP` section, its signature and its members' numbers."""

    section: SectionHeader
    signature: bytes
    members: tuple[int, ...]


class Relocatable:
    """An object file in memory. Edits keep the numbers of its sections and symbols."""

    def __init__(self, code: bytes | bytearray) -> None:
        self.image = bytearray(code)
        self._order, self._is_wide = "<" if code[5] == 1 else ">", code[4] == 2
        word = "Q" if self._is_wide else "I"
        self._header = struct.Struct(f"{self._order}2I4{word}2I2{word}")
        *_, self._table, _, count, names = struct.unpack_from(f"{self._order}24x3{word}10x3H", code)
        # Numbers that overflow the file's header are kept in section 0.
        first = SectionHeader(*self._header.unpack_from(code, self._table))
        headers = code[self._table : self._table + self._header.size * (count or first.size)]
        self.sections = [SectionHeader(*header) for header in self._header.iter_unpack(headers)]
        self.section_names = self.sections[first.link if names == _EXTENDED_INDEX else names]
        self._new_names = bytearray()

    def to_bytes(self) -> bytes:
        if self._new_names:
            self.set_content(self.section_names, self.content(self.section_names) + self._new_names)
            self._new_names = bytearray()
        for number, section in enumerate(self.sections):
            if (fields := section.fields()) != section.header:
                self._header.pack_into(self.image, self._table + number * self._header.size, *fields)
        return bytes(self.image)

    def name_of(self, section: SectionHeader) -> bytes:
        """As it was read."""
        return self._string(self.section_names, section.header[0])

    def sections_named(self, prefixes: tuple[bytes, ...]) -> Iterator[tuple[bytes, SectionHeader]]:
        """Those whose names, as they were read, start with any of these."""
        names = self.section_names.offset
        return ((self.name_of(s), s) for s in self.sections if self.image.startswith(prefixes, names + s.header[0]))

    def rename(self, section: SectionHeader, name: bytes) -> None:
        section.name_offset = self.section_names.size + len(self._new_names)
        self._new_names += name + b"\0"

    def content(self, section: SectionHeader) -> bytearray:
        return self.image[section.offset : section.offset + section.size]

    def set_content(self, section: SectionHeader, content: bytes | bytearray) -> None:
        if len(content) > section.size:
            self.image += bytes(-len(self.image) % (section.alignment or 1))
            section.offset = len(self.image)
        section.size = len(content)
        self.image[section.offset : section.offset + section.size] = content

    @cached_property
    def symbol_table(self) -> int:
        """Its section's number. SectionHeader 0 stands for a missing one, and holds no symbols."""
        return next((number for number, section in enumerate(self.sections) if section.kind == _SYMBOLS), 0)

    def symbols(self, *, globals_only: bool = False) -> Iterator[ElfSymbol]:
        table = self.sections[self.symbol_table]
        count = table.size // table.entry_size if self.symbol_table else 0
        return map(self.symbol, range(table.info if globals_only else 0, count))

    def global_names(self) -> list[tuple[bytes, bool]]:
        """Each one's name, and whether it is defined. They are the last symbols, and this is quicker than `symbols`."""
        table = self.sections[self.symbol_table]
        names = bytes(self.content(self.sections[table.link]))
        layout = self._order + ("I2xH16x" if self._is_wide else "I10xH")
        entries = struct.iter_unpack(layout, self.content(table)[table.info * table.entry_size :])
        return [(names[start : names.index(0, start)], bool(section)) for start, section in entries]

    def symbol(self, number: int) -> ElfSymbol:
        entry = self._entry.unpack_from(self.image, self._place_of(number))
        name, kind, index, value = entry if self._is_wide else (entry[0], *entry[2:], entry[1])
        section = index if index < _RESERVED_INDICES else 0
        if index == _EXTENDED_INDEX:
            (section,) = struct.unpack_from(f"{self._order}I", self.image, self._extended_indices.offset + 4 * number)
        if kind & 0xF == _SECTION_SYMBOL:
            return ElfSymbol(number, self.name_of(self.sections[section]), True, section, _SECTION_SYMBOL, False, value)
        names = self.sections[self.sections[self.symbol_table].link]
        return ElfSymbol(number, self._string(names, name), bool(index), section, kind & 0xF, kind >> 4 == _WEAK, value)

    def add_hidden_symbols(self, names: Sequence[bytes], section: int = 0) -> range:
        """At the start of a section with a low number, or else undefined. Returns their numbers."""
        table = self.sections[self.symbol_table]
        strings, first = self.sections[table.link], table.size // table.entry_size
        entries, text = self.content(table), self.content(strings)
        for name in names:
            fields = struct.pack(f"{self._order}2BH", _GLOBAL << 4, _HIDDEN, section)
            entries += struct.pack(f"{self._order}I", len(text))
            entries += fields + bytes(16) if self._is_wide else bytes(8) + fields
            text += name + b"\0"
        self.set_content(table, entries)
        self.set_content(strings, text)
        for indices in (each for each in self.sections if each.kind == _EXTENDED_INDICES):
            self.set_content(indices, self.content(indices) + bytes(4 * len(names)))
        return range(first, first + len(names))

    def undefine(self, symbol: ElfSymbol) -> None:
        start = self._place_of(symbol.number)
        # Its section, its value and its size.
        for offset, size in ((6, 18),) if self._is_wide else ((4, 8), (14, 2)):
            self.image[start + offset : start + offset + size] = bytes(size)

    def make_strong(self, symbol: ElfSymbol, kind: int) -> None:
        self.image[self._place_of(symbol.number) + (4 if self._is_wide else 12)] = _GLOBAL << 4 | kind

    def restrict(self, symbol: ElfSymbol, visibility: int) -> None:
        """Of two visibilities other than the default, the lower number is the stricter."""
        place = self._place_of(symbol.number) + (5 if self._is_wide else 13)
        other = self.image[place]
        self.image[place] = other & ~3 | min(other & 3 or visibility, visibility)

    def uses_of(self, symbols: Container[int]) -> Iterator[tuple[int, int, int]]:
        """Where loaded sections refer to the symbols of these numbers: the symbol, the section and the offset."""
        layout, shift = ("QQ", 32) if self._is_wide else ("II", 8)
        for table in self.sections:
            if table.kind in _RELOCATIONS and self.sections[table.info].flags & ALLOCATED:
                addend = table.entry_size - struct.calcsize(layout)
                for offset, info in struct.iter_unpack(f"{self._order}{layout}{addend}x", self.content(table)):
                    if info >> shift in symbols:
                        yield info >> shift, table.info, offset

    def symbols_used_beyond(self, kinds: Container[int]) -> set[int]:
        """The numbers of those that loaded sections refer to with any other type of relocation. For `Elf64_Rela`."""
        tables = (t for t in self.sections if t.kind in _RELOCATIONS and self.sections[t.info].flags & ALLOCATED)
        infos = (info for table in tables for (info,) in struct.iter_unpack(f"{self._order}8xQ8x", self.content(table)))
        return {info >> 32 for info in infos if info & 0xFFFFFFFF not in kinds}

    def relocations_of(self, section: int) -> Iterator[tuple[int, int, int]]:
        """Each one's offset, type and symbol. For `Elf64_Rela`."""
        table = self._relocation_tables.get(section)
        entries = struct.iter_unpack(f"{self._order}2Q8x", self.content(table)) if table else ()
        return ((offset, info & 0xFFFFFFFF, info >> 32) for offset, info in entries)

    @cached_property
    def _relocation_tables(self) -> dict[int, SectionHeader]:
        return {table.info: table for table in self.sections if table.kind == _RELOCATIONS[0]}

    def comdats(self) -> Iterator[Group]:
        for section in self.sections:
            if section.kind == _GROUP:
                flags, *members = struct.unpack(f"{self._order}{section.size // 4}I", self.content(section))
                if flags & _COMDAT:
                    yield Group(section, self.symbol(section.info).name, tuple(members))

    def disband(self, comdat: Group) -> None:
        """Make a plain group of it, which the linker never discards for another of the same signature."""
        self.image[comdat.section.offset : comdat.section.offset + 4] = bytes(4)

    @cached_property
    def _entry(self) -> struct.Struct:
        """A symbol's name, its binding and type, its section and its value, in the order of its class."""
        return struct.Struct(self._order + ("IBxHQ" if self._is_wide else "II4xBxH"))

    @cached_property
    def _extended_indices(self) -> SectionHeader:
        return next(section for section in self.sections if section.kind == _EXTENDED_INDICES)

    def _place_of(self, symbol: int) -> int:
        table = self.sections[self.symbol_table]
        return table.offset + symbol * table.entry_size

    def _string(self, table: SectionHeader, offset: int) -> bytes:
        return bytes(self.image[table.offset + offset : self.image.index(0, table.offset + offset)])
