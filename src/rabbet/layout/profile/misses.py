"""What a profile says of cache misses. Plain data."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from rabbet.arch.machine_blocks import OWN_OPCODES, MappedBlock

LINE_BYTES, MOST_CODE_LINES = 64, 4


class Miss(NamedTuple):
    """An instruction that often waits for memory."""

    function: str
    block: int
    content: int
    """With its ID, this finds the block again in another layout, or after an edit."""
    offset: int
    """From the block's start."""
    times: int
    code_lines: int = 0
    """For a call that waits for its callee's code, how many lines of that. Zero if it waits for data."""

    @classmethod
    def at(cls, function: str, block: MappedBlock, address: int, times: int, code_lines: int) -> Self:
        return cls(function, block.id, block.hash & OWN_OPCODES, address - block.address, times, code_lines)

    @classmethod
    def from_json(cls, found: list[Any]) -> Self:
        function, block, content, offset, times, code_lines = found
        return cls(
            str(function), int(block), int(content), int(offset), int(times), min(int(code_lines), MOST_CODE_LINES)
        )

    @property
    def is_of_code(self) -> bool:
        return self.code_lines > 0

    def block_among(self, blocks: Sequence[MappedBlock]) -> MappedBlock | None:
        alike = [block for block in blocks if block.hash & OWN_OPCODES == self.content]
        return alike[0] if len(alike) == 1 else next((block for block in alike if block.id == self.block), None)


def added_up(weighted: Iterable[tuple[Miss, float]]) -> list[Miss]:
    """Each instruction once, the one with the most misses first."""
    times = Counter[Miss]()
    for miss, weight in weighted:
        times[miss._replace(times=0)] += max(round(miss.times * weight), 1)
    return [miss._replace(times=total) for miss, total in times.most_common()]
