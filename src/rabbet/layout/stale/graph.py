"""A function's control flow and its counts, as matching sees them."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple


class Graph(NamedTuple):
    """Each list has an item for each block. They are in the order of the source, from the entry on."""

    signatures: Sequence[Sequence[Hashable]]
    """Digests of the block's content, from the strictest to the loosest."""
    successors: Sequence[Sequence[int]]
    """One may occur several times, as in a `switch`."""

    def predecessors(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.successors]
        for block, targets in enumerate(self.successors):
            for target in targets:
                found[target].append(block)
        return found


class Counts(NamedTuple):
    """How often each block of a graph has run, and each of its edges."""

    runs: list[int]
    edges: list[list[int]]
    """In the shape of `Graph.successors`."""


class Fit(NamedTuple):
    """What has become of a profile's counts. Each is weighed by the size of its block."""

    matched: int = 0
    """In blocks that were found again by their content."""
    inferred: int = 0
    """In other blocks of the functions that were found again."""
    lost: int = 0

    def plus(self, other: "Fit") -> "Fit":
        return Fit(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def __str__(self) -> str:
        return ", ".join(f"{part / max(sum(self), 1):.1%} {name}" for name, part in self._asdict().items())


def forward_order(successors: Sequence[Sequence[int]]) -> list[int]:
    """Reverse postorder. Landing pads in machine code have no edge, so any block may be a root."""
    finished, seen = [], set[int]()
    for root in range(len(successors)):
        path = [] if root in seen else [(root, iter(successors[root]))]
        seen.add(root)
        while path:
            if (block := next((each for each in path[-1][1] if each not in seen), None)) is None:
                finished.append(path.pop()[0])
            else:
                seen.add(block)
                path.append((block, iter(successors[block])))
    return finished[::-1]
