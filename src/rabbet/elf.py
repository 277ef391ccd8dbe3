"""The little that builds must read and patch in ELF files.

Every build comes through here, and importing pyelftools takes longer than a whole link.
"""

import struct
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

MAGIC = b"\x7fELF"
HEADER_BYTES = 64
HIDDEN, PROTECTED = 2, 3

_CLASS_64, _LITTLE_ENDIAN = 2, 1
_EXTENDED_INDEX = 0xFFFF
_SHARED_LIBRARY = 3
_GROUP = 17
_LOCAL, _GLOBAL = 0, 1
# The flag SHF_EXCLUDE: its byte in a section's header, and its bit.
_EXCLUDE_OFFSET, _EXCLUDE = 11, 0x80
# Name, binding and type, visibility, section, value and size. Only x86-64 programs are linked.
_SYMBOL, _VISIBILITY_OFFSET, _SECTION_OFFSET = struct.Struct("<IBxH16x"), 5, 6

Image = bytes | bytearray | mmap


class Symbol(NamedTuple):
    name: bytes
    is_strong: bool
    section: int
    offset: int
    """Of its entry in the file."""

    def undefine(self, image: bytearray) -> None:
        image[self.offset + _SECTION_OFFSET : self.offset + _SYMBOL.size] = bytes(_SYMBOL.size - _SECTION_OFFSET)

    def restrict(self, image: bytearray, visibility: int) -> None:
        """Of two visibilities other than the default, the lower number is the stricter."""
        other = image[self.offset + _VISIBILITY_OFFSET]
        image[self.offset + _VISIBILITY_OFFSET] = other & ~3 | min(other & 3 or visibility, visibility)


def is_shared_library(head: bytes) -> bool:
    return head.startswith(MAGIC) and int.from_bytes(head[16:18], "little") == _SHARED_LIBRARY


def find_section(image: Image, name: str) -> slice | None:
    """Where the first section of this name lies in the file."""
    wanted = name.encode() + b"\0"
    return next(
        (place for start, _, place, _ in _sections(image) if image[start : start + len(wanted)] == wanted), None
    )


def global_definitions(image: bytes | bytearray) -> Iterator[Symbol]:
    table, names = find_section(image, ".symtab"), find_section(image, ".strtab")
    if table and names:
        for index, (name, kind, section) in enumerate(_SYMBOL.iter_unpack(image[table])):
            if section and kind >> 4 != _LOCAL:
                start = names.start + name
                spelled = bytes(image[start : image.index(0, start)])
                yield Symbol(spelled, kind >> 4 == _GLOBAL, section, table.start + index * _SYMBOL.size)


def disband_comdats(image: bytearray) -> None:
    """Make plain groups of them, which the linker never discards for another of the same name."""
    for _, kind, place, _ in _sections(image):
        if kind == _GROUP:
            image[place.start] = 0


def discard_groups(image: bytearray, holding: set[int]) -> set[int]:
    """Have the linker leave out each group that holds one of these sections. Returns all of their sections."""
    sections = list(_sections(image))
    groups = (
        {n for (n,) in struct.iter_unpack("<I", image[place][4:])} for _, kind, place, _ in sections if kind == _GROUP
    )
    discarded = {member for group in groups if not group.isdisjoint(holding) for member in group}
    for member in discarded:
        image[sections[member][-1] + _EXCLUDE_OFFSET] |= _EXCLUDE
    return discarded


def _sections(image: Image) -> Iterator[tuple[int, int, slice, int]]:
    """For each section: where its name starts, its type, where it lies, and where its header starts."""
    if image[:4] != MAGIC:
        return
    order = "<" if image[5] == _LITTLE_ENDIAN else ">"
    word = "Q" if image[4] == _CLASS_64 else "I"
    *_, table, entry_size, count, names_index = struct.unpack_from(f"{order}24x3{word}10x3H", image)
    if not table:
        return

    def header(index: int) -> tuple[int, int, int, int, int]:
        fields = struct.unpack_from(f"{order}2I4{word}I", image, table + index * entry_size)
        name_offset, kind, _, _, offset, size, link = fields
        return name_offset, kind, offset, size, link

    # Counts that overflow the file header are kept in section 0.
    *_, extended_count, extended_names_index = header(0)
    names = header(extended_names_index if names_index == _EXTENDED_INDEX else names_index)[2]
    for index in range(count or extended_count):
        name_offset, kind, offset, size, _ = header(index)
        yield names + name_offset, kind, slice(offset, offset + size), table + index * entry_size
