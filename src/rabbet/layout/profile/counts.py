"""What a profile says of one function. Plain data."""

from collections import Counter
from typing import NamedTuple, Self, TypeVar

from rabbet.layout.address_map import MappedFunction

T = TypeVar("T")

Key = tuple[str, str]
"""A function's name and fingerprint."""


class ProfiledBlock(NamedTuple):
    """What a profile keeps of a `MappedBlock`."""

    id: int
    size: int
    flags: int
    hash: int = 0
    """Zero in a profile of version 1."""

    @classmethod
    def all_of(cls, function: MappedFunction) -> list[Self]:
        return [cls(block.id, block.size, block.flags, block.hash) for block in function.blocks]


class FunctionCounts(NamedTuple):
    """How often a function's blocks, edges and calls have run."""

    name: str
    fingerprint: str
    blocks: list[ProfiledBlock]
    """In the compiler's order, from the entry on."""
    runs: Counter[int]
    """How often each block was entered."""
    edges: Counter[tuple[int, int]]
    calls: Counter[tuple[int, str]]
    """By the calling block and the callee's name."""

    @classmethod
    def empty(cls, function: MappedFunction) -> Self:
        return cls(function.name, function.fingerprint, ProfiledBlock.all_of(function), Counter(), Counter(), Counter())

    @property
    def key(self) -> Key:
        return self.name, self.fingerprint

    @property
    def heat(self) -> int:
        """The bytes of its code that have been executed, repeats included."""
        return sum(self.runs[block.id] * max(block.size, 1) for block in self.blocks) if self.runs else 0

    def has_blocks_of(self, function: MappedFunction) -> bool:
        return [block[:3] for block in self.blocks] == [(each.id, each.size, each.flags) for each in function.blocks]

    def plus(self, other: Self, weight: float = 1) -> Self:
        def added(mine: Counter[T], theirs: Counter[T]) -> Counter[T]:
            return mine + Counter({key: max(round(count * weight), 1) for key, count in theirs.items() if count > 0})

        runs, edges = added(self.runs, other.runs), added(self.edges, other.edges)
        return self._replace(runs=runs, edges=edges, calls=added(self.calls, other.calls))

    def cleared(self) -> Self:
        return self._replace(runs=Counter(), edges=Counter(), calls=Counter())
