"""Machine basic blocks and their counters, as plain data. `layout/` shares these with each architecture's folder."""

import enum
from typing import Any, NamedTuple

RETURNS, TAIL_CALLS, LANDING_PAD, FALLS_THROUGH, JUMPS_INDIRECTLY = (1 << bit for bit in range(5))
"""A block's flags in LLVM's address map."""

OWN_OPCODES, NEIGHBOURS_OPCODES = 0xFFFF << 16, 0xFFFF << 48
"""The bits of a block's hash that stay the same while the code does."""

COUNTERS_LABEL, COUNTER_BYTES = ".Lrabbet_counters", 8


class MappedBlock(NamedTuple):
    """A block, as the address map describes it."""

    id: int
    address: int
    size: int
    flags: int
    call_ends: tuple[int, ...]
    """The return address of each call."""
    successors: dict[int, float]
    """The compiler's estimate of each one's probability, by its ID."""
    hash: int = 0
    """LLVM's: see `OWN_OPCODES`. The maps of Rabbet's first release have none."""


class ListedBlock(NamedTuple):
    """A block in llc's assembly text."""

    id: int
    label: str
    line: int
    """The index of the label's line."""


class Listing(NamedTuple):
    """A function in llc's assembly text."""

    blocks: list[ListedBlock]
    map_section: str
    """The `.section` operands of its address map, behind the name. They keep a section only if the function is kept."""


class Step(enum.IntEnum):
    """What happens to the runs that pass through a block, in order. These numbers are stored in profiles.

    A step is stored as a list of its kind and its operands.
    """

    ENTRY = 0
    """[counter]: the number that stands for this function's address in the table of indirect calls."""
    START = 1
    """[counter] of the runs that have entered the block."""
    COUNT = 2
    """[counter] of the runs that have come this far."""
    JUMP = 3
    """[block], or if it is conditional [block, counter of the runs that have not jumped]."""
    CALL = 4
    """[callee], or for a conditional tail call [callee, counter of the runs that have not called]."""
    INDIRECT_JUMP = 5
    """[block, counter of the runs that went there], once for each target."""
    INDIRECT_CALL = 6
    """[counter]: the number that stands for this call's address in that table."""
    RARE_JUMP = 7
    """[block, counter of the runs that have jumped]."""


Steps = list[list[Any]]
"""Those of one block."""


class CountedPart:
    """A part's assembly text, while counters are added to it. `layout/profile/counters.py` reads its tables."""

    def __init__(self, lines: list[str]) -> None:
        self.lines, self.counters = lines, 0
        """New code is joined to an existing line, so that no index changes."""
        self.tables: list[str] = []
        """Lines to append."""

    def new_counter(self) -> int:
        self.counters += 1
        return self.counters - 1

    def address_of(self, counter: int) -> str:
        return f"{COUNTERS_LABEL}+{COUNTER_BYTES * counter}"
