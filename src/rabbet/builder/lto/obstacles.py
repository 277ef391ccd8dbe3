"""When LTO's inputs may be compiled apart: where that gives what lld's one module would. Otherwise lld joins them.

`inputs/thin_modules.py` has the conditions under which modules mean the same apart and joined. The others here are for
what lld's join itself does to a module (`LTO::addRegularLTO` and `LTO::runRegularLTO` in LLVM).
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rabbet import arch
from rabbet.cutter.model import Survey
from rabbet.cutter.survey.ties import Ties
from rabbet.inputs import thin_modules
from rabbet.inputs.sections import FUNCTION
from rabbet.linker.lto.inputs import LtoInputs
from rabbet.linker.lto.structors import DEFAULT_PRIORITY
from rabbet.llvm.library_calls import may_be_added
from rabbet.llvm.module import STRUCTOR_LISTS
from rabbet.llvm.values import Global, Kind, Linkage
from rabbet.system.errors import HandOver, RabbetError

# Only the whole program shows what these come to.
_OF_THE_WHOLE = ("llvm.type.", "llvm.public.type.", "llvm.icall.branch.funnel")
_SIZES = "llvm.objectsize."
# The optimizer leaves these for the link only in a thin object, and then expects its whole pipeline there.
_UNFINISHED = (_SIZES, "llvm.is.constant.", "llvm.coro.", "llvm.allow.")


class MustJoin(RabbetError):
    """The inputs cannot be compiled apart, for this reason."""


class KeepsLines(RabbetError):
    """One input cannot have stand-ins for its lines, and so none of those that it shares objects with can."""


class InputFacts(NamedTuple):
    """What decides whether one input may be compiled apart from the others."""

    among_others: thin_modules.Prepared
    target: list[str]
    summary: str
    """`thin`, `full` or none. lld takes the modules of each kind together."""
    is_optimized: bool
    """It was when it was compiled, so that the link has only to finish the work."""
    keyed_priorities: list[int]
    unkeyed_priorities: list[int]
    """Of its constructors and destructors."""
    allows_interposition: bool


def facts_of(survey: Survey, ties: Ties, summary: str, *, is_crate: bool) -> InputFacts:
    """Runs in a worker."""
    module = ties.module
    described = thin_modules.describe(module, ties.assembly, binds_locally=False)
    rows = [row.elements() for table in module.find_all(STRUCTOR_LISTS) for row in table.initializer.elements()]
    of_joining = "" if is_crate else described.obstacle or _obstacle_to_names(ties, summary)
    return InputFacts(
        described._replace(obstacle=of_joining or _obstacle_to_parts(survey, ties)),
        [module.triple, module.data_layout],
        summary,
        bool(summary) and not any(name.startswith(_UNFINISHED) for name in ties.names.values()),
        sorted({priority.integer for priority, _, key in rows if not key.is_null}),
        sorted({priority.integer for priority, _, key in rows if key.is_null}),
        bool((flag := module.flag("SemanticInterposition")) and flag.integer),
    )


def check_link(chosen: LtoInputs) -> None:
    """Raises MustJoin for what lld's verdicts alone show."""
    for verdicts in chosen.verdicts:
        if verdicts.redefined:
            raise MustJoin(f"the linker redefines '{min(verdicts.redefined)}'")
        if calls := list(filter(may_be_added, verdicts.prevailing - verdicts.visible)):
            raise MustJoin(f"the program defines '{min(calls)}', which LLVM may come to call")


def check_inputs(chosen: LtoInputs, facts: Sequence[InputFacts]) -> None:
    """Raises MustJoin."""
    if chosen.are_crates:
        _check_crates(chosen, [each.among_others for each in facts])
        return
    link = thin_modules.Link(len({each.summary for each in facts}) > 1, chosen.makes_library, chosen.collects_sections)
    try:
        thin_modules.check_joinable(chosen.names, [each.among_others for each in facts], link)
    except HandOver as reason:
        raise MustJoin(str(reason)) from None
    if any(each.target != facts[0].target for each in facts):
        raise MustJoin("the inputs spell their targets differently")
    if chosen.makes_library and len({each.allows_interposition for each in facts if each.summary != "thin"}) > 1:
        raise MustJoin("one input's -fsemantic-interposition governs the others")
    listing = [each for each in facts if each.among_others.structor_lists]
    keyed = {priority for each in listing for priority in each.keyed_priorities} - {DEFAULT_PRIORITY}
    is_mixed = any(not keyed.isdisjoint(each.unkeyed_priorities) for each in listing)
    if len({each.summary for each in listing}) > 1 or (is_mixed and has_one_list_of_structors(facts)):
        raise MustJoin("only one list of constructors can have lld's order")


def _check_crates(chosen: LtoInputs, crates: Sequence[thin_modules.Prepared]) -> None:
    # How many of each section's members could come in another order. Those of one library module stay together.
    movable = Counter[str]()
    for at, (name, crate) in enumerate(zip(chosen.names, crates, strict=True)):
        if crate.obstacle:
            raise MustJoin(f"{name}: {crate.obstacle}")
        for section, kinds in crate.sections.items():
            variables = len(kinds) - kinds.count(FUNCTION)
            movable[section] += min(variables, 1) if at else variables
    if not chosen.has_known_order and (unordered := [section for section, count in movable.items() if count > 1]):
        raise MustJoin(
            f"rustc's order in the section '{min(unordered)}' is known only for lto = \"fat\" with codegen-units = 1"
        )


def has_one_list_of_structors(facts: Sequence[InputFacts]) -> bool:
    """Whether lld would make one of several. It leaves thin modules apart."""
    return sum(bool(each.among_others.structor_lists) for each in facts if each.summary != "thin") > 1


def _obstacle_to_parts(survey: Survey, ties: Ties) -> str:
    if survey.kept_whole or survey.reads_files or survey.fixups.shared_assembly or survey.fixups.weak_declarations:
        return "its assembly text concerns the whole object"
    if survey.fixups.bindings.locally_bound:
        return "it has -fno-semantic-interposition"
    if not arch.of_linux(survey.triple) or not ties.module.data_layout:
        return f"its target is not Linux on any of {arch.titles()}"
    indirect = filter(_needs_one_module, ties.module.aliases_and_ifuncs())
    common = (symbol for symbol in ties.definitions if symbol.linkage == Linkage.COMMON)
    return next((f"all code must see what '{ties.names[symbol]}' is" for symbol in (*indirect, *common)), "")


def _obstacle_to_names(ties: Ties, summary: str) -> str:
    """A crate has none: its names are distinct in the whole program."""
    if ties.pinned:
        return f"its local '{min(map(ties.names.__getitem__, ties.pinned))}' must keep its name"
    # ThinLTO does not know the sizes of other inputs' variables either.
    prefixes = (*_OF_THE_WHOLE, "\1", ".L", *([] if summary == "thin" else [_SIZES]))
    for symbol, name in ties.names.items():
        if name.startswith(prefixes) and symbol.linkage not in Linkage.LOCAL:
            return f"it has '{name}'"
    return ""


def _needs_one_module(symbol: Global) -> bool:
    """Code generation takes a variable and its alias for two objects, unless it sees both."""
    return symbol.kind == Kind.IFUNC or (symbol.base.kind == Kind.VARIABLE and not symbol.base.is_constant_variable)
