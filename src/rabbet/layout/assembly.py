"""The functions and blocks in `llc`'s assembly for x86-64, found through the address map that it writes there."""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

_MAP = "\t.section\t.llvm_bb_addr_map,"
_TIED_MAP = re.compile(
    r'(?P<directive>(?P<before>\t\.section\t\.llvm_bb_addr_map,"\w*",@llvm_bb_addr_map,)("(\\.|[^"\\])*"|[^,\n]+)'
    r"(?P<rest>.*))(?P<head>(\n\t\.(byte|short|uleb128).*)+\n\t\.quad\t(?P<label>\.L\w+))"
)
_BLOCK_ENTRY = re.compile(r"\t\.(?:byte|uleb128|ascii)\s.*# BB id$")
_START = re.compile(r"\t\.uleb128 (\S+?)-")
_END = re.compile(r"\.LBB_END\d+_\d+:")

INLINE_ASSEMBLY = "#APP"


class Instruction(NamedTuple):
    first_line: int
    last_line: int
    mnemonic: str
    operands: str
    is_tail_call: bool = False


class Listed(NamedTuple):
    """A block."""

    id: int
    label: str
    line: int
    instructions: list[Instruction]


class Listing(NamedTuple):
    """A function."""

    blocks: list[Listed]
    map_section: str
    """The flags and what follows them in its map's directive, which tie a section's fate to the function's."""


def with_exact_ties(assembly: str) -> str:
    """llc ties a map to its function's section by that section's name, and the assembler takes the first of the name.

    A label says which is meant: that of the first function in the section.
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
        elif line.endswith("# BB id") and _BLOCK_ENTRY.match(line) and (start := _START.match(lines[number + 1])):
            listings[-1].blocks.append(Listed(_number_in(line), start[1], labels.get(start[1], -1), []))
        elif not line.startswith(("\t", "#", " ")) and ":" in line:
            labels[line.partition(":")[0]] = number  # A cluster's first block goes by the cluster's symbol.
    # Functions that share a section, as constructors do, share a map, though others may stand between them here.
    ranks = {section: rank for rank, section in enumerate(dict.fromkeys(each.map_section for each in listings))}
    return sorted(listings, key=lambda listing: ranks[listing.map_section])


def read_instructions(lines: list[str], block: Listed) -> None:
    number = block.line + 1
    while not _END.match(line := lines[number]):
        first = number
        if line == f"\t{INLINE_ASSEMBLY}":
            number = lines.index("\t#NO_APP", number)
            block.instructions.append(Instruction(first, number, INLINE_ASSEMBLY, ""))
        elif line.startswith("\t") and line[1:2] not in ".#":
            mnemonic, *operands = line.replace("notrack\t", "").split(None, 1)
            text, is_tail_call = "".join(operands), "# TAILCALL" in line
            quoted = re.match(r'[*(]*"(?:[^"\\]|\\.)*"\S*', text) if '"' in text else None
            operand = quoted[0] if quoted else text.partition("#")[0].strip()
            block.instructions.append(Instruction(first, number, mnemonic, operand, is_tail_call))
        number += 1


def symbol_in(operand: str) -> str:
    """The callee of a direct call."""
    name = re.sub(r"@(PLT|GOTPCREL\(%rip\))$", "", operand.removeprefix("*")).removesuffix("$local")
    if name.startswith('"'):
        return re.sub(r"\\(.)", lambda found: "\n" if found[1] == "n" else found[1], name[1:-1])
    return name.removeprefix(".L") if "$local" in operand else name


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
        if line.startswith("\t#"):
            is_inside = line == f"\t{INLINE_ASSEMBLY}" or (is_inside and line != "\t#NO_APP")
        if not is_inside:
            yield number, line
