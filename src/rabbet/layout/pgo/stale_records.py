"""From the counts of the functions that have trained to counts for those of an edited module. Plain data.

The result is an ordinary profile of LLVM's, with the new hashes and counters, so the optimizer needs to know nothing.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from rabbet.layout.pgo.records import Record, Records, Values, can_be_written
from rabbet.layout.profile.ir_graphs import IN_BLOCK, ON_SELECT, IrFunction, IrModule
from rabbet.layout.stale.balance import balanced
from rabbet.layout.stale.blocks import pair_blocks
from rabbet.layout.stale.estimate import carry_over
from rabbet.layout.stale.functions import pair_functions, stem_of
from rabbet.layout.stale.graph import Counts, Fit

Fits = dict[tuple[str, int], Fit | None]
"""For each function of the profile that has been found again. None if it has not changed."""


def that_have_run(modules: Iterable[IrModule], records: Records) -> list[IrModule]:
    """What a profile keeps of the modules that have trained."""

    def weighed(function: IrFunction) -> IrFunction:
        counts = counts_of(function, records[function.key].counters)
        return function._replace(calls=(), weight=sum(_weights_of(function, counts)))

    return [
        IrModule(digest, tuple(weighed(each) for each in functions if _has_run(each, records)))
        for digest, functions in dict(modules).items()
    ]


def refit(old: Sequence[IrFunction], records: Records, new: Sequence[IrFunction]) -> tuple[Records, Fits]:
    """`old` are the functions that may have become the `new` ones."""
    trained = {function.key: function for function in old if _has_run(function, records)}
    fits: Fits = {each.key: None for each in new if each.key in trained and trained[each.key].blocks == each.blocks}
    changed = [each for each in new if each.key in trained or each.key not in records]
    changed = [each for each in changed if each.key not in fits and can_be_written(each.name)]
    missing = [function for key, function in trained.items() if key not in fits]
    pairs = pair_functions(*([(each.name, each.graph) for each in side] for side in (missing, changed)))
    new_names = {missing[before].name: changed[after].name for after, before in pairs.items()}

    replaced = {missing[before].key for before in pairs.values()}
    fitted = {key: _renamed(record, new_names) for key, record in records.items() if key not in replaced}
    cold = _cold_stems(records)
    for function in (each for at, each in enumerate(changed) if at not in pairs and stem_of(each.name) in cold):
        fitted[function.key] = Record([0] * len(function.counters), _sites_like(function, {}))
    called: set[str] = set()
    for after, before in ((changed[after], missing[before]) for after, before in pairs.items()):
        record, runs, fits[before.key] = _carried_over(before, records[before.key], after)
        fitted[after.key] = _renamed(record, new_names)
        called.update(stem_of(callee) for block, callee in after.calls if runs[block])
    # Without a record, a function that an edit has put to use is at least not compiled for size.
    awakened = cold & called
    return {key: record for key, record in fitted.items() if stem_of(key[0]) not in awakened}, fits


def counts_of(function: IrFunction, counters: Sequence[int]) -> Counts:
    """The counted edges are those outside a spanning tree, whose own are found from its leaves inwards."""
    runs: dict[int, int] = {}
    edges: dict[tuple[int, int], int] = {}
    for (block, at), times in zip(function.counters, counters, strict=True):
        if at == IN_BLOCK:
            runs[block] = times
        elif at != ON_SELECT:
            edges[block, at] = times
    leaving = [[(block, at) for at in range(len(each.successors))] for block, each in enumerate(function.blocks)]
    arriving: list[list[tuple[int, int]]] = [[] for _ in leaving]
    for block, at in (edge for side in leaving for edge in side):
        arriving[function.blocks[block].successors[at]].append((block, at))
    unknown = [[sum(edge not in edges for edge in side) for side in sides] for sides in (leaving, arriving)]
    pending = list(range(len(leaving)))
    while pending:
        block = pending.pop()
        for side, left in zip((leaving[block], arriving[block]), unknown, strict=True):
            if side and not left[block] and block not in runs:
                runs[block] = sum(edges[edge] for edge in side)
                pending.append(block)
            elif left[block] == 1 and block in runs:
                source, at = last = next(edge for edge in side if edge not in edges)
                edges[last] = max(runs[block] - sum(edges.get(edge, 0) for edge in side), 0)
                unknown[0][source] -= 1
                unknown[1][target := function.blocks[source].successors[at]] -= 1
                pending += source, target
    by_block = [[edges.get(edge, 0) for edge in side] for side in leaving]
    return Counts([runs.get(block, 0) for block in range(len(leaving))], by_block)


def _carried_over(old: IrFunction, record: Record, new: IrFunction) -> tuple[Record, list[int], Fit]:
    """The new function's record, and the runs of its blocks."""
    before, pairs = counts_of(old, record.counters), pair_blocks(old.graph, new.graph)
    odds = [[0.0 if new.blocks[target].is_dead_end else 1.0 for target in block.successors] for block in new.blocks]
    runs, edges = balanced(new.graph, carry_over(old.graph, before, new.graph, pairs.old_of, odds))

    selects: dict[int, list[int]] = {}
    for (block, at), times in zip(old.counters, record.counters, strict=True):
        if at == ON_SELECT:
            selects.setdefault(block, []).append(times)

    def count_at(block: int, at: int) -> int:
        if at != ON_SELECT:
            return runs[block] if at == IN_BLOCK else edges[block][at]
        if known := selects.get(was := pairs.old_of.get(block, -1)):
            return known.pop(0) * runs[block] // max(before.runs[was], 1)
        return runs[block] // 2

    new_of = {was: block for block, was in pairs.old_of.items()}
    seen: dict[tuple[int, int], list[Values]] = {}
    for kind, of_kind in record.sites.items():
        for was, values in zip(old.sites[kind], of_kind, strict=False):
            seen.setdefault((kind, new_of.get(was, -1)), []).append(values)
    counters = [count_at(*place) for place in new.counters]
    return Record(counters, _sites_like(new, seen)), runs, pairs.fit(_weights_of(old, before))


def _sites_like(function: IrFunction, seen: Mapping[tuple[int, int], list[Values]]) -> dict[int, list[Values]]:
    """`seen` has the values of old sites, by their kind and their block's new number."""

    def of_kind(kind: int, blocks: Sequence[int]) -> list[Values]:
        known = {
            b: iter(seen[kind, b]) for b, count in Counter(blocks).items() if len(seen.get((kind, b), ())) == count
        }
        return [next(known[block]) if block in known else [] for block in blocks]

    return {kind: of_kind(kind, blocks) for kind, blocks in enumerate(function.sites) if blocks}


def _renamed(record: Record, new_names: Mapping[str, str]) -> Record:
    def renamed(values: Values) -> Values:
        return list({new_names.get(value, value): times for value, times in reversed(values)}.items())

    return record._replace(sites={kind: list(map(renamed, of_kind)) for kind, of_kind in record.sites.items()})


def _cold_stems(records: Records) -> set[str]:
    have_run = {stem_of(name) for (name, _), record in records.items() if any(record.counters)}
    return {stem_of(name) for name, _ in records} - have_run


def _has_run(function: IrFunction, records: Records) -> bool:
    record = records.get(function.key)
    return record is not None and len(record.counters) == len(function.counters) and any(record.counters)


def _weights_of(function: IrFunction, counts: Counts) -> list[int]:
    return [times * block.size for times, block in zip(counts.runs, function.blocks, strict=True)]
