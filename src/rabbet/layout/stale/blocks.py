"""Which block of a function's old graph has become which of its new one.

A block whose content occurs once in each is an anchor. From each pair, the match spreads to neighbours that are alike,
which tells apart the many blocks that only jump or return. Then comes a looser idea of content, and so on. What is left
in the end has been edited: it is paired by its place alone.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from rabbet.layout.stale.graph import Fit, Graph


class BlockPairs(NamedTuple):
    """The blocks that two graphs have in common."""

    old_of: dict[int, int]
    """By the new block."""
    alike: set[int]
    """The old blocks that were paired by their content."""

    def fit(self, weights: Sequence[int]) -> Fit:
        """`weights` are the old blocks'."""
        matched = sum(weights[block] for block in self.alike)
        return Fit(matched, sum(weights) - matched)


def pair_blocks(old: Graph, new: Graph) -> BlockPairs:
    matcher, levels = _Matcher(old, new), range(len(old.signatures[0]))
    matcher.pair(0, 0)
    for level in levels:
        matcher.pair_alike(range(len(old.signatures)), range(len(new.signatures)), level, only_unique=True)
        matcher.spread(levels[: level + 1], by_place=False)
    matcher.spread(levels, by_place=True)
    pairs = matcher.old_of
    return BlockPairs(pairs, {a for b, a in pairs.items() if old.signatures[a][-1] == new.signatures[b][-1]})


class _Matcher:
    def __init__(self, old: Graph, new: Graph) -> None:
        self.old_of: dict[int, int] = {}
        self._old, self._new, self._taken = old, new, set[int]()
        self._neighbours = (old.successors, new.successors), (old.predecessors(), new.predecessors())
        self._pending: list[int] = []

    def pair(self, old: int, new: int) -> None:
        self.old_of[new] = old
        self._taken.add(old)
        self._pending.append(new)

    def pair_alike(self, old: Iterable[int], new: Iterable[int], level: int, *, only_unique: bool) -> None:
        """Several that are alike are paired in their order, if there are as many on each side."""
        groups: dict[Hashable, tuple[list[int], list[int]]] = {}
        for side, (graph, blocks) in enumerate(zip((self._old, self._new), self._free(old, new), strict=True)):
            for block in blocks:
                groups.setdefault(graph.signatures[block][level], ([], []))[side].append(block)
        for before, after in groups.values():
            if len(before) == len(after) and (len(before) == 1 or not only_unique):
                for pair in zip(before, after, strict=True):
                    self.pair(*pair)

    def spread(self, levels: Sequence[int], *, by_place: bool) -> None:
        self._pending = sorted(self.old_of)
        for block in self._pending:  # It grows meanwhile.
            for in_old, in_new in self._neighbours:
                before, after = self._free(in_old[self.old_of[block]], in_new[block])
                for level in levels if before and after else ():
                    self.pair_alike(before, after, level, only_unique=False)
            if by_place:
                before, after = self._free(self._old.successors[self.old_of[block]], self._new.successors[block])
                for pair in zip(before, after, strict=True) if len(before) == len(after) else ():
                    self.pair(*pair)

    def _free(self, old: Iterable[int], new: Iterable[int]) -> tuple[list[int], list[int]]:
        before = [block for block in dict.fromkeys(old) if block not in self._taken]
        return before, [block for block in dict.fromkeys(new) if block not in self.old_of]
