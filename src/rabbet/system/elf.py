"""The little that builds and the JIT must read and patch in ELF files.

Every build comes through here, and importing pyelftools takes longer than a whole link.
"""

import struct
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from mmap import mmap
from typing import NamedTuple

MAGIC = b"\x7fELF"
HEADER_BYTES = 64
HIDDEN, PROTECTED = 2, 3
UNDEFINED, ABSOLUTE = 0, 0xFFF1

_CLASS_64, _LITTLE_ENDIAN = 2, 1
_RESERVED_INDICES, _EXTENDED_INDEX = 0xFF00, 0xFFFF
_OBJECT, _EXECUTABLE, _SHARED_LIBRARY = 1, 2, 3
_STRUCTOR_SIZE_TAGS, _FLAGS_TAG, _SYMBOLIC = (27, 28), 30, 2
_FUNCTION = 2
_ADDRESS_OFFSET, _PLACE_OFFSET, _LINK_OFFSET, _ALIGNMENT_OFFSET = 16, 24, 40, 48
# The flags SHF_WRITE and SHF_ALLOC: the byte in a section's header, and the bit.
_WRITE_OFFSET, _WRITE, _ALLOC = 8, 1, 2
# Name, binding and type, visibility, section, value and size. Only 64-bit, little-endian programs are linked.
FULL_SYMBOL = struct.Struct("<IBBHQQ")

Image = bytes | bytearray | mmap


class Section(NamedTuple):
    """A section's name, `sh_type`, place in the file and `sh_link`."""

    name: str
    kind: int
    place: slice
    link: int


def is_object(head: bytes) -> bool:
    return head[16] == _OBJECT


def machine_of(head: bytes) -> int:
    return int.from_bytes(head[18:20], "little")


def section_table(image: bytes) -> list[Section]:
    return [
        Section(_name_at(image, name), kind, place, struct.unpack_from("<I", image, header + _LINK_OFFSET)[0])
        for name, kind, place, header in _sections(image)
    ]


def loaded_sizes(image: bytes) -> list[tuple[str, int]]:
    """Of each section that takes memory in a program, by name."""
    loaded = ((name, place) for name, _, place, header in _sections(image) if image[header + _WRITE_OFFSET] & _ALLOC)
    return sorted(
        (_name_at(image, name), place.stop - place.start) for name, place in loaded if place.stop > place.start
    )


def function_symbols(image: bytes) -> Iterator[tuple[str, int, int]]:
    """Name, value and section."""
    return (
        (name, value, section) for name, value, _, kind, section in _entries(image) if kind == _FUNCTION and section
    )


def is_shared_library(head: bytes) -> bool:
    return head.startswith(MAGIC) and int.from_bytes(head[16:18], "little") == _SHARED_LIBRARY


def find_section(image: Image, name: str) -> slice | None:
    """Where the first section of this name lies in the file."""
    found = _section_named(image, name)
    return found[0] if found else None


def undefined_names(image: bytes) -> list[str]:
    return [name for name, _, _, _, section in _entries(image) if name and not section]


def exported_names(library: bytes) -> list[str]:
    return [name for name, _, _, _, section in _entries(library, ".dynsym", ".dynstr") if section]


def imported_names(library: bytes) -> list[str]:
    return [name for name, _, _, _, section in _entries(library, ".dynsym", ".dynstr") if name and not section]


def defined_symbols(image: bytes, *, functions_only: bool = False) -> Iterator[tuple[str, int, int]]:
    """Name, address and size, in a linked file or an object whose sections have addresses. Locals come first."""
    # In a linked file, a symbol's value is its address already.
    starts = [_address_of(image, header) if is_object(image) else 0 for *_, header in _sections(image)]
    for name, value, size, kind, section in _entries(image):
        if name and 0 < section < len(starts) and (kind == _FUNCTION or not functions_only):
            yield name, starts[section] + value, size


def addresses_of(image: bytes, name: str) -> range:
    """Where the first section of this name lies in memory. Empty if there is none."""
    place, header = _section_named(image, name) or (slice(0, 0), 0)
    return range(start := header and _address_of(image, header), start + place.stop - place.start)


def _address_of(image: bytes, header: int) -> int:
    return int.from_bytes(image[header + _ADDRESS_OFFSET : header + _ADDRESS_OFFSET + 8], "little")


def loaded_size(image: bytes) -> int:
    """At least what an object's sections take once they are linked."""
    alignments = (struct.unpack_from("<Q", image, header + _ALIGNMENT_OFFSET)[0] for *_, header in _sections(image))
    return sum(alignments) + sum(place.stop - place.start for _, _, place, _ in _sections(image))


def import_slot(library: Image, name: bytes, jump_slot: int, global_data: int) -> int | None:
    """Where, from its base, a shared library keeps the address of a function that it imports.

    The numbers are the architecture's, for those two types of relocation.
    """
    table, names = find_section(library, ".dynsym"), find_section(library, ".dynstr")
    if not table or not names:
        return None
    starts = (names.start + entry[0] for entry in FULL_SYMBOL.iter_unpack(library[table]))
    index = next((at for at, start in enumerate(starts) if library[start : start + len(name) + 1] == name + b"\0"), 0)
    for section, kind in ((".rela.plt", jump_slot), (".rela.dyn", global_data)):
        if index and (place := find_section(library, section)):
            found = library.rfind(struct.pack("<2Iq", kind, index, 0), place.start, place.stop)
            if found >= 0:
                return int.from_bytes(library[found - 8 : found], "little")
    return None


def set_dynamic_values(image: bytearray, values: Mapping[str, int]) -> None:
    """Change the values of a shared library's absolute symbols."""
    table, names = find_section(image, ".dynsym"), find_section(image, ".dynstr")
    assert table and names
    for index, (name, *fields, section, value, size) in enumerate(FULL_SYMBOL.iter_unpack(image[table])):
        if section == ABSOLUTE:
            value = values.get(_name_at(image, names.start + name), value)
            FULL_SYMBOL.pack_into(image, table.start + index * FULL_SYMBOL.size, name, *fields, section, value, size)


def make_self_reliant(image: bytearray) -> None:
    """Have the loader look a library's symbols up in that library first, and leave its constructors alone."""
    dynamic = find_section(image, ".dynamic")
    assert dynamic
    for index, (tag, value) in enumerate(struct.iter_unpack("<2Q", image[dynamic])):
        value = 0 if tag in _STRUCTOR_SIZE_TAGS else value | _SYMBOLIC if tag == _FLAGS_TAG else value
        struct.pack_into("<2Q", image, dynamic.start + index * 16, tag, value)


def unname_symbols(image: bytearray, within: range) -> None:
    """Debuggers and profilers then pass over them. The loader's own table stays as it is."""
    if table := find_section(image, ".symtab"):
        for index, (*_, value, _) in enumerate(FULL_SYMBOL.iter_unpack(image[table])):
            if value in within:
                struct.pack_into("<I", image, table.start + index * FULL_SYMBOL.size, 0)


def with_renamed_symbols(code: bytes, rename: Callable[[str], str]) -> bytes:
    """For an object. Its strings move to the end of the file, where they can grow."""
    table, (names, header) = find_section(code, ".symtab"), _section_named(code, ".strtab") or (None, 0)
    assert table and names
    image, strings = bytearray(code), bytearray(code[names])
    for place in range(table.start, table.stop, FULL_SYMBOL.size):
        name = _name_at(code, names.start + FULL_SYMBOL.unpack_from(code, place)[0])
        if (renamed := rename(name)) != name:
            struct.pack_into("<I", image, place, len(strings))
            strings += renamed.encode("utf-8", "surrogateescape") + b"\0"
    struct.pack_into("<2Q", image, header + _PLACE_OFFSET, len(image), len(strings))
    return bytes(image + strings)


def fix_address(image: bytearray) -> None:
    """Have the kernel load a position-independent executable at the address that it was linked for."""
    image[16] = _EXECUTABLE


def with_relocatable_stack_maps(image: bytes | bytearray) -> bytes | bytearray:
    """They hold absolute addresses, which the loader must be able to write."""
    name = ".llvm_stackmaps"
    if name.encode() not in image or image[5] != _LITTLE_ENDIAN or not (found := _section_named(image, name)):
        return image
    patched = bytearray(image)
    patched[found[1] + _WRITE_OFFSET] |= _WRITE
    return patched


def _section_named(image: Image, name: str) -> tuple[slice, int] | None:
    wanted = name.encode() + b"\0"
    named = (section for section in _sections(image) if image[section[0] : section[0] + len(wanted)] == wanted)
    return next(((place, header) for _, _, place, header in named), None)


def _entries(
    image: bytes, symbols: str = ".symtab", strings: str = ".strtab"
) -> Iterator[tuple[str, int, int, int, int]]:
    """Each symbol's name, value, size, type and section. A reserved number, such as ABSOLUTE, is negated."""
    table, names = find_section(image, symbols), find_section(image, strings)
    if table and names:
        extended = cache(lambda: memoryview(image[find_section(image, ".symtab_shndx") or slice(0)]).cast("I"))
        for index, (name, kind, _, section, value, size) in enumerate(FULL_SYMBOL.iter_unpack(image[table])):
            if section >= _RESERVED_INDICES:
                section = extended()[index] if section == _EXTENDED_INDEX else -section
            yield _name_at(image, names.start + name), value, size, kind & 0xF, section


def _name_at(image: bytes | bytearray, start: int) -> str:
    return image[start : image.index(0, start)].decode("utf-8", "surrogateescape")


def _sections(image: Image) -> Iterator[tuple[int, int, slice, int]]:
    """For each section: where its name starts, its type, where it lies, and where its header starts."""
    if image[:4] != MAGIC:
        return
    order = "<" if image[5] == _LITTLE_ENDIAN else ">"
    word = "Q" if image[4] == _CLASS_64 else "I"
    *_, table, entry_size, count, names_index = struct.unpack_from(f"{order}24x3{word}10x3H", image)
    if not table:
        return

    header = struct.Struct(f"{order}2I4{word}I").unpack_from
    # Counts that overflow the file header are kept in section 0.
    *_, extended_count, extended_names_index = header(image, table)
    names = header(
        image, table + entry_size * (extended_names_index if names_index == _EXTENDED_INDEX else names_index)
    )[4]
    for start in range(table, table + entry_size * (count or extended_count), entry_size):
        name_offset, kind, _, _, offset, size, _ = header(image, start)
        yield names + name_offset, kind, slice(offset, offset + size), start
