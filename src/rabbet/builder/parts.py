"""From one module to its objects: `_compile_parts` lists the steps.

A part does not wait for the others until it must. It is optimized as soon as it is cut, and only trimming needs them
all. The cache is asked three times, and the earlier it knows, the more it spares: see `listing.py`, `cutouts.py` and
`part.py`.
"""

from collections.abc import Sequence
from functools import partial

from rabbet import arch
from rabbet.arch.triples import are_for_one_machine
from rabbet.builder.cutouts import CutModule, Cutout
from rabbet.builder.listing import Listing, find_listing, record_listing
from rabbet.builder.model import CompiledModule, Hidden, PartObject, PlannedModule
from rabbet.builder.options import PartOptions
from rabbet.builder.part import Batch, Label, Part
from rabbet.codegen.tasks import optimize_part
from rabbet.cutter import promoted_names
from rabbet.cutter.extract.cuts import Uncut
from rabbet.cutter.extract.trimming import Needs, Trimming, optional_definitions, plan_trimmings
from rabbet.cutter.model import CutStyle, PartPlan
from rabbet.cutter.plan.call_trees import call_plan
from rabbet.cutter.plan.runs import stable_plan
from rabbet.cutter.source_locations import set_locations_apart
from rabbet.cutter.survey.revising import survey_through_cache
from rabbet.inputs.sources import NamedModule
from rabbet.linker.options import Product
from rabbet.llvm.hacks.bitstream import may_have_debug_info
from rabbet.llvm.hacks.source_checksums import hide_checksums
from rabbet.system.errors import RabbetError
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session

# With less bitcode than this, a further worker would still be starting when the others have finished.
_BYTES_WORTH_A_WORKER = 1 << 16
# A smaller module is planned in no time.
_BYTES_WORTH_READING_AHEAD = 1 << 18
# With less bitcode than this, compiling the helpers for debug info costs a cold build more than its parts repeat.
SMALLEST_WITH_STAND_INS = 1 << 18


def compile_module(module: NamedModule, options: PartOptions, session: Session) -> Flow[CompiledModule]:
    key = module_key("objects", module, options, session)
    listing = yield from find_listing(key, module.name, session)
    if not (any(listing.reals) if listing else may_gain_from_stand_ins([module.bitcode], options)):
        return _compiled(module, listing or (yield from _compile_parts(key, module, "", options, session)))
    # Without debug info, there is no time for these imports.
    from rabbet.builder.debug_values import hide_values, restore_values
    from rabbet.debug.objects import Unrestorable

    if not listing:
        hidden = yield from hide_values(module, options, session)
        listing = yield from _compile_parts(key, module, hidden, options, session)
    try:
        return _compiled(module, (yield from restore_values(listing, session)))
    except Unrestorable as obstacle:
        session.statistics.modules.remove(listing.counts)
        return _compiled(module, (yield from _compile_parts(key, module, str(obstacle), options, session)))


def module_key(goal: str, module: NamedModule, options: PartOptions, session: Session) -> bytes:
    """For the listing of what is made of it in the end. Every option counts, a new one too."""
    return session.cache.key(goal, options.backend, options._replace(include_dirs=()), module.bitcode)


def may_gain_from_stand_ins(bitcodes: Sequence[bytes], options: PartOptions) -> bool:
    if not options.hides_lines or sum(map(len, bitcodes)) < SMALLEST_WITH_STAND_INS:
        return False
    return any(map(may_have_debug_info, bitcodes))


def _compile_parts(
    key: bytes, module: NamedModule, hidden: Hidden | str, options: PartOptions, session: Session
) -> Flow[Listing]:
    """In the place of the module with tokens, `hidden` may say why there is none."""
    tokens, kept_lines = (None, hidden) if isinstance(hidden, str) else (hidden, "")
    planned = yield from plan_module(module, options, session, tokens)
    cut, batch = CutModule(planned, session), Batch.start(options, len(planned.plan), session)
    types = session.start(_generate_types(cut, batch))
    parts = cut_parts(planned, cut, batch)
    if options.optimize and len(parts) > 1:
        optimized = yield from optimize_parts(planned, parts, batch)
        objects = yield from session.gather(part.generate(trimming) for part, trimming in optimized)
    else:
        objects = yield from session.gather(_generate(part, options.optimize) for part in parts)
    readers = [str(label.number) for label in _labels(planned) if label.reads_files]
    notes = [planned.checksum_pairs.hex(), planned.uncut.survey.kept_whole, kept_lines, *readers]
    listing = Listing([*(yield from types), *objects], [cut.real], notes, batch.warnings, batch.counts)
    return record_listing(key, listing, session)


def plan_module(
    module: NamedModule, options: PartOptions, session: Session, hidden: Hidden | None = None
) -> Flow[PlannedModule]:
    """Survey it in a worker, and decide here what goes into each part."""
    name, backend = module.name, options.backend
    style = CutStyle(
        promoted_names.SUFFIX, final=True, is_pic=backend.is_pic, for_optimizer=options.optimize, may_stay_whole=True
    )
    bitcode = hidden.module.bitcode if hidden else module.bitcode
    session.pool.start_workers(len(bitcode) // _BYTES_WORTH_A_WORKER + 1)
    survey, repaired = yield from survey_through_cache(name, bitcode, style, session)
    if options.triple and not are_for_one_machine(survey.triple, options.triple):
        raise _for_another_machine(name, survey.triple, options)
    bitcode, checksum_pairs = hide_checksums(repaired or bitcode, survey.source_checksums)
    uncut = Uncut(name, bitcode, survey, style)
    if survey.is_mostly_data:
        return PlannedModule(uncut, [PartPlan(survey.symbols)], hidden, checksum_pairs)
    if len(bitcode) >= _BYTES_WORTH_READING_AHEAD and not survey.kept_whole:
        uncut.read_ahead(session)
    plan = (call_plan if options.optimize else stable_plan)(survey, options.sizes, backend.smallest_part)
    return PlannedModule(uncut, set_locations_apart(plan, survey), hidden, checksum_pairs)


def _for_another_machine(name: str, triple: str, options: PartOptions) -> RabbetError:
    if options.product is Product.OBJECT or arch.of_linux(triple):
        return RabbetError(f"{name} is for {triple}, and the build is for {options.triple}; generate it for that")
    return RabbetError(
        f"{name} is for {triple}, and {options.product.value} can be linked only for Linux on {arch.titles()}; "
        "use -c to get an object"
    )


def cut_parts(planned: PlannedModule, cut: CutModule, batch: Batch) -> list[Promise[Part]]:
    def part_of(label: Label, cutting: Promise[Cutout]) -> Flow[Part]:
        return Part(label, [(yield from cutting)], batch)

    return list(map(batch.session.start, map(part_of, _labels(planned), cut.cutouts())))


def optimize_parts(
    planned: PlannedModule, parts: Sequence[Promise[Part]], batch: Batch
) -> Flow[list[tuple[Part, Trimming]]]:
    """Each comes with what it drops now that no other needs it. The worker that next reads it does the dropping."""

    def optimize(cutting: Promise[Part], own_optional: list[str]) -> Flow[Needs]:
        return (yield from (yield from cutting).optimize(partial(optimize_part, batch.options.backend, own_optional)))

    survey, suffix = planned.uncut.survey, planned.uncut.style.suffix
    optional = optional_definitions(survey, planned.plan, suffix)
    needs = yield from batch.session.gather(map(optimize, parts, optional))
    trimmings = plan_trimmings(optional, needs, survey.fixups.bindings, suffix)
    return [(part.result(), trimming) for part, trimming in zip(parts, trimmings, strict=True)]


def _generate(cutting: Promise[Part], optimizes: bool) -> Flow[PartObject]:
    return (yield from (yield from cutting).generate(optimizes=optimizes))


def _generate_types(cut: CutModule, batch: Batch) -> Flow[list[PartObject]]:
    if not (cutout := (yield from cut.types())):
        return []
    batch.counts.total += 1
    return [(yield from Part(Label(batch.counts.total - 1), [cutout], batch).generate())]


def _labels(planned: PlannedModule) -> list[Label]:
    readers = set(planned.uncut.survey.reads_files)
    return [
        Label(number, share.names, share.cost, bool(readers and readers & {s.name for s in share.symbols}))
        for number, share in enumerate(planned.plan)
    ]


def _compiled(module: NamedModule, listing: Listing) -> CompiledModule:
    pairs, kept_whole, kept_lines, *readers = listing.notes
    codes, reading = [each.code for each in listing.objects], frozenset(map(int, readers))
    return CompiledModule(module, codes, bytes.fromhex(pairs), kept_whole, kept_lines, reading, listing.counts)
