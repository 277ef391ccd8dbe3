"""From counts to the order of every hot block in the program. Plain data."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from rabbet.arch.machine_blocks import JUMPS_INDIRECTLY, LANDING_PAD, RETURNS, TAIL_CALLS
from rabbet.layout.options import LayoutTransforms
from rabbet.layout.order.call_chains import order_by_calls
from rabbet.layout.order.ext_tsp import Edge, best_order
from rabbet.layout.profile.counts import FunctionCounts, Key

# Every further cluster costs frame information, and long jumps to and from it.
_SMALLEST_DIVIDED, _SMALLEST_PIECE = 2048, 512
_LARGEST_CLONE = 48
# As shares of all runs of all blocks.
_WORTH_A_CLONE, _WORTH_ALIGNING, _WORTH_A_LINE = 2e-5, 1e-5, 1e-6
_TURNS_OF_A_LOOP = 4
_WORTH_AN_INDIRECT_EDGE = 1e-3
# Of the runs of a stretch's first block: the most that may come through its padding, and the fewest that must go on.
_FALLING_IN, _GOING_ON = 1 / 20, 1 / 3


class FunctionPlan(NamedTuple):
    """The layout of one function, by the IDs of its blocks."""

    clusters: list[list[int]]
    """Its hot blocks, in contiguous runs. The first run starts with the entry."""
    clones: list[tuple[int, int]]
    """Pairs of a block and the target of its jump. A copy of the target takes the jump's place."""
    aligned: list[int]
    """The heads of its hot loops."""
    stretches: Sequence[tuple[int, int]] = ()
    """Hot blocks that are jumped to or called, each with the bytes that mostly run straight on from there."""


class ProgramPlan(NamedTuple):
    """The layout of all hot functions."""

    functions: dict[Key, FunctionPlan]
    order: list[tuple[Key, int]]
    """All clusters in the order of memory, each as its function and its index there."""


def order_blocks(counts: FunctionCounts) -> list[int]:
    """The entry, and the blocks that have run. Landing pads must share a section, and so stay with the cold ones."""
    entry, *others = counts.blocks
    hot = [entry, *(block for block in others if counts.runs[block.id] and not block.flags & LANDING_PAD)]
    numbers = {block.id: number for number, block in enumerate(hot)}
    ways_out = Counter(source for source, _ in counts.edges)
    edges = []
    for (source, target), times in sorted(counts.edges.items()):
        if source in numbers and target in numbers:
            # An unconditional jump that falls through is not only untaken, but gone.
            weight = times * 1.05 if ways_out[source] == 1 else times
            may_fall_through = not hot[numbers[source]].flags & JUMPS_INDIRECTLY
            edges.append(Edge(numbers[source], numbers[target], weight, may_fall_through))
    # An interpreter has thousands of indirect edges, and most are too light to be worth the time.
    least = _WORTH_AN_INDIRECT_EDGE * sum(edge.weight for edge in edges if not edge.may_fall_through)
    edges = [edge for edge in edges if edge.may_fall_through or edge.weight > least]
    sizes = [max(block.size, 1) for block in hot]
    heats = [counts.runs[block.id] * size for block, size in zip(hot, sizes, strict=True)]
    return [hot[number].id for number in best_order(sizes, heats, edges)]


def plan_for_all(hot: list[FunctionCounts]) -> ProgramPlan:
    """For a report, where there is no link to say which of them can move."""
    return plan_program(hot, {counts.key: order_blocks(counts) for counts in hot}, LayoutTransforms())


def taken_branches(counts: FunctionCounts, order: Sequence[int]) -> int:
    """The number taken within the function, in this order. Calls and returns are the same in any order."""
    following = dict(itertools.pairwise(order))
    indirect = {block.id for block in counts.blocks if block.flags & JUMPS_INDIRECTLY}
    return sum(n for (a, b), n in counts.edges.items() if following.get(a) != b or a in indirect)


def plan_program(
    hot: Sequence[FunctionCounts],
    orders: Mapping[Key, list[int]],
    features: LayoutTransforms,
    tied: Mapping[Key, Sequence[int]] = MappingProxyType({}),
) -> ProgramPlan:
    """`tied` are blocks that must lie in one section with their function's entry, even if they are cold."""
    pieces = [
        (counts, piece)
        for counts in hot
        for piece in ([orders[counts.key]] if tied.get(counts.key) else _pieces(counts, orders[counts.key], features))
    ]
    order = _order_pieces(pieces)
    clusters: dict[Key, list[list[int]]] = {counts.key: [] for counts in hot}
    placed: list[tuple[Key, list[int]]] = []
    for counts, piece in map(pieces.__getitem__, order):
        if not placed or placed[-1][0] != counts.key or piece[0] == counts.blocks[0].id:
            placed.append((counts.key, list[int]()))
            clusters[counts.key].insert(0 if piece[0] == counts.blocks[0].id else len(pieces), placed[-1][1])
        placed[-1][1].extend(piece)
    total = sum(sum(counts.runs.values()) for counts in hot)
    functions = {}
    for counts in hot:
        own = clusters[counts.key]
        clones = _clones(counts, own, total * _WORTH_A_CLONE) if features.clone_paths else []
        heads, stretches = (
            _loop_heads(counts, own, total * _WORTH_ALIGNING),
            _stretches(counts, own, total * _WORTH_A_LINE),
        )
        functions[counts.key] = FunctionPlan(own, clones, heads, stretches)
        placed_already = set(own[0])
        own[0] += (block for block in tied.get(counts.key, ()) if block not in placed_already)
    return ProgramPlan(functions, [(key, clusters[key].index(cluster)) for key, cluster in placed])


def _pieces(counts: FunctionCounts, order: list[int], features: LayoutTransforms) -> list[list[int]]:
    """The function's blocks in one piece. With `interleave`, a large one is cut where nothing falls through."""
    sizes = {block.id: block.size for block in counts.blocks}
    if not features.interleave or sum(sizes[block] for block in order) < _SMALLEST_DIVIDED:
        return [order]
    pieces, size = [order[:1]], sizes[order[0]]
    for previous, block in itertools.pairwise(order):
        if size >= _SMALLEST_PIECE and not counts.edges[previous, block]:
            pieces.append([])
            size = 0
        pieces[-1].append(block)
        size += sizes[block]
    return pieces


def _order_pieces(pieces: Sequence[tuple[FunctionCounts, list[int]]]) -> list[int]:
    """The pieces' indices, in the best order for the jumps and calls between them."""
    places: dict[tuple[Key, int], tuple[int, int]] = {}
    sizes, heats, entries = [], [], dict[str, int]()
    for number, (counts, piece) in enumerate(pieces):
        size_of, left = {block.id: block.size for block in counts.blocks}, 0
        for block in reversed(piece):
            places[counts.key, block] = number, left
            left += size_of[block]
        sizes.append(max(left, 1))
        heats.append(sum(counts.runs[block] * size_of[block] for block in piece))
        entries.setdefault(counts.name, number)
    edges = []
    for counts in {counts.key: counts for counts, _ in pieces}.values():
        jumps = ((a, places.get((counts.key, b), (None,))[0], n) for (a, b), n in sorted(counts.edges.items()))
        calls = ((a, entries.get(callee), n) for (a, callee), n in sorted(counts.calls.items()))
        for source, target, times in (*jumps, *calls):
            if (place := places.get((counts.key, source))) and target is not None:
                edges.append(Edge(place[0], target, times, may_fall_through=False, offset=place[1]))
    return order_by_calls(sizes, heats, edges)


def _clones(counts: FunctionCounts, clusters: list[list[int]], least: float) -> list[tuple[int, int]]:
    """Where a jump leads to a small block that mostly jumps on, a copy of that block saves one of the two."""
    following = {a: b for cluster in clusters for a, b in itertools.pairwise(cluster)}
    hot, blocks = {block for cluster in clusters for block in cluster}, {block.id: block for block in counts.blocks}
    ways_out, calling = Counter(source for source, _ in counts.edges), {source for source, _ in counts.calls}
    clones = []
    for (source, target), times in sorted(counts.edges.items()):
        is_jump = ways_out[source] == 1 and following.get(source) != target != source and {source, target} <= hot
        flags = blocks[source].flags & JUMPS_INDIRECTLY | blocks[target].flags & (RETURNS | TAIL_CALLS)
        if is_jump and not flags and blocks[target].size <= _LARGEST_CLONE and target not in calling:
            falls = 0 if blocks[target].flags & JUMPS_INDIRECTLY else counts.edges[target, following.get(target, -1)]
            share_that_jumps = 1 - falls / max(counts.runs[target], 1)
            if share_that_jumps >= 0.5 and times * share_that_jumps > least:
                clones.append((source, target))
    return clones


def _loop_heads(counts: FunctionCounts, clusters: list[list[int]], least: float) -> list[int]:
    """The blocks worth aligning: jumps back to them far outnumber the runs through the padding ahead of them."""
    heads = []
    for cluster in clusters:
        positions, backwards = {block: position for position, block in enumerate(cluster)}, Counter[int]()
        for (source, target), times in counts.edges.items():
            if positions.get(source, -1) >= positions.get(target, len(cluster)):
                backwards[target] += times
        for previous, block in itertools.pairwise(cluster):
            if backwards[block] > max(least, _TURNS_OF_A_LOOP * counts.edges[previous, block]):
                heads.append(block)
    return heads


def _stretches(counts: FunctionCounts, clusters: list[list[int]], least: float) -> list[tuple[int, int]]:
    sizes, found = {block.id: block.size for block in counts.blocks}, []
    for cluster in clusters:
        for at, head in enumerate(cluster):
            if (runs := counts.runs[head]) > least and (
                not at or counts.edges[cluster[at - 1], head] < runs * _FALLING_IN
            ):
                end = at + 1
                while end < len(cluster) and counts.edges[cluster[end - 1], cluster[end]] > runs * _GOING_ON:
                    end += 1
                found.append((head, sum(sizes[block] for block in cluster[at:end])))
    return found
