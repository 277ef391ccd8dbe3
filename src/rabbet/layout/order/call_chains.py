"""Ordering functions by their calls. Plain data.

A call earns its weight, fading with the distance to its callee, down to nothing at a page. As for blocks, the two
chains whose merging gains most are merged, again and again. But no chain is cut. So only the calls near its ends can
still earn anything, and the others are forgotten, which keeps the time in step with the program.
"""

import heapq
import itertools
from collections.abc import Sequence

from rabbet.layout.order.ext_tsp import Edge

_NEAR = 4096
_MOST_IN_A_CHAIN = 256


def order_by_calls(sizes: Sequence[int], heats: Sequence[float], edges: Sequence[Edge]) -> list[int]:
    """No size may be zero."""

    def density(chain: list[int]) -> float:
        return sum(heats[piece] for piece in chain) / sum(sizes[piece] for piece in chain)

    chains = sorted(_Chains(sizes, edges).merge_all(), key=lambda chain: (-density(chain), chain[0]))
    return [piece for chain in chains for piece in chain]


class _Chains:
    """A merged chain gets a new number."""

    def __init__(self, sizes: Sequence[int], edges: Sequence[Edge]) -> None:
        self._sizes, self._numbers = sizes, itertools.count(len(sizes))
        self._pieces = {piece: [piece] for piece in range(len(sizes))}
        self._lengths = dict(enumerate(sizes))
        self._chain_of, self._starts = list(range(len(sizes))), [0] * len(sizes)
        self._between: dict[int, dict[int, list[Edge]]] = {piece: {} for piece in self._pieces}
        for edge in (edge for edge in edges if edge.source != edge.target):
            shared = self._between[edge.source].setdefault(edge.target, [])
            shared.append(edge)
            self._between[edge.target][edge.source] = shared
        self._offers: list[tuple[float, int, int]] = []

    def merge_all(self) -> list[list[int]]:
        for one, other in [(a, b) for a, neighbours in self._between.items() for b in neighbours if a < b]:
            self._offer(one, other)
        while self._offers:
            _, first, second = heapq.heappop(self._offers)
            if first in self._pieces and second in self._pieces:
                self._merge(first, second)
        return list(self._pieces.values())

    def _offer(self, one: int, other: int) -> None:
        """Weigh both orders, and forget the calls that are too far in either."""
        gain = gain_reversed = 0.0
        near, ahead, behind = [], self._lengths[one], self._lengths[other]
        for edge in self._between[one][other]:
            source, target, weight, _, offset = edge
            distance = self._starts[target] - self._starts[source] - self._sizes[source] + offset
            sign = 1 if self._chain_of[source] == one else -1
            left, left_reversed = _NEAR - abs(distance + sign * ahead), _NEAR - abs(distance - sign * behind)
            if left > 0 or left_reversed > 0:
                near.append(edge)
                gain += weight * left if left > 0 else 0
                gain_reversed += weight * left_reversed if left_reversed > 0 else 0
        if near:
            self._between[one][other][:] = near
            heapq.heappush(self._offers, min((-gain, one, other), (-gain_reversed, other, one)))
        else:
            del self._between[one][other], self._between[other][one]

    def _merge(self, first: int, second: int) -> None:
        new = next(self._numbers)
        for piece in self._pieces[second]:
            self._starts[piece] += self._lengths[first]
        self._pieces[new] = self._pieces.pop(first) + self._pieces.pop(second)
        self._lengths[new], self._between[new] = self._lengths[first] + self._lengths[second], {}
        for piece in self._pieces[new]:
            self._chain_of[piece] = new
        for old in (first, second):
            for neighbour, edges in self._between.pop(old).items():
                if neighbour not in (first, second):
                    del self._between[neighbour][old]
                    if len(self._pieces[new]) < _MOST_IN_A_CHAIN:
                        self._between[neighbour][new] = self._between[new].setdefault(neighbour, [])
                        self._between[new][neighbour] += edges
        for neighbour in list(self._between[new]):
            self._offer(neighbour, new)
