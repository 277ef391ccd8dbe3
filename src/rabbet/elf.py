"""Finding a section in an ELF file.

Every build comes through here, and importing pyelftools takes longer than a whole link.
"""

import struct
from mmap import mmap

MAGIC = b"\x7fELF"

_CLASS_64, _LITTLE_ENDIAN = 2, 1
_EXTENDED_INDEX = 0xFFFF


def find_section(image: bytes | bytearray | mmap, name: str) -> slice | None:
    """Where the first section of this name lies in the file."""
    if image[:4] != MAGIC:
        return None
    order = "<" if image[5] == _LITTLE_ENDIAN else ">"
    word = "Q" if image[4] == _CLASS_64 else "I"
    *_, table, entry_size, count, names_index = struct.unpack_from(f"{order}24x3{word}10x3H", image)
    if not table:
        return None

    def header(index: int) -> tuple[int, int, int, int]:
        fields = struct.unpack_from(f"{order}2I4{word}I", image, table + index * entry_size)
        name_offset, _, _, _, offset, size, link = fields
        return name_offset, offset, size, link

    # Counts that overflow the file header are kept in section 0.
    _, _, extended_count, extended_names_index = header(0)
    names = header(extended_names_index if names_index == _EXTENDED_INDEX else names_index)[1]
    wanted = name.encode() + b"\0"
    for index in range(count or extended_count):
        name_offset, offset, size, _ = header(index)
        if image[names + name_offset : names + name_offset + len(wanted)] == wanted:
            return slice(offset, offset + size)
    return None
