"""Finding the long chain of statements in a flow graph. No LLVM here: blocks are numbers, and the entry is 0.

A function can be cut only where everything that goes on must pass. Those places lie on its *spine*, the heavy path
down its dominator tree. Whatever else a spine block dominates, such as the arms of an `if`, hangs at its side and is
listed right behind it. In that order, an edge that goes forwards never skips a spine block:

    A --> B --> C --> D --> E          listed: A a r B C c D E
    |\\   /|     |^    |
    | a-' |     c'    |                c -> C is a short way back: a knot, which no cut may part.
    r <---+-----------'                B -> r and D -> r come from afar: r is shared.

So only the edges that go backwards need thought. A short one ties a *knot*. If a long one leads to a side block, as
early returns and exceptions do, that block and all behind it are *shared*: they stay in the original function. If it
leads to the spine, it closes a giant loop. The block is then a *restart*: a piece begins with it, and the original
function makes the jump.

An interpreter has a short spine, with nearly all its code at the side of one `switch`. That is no chain.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from rabbet.cutter.giants.limits import GiantLimits

Graph = Sequence[Sequence[int]]
# Unoptimized code has about this many instructions for each operation.
_INSTRUCTIONS_PER_OPERATION = 4


class Chain(NamedTuple):
    """The parts that a function's blocks play."""

    order: list[int]
    """Those that can be reached."""
    spine: set[int]
    shared: set[int]
    restarts: set[int]
    knots: list[tuple[int, int]]
    """The first and the last block of each."""
    dominators: dict[int, int]
    length: int
    """The instructions on the spine, and up to a piece's worth in each of its sides."""


def find_chain(successors: Graph, sizes: Sequence[int], limits: GiantLimits) -> Chain:
    """`sizes` counts each block's instructions."""
    visited = _reverse_postorder(successors)
    dominators = immediate_dominators(successors, visited)
    spine = _heavy_path(visited, dominators, sizes, limits)
    stems = {block: block for block in spine}
    sides: dict[int, list[int]] = {block: [] for block in spine}
    for block in visited:
        if block not in stems:
            stems[block] = stems[dominators[block]]
            sides[stems[block]].append(block)
    order = [block for stem in spine for block in (stem, *sides[stem])]
    ranks = {block: rank for rank, block in enumerate(order)}
    size_before = [0, *accumulate(sizes[block] for block in order)]

    last_sources = {target: block for block in order for target in successors[block] if ranks[target] <= ranks[block]}
    # A loop that lies wholly at one side is no reason to cut, however large it is.
    reach = limits.largest_piece * _INSTRUCTIONS_PER_OPERATION
    distant = [t for t, s in last_sources.items() if size_before[ranks[stems[s]] + 1] - size_before[ranks[t]] > reach]
    shared, restarts = set[int](), set[int]()
    while True:
        while distant:
            if (block := distant.pop()) in sides:
                restarts.add(block)
            elif block not in shared:
                shared.add(block)
                distant += successors[block]
        knots = [(first, last) for first, last in last_sources.items() if first not in shared and first not in restarts]
        starts = sorted(ranks[block] for block in restarts)
        distant = [f for f, last in knots if bisect_right(starts, ranks[f]) < bisect_right(starts, ranks[last])]
        if not distant:
            break

    side_sizes = (sum(sizes[block] for block in side if block not in shared) for side in sides.values())
    length = sum(sizes[block] for block in spine) + sum(min(size, limits.largest_piece) for size in side_sizes)
    return Chain(order, set(spine), shared, restarts, knots, dominators, length)


def _reverse_postorder(successors: Graph) -> list[int]:
    finished, seen = [], {0}
    # The last successor is entered first, so that the arms of an `if` come out in the order of the source.
    path = [(0, reversed(successors[0]))]
    while path:
        for block in path[-1][1]:
            if block not in seen:
                seen.add(block)
                path.append((block, reversed(successors[block])))
                break
        else:
            finished.append(path.pop()[0])
    return finished[::-1]


def immediate_dominators(successors: Graph, visited: list[int]) -> dict[int, int]:
    """Each block's immediate dominator, by Cooper, Harvey and Kennedy's iteration."""
    ranks = {block: rank for rank, block in enumerate(visited)}
    sources: list[list[int]] = [[] for _ in visited]
    for rank, block in enumerate(visited):
        for target in successors[block]:
            sources[ranks[target]].append(rank)
    above, has_changed = [0] + [-1] * (len(visited) - 1), True
    while has_changed:
        has_changed = False
        for rank in range(1, len(visited)):
            # Deepest first: the thousands of ways into one return block then climb the chain only once between them.
            common, *others = sorted((s for s in sources[rank] if above[s] >= 0), key=above.__getitem__, reverse=True)
            for other in others:
                finger = other
                while finger != common:
                    if finger > common:
                        finger = above[finger]
                    else:
                        common = above[common]
            if above[rank] != common:
                above[rank], has_changed = common, True
    return {block: visited[above[rank]] for rank, block in enumerate(visited)}


def _heavy_path(visited: list[int], dominators: dict[int, int], sizes: Sequence[int], limits: GiantLimits) -> list[int]:
    weights = list(sizes)
    children: dict[int, list[int]] = {}
    for block in reversed(visited[1:]):
        weights[dominators[block]] += weights[block]
        children.setdefault(dominators[block], []).append(block)
    path = [0]
    while latest_first := children.get(path[-1]):
        # Of two giant stretches, take the later. The earlier flows into it, and can be divided in its turn.
        heaviest = max(weights[block] for block in latest_first)
        enough = min(heaviest, max(heaviest // 2, limits.giant * _INSTRUCTIONS_PER_OPERATION))
        path.append(next(block for block in latest_first if weights[block] >= enough))
    return path
