"""Counts for a changed function, from those of the blocks that it still has.

An edge between two such blocks keeps its count. The rest of a block's runs is shared out among its other edges, by how
likely each seems and by how much is still missing where it leads. So a new check that leads to an old, cold error path
gets nothing, and a loop whose body has changed still turns as often.
"""

import math
from collections.abc import Mapping, Sequence

from rabbet.layout.stale.graph import Counts, Graph, forward_order

# Also about the most turns that a wholly new loop is given.
_ROUNDS = 16

Odds = Sequence[Sequence[float]]
"""The compiler's guess for each edge, in the shape of `Graph.successors`."""


def carry_over(old: Graph, counts: Counts, new: Graph, old_of: Mapping[int, int], odds: Odds) -> Counts:
    kept: dict[tuple[int, int], int] = {}
    for block, before in old_of.items():
        unused: dict[int, list[int]] = {}
        for target, times in zip(old.successors[before], counts.edges[before], strict=True):
            unused.setdefault(target, []).append(times)
        for at, target in enumerate(new.successors[block]):
            if waiting := unused.get(old_of.get(target, -1)):
                kept[block, at] = waiting.pop(0)
    return estimate(new, {block: counts.runs[before] for block, before in old_of.items()}, kept, odds)


def estimate(graph: Graph, known: Mapping[int, int], kept: Mapping[tuple[int, int], int], odds: Odds) -> Counts:
    """`known` has the runs of some blocks, and `kept` those of some edges between them, by block and position."""
    edges = [[kept.get((block, at), 0) for at in range(len(targets))] for block, targets in enumerate(graph.successors)]
    runs = [known.get(block, 0) for block in range(len(edges))]
    room, order = _room_behind(graph, known, kept), forward_order(graph.successors)
    open_edges = {block: [at for at in range(len(edges[block])) if (block, at) not in kept] for block in order}
    for _ in range(_ROUNDS):
        before = list(runs)
        for block in (block for block in order if open_edges[block]):
            targets, positions = graph.successors[block], open_edges[block]
            rest = max(runs[block] - sum(kept.get((block, at), 0) for at in range(len(targets))), 0)
            weights = [odds[block][at] * min(room[targets[at]], rest) for at in positions]
            for at, times in zip(positions, _shares(rest, weights, [odds[block][at] for at in positions]), strict=True):
                if targets[at] not in known:
                    runs[targets[at]] += times - edges[block][at]
                edges[block][at] = times
        if runs == before:
            break
    return Counts(runs, edges)


def settled(graph: Graph, guesses: Sequence[int], odds: Odds) -> Counts:
    """Counts that agree with the odds. LLVM's own are far off in a loop with many entries, like an interpreter's."""
    sources: list[list[tuple[int, float]]] = [[] for _ in guesses]
    for block, targets in enumerate(graph.successors):
        for target, chance in zip(targets, odds[block], strict=True):
            sources[target].append((block, chance))
    runs, order = list(map(float, guesses)), forward_order(graph.successors)
    for block in [block for block in order if block and sources[block]] * _ROUNDS:
        runs[block] = sum(runs[source] * chance for source, chance in sources[block])
    return Counts(
        list(map(round, runs)), [[round(n * chance) for chance in each] for n, each in zip(runs, odds, strict=True)]
    )


def _room_behind(graph: Graph, known: Mapping[int, int], kept: Mapping[tuple[int, int], int]) -> list[float]:
    """For each block, how many runs could go there: the most that a known block behind it still lacks."""
    room: list[float] = [known.get(b, 0 if targets else math.inf) for b, targets in enumerate(graph.successors)]
    for (block, at), times in kept.items():
        target = graph.successors[block][at]
        room[target] = max(room[target] - times, 0)
    sources, reached = graph.predecessors(), set(known)
    for start in sorted((block for block, free in enumerate(room) if free), key=lambda block: -room[block]):
        pending = [start]
        while pending:
            for source in sources[pending.pop()]:
                if source not in reached:
                    reached.add(source)
                    room[source] = room[start]
                    pending.append(source)
    return room


def _shares(total: int, weights: Sequence[float], otherwise: Sequence[float]) -> list[int]:
    if not any(weights):
        weights = otherwise if any(otherwise) else [1.0] * len(weights)
    scale = total / sum(weights)
    shares = [int(weight * scale) for weight in weights]
    shares[weights.index(max(weights))] += total - sum(shares)
    return shares
