"""From the counts of the machine code that has trained to counts for the code of this build. Plain data."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

from rabbet.arch.machine_blocks import NEIGHBOURS_OPCODES, OWN_OPCODES, MappedBlock
from rabbet.layout.address_map import MappedFunction
from rabbet.layout.direct_calls import DirectCalls
from rabbet.layout.profile.counts import FunctionCounts, Key, ProfiledBlock
from rabbet.layout.stale.blocks import pair_blocks
from rabbet.layout.stale.estimate import carry_over, estimate, settled
from rabbet.layout.stale.functions import pair_functions
from rabbet.layout.stale.graph import Counts, Fit, Graph
from rabbet.layout.stale.report import Staleness

B = TypeVar("B", MappedBlock, ProfiledBlock)


class Placed(NamedTuple):
    """A function of this build."""

    function: MappedFunction
    code: bytes
    """The object that it is in."""


class FittedCounts:
    """The counts for one link."""

    def __init__(self, known: Mapping[Key, FunctionCounts], *, trusts_compiler: bool = False) -> None:
        """The compiler is trusted if its own counts have been refitted.

        They have then changed the inlining and the registers, so that blocks are hard to tell apart, and the
        frequencies that it derives from them give the better layout.
        """
        self.functions, self._trusts_compiler = dict(known), trusts_compiler
        self.blocks_found = 0
        """Of those that have run: in a function that is unchanged, or by their content."""
        self._trained = {key: counts for key, counts in known.items() if counts.runs}
        self._fits: dict[Key, Fit | None] = {}
        self._calls_in = cache(DirectCalls)

    @property
    def has_changes(self) -> bool:
        return any(self._fits.values())

    def add(self, functions: Mapping[Key, Placed]) -> None:
        for key in functions.keys() & self._trained.keys() - self._fits.keys():
            self._fits[key] = None
            self.blocks_found += len(self._trained[key].runs)
        missing = [counts for key, counts in self._trained.items() if key not in self._fits]
        changed = [key for key in functions if key not in self.functions] if missing else []
        # A profile of version 1 knows only the size and the flags of each block.
        by_hash = all(block.hash for counts in missing for block in counts.blocks[:1])
        old = [(counts.name, _trained_graph(counts, by_hash=by_hash)) for counts in missing]
        new = [(key[0], _graph_of(functions[key].function, by_hash=by_hash)) for key in changed]
        carried = [
            self._carry_over(missing[before], old[before][1], new[after][1], functions[changed[after]])
            for after, before in pair_functions(old, new).items()
        ]
        self._infer_new_callees(carried, functions)

    def staleness(self) -> Staleness:
        heats = {key: counts.heat for key, counts in self._trained.items()}
        return Staleness.of([(key[0], heat, self._fits.get(key, Fit(lost=heat))) for key, heat in heats.items()])

    def _carry_over(self, before: FunctionCounts, old: Graph, new: Graph, placed: Placed) -> FunctionCounts:
        function, pairs = placed.function, pair_blocks(old, new)
        ids = [block.id for block in _in_source_order(before.blocks)]
        edges = [[before.edges[ids[block], ids[to]] for to in targets] for block, targets in enumerate(old.successors)]
        known = Counts([before.runs[block] for block in ids], edges)
        expected = self._expected(function)
        after = self._as_counts(placed, expected or carry_over(old, known, new, pairs.old_of, _odds_of(function)))
        # The object does not say where an indirect call goes.
        blocks, named = _in_source_order(function.blocks), {callee for _, callee in after.calls}
        new_ids = {ids[was]: blocks[block].id for block, was in pairs.old_of.items()}
        for (block, callee), times in before.calls.items():
            if block in new_ids and callee not in named:
                after.calls[new_ids[block], callee] += times
        weights = [before.runs[each.id] * max(each.size, 1) for each in _in_source_order(before.blocks)]
        self._fits[before.key] = Fit(inferred=sum(weights)) if expected else pairs.fit(weights)
        self.blocks_found += sum(known.runs[block] > 0 for block in pairs.alike)
        self.functions[after.key] = after
        return after

    def _infer_new_callees(self, callers: list[FunctionCounts], functions: Mapping[Key, Placed]) -> None:
        """Changed code may call a function that is new, was unused, or is no longer inlined."""
        idle = {key[0]: key for key in functions if not (key in self.functions and self.functions[key].runs)}
        while callers:
            entered = Counter[str]()
            for (_, callee), times in (call for counts in callers for call in counts.calls.items()):
                entered[callee] += times
            callers = []
            for name in (name for name in entered if name in idle):
                function = functions[key := idle.pop(name)].function
                graph, odds = _graph_of(function, by_hash=True), _odds_of(function)
                counts = self._expected(function) or estimate(graph, {0: entered[name]}, {}, odds)
                self.functions[key] = self._as_counts(functions[key], counts)
                callers.append(self.functions[key])

    def _expected(self, function: MappedFunction) -> Counts | None:
        if not (self._trusts_compiler and function.expected_runs):
            return None
        runs = {block.id: times for block, times in zip(function.blocks, function.expected_runs, strict=True)}
        guesses = [runs[block.id] for block in _in_source_order(function.blocks)]
        return settled(_graph_of(function, by_hash=True), guesses, _odds_of(function))

    def _as_counts(self, placed: Placed, counts: Counts) -> FunctionCounts:
        found = FunctionCounts.empty(placed.function)
        for block, runs, edges in zip(_in_source_order(placed.function.blocks), counts.runs, counts.edges, strict=True):
            if runs:
                found.runs[block.id] = runs
                found.edges.update(
                    {(block.id, to): n for to, n in zip(sorted(block.successors), edges, strict=True) if n}
                )
        for call in self._calls_in(placed.code).of(placed.function, found.runs):
            found.calls[call] += found.runs[call[0]]
        return found


def _in_source_order(blocks: Sequence[B]) -> list[B]:
    """Their IDs are given before they are placed."""
    return sorted(blocks, key=lambda block: -1 if block is blocks[0] else block.id)


def _signatures(blocks: Sequence[B], *, by_hash: bool) -> list[Sequence[object]]:
    if not by_hash:
        return [[(block.size, block.flags)] for block in blocks]
    hashes = ((block.hash & OWN_OPCODES, block.hash & NEIGHBOURS_OPCODES, block.size) for block in blocks)
    return [[(own, neighbours, size), (own, size), own] for own, neighbours, size in hashes]


def _trained_graph(counts: FunctionCounts, *, by_hash: bool) -> Graph:
    """It has only the edges that have run."""
    blocks = _in_source_order(counts.blocks)
    numbers = {block.id: number for number, block in enumerate(blocks)}
    successors: list[list[int]] = [[] for _ in blocks]
    for source, target in sorted(counts.edges):
        successors[numbers[source]].append(numbers[target])
    return Graph(_signatures(blocks, by_hash=by_hash), successors)


def _graph_of(function: MappedFunction, *, by_hash: bool) -> Graph:
    blocks = _in_source_order(function.blocks)
    numbers = {block.id: number for number, block in enumerate(blocks)}
    successors = [[numbers[target] for target in sorted(block.successors)] for block in blocks]
    return Graph(_signatures(blocks, by_hash=by_hash), successors)


def _odds_of(function: MappedFunction) -> list[list[float]]:
    return [[odds for _, odds in sorted(block.successors.items())] for block in _in_source_order(function.blocks)]
