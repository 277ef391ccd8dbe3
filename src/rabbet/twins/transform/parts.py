"""Twinning a module in parts, through the cache. `twin_module` lists the steps.

A part is a run of function bodies. It is twinned as if each had the index 0, so that a function added elsewhere
does not change it. The task that joins the parts numbers them, twins what could not leave, and writes the table.
"""

import json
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
# A fork is cheapest while its worker's heap is small, so all cuts go first.
_AHEAD_OF_TWINNING = 1 << 40


class _Prepared(NamedTuple):
    """A module that is ready to be cut, and the functions of each part."""

    bitcode: bytes
    chosen: Chosen
    parts: list[list[str]]


class _Whole(NamedTuple):
    """A module that was twinned in one piece. The reason is empty if it was too small to cut."""

    twinned: Twinned
    reason: str


class _Part(NamedTuple):
    """Twinned bodies, and the real names of the constants that they use."""

    bitcode: bytes
    real_names: dict[str, str]


def twin_module(
    name: str, bitcode: bytes, options: TwinOptions, session: Session, *, as_text: bool, part_blocks: int = PART_BLOCKS
) -> Flow[Twinned]:
    counts, key = session.statistics.add_module(), session.cache.key("twinned", bitcode, options, as_text, part_blocks)

    def afresh() -> Flow[bytes]:
        start = partial(_prepare, bitcode, options, part_blocks, as_text=as_text)
        prepared = yield from session.run(Task(start, "twin", name))
        if isinstance(prepared, _Whole):
            counts.recompiled = {0: ()}
            return _packed(prepared.twinned, 1, prepared.reason)
        source, numbers = Resident(partial(BodySource, prepared.bitcode)), range(len(prepared.parts))
        parts = yield from session.gather(
            _twin_part(name, prepared, n, source, options, counts, session) for n in numbers
        )
        join = partial(_join, prepared, parts, options, prefix_for(bitcode), as_text=as_text)
        return _packed((yield from session.run(Task(join, "join", name))), len(parts), "")

    twinned, counts.total, reason = _unpacked((yield from session.cached(key, afresh())))
    session.statistics.fallbacks += [Fallback(name, reason)] if reason else []
    return twinned


def _packed(twinned: Twinned, parts: int, reason: str) -> bytes:
    return b"".join((json.dumps([len(twinned.module), parts, reason]).encode(), b"\n", *twinned))


def _unpacked(packed: bytes) -> tuple[Twinned, int, str]:
    head, _, rest = packed.partition(b"\n")
    size, parts, reason = json.loads(head)
    return Twinned(rest[:size], rest[size:]), parts, reason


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
) -> Flow[_Part]:
    names = prepared.parts[at]
    size = sum(prepared.chosen.block_counts[each] for each in names)

    def afresh() -> Flow[bytes]:
        counts.recompiled[at] = tuple(names)
        return (yield from session.run(Task(call, "twin", name, priority=size)))

    cut = Task(partial(_cut, names, prepared.chosen.marks), "cut", name, size + _AHEAD_OF_TWINNING, source)
    bodies, marks, real_names = yield from session.run(cut)
    call = partial(_twin_bodies, bodies, marks, names, options)
    return _Part((yield from session.cached(session.cache.key_of_call(call), afresh())), real_names)


def _cut(names: Sequence[str], marks: Marks, source: BodySource) -> tuple[bytes, Marks, dict[str, str]]:
    def cut() -> tuple[bytes, Marks, dict[str, str]]:
        part, real_names = source.reduce_to(names)
        return part.to_bitcode(), marks.among({symbol.name for symbol in part.functions()}), real_names

    return in_fork(cut)


def _twin_bodies(part: bytes, marks: Marks, names: Sequence[str], options: TwinOptions) -> bytes:
    speed_up_calls()
    with Context() as context, Rebuilder(module := context.read_bitcode(part)) as builder:
        indices = dict.fromkeys(map(Function, module.find_all(names)), 0)
        twin_functions(indices, options, marks, builder, Hooks(builder, architecture_of(module)))
        return module.to_bitcode()


def _join(prepared: _Prepared, parts: Sequence[_Part], options: TwinOptions, prefix: str, *, as_text: bool) -> Twinned:
    def adopt_parts(indices: Mapping[Function, int], hooks: Hooks) -> set[Function]:
        of_copies = {}
        for copy in (copy for part in parts for copy in put_back(module, *part)):
            original = copy.calls()[0].function  # A part's only locals are traced copies, each with one caller.
            copy.comdat, of_copies[copy] = original.comdat, indices[original]
        hooks.renumber({**indices, **of_copies})
        return {Function(function) for names in prepared.parts for function in module.find_all(names)}

    speed_up_calls()
    with Context() as context, Rebuilder(module := context.read_bitcode(prepared.bitcode)) as builder:
        return twin_prepared(builder, prepared.chosen, options, prefix, adopt_parts, as_text=as_text)
