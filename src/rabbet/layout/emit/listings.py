"""The functions and blocks in llc's assembly text, found through the address map that it writes there.

This holds for any ELF target. They differ only in how a comment starts, and in the names of data directives.
"""

import codecs
import re
from collections.abc import Iterator

from rabbet.arch.machine_blocks import ListedBlock, Listing

COMMENT = "(?:#|//)"
DATA = r"\t\.(?:byte|short|half|[hx]?word|long|quad)\t"

_MAP = "\t.section\t.llvm_bb_addr_map,"
_TIED_MAP = re.compile(
    r'(?P<directive>(?P<before>\t\.section\t\.llvm_bb_addr_map,"\w*",@llvm_bb_addr_map,)("(\\.|[^"\\])*"|[^,\n]+)'
    rf"(?P<rest>.*))(?P<head>(\n({DATA}|\t\.uleb128).*)+?\n{DATA}(?P<label>\.L\w+))"
)
_BLOCK_ENTRY = re.compile(rf"\t\.(?:byte|uleb128|ascii)\s.*{COMMENT} BB id$")
_START = re.compile(r"\t\.uleb128 (\S+?)-")


def with_exact_ties(assembly: str) -> str:
    """Link each address map to the right section (`SHF_LINK_ORDER`), where several have one name.

    llc gives the name, and the assembler takes the first section of that name. So we give a label instead: that of the
    first function in the section.
    """
    labels: dict[str, str] = {}

    def tie(found: re.Match[str]) -> str:
        return found["before"] + labels.setdefault(found["directive"], found["label"]) + found["rest"] + found["head"]

    return _TIED_MAP.sub(tie, assembly)


def read_listings(lines: list[str]) -> list[Listing]:
    """In the order of the object's address map, and with their blocks in its order."""
    labels, listings = dict[str, int](), list[Listing]()
    for number, line in _outside_inline_assembly(lines):
        if line.startswith(".L"):
            labels[line.partition(":")[0]] = number
        elif line.startswith(_MAP):
            listings.append(Listing([], line.removeprefix(_MAP)))
        elif line.endswith(" BB id") and _BLOCK_ENTRY.match(line) and (start := _START.match(lines[number + 1])):
            listings[-1].blocks.append(ListedBlock(_number_in(line), start[1], labels.get(start[1], -1)))
        elif not line.startswith(("\t", "#", "//", " ")) and ":" in line:
            labels[line.partition(":")[0]] = number  # A cluster's first block goes by the cluster's symbol.
    # Functions that share a section, as constructors do, share a map, though others may stand between them here.
    ranks = {section: rank for rank, section in enumerate(dict.fromkeys(each.map_section for each in listings))}
    return sorted(listings, key=lambda listing: ranks[listing.map_section])


def _number_in(line: str) -> int:
    """A ULEB128 number, which llc spells as one byte or as a string."""
    directive, operand = line.split(None, 1)
    if directive != ".ascii":
        return int(operand.split()[0])
    encoded = codecs.escape_decode(operand[1 : operand.rindex('"')].encode())[0]
    return sum((byte & 0x7F) << 7 * at for at, byte in enumerate(encoded))


def _outside_inline_assembly(lines: list[str]) -> Iterator[tuple[int, str]]:
    is_inside = False
    for number, line in enumerate(lines):
        if line.startswith(("\t#", "\t//")):
            marker = line.lstrip("\t#/")
            is_inside = marker == "APP" or (is_inside and marker != "NO_APP")
        if not is_inside:
            yield number, line
