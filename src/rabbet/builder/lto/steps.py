"""From the bitcode that lld has chosen to objects: `compile_inputs` lists the steps.

`cutter/plan/across_inputs.py` has the idea. Every step goes through the cache, and reads of an unchanged input or part
only a small record.
"""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from rabbet.builder.cutouts import Cutout
from rabbet.builder.listing import Listing
from rabbet.builder.lto.assembling import optimize_cutouts
from rabbet.builder.lto.link_input import Cutouts, LinkInput, OwnCutout
from rabbet.builder.lto.obstacles import check_inputs, has_one_list_of_structors
from rabbet.builder.lto.outlining import OutlinedInput
from rabbet.builder.options import PartOptions
from rabbet.builder.part import Batch, Label, Part
from rabbet.cutter import promoted_names
from rabbet.cutter.extract.snippets import Resolved
from rabbet.cutter.extract.trimming import Needs, plan_trimmings
from rabbet.cutter.model import Bindings
from rabbet.cutter.plan.across_inputs import LinkPlan
from rabbet.linker.lto.inputs import LtoInputs
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session

ONE_LIST = "one list of constructors"
"""A note in the listing."""


class LinkSymbols(NamedTuple):
    """lld's verdicts, for the link as a whole."""

    owners: dict[str, int]
    visible: set[str]
    final: set[str]
    significant_aliases: set[str]


def compile_inputs(
    chosen: LtoInputs, inputs: Sequence[LinkInput], options: PartOptions, helper: bytes, session: Session
) -> Flow[Listing]:
    """Raises MustJoin and KeepsLines."""
    outlined = yield from session.gather(each.outline() for each in inputs)
    facts = [each.facts for each in outlined]
    check_inputs(chosen, facts)
    optimized = chosen.optimized or [each.is_optimized for each in facts]
    _settle_checksums(inputs)
    symbols = _link_symbols(chosen, outlined)
    plan = LinkPlan([each.outline for each in outlined], symbols.owners, symbols.visible)
    demanded = zip(inputs, plan.demands, strict=True)
    cutouts = yield from session.gather(each.cut(demands, options.sizes) for each, demands in demanded)

    owns, types = [own for cut in cutouts for own in cut.own], [cut.types for cut in cutouts if cut.types]
    batch, snippets = Batch.start(options, len(owns) + len(types), session), _snippets(cutouts)

    def optimize(number: int, own: OwnCutout) -> Flow[tuple[Part, Needs]]:
        imports = plan.imports_of(own.roles)
        part = Part(Label(number, own.names, own.cost), [own.cutout, *map(snippets.__getitem__, imports)], batch)
        backend = chosen.backend.in_pipeline("lto" if optimized[own.cutout.source.number] else "default")
        resolved, offsets = _resolve(own, imports, plan, symbols), _offsets(part.cutouts)
        optimizer = partial(optimize_cutouts, backend, own.roles.optional, resolved, offsets, helper)
        return part, (yield from part.optimize(optimizer))

    optimizing = session.gather(itertools.starmap(optimize, enumerate(owns)))
    defining = session.gather(Part(Label(n), [each], batch).generate() for n, each in enumerate(types, len(owns)))
    parts, needs = zip(*(yield from optimizing), strict=True)
    bindings = Bindings([], sorted(symbols.significant_aliases))
    trimmings = plan_trimmings([own.roles.optional for own in owns], needs, bindings, promoted_names.SUFFIX)
    objects = yield from session.gather(map(Part.generate, parts, trimmings))
    notes = [ONE_LIST] if has_one_list_of_structors(facts) else []
    return Listing(
        [*(yield from defining), *objects], [each.real for each in inputs], notes, batch.warnings, batch.counts
    )


def _settle_checksums(inputs: Sequence[LinkInput]) -> None:
    """A checksum's stand-in goes by the file's path, so that a header is the same file in all the cutouts of a part."""
    first: dict[bytes, bytes] = {}
    for each in inputs:
        checksums = each.real.checksums.items() if each.real else ()
        if disputed := b"".join(key + real for key, real in checksums if first.setdefault(key, real) != real):
            each.use_real_checksums(disputed)


def _link_symbols(chosen: LtoInputs, outlined: Sequence[OutlinedInput]) -> LinkSymbols:
    owners = {name: at for at, verdicts in enumerate(chosen.verdicts) for name in verdicts.prevailing}
    visible = owners.keys() & set[str]().union(
        *(verdicts.visible for verdicts in chosen.verdicts),
        *(table.marked_used() for table in chosen.symbols),
        *(each.named_by_assembly for each in outlined),
    )
    final = (owners.keys() - visible).union(*(verdicts.final for verdicts in chosen.verdicts))
    return LinkSymbols(owners, visible, final, {name for each in outlined for name in each.significant_aliases})


def _snippets(cutouts: Sequence[Cutouts]) -> dict[str, Cutout]:
    return {name: cutout for cut in cutouts for name, cutout in cut.snippets.items()}


def _resolve(own: OwnCutout, imports: Sequence[str], plan: LinkPlan, symbols: LinkSymbols) -> Resolved:
    declared = set(own.roles.uses).union(*(plan.snippets[name].uses for name in imports))
    declared.difference_update(own.roles.defined)
    held = {*declared, *own.roles.defined}
    return Resolved(
        [*own.roles.internal, *filter(plan.moved.__contains__, imports)],
        own.roles.hidden,
        final=sorted(symbols.final & held),
        programs_own=sorted(symbols.owners.keys() & {*declared, *own.roles.copies}),
        aliases=sorted(symbols.significant_aliases & declared),
        constants={name: plan.constants[name] for name in sorted(plan.constants.keys() & held)},
    )


def _offsets(cutouts: Sequence[Cutout]) -> list[int]:
    """How many stand-ins for lines are ahead of each one's."""
    if not any(cutout.tokens for cutout in cutouts):
        return [0] * len(cutouts)
    from rabbet.debug.stand_ins import stand_in_count  # Without debug info, there is no time for this import.

    before = itertools.accumulate((stand_in_count(cutout.tokens) for cutout in cutouts), initial=0)
    return [offset if cutout.tokens else 0 for cutout, offset in zip(cutouts, before, strict=False)]
