"""From an object that was compiled with stand-ins to one with real lines, checksums and types. See `dwarf.c`."""

import ctypes
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rabbet.debug import directories
from rabbet.debug.buffers import Buffer
from rabbet.debug.line_arguments import restore_arguments
from rabbet.debug.stand_ins import FIRST_STAND_IN, RealValues, number_at
from rabbet.llvm.hacks import source_checksums
from rabbet.runtimes.helpers import load_helper
from rabbet.system.relocatable import Relocatable, SectionHeader

DWARF_HELPER = ("debug/dwarf.c",)

# With the suffix of a promoted local, it is numbered, and made local again, as those are.
_TYPES_SYMBOL = b"debug.types.%d.rabbet.00000.part"
_READ = (b".debug_line", b".rela.debug_line", b".debug_info", b".rela.debug_info", b".debug_abbrev")
# These hold no line, and no offset into the sections that are written anew. `aranges` does, and is mended here.
_OTHER_SECTIONS = b"addr aranges frame gdb_scripts line_str loc loclists ranges rnglists str str_offsets".split()
_STRINGS = (b".debug_str", b".debug_line_str")
_KNOWN = {*_READ, *(b"%s.debug_%s" % (kind, name) for kind in (b"", b".rela") for name in _OTHER_SECTIONS)}
_DEBUG_PREFIXES = (b".debug_", b".rela.debug_", b".rel.debug_", b".crel.debug_", b".zdebug_", b".apple_")
_WIDE_AND_LITTLE_ENDIAN, _COMPRESSED = b"\x02\x01", 0x800
_RELOCATION = struct.Struct("<QIIq")
_HEADER_BYTES = {4: 11, 5: 12}


class Unrestorable(Exception):
    """An object has debug info that cannot be rewritten exactly. Its module must be compiled with real lines."""


class Origin(NamedTuple):
    """Where one cutout of a part comes from."""

    real: RealValues
    number: int
    """That of its module, among those whose cutouts share parts."""
    tokens: bytes
    definitions: bytes = b""
    """From `restore_types`, for its module."""


def restore_types(code: bytes, origin: Origin, helper: bytes) -> tuple[bytes, bytes]:
    """For the object of a module's types. Also gives where in it each of them is defined."""
    file, sections = _open(code)
    if b".debug_info" not in sections:
        raise Unrestorable("its debug info is not valid")
    restored = _restore(file, sections, [origin], helper)
    offsets = [0] * origin.real.shared
    for stand_in, offset in reversed(list(struct.iter_unpack("<2I", restored.places))):
        if (token := number_at(origin.tokens, stand_in) - FIRST_STAND_IN) < len(offsets):
            offsets[token] = offset
    # Other units have only the functions that some local types lie in.
    first = next(filter(None, offsets), 0)
    unit = max(start for start in restored.moved_units.values() if start <= first)
    unit += _HEADER_BYTES[restored.info[unit + 4]]
    file.add_hidden_symbols([_TYPES_SYMBOL % origin.number], file.sections.index(sections[b".debug_info"]))
    return file.to_bytes(), struct.pack(f"<{len(offsets) + 1}I", unit, *offsets)


def restore(code: bytes, origins: Sequence[Origin], helper: bytes) -> bytes:
    """For the object of a part, whose cutouts are given in their order."""
    file, sections = _open(code)
    restore_arguments(file, origins[0].tokens, origins[0].real)
    if b".debug_info" in sections or b".debug_line" in sections:
        _restore(file, sections, origins, helper)
    return file.to_bytes()


class _Sections(ctypes.Structure):
    _fields_ = (
        ("meanings", Buffer),
        ("old", Buffer * len(_READ)),
        ("relocation_type", ctypes.c_uint64),
        ("new", Buffer * len(_READ)),
        ("moved_units", Buffer),
        ("places", Buffer),
    )


class _Restored(NamedTuple):
    info: bytes
    moved_units: dict[int, int]
    places: bytes


def _open(code: bytes) -> tuple[Relocatable, dict[bytes, SectionHeader]]:
    if code[4:6] != _WIDE_AND_LITTLE_ENDIAN:
        raise Unrestorable("its objects are not 64-bit and little-endian")
    file, sections = Relocatable(code), dict[bytes, SectionHeader]()
    for name, section in file.sections_named(_DEBUG_PREFIXES):
        if name not in _KNOWN or name in sections or section.flags & _COMPRESSED:
            raise Unrestorable(f"Rabbet cannot rewrite its section {name.decode(errors='replace')}")
        sections[name] = section
    return file, sections


def _restore(
    file: Relocatable, sections: Mapping[bytes, SectionHeader], origins: Sequence[Origin], helper: bytes
) -> _Restored:
    library, work = load_helper(helper), _Sections()
    old = [bytes(file.content(sections[name])) if name in sections else b"" for name in _READ]
    for root in dict.fromkeys(origin.real.root for origin in origins if origin.real.root.real):
        old[0] = root.in_line_tables(old[0])
        for strings in filter(None, map(sections.get, _STRINGS)):
            file.set_content(strings, root.in_strings(bytes(file.content(strings))))
    work.old[:] = [Buffer.over(content) for content in old]
    # The first is for the offset of the abbreviations.
    work.relocation_type = _RELOCATION.unpack_from(old[3])[1] if old[3] else 0
    with_types = dict.fromkeys(origin.number for origin in origins if origin.definitions)
    names = [_TYPES_SYMBOL % number for number in with_types]
    symbols = dict(zip(with_types, file.add_hidden_symbols(names), strict=True))
    has_worked = all(_add_meanings(work, origin, symbols.get(origin.number, 0), library) for origin in origins)
    has_worked = has_worked and library.restore_dwarf(ctypes.byref(work)) & 1
    work.meanings.take(library)
    lines, *others = (buffer.take(library) for buffer in work.new)
    moved_units, places = dict(struct.iter_unpack("<2I", work.moved_units.take(library))), work.places.take(library)
    if not has_worked:
        raise Unrestorable("its DWARF is of a kind that Rabbet cannot rewrite")

    checksums = [real.checksums for real in dict.fromkeys(origin.real for origin in origins)]
    for name, content in zip(_READ, (source_checksums.restore_in_table(lines, checksums), *others), strict=True):
        if name in sections:
            file.set_content(sections[name], content)
    if ranges := sections.get(b".rela.debug_aranges"):
        file.set_content(ranges, _with_moved_units(file.content(ranges), work.relocation_type, moved_units))
    # A section that has shrunk leaves its old end in the file.
    if directories.MARK in file.image and any(directories.MARK in file.content(each) for each in file.sections):
        raise Unrestorable("more than its debug info names the directory of its sources")
    return _Restored(others[1], moved_units, places)


def _add_meanings(work: _Sections, origin: Origin, symbol: int, library: ctypes.CDLL) -> bool:
    tables = (Buffer.over(each) for each in (origin.tokens, origin.real.pages, origin.real.lines, origin.definitions))
    return bool(library.add_meanings(ctypes.byref(work.meanings), *map(ctypes.byref, tables), symbol) & 1)


def _with_moved_units(relocations: bytearray, offset_type: int, moved: Mapping[int, int]) -> bytes:
    return b"".join(
        _RELOCATION.pack(place, kind, symbol, moved[addend] if kind == offset_type else addend)
        for place, kind, symbol, addend in _RELOCATION.iter_unpack(relocations)
    )
