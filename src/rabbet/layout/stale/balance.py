"""Making estimated counts into a flow, which leaves each block exactly as often as it enters.

LLVM counts only some edges, and gets the others by subtraction. So a thousandth too much on a hot edge would make a
cold path look hot. Each surplus goes to the nearest lack, by more runs forwards or by fewer backwards, along the edges
that change the least in proportion. An edge that has never run is the last resort.
"""

import heapq
from collections.abc import Sequence

from rabbet.layout.stale.graph import Counts, Graph

_FOR_A_COLD_EDGE, _FOR_A_STEP = 1000.0, 1e-3

_Move = tuple[int, int]
"""An edge's number, and +1 or -1."""


def balanced(graph: Graph, counts: Counts) -> Counts:
    """The entry keeps its count. A surplus with nowhere to go, as in an endless loop, stays."""
    network = _Network(graph, counts)
    for node in sorted(range(len(network.surplus)), key=lambda node: -network.surplus[node]):
        while network.surplus[node] > 0 and network.drain(node):
            pass
    runs, flows = [counts.runs[0]] + [0] * (len(graph.successors) - 1), iter(network.flows)
    edges = [[next(flows) for _ in targets] for targets in graph.successors]
    for targets, of_block in zip(graph.successors, edges, strict=True):
        for target, times in zip(targets, of_block, strict=True):
            runs[target] += times
    return Counts(runs, edges)


class _Network:
    """The blocks, and one more node for the caller, to which each block without successors has an edge."""

    def __init__(self, graph: Graph, counts: Counts) -> None:
        caller, exits = len(graph.successors), [block for block, targets in enumerate(graph.successors) if not targets]
        self._ends = [(block, target) for block, targets in enumerate(graph.successors) for target in targets]
        self._ends += ((block, caller) for block in exits)
        self.flows = [*(times for each in counts.edges for times in each), *(counts.runs[block] for block in exits)]
        self.surplus = [counts.runs[0], *[0] * (caller - 1), -counts.runs[0]]
        self._moves: list[list[_Move]] = [[] for _ in self.surplus]
        for edge, (source, target) in enumerate(self._ends):
            self.surplus[source] -= self.flows[edge]
            self.surplus[target] += self.flows[edge]
            self._moves[source].append((edge, 1))
            self._moves[target].append((edge, -1))

    def drain(self, start: int) -> bool:
        """Move some of a node's surplus. False if no lack can be reached."""
        end, path = self._cheapest_path(start)
        amount = min(self.surplus[start], -self.surplus[end], *(self.flows[edge] for edge, sign in path if sign < 0))
        for edge, sign in path:
            self.flows[edge] += sign * amount
        self.surplus[start] -= amount
        self.surplus[end] += amount
        return bool(path)

    def _cheapest_path(self, start: int) -> tuple[int, Sequence[_Move]]:
        amount, reached_by = self.surplus[start], dict[int, _Move]()
        frontier = [(0.0, start, (-1, 0))]
        while frontier:
            cost, node, move = heapq.heappop(frontier)
            if node in reached_by:
                continue
            reached_by[node] = move
            if self.surplus[node] < 0:
                return node, self._path_to(node, start, reached_by)
            for edge, sign in self._moves[node]:
                flow, other = self.flows[edge], self._ends[edge][sign > 0]
                if other not in reached_by and (flow or sign > 0):
                    step = amount / (amount + flow) if flow else _FOR_A_COLD_EDGE
                    heapq.heappush(frontier, (cost + step + _FOR_A_STEP, other, (edge, sign)))
        return start, []

    def _path_to(self, node: int, start: int, reached_by: dict[int, _Move]) -> list[_Move]:
        path = []
        while node != start:
            path.append(move := reached_by[node])
            node = self._ends[move[0]][move[1] < 0]
        return path
