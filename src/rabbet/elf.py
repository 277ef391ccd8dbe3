"""The little that builds must read and patch in ELF files.

Every build comes through here, and importing pyelftools takes longer than a whole link.
"""

import struct
from collections.abc import Collection
from mmap import mmap

MAGIC = b"\x7fELF"
HEADER_BYTES = 64

_CLASS_64, _LITTLE_ENDIAN = 2, 1
_EXTENDED_INDEX = 0xFFFF
_SHARED_LIBRARY = 3
_GLOBAL, _WEAK = 1, 2
# Name, binding and type, visibility, section. Only x86-64 programs are linked.
_SYMBOL, _BINDING_OFFSET = struct.Struct("<IBxH16x"), 4


def is_shared_library(head: bytes) -> bool:
    return head.startswith(MAGIC) and int.from_bytes(head[16:18], "little") == _SHARED_LIBRARY


def weak_definitions(image: bytes | bytearray) -> dict[bytes, int]:
    """An object's weak definitions, and where in the file each one's binding is."""
    table, names = find_section(image, ".symtab"), find_section(image, ".strtab")
    if table is None or names is None or image[4] != _CLASS_64:
        return {}
    found = {}
    for index, (name, kind, section) in enumerate(_SYMBOL.iter_unpack(image[table])):
        if kind >> 4 == _WEAK and section:
            start = names.start + name
            found[bytes(image[start : image.index(0, start)])] = table.start + index * _SYMBOL.size + _BINDING_OFFSET
    return found


def with_strong_definitions(image: bytes | bytearray, names: Collection[bytes]) -> bytes:
    patched = bytearray(image)
    for name, binding in weak_definitions(image).items() if names else ():
        if name in names:
            patched[binding] = _GLOBAL << 4 | patched[binding] & 0xF
    return bytes(patched)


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
