"""Ordering a function's blocks by the ext-TSP score, of Newell and Pupyrev. Plain data.

An edge earns its whole weight if its target follows its source directly, and a tenth of that, fading with distance, if
the target is merely near. Each piece starts as a chain of its own. The two chains whose merging gains most are merged,
again and again: one after the other, or one inside the other, cut next to an edge between the two.
"""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

_NEAR_SHARE = 0.1
# In bytes, beyond which nothing is near.
_FORWARD, _BACKWARD = 1024, 640
_LONGEST_CUT_ANYWHERE, _LONGEST_CUT = 4, 64


class Edge(NamedTuple):
    """A jump or a call from one piece to the start of another."""

    source: int
    target: int
    weight: float
    may_fall_through: bool = True
    offset: int = 0
    """The distance from the branch to the end of the source."""


def score(order: Iterable[int], sizes: Sequence[int], edges: Iterable[Edge]) -> float:
    starts, address = {}, 0
    for piece in order:
        starts[piece] = address
        address += sizes[piece]
    total = 0.0
    for source, target, weight, may_fall_through, offset in edges:
        distance = starts[target] - starts[source] - sizes[source] + offset
        if distance == 0 and may_fall_through:
            total += weight
        elif -_BACKWARD < distance < _FORWARD:
            total += weight * _NEAR_SHARE * (1 - distance / (_FORWARD if distance > 0 else -_BACKWARD))
    return total


def best_order(sizes: Sequence[int], heats: Sequence[float], edges: Sequence[Edge]) -> list[int]:
    """No size may be zero. Piece 0 is the entry, and stays first."""
    without_loops = [edge for edge in edges if edge.source != edge.target]
    chains = _Merger(sizes, without_loops).merge_all()

    def rank(chain: list[int]) -> tuple[bool, float, int]:
        density = sum(heats[piece] for piece in chain) / sum(sizes[piece] for piece in chain)
        return chain[0] != 0, -density, chain[0]

    return [piece for chain in sorted(chains, key=rank) for piece in chain]


class _Merger:
    """Merges chains of pieces, always the two that gain the most. A merged chain gets a new number."""

    def __init__(self, sizes: Sequence[int], edges: list[Edge]) -> None:
        self._sizes = sizes
        self._chains = {piece: [piece] for piece in range(len(sizes))}
        self._inner: dict[int, list[Edge]] = {piece: [] for piece in self._chains}
        self._scores = dict.fromkeys(self._chains, 0.0)
        self._between: dict[int, dict[int, list[Edge]]] = {piece: {} for piece in self._chains}
        for edge in edges:
            shared = self._between[edge.source].setdefault(edge.target, [])
            shared.append(edge)
            self._between[edge.target][edge.source] = shared
        # A heap of possible merges. Each starts with an upper bound on its gain, and is worked out only at the top.
        self._offers: list[tuple[float, int, int, list[int]]] = []
        self._numbers = itertools.count(len(sizes))

    def merge_all(self) -> list[list[int]]:
        for first, neighbours in self._between.items():
            for second in neighbours:
                if first < second:
                    self._offer(first, second)
        while self._offers:
            loss, first, second, merged = heapq.heappop(self._offers)
            if first not in self._chains or second not in self._chains:
                continue
            if merged:
                self._merge(first, second, merged, -loss)
            elif (best := self._best_merge(first, second))[0] > 0:
                heapq.heappush(self._offers, (-best[0], first, second, best[1]))
        return list(self._chains.values())

    def _offer(self, first: int, second: int) -> None:
        bound = sum(e.weight * (1 if e.may_fall_through else _NEAR_SHARE) for e in self._between[first][second])
        heapq.heappush(self._offers, (-bound, first, second, []))

    def _merge(self, first: int, second: int, merged: list[int], gain: float) -> None:
        new = next(self._numbers)
        self._chains[new], self._scores[new] = merged, self._scores[first] + self._scores[second] + gain
        self._inner[new] = self._inner.pop(first) + self._inner.pop(second) + self._between[first][second]
        self._between[new] = {}
        for old in (first, second):
            del self._chains[old]
            for neighbour, edges in self._between.pop(old).items():
                if neighbour not in (first, second):
                    del self._between[neighbour][old]
                    self._between[neighbour][new] = self._between[new].setdefault(neighbour, [])
                    self._between[new][neighbour] += edges
        for neighbour in self._between[new]:
            self._offer(neighbour, new)

    def _best_merge(self, first: int, second: int) -> tuple[float, list[int]]:
        between, best = self._between[first][second], (0.0, list[int]())
        has_entry = 0 in (self._chains[first][0], self._chains[second][0])
        for cut, whole in ((first, second), (second, first)):
            for order, is_cut in self._arrangements(self._chains[cut], self._chains[whole], between):
                if order[0] == 0 or not has_entry:
                    # Cutting a chain changes the score of its inner edges too.
                    edges, before = (between + self._inner[cut], self._scores[cut]) if is_cut else (between, 0.0)
                    gain = score(order, self._sizes, edges) - before
                    best = (gain, order) if gain > best[0] + 1e-9 else best
        return best

    def _arrangements(self, cut: list[int], whole: list[int], between: list[Edge]) -> Iterator[tuple[list[int], bool]]:
        yield cut + whole, False
        if len(cut) > _LONGEST_CUT:
            return
        places = set(range(1, len(cut)) if len(cut) <= _LONGEST_CUT_ANYWHERE else ())
        places.update(cut.index(edge.source) + 1 for edge in between if edge.target == whole[0])
        places.update(cut.index(edge.target) for edge in between if edge.source == whole[-1])
        for place in sorted(places - {0, len(cut)}):
            head, tail = cut[:place], cut[place:]
            for order in (head + whole + tail, whole + tail + head, tail + head + whole):
                yield order, True
