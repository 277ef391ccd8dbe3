"""From one module to its objects: `compile_module` lists the steps.

A part does not wait for the others until it must. It is optimized as soon as it is cut, and only trimming needs them
all. Both steps go through the cache, so an edit to a function that a part imports but does not inline costs that part
only the first.
"""

import math
from collections.abc import Iterable, Iterator
from functools import partial

from rabbet.builder.key_tree import KeyTree
from rabbet.builder.model import CompiledModule, Hidden, KeyedResult, PlannedModule, ReadyPart, part_name
from rabbet.builder.options import PartOptions
from rabbet.codegen.tasks import OptimizedPart, compile_part, optimize_part
from rabbet.cutter.extract.cuts import Cutter
from rabbet.cutter.extract.trimming import optional_definitions, plan_trimmings
from rabbet.cutter.model import CutStyle, PartPlan, SurveyResources
from rabbet.cutter.plan.call_trees import call_plan
from rabbet.cutter.plan.runs import stable_plan
from rabbet.cutter.source_locations import set_locations_apart
from rabbet.cutter.survey.surveying import survey_task
from rabbet.inputs.sources import NamedModule
from rabbet.linker import promoted_names
from rabbet.linker.options import Product
from rabbet.llvm.hacks.bitstream import may_have_debug_info
from rabbet.llvm.hacks.source_checksums import hide_checksums
from rabbet.system.errors import RabbetError
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task
from rabbet.toolchain.tools import HOST_TRIPLE

# With less bitcode than this, a further worker would still be starting when the others have finished.
_BYTES_WORTH_A_WORKER = 1 << 16
# With less bitcode than this, compiling the helpers for debug info costs a cold build more than its parts repeat.
SMALLEST_WITH_STAND_INS = 1 << 18


def compile_module(module: NamedModule, options: PartOptions, session: Session) -> Flow[CompiledModule]:
    keys = KeyTree(module, options, session)
    compiled = keys.find_module()
    if not (compiled.real if compiled else _may_gain_from_stand_ins(module, options)):
        return compiled or (yield from _compile_parts(module, "", options, keys, session))
    # A build without debug info has no time for these imports.
    from rabbet.builder.debug_values import hide_values, restore_values
    from rabbet.debug.objects import Unrestorable

    if not compiled:
        hidden = yield from hide_values(module, options, session)
        compiled = yield from _compile_parts(module, hidden, options, keys, session)
    try:
        return (yield from restore_values(compiled, session)) if compiled.real else compiled
    except Unrestorable as obstacle:
        session.statistics.modules.remove(compiled.counts)
        return (yield from _compile_parts(module, str(obstacle), options, keys, session))


def _may_gain_from_stand_ins(module: NamedModule, options: PartOptions) -> bool:
    is_large = len(module.bitcode) >= SMALLEST_WITH_STAND_INS
    return options.hides_lines and is_large and may_have_debug_info(module.bitcode)


def _compile_parts(
    module: NamedModule, hidden: Hidden | str, options: PartOptions, keys: KeyTree, session: Session
) -> Flow[CompiledModule]:
    """In the place of the module with tokens, `hidden` may say why there is none."""
    tokens, kept_lines = (None, hidden) if isinstance(hidden, str) else (hidden, "")
    planned = yield from plan_module(module, options, session, tokens)
    types = session.start(generate_types(planned, keys, session))
    parts = cut_parts(planned, keys, session)
    if options.optimize:
        optimized = yield from optimize_parts(planned, parts, session)
        parts = map(Promise.of, trim_parts(planned, optimized, keys))
    objects = yield from generate_objects(planned, parts, session)
    return keys.record_module(planned, [*(yield from types), *objects], kept_lines)


def plan_module(
    module: NamedModule, options: PartOptions, session: Session, hidden: Hidden | None = None
) -> Flow[PlannedModule]:
    """Survey it in a worker, and decide here what goes into each part."""
    name, backend, counts = module.name, options.backend, session.statistics.add_module()
    style = CutStyle(promoted_names.SUFFIX, final=True, is_pic=backend.is_pic, for_optimizer=options.optimize)
    bitcode = hidden.module.bitcode if hidden else module.bitcode
    session.pool.start_workers(len(bitcode) // _BYTES_WORTH_A_WORKER + 1)
    resources = SurveyResources(session.pool.spare_cores, session.cache if session.cache.store else None)
    survey, repaired = yield from session.run(survey_task(name, bitcode, style, resources))
    if not survey.is_for_host and options.product is not Product.OBJECT:
        raise RabbetError(
            f"{name} is for {survey.triple}, and {options.product.value} can be linked only for this "
            f"machine ({HOST_TRIPLE}); use -c to get an object"
        )
    bitcode, checksum_pairs = hide_checksums(repaired or bitcode, survey.source_checksums)
    plan = (call_plan if options.optimize else stable_plan)(survey, options.sizes, backend.smallest_part)
    plan = set_locations_apart(plan, survey)
    optional = optional_definitions(survey, plan, style.suffix)
    readers = set(survey.reads_files)
    reading = frozenset(at for at, share in enumerate(plan) if readers and readers & {s.name for s in share.symbols})
    counts.total = len(plan)
    session.show_progress()
    return PlannedModule(name, bitcode, checksum_pairs, survey, plan, style, optional, reading, options, counts, hidden)


def cut_parts(planned: PlannedModule, keys: KeyTree, session: Session) -> Iterator[Promise[ReadyPart]]:
    """Start to cut the parts that the cache does not know by other means.

    The result is an iterator, so that nothing holds a part's bitcode once the next step is done with it.
    """
    if len(planned.plan) == 1:
        return iter([Promise.of(_noting_tokens(planned, 0, keys.cut_part(planned, 0, planned.bitcode)))])
    cutter = Cutter(planned.name, planned.bitcode, planned.survey, planned.plan, planned.style, session)

    def cut_group(group: range) -> Flow[list[ReadyPart]]:
        if unchanged := keys.find_parts(group_key := keys.group_key(planned, group)):
            return unchanged
        shard = yield from cutter.cut_shard(group)
        if not (parts := keys.find_parts(shard_key := keys.shard_key(planned, group, shard))):
            bitcodes = yield from cutter.cut_parts(group, shard)
            parts = [keys.cut_part(planned, index, bitcode) for index, bitcode in zip(group, bitcodes, strict=True)]
            keys.record_parts(shard_key, parts)
        keys.record_parts(group_key, parts)
        return parts

    def member(parts: Promise[list[ReadyPart]], group: range, index: int) -> Flow[ReadyPart]:
        return _noting_tokens(planned, index, (yield from parts)[index - group.start])

    started = [(session.start(cut_group(group)), group) for group in cutter.groups]
    return iter([session.start(member(parts, group, index)) for parts, group in started for index in group])


def _noting_tokens(planned: PlannedModule, index: int, part: ReadyPart) -> ReadyPart:
    if planned.hidden:
        planned.hidden.tokens[index] = part.tokens
    return part


def optimize_parts(
    planned: PlannedModule, parts: Iterable[Promise[ReadyPart]], session: Session
) -> Promise[list[OptimizedPart]]:
    def optimize(index: int, cutting: Promise[ReadyPart]) -> Flow[OptimizedPart]:
        part = yield from cutting
        call = partial(optimize_part, planned.options.backend, part.bitcode, planned.optional[index])
        packed = yield from _run_step(planned, index, part, Task(call, "optimize", "", may_run_remotely=True), session)
        if planned.hidden:
            from rabbet.builder.debug_values import give_messages

            packed = give_messages(packed, planned.name, planned.hidden.module.real, part.tokens, session)
        planned.counts.optimized += 1
        session.show_progress()
        return OptimizedPart.unpack(packed)

    return session.gather(optimize(index, part) for index, part in enumerate(parts))


def trim_parts(planned: PlannedModule, parts: list[OptimizedPart], keys: KeyTree) -> list[ReadyPart]:
    """Decide what each part drops now that no other needs it. The worker that next reads the part does the dropping."""
    needs = [part.needs for part in parts]
    trimmings = plan_trimmings(planned.optional, needs, planned.survey.fixups.bindings, planned.style.suffix)
    return [keys.optimized_part(planned, part.bitcode, each) for part, each in zip(parts, trimmings, strict=True)]


def generate_objects(
    planned: PlannedModule, parts: Iterable[Promise[ReadyPart]], session: Session
) -> Promise[list[KeyedResult]]:
    def generate(index: int, preparing: Promise[ReadyPart]) -> Flow[KeyedResult]:
        part = yield from preparing
        backend, reads_files = planned.options.backend, index in planned.reading_files
        if reads_files:
            backend = backend.searching(planned.options.include_dirs)
        call = partial(compile_part, backend, part.bitcode, trimming=part.trimming)
        code = yield from _run_step(
            planned, index, part, Task(call, "compile", "", may_run_remotely=not reads_files), session
        )
        planned.counts.finished += 1
        session.show_progress()
        return KeyedResult(part.key, code, planned.hidden.tokens[index] if planned.hidden else b"")

    return session.gather(generate(index, part) for index, part in enumerate(parts))


def generate_types(planned: PlannedModule, keys: KeyTree, session: Session) -> Flow[list[KeyedResult]]:
    """The object that defines the types which are hollow in the other parts, if any are."""
    if not planned.hidden or not planned.hidden.module.types_seed:
        return []
    from rabbet.builder.debug_values import cut_types

    index = len(planned.plan)
    planned.counts.total += 1
    bitcode, planned.hidden.tokens[index] = yield from cut_types(planned.name, planned.hidden, session)
    part, call = keys.types_part(bitcode), partial(compile_part, planned.options.backend, bitcode)
    code = yield from _run_step(planned, index, part, Task(call, "compile", "", may_run_remotely=True), session)
    planned.counts.optimized += planned.options.optimize
    planned.counts.finished += 1
    session.show_progress()
    return [KeyedResult(part.key, code, planned.hidden.tokens[index])]


def _run_step(
    planned: PlannedModule, index: int, part: ReadyPart, task: Task[bytes], session: Session
) -> Promise[bytes]:
    """Run a part's task through the cache, and count a miss. One that reads files stays here, and is never cached."""
    if part.cached_result is not None:
        return Promise.of(part.cached_result)
    counts, share = planned.counts, planned.plan[index] if index < len(planned.plan) else PartPlan([])
    priority: float = share.cost
    if part.trimming or not share.symbols:
        priority = len(part.bitcode)
    elif not counts.recompiled:
        # The first miss is the costliest part of a cold build, or the edited one, so it overtakes the cuts.
        priority = math.inf
    task = task._replace(subject=part_name(planned.name, index, counts), priority=priority, takes_toolchain=True)
    key = part.key if task.may_run_remotely else None
    if planned.hidden:
        from rabbet.builder.debug_values import run_with_stand_ins

        promise = run_with_stand_ins(key, task, planned.hidden.module.real, planned.hidden.tokens[index], session)
    else:
        promise = session.cached(key, task)
    if not promise.is_settled:
        counts.recompiled[index] = share.names
    return promise
