"""Giving each compile unit a table of lines of its own, in an object that was assembled from llc's text.

`.loc` cannot name a unit, so the assembler writes one table, and llc points every unit at it. DWARF wants one for
each, and a reader that believes so attributes every line to every unit. So the assembler's table is taken apart:

    header  a.c  b.c  a.c        becomes        header  a.c  a.c  |  header  b.c

No row is written by us. llc's `.debug_aranges` tells whose each function is, and `.loc_label` has the assembler
start a sequence there and say where. Each unit gets the whole header, since file numbers are those of the part.
"""

import bisect
import itertools
import re
import struct
from collections.abc import Sequence

from rabbet.layout.emit.listings import COMMENT, DATA
from rabbet.system import elf

LLC_FLAG = "-generate-arange-section"

_ARANGES = re.compile(rf"(?m)^\t\.section\t\.debug_aranges,.*\n(?:(?:{DATA}|\t\.zero\t).*\n)*")
_UNIT_OR_FUNCTION = re.compile(r"\t\.Lcu_begin(\d+)|\t(\.Lfunc_begin\d+)\n")
_LANDMARK = re.compile(
    rf"(?m)^(?:\t{COMMENT}APP\n(?s:.*?)^\t{COMMENT}NO_APP$"
    r"|(?P<section>\t\.section\t.*|\t\.text$)"
    r"|(?P<function>\.Lfunc_begin\d+):"
    r"|(?P<row>\t\.loc\t)"
    r"|\.Lcu_begin(?P<unit>\d+):"
    rf"|(?P<pointer>{DATA}\.Lline_table_start0)(?=\s+{COMMENT} DW_AT_stmt_list))"
)
_STARTS = ".rabbet.line_starts"
_START = struct.Struct("<2Q")  # An offset in the table, and the unit that owns what follows.
# Added to a unit's number in the place of its table's offset. No real addend is that large.
_PLACEHOLDER = 0x7FF00000
_RELOCATION = struct.Struct("<2Qq")
_TABLE_LENGTH = struct.Struct("<I")


def mark_units(assembly: str) -> str:
    """Prepare text that llc wrote with `LLC_FLAG` for `split_by_unit`."""
    if not (aranges := _ARANGES.search(assembly)):
        return assembly
    assembly = assembly[: aranges.start()] + assembly[aranges.end() :]
    if assembly.count("\n.Lcu_begin") < 2:
        return assembly
    marker = _UnitMarker(_owners(aranges[0]))
    marked = _LANDMARK.sub(marker.visit, assembly)
    entries = (f"\t.quad .Lrabbet_lines{n}-.Lline_table_start0, {unit}\n" for n, unit in enumerate(marker.owners))
    return "".join([marked, f'\n\t.section {_STARTS},"e",@progbits\n', *entries])


def _owners(aranges: str) -> dict[str, int]:
    """The unit of each function's label, as `.debug_aranges` lists them."""
    owners, unit = {}, 0
    for number, label in _UNIT_OR_FUNCTION.findall(aranges):
        if label:
            owners[label] = unit
        else:
            unit = int(number)
    return owners


class _UnitMarker:
    """Follows the text, and labels each row at which a section passes to another unit."""

    def __init__(self, listed: dict[str, int]) -> None:
        self.owners: list[int] = []
        """The unit of each label so far."""
        self._listed = listed
        self._last_owner: dict[str, int] = {}
        self._section = ""
        self._unit = 0
        self._described: int | None = None

    def visit(self, found: re.Match[str]) -> str:
        if found["row"] and self._last_owner.get(self._section) != self._unit:
            self._last_owner[self._section] = self._unit
            self.owners.append(self._unit)
            return f"\t.loc_label .Lrabbet_lines{len(self.owners) - 1}\n{found[0]}"
        if found["pointer"] and self._described is not None:
            unit, self._described = self._described, None  # A type unit needs only the header, and keeps the first.
            return f"{found[0]}+{_PLACEHOLDER + unit}"
        if found["section"]:
            self._section = found["section"]
        elif found["function"]:
            # Neighbours of one unit are listed as one range.
            self._unit = self._listed.get(found["function"], self._last_owner.get(self._section, self._unit))
        elif found["unit"]:
            self._described = int(found["unit"])
        return found[0]


def split_by_unit(code: bytes) -> bytes:
    """An object whose text `mark_units` left unmarked stays as it is."""
    if not (starts := elf.find_section(code, _STARTS)):
        return code
    sections = elf.section_table(code)
    numbers = {section.name: number for number, section in enumerate(sections)}
    table = code[sections[numbers[".debug_line"]].place]
    rela = numbers.get(".rela.debug_line")
    relocations = sorted(_RELOCATION.iter_unpack(code[sections[rela].place])) if rela else []
    pointers = _placeholders(code, sections)
    header, sequences = _divide(table, sorted(_START.iter_unpack(code[starts])))

    image, tables, moved = bytearray(code), bytearray(), bytearray()
    for unit, pointer in sorted(pointers.items()):
        start = len(tables)
        for piece in (header, *sequences.get(unit, ())):
            first, last = (bisect.bisect_left(relocations, (end,)) for end in (piece.start, piece.stop))
            for offset, kind, addend in relocations[first:last]:
                moved += _RELOCATION.pack(offset - piece.start + len(tables), kind, addend)
            tables += table[piece]
        _TABLE_LENGTH.pack_into(tables, start, len(tables) - start - _TABLE_LENGTH.size)
        _RELOCATION.pack_into(image, pointer, *_RELOCATION.unpack_from(image, pointer)[:2], start)
    _replace_content(image, numbers[".debug_line"], tables)
    if rela:
        _replace_content(image, rela, moved)
    return bytes(image)


def _placeholders(code: bytes, sections: Sequence[elf.Section]) -> dict[int, int]:
    """For each unit, where in the file the relocation of its DW_AT_stmt_list is."""
    return {
        addend - _PLACEHOLDER: section.place.start + index * _RELOCATION.size
        for section in sections
        if section.name == ".rela.debug_info"
        for index, (_, _, addend) in enumerate(_RELOCATION.iter_unpack(code[section.place]))
        if addend >= _PLACEHOLDER
    }


def _divide(table: bytes, starts: list[tuple[int, int]]) -> tuple[slice, dict[int, list[slice]]]:
    """The header, and each unit's sequences."""
    (version,) = struct.unpack_from("<H", table, 4)
    length_at = 8 if version >= 5 else 6
    header_end = length_at + 4 + struct.unpack_from("<I", table, length_at)[0]
    sequences: dict[int, list[slice]] = {}
    for (start, unit), (stop, _) in itertools.pairwise([*starts, (len(table), 0)]):
        sequences.setdefault(unit, []).append(slice(start, stop))
    return slice(0, header_end), sequences


def _replace_content(image: bytearray, section: int, content: bytearray) -> None:
    """The new content goes to the end of the file, so that nothing else moves."""
    (headers,) = struct.unpack_from("<Q", image, 40)  # e_shoff
    image += bytes(-len(image) % 8)
    struct.pack_into("<2Q", image, headers + 64 * section + 24, len(image), len(content))  # sh_offset, sh_size
    image += content
