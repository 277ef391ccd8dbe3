"""From the bitcode that lld has chosen to the objects of the second link."""

from collections.abc import Sequence

from rabbet.builder.listing import Listing, find_listing, record_listing
from rabbet.builder.lto.link_input import LinkInput
from rabbet.builder.lto.obstacles import KeepsLines, MustJoin, check_link
from rabbet.builder.lto.outlining import Reading
from rabbet.builder.lto.steps import ONE_LIST, compile_inputs
from rabbet.builder.options import PartOptions
from rabbet.builder.parts import may_gain_from_stand_ins
from rabbet.cutter import promoted_names
from rabbet.cutter.giants.limits import GiantLimits
from rabbet.cutter.model import CutStyle
from rabbet.linker.lto.inputs import LtoInputs
from rabbet.linker.lto.joining import JOINED
from rabbet.linker.lto.structors import as_one_list
from rabbet.llvm.hacks.bitstream import may_have_debug_info
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.statistics import Fallback


def compile_apart(
    chosen: LtoInputs, options: PartOptions, giants: GiantLimits | None, session: Session, number: int = 0
) -> Flow[list[bytearray] | None]:
    """None if lld must join the inputs first. `number` is theirs among the modules of the link."""
    if not options.optimize or options.backend.dwo_file:
        return None
    try:
        check_link(chosen)
        listing = yield from _with_stand_ins(chosen, options, giants, session)
        listing = listing or (yield from _compile(chosen, options, giants, b"", session))
    except MustJoin as reason:
        session.statistics.joined_because = str(reason)
        return None
    session.pool.dismiss_idle_workers()  # They exit while the linker runs.
    codes: Sequence[bytes] = [each.code for each in listing.objects]
    if ONE_LIST in listing.notes:
        codes = list(as_one_list(codes))
    return [promoted_names.with_module_number(code, number) for code in codes]


def _with_stand_ins(
    chosen: LtoInputs, options: PartOptions, giants: GiantLimits | None, session: Session
) -> Flow[Listing | None]:
    """None if the parts must have real lines, or may as well."""
    contents = chosen.contents
    if chosen.drops_debug_info or not may_gain_from_stand_ins(contents, options):
        return None
    # Without debug info, there is no time for these imports.
    from rabbet.builder.debug_values import bitcode_helper, restore_values
    from rabbet.debug.objects import Unrestorable
    from rabbet.debug.stand_ins import may_hide

    if not all(may_hide(content, options.backend) for content in filter(may_have_debug_info, contents)):
        return None
    listing = None
    try:
        listing = yield from _compile(chosen, options, giants, (yield from bitcode_helper(session)), session)
        return (yield from restore_values(listing, session))
    except (KeepsLines, Unrestorable) as obstacle:
        if listing:
            session.statistics.modules.remove(listing.counts)
        session.statistics.fallbacks.append(Fallback.of_real_lines(JOINED, str(obstacle)))
        return None


def _compile(
    chosen: LtoInputs, options: PartOptions, giants: GiantLimits | None, helper: bytes, session: Session
) -> Flow[Listing]:
    inputs = _open_inputs(chosen, giants, helper, session)
    seen = [[sorted(verdicts.visible), sorted(verdicts.final)] for verdicts in chosen.verdicts]
    how = [chosen.makes_library, chosen.collects_sections, chosen.are_crates, chosen.has_known_order]
    key = session.cache.key("link", options, seen, how, chosen.optimized, *(each.key for each in inputs))
    if listing := (yield from find_listing(key, JOINED, session)):
        return listing
    return record_listing(key, (yield from compile_inputs(chosen, inputs, options, helper, session)), session)


def _open_inputs(chosen: LtoInputs, giants: GiantLimits | None, helper: bytes, session: Session) -> list[LinkInput]:
    suffixes = promoted_names.suffixes_of_inputs(table.source_filename for table in chosen.symbols)
    # In an executable, no definition can be interposed anyway.
    style = CutStyle("", final=True, is_pic=chosen.makes_library, for_optimizer=True, is_among_inputs=True)
    inputs = []
    for at, (verdicts, table, suffix) in enumerate(zip(chosen.verdicts, chosen.symbols, suffixes, strict=True)):
        overridden = [name for name in table.definitions() if name not in verdicts.prevailing]
        reading = Reading(sorted(verdicts.prevailing), overridden, style._replace(suffix=suffix), giants, helper)
        reading = reading._replace(drops_debug_info=chosen.drops_debug_info, is_crate=chosen.are_crates)
        inputs.append(LinkInput(at, chosen.names[at], chosen.contents[at], reading, session))
    return inputs
