"""Twinning a module in parts, through the cache. `twin_module` lists the steps.

A part is a run of function bodies. It is twinned as if each had the index 0, so that a function added elsewhere
does not change it. The task that joins the parts numbers them, twins what could not leave, and writes the table.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from rabbet.cutter.plan.runs import stable_runs
from rabbet.llvm.context import Context
from rabbet.llvm.fast_calls import speed_up_calls
from rabbet.llvm.loose_bodies import BodySource, bound_to_their_module, put_back
from rabbet.llvm.module import Module
from rabbet.llvm.reading import read_module
from rabbet.llvm.rebuilding import Rebuilder
from rabbet.llvm.values import Function
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.statistics import Fallback, PartCounts
from rabbet.tasks.task import Resident, Task
from rabbet.tasks.workers.forking import in_fork
from rabbet.twins.transform.hooks import Hooks
from rabbet.twins.transform.link_names import prefix_for
from rabbet.twins.transform.module_marks import Marks
from rabbet.twins.transform.pipeline import Twinned, twin_functions, twin_prepared
from rabbet.twins.transform.preparation import Chosen, TwinOptions, architecture_of, prepare_module

PART_BLOCKS = 1 << 11
"""A part has up to this many blocks, unless that would give far more than `_ENOUGH_PARTS`."""
_FEWEST_PARTS, _ENOUGH_PARTS = 4, 32
_SIZE_BYTES = 8


class _Prepared(NamedTuple):
    """A module that is ready to be cut, and the functions of each part."""

    bitcode: bytes
    chosen: Chosen
    parts: list[list[str]]


class _Whole(NamedTuple):
    """A module that was twinned in one piece. The reason is empty if it was too small to cut."""

    twinned: Twinned
    reason: str


def twin_module(
    name: str, bitcode: bytes, options: TwinOptions, session: Session, *, as_text: bool, part_blocks: int = PART_BLOCKS
) -> Flow[Twinned]:
    counts = session.statistics.add_module()

    def afresh() -> Flow[bytes]:
        start = partial(_prepare, bitcode, options, part_blocks, as_text=as_text)
        prepared = yield from session.run(Task(start, "twin", name))
        if isinstance(prepared, _Whole):
            session.statistics.fallbacks += [Fallback(name, prepared.reason)] if prepared.reason else []
            counts.total, counts.recompiled = 1, {0: ()}
            return _packed(prepared.twinned)
        counts.total, source = len(prepared.parts), Resident(partial(BodySource, prepared.bitcode))
        flows = (_twin_part(name, prepared, at, source, options, counts, session) for at in range(counts.total))
        parts = yield from session.gather(flows)
        join = partial(_join, prepared, parts, options, prefix_for(bitcode), as_text=as_text)
        return _packed((yield from session.run(Task(join, "join", name))))

    packed = yield from session.cached(session.cache.key("twinned", bitcode, options, as_text, part_blocks), afresh())
    counts.total = counts.total or 1
    middle = _SIZE_BYTES + int.from_bytes(packed[:_SIZE_BYTES], "little")
    return Twinned(packed[_SIZE_BYTES:middle], packed[middle:])


def _packed(twinned: Twinned) -> bytes:
    return b"".join((len(twinned.module).to_bytes(_SIZE_BYTES, "little"), *twinned))


def _prepare(bitcode: bytes, options: TwinOptions, part_blocks: int, *, as_text: bool) -> _Prepared | _Whole:
    speed_up_calls()
    with Context() as context, Rebuilder(module := read_module(context, bitcode)) as builder:
        chosen = prepare_module(builder, options)
        parts = _plan(module, chosen, part_blocks)
        reason = _obstacle_to_cutting(module, options) if parts else ""
        if parts and not reason:
            return _Prepared(module.to_bitcode(), chosen, parts)
        return _Whole(twin_prepared(builder, chosen, options, prefix_for(bitcode), as_text=as_text), reason)


def _plan(module: Module, chosen: Chosen, part_blocks: int) -> list[list[str]]:
    """Empty if there is too little to share out. Control points with locations are numbered across the module."""
    staying = {*chosen.marks.with_points, *(function.name for function in bound_to_their_module(module))}
    names = [name for name in chosen.block_counts if name not in staying]
    sizes = [chosen.block_counts[name] for name in names]
    if sum(sizes) < _FEWEST_PARTS * part_blocks:
        return []
    # Each cut pays for all of the module's symbols. A power of two seldom changes with an edit.
    limit = max(part_blocks, 1 << (sum(sizes) // _ENOUGH_PARTS).bit_length())
    return [names[run.start : run.stop] for run in stable_runs(names, sizes, limit)]


def _obstacle_to_cutting(module: Module, options: TwinOptions) -> str:
    if options.stackmaps:
        return "it was twinned whole, since stack maps are numbered across the module"
    return "it was twinned whole, since each part would add a copy of its debug info" if module.has_debug_info else ""


def _twin_part(
    name: str,
    prepared: _Prepared,
    at: int,
    source: Resident,
    options: TwinOptions,
    counts: PartCounts,
    session: Session,
) -> Flow[bytes]:
    names = prepared.parts[at]
    size = sum(prepared.chosen.block_counts[each] for each in names)

    def afresh() -> Flow[bytes]:
        counts.recompiled[at] = tuple(names)
        return (yield from session.run(Task(call, "twin", name, priority=size)))

    # A fork is cheapest while its worker's heap is small, so all cuts go first.
    cut = Task(partial(_cut, names, prepared.chosen.marks), "cut", name, size + (1 << 40), source)
    call = partial(_twin_bodies, *(yield from session.run(cut)), names, options)
    return (yield from session.cached(session.cache.key_of_call(call), afresh()))


def _cut(names: Sequence[str], marks: Marks, source: BodySource) -> tuple[bytes, Marks]:
    def cut() -> tuple[bytes, Marks]:
        part = source.reduce_to(names)
        return part.to_bitcode(), marks.among({symbol.name for symbol in part.functions()})

    return in_fork(cut)


def _twin_bodies(part: bytes, marks: Marks, names: Sequence[str], options: TwinOptions) -> bytes:
    speed_up_calls()
    with Context() as context, Rebuilder(module := context.read_bitcode(part)) as builder:
        indices = dict.fromkeys(map(Function, module.find_all(names)), 0)
        twin_functions(indices, options, marks, builder, Hooks(builder, architecture_of(module)))
        return module.to_bitcode()


def _join(prepared: _Prepared, parts: Sequence[bytes], options: TwinOptions, prefix: str, *, as_text: bool) -> Twinned:
    def adopt_parts(indices: Mapping[Function, int], hooks: Hooks) -> set[Function]:
        of_copies = {}
        for copy in (copy for part in parts for copy in put_back(module, part)):
            original = copy.calls()[0].function
            copy.comdat, of_copies[copy] = original.comdat, indices[original]
        hooks.renumber({**indices, **of_copies})
        return {Function(function) for names in prepared.parts for function in module.find_all(names)}

    speed_up_calls()
    with Context() as context, Rebuilder(module := context.read_bitcode(prepared.bitcode)) as builder:
        return twin_prepared(builder, prepared.chosen, options, prefix, adopt_parts, as_text=as_text)
