"""The cutter's plain data: what a survey finds in a module, and the plan made from it."""

import enum
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

ANCHOR = ""
"""Stands for what belongs to the module and to no symbol: its assembly text, and loose debug info."""


class CutStyle(NamedTuple):
    """How to cut, which depends on what will be done with the parts."""

    suffix: str
    """Appended to the name of each local that is promoted, so that it clashes with no other module's."""
    preserve_locals: bool = False
    final: bool = False
    """The parts are never read by people or joined again, so they drop names that an edit would renumber."""
    is_pic: bool | None = None
    """How the code will be generated. None leaves it to the module's PIC level to say."""
    for_optimizer: bool = False
    """The parts will be optimized, so the survey must find out who uses whom."""
    copies_constants: bool = True
    """The parts meet in a linker, which makes one constant of the copies again."""
    is_among_inputs: bool = False
    """It is one of LTO's, and only the link knows which functions are the program's own."""
    may_stay_whole: bool = False
    """The caller can do without a cut, and so without most of a survey, where none would pay."""


class SurveyedSymbol(NamedTuple):
    """A definition that a plan must place."""

    name: str
    stable_name: str
    """Free of the numbers that LLVM hands out, so that an edit elsewhere does not change it."""
    cost: int
    steady_cost: int
    """A rougher cost, which is the same whichever tool wrote the module, and whatever else has been edited."""
    promoted: bool
    """It is a local that may become a hidden global, under its stable name."""
    shared: bool = True
    """Other parts may use it, so it must be visible to them, and stay even if its own part has no use for it."""

    def name_in_parts(self, suffix: str) -> str:
        return self.stable_name + suffix if self.promoted else self.name


class Role(enum.IntEnum):
    """Why a definition exists."""

    ROOT = enum.auto()
    """It is exported, or marked as used."""
    ON_DEMAND = enum.auto()
    """It is local or linkonce, and goes if nothing uses it."""
    COPY = enum.auto()
    """It is `available_externally`: the definition itself is in another module."""


class Import(enum.IntEnum):
    """Whether other parts should see a definition."""

    NEVER = enum.auto()
    IF_TINY = enum.auto()
    """It is cold or never returns, which lowers the inliner's threshold."""
    IF_SMALL = enum.auto()
    IF_FAIRLY_SMALL = enum.auto()
    """It is marked `inlinehint`, which raises the inliner's threshold."""
    UNLESS_HUGE = enum.auto()
    """It is an `inline` function of C's, which may have no other definition, or hold calls that must fold away."""
    ALWAYS = enum.auto()


class Node(NamedTuple):
    """A definition in the graph of references."""

    uses: dict[str, int]
    """The definitions that it refers to, and how often."""
    looped: Collection[str]
    """The functions that it calls from within a loop."""
    steps: int
    """Its size for the inliner: conditional branches and calls out of the module, or an estimate from its bytes."""
    role: Role
    imported: Import
    is_function: bool
    merges_with_caller: bool
    """A local function with one use, which the inliner takes at almost any size."""
    declared: Mapping[str, int] = {}
    """The symbols that it refers to and the module only declares, and how often."""
    written: Collection[str] = ()
    """The variables that are not locals, and with which it does more than load them."""


Graph = dict[str, Node]


class Scalar(NamedTuple):
    """The value with which a variable starts."""

    type: str
    bits: int


class Tie(NamedTuple):
    """Symbols that must be in one part."""

    members: tuple[str, ...]
    reason: str


class Bindings(NamedTuple):
    """The symbols that would bind differently once they are only declarations."""

    locally_bound: list[str]
    """Exported definitions that the module's own code reaches directly, even in a shared library."""
    significant_aliases: list[str]
    """Those whose addresses the program may compare, under their names in parts."""

    def among(self, names: Collection[str]) -> "Bindings":
        return Bindings(*([name for name in listed if name in names] for listed in self))


class PartFixups(NamedTuple):
    """What every part needs so that references still mean what they did in the whole."""

    shared_assembly: str
    weak_declarations: list[str]
    """Named by assembly text, so they stay although no IR uses them."""
    always_inlined: list[str]
    """Functions that may have no definition anywhere, and are copied to their callers."""
    bindings: Bindings
    transparent_aliases: Sequence[str] = ()
    """Other parts use the aliasee instead, so that they can inline it."""
    never_written: Sequence[str] = ()
    """Local variables that the optimizer would find to be constants, if it saw all their uses."""
    with_assembly: Sequence[str] = ()
    """Functions that have inline assembly, whose offsets in the source a final part drops."""


class SurveyResources(NamedTuple):
    """What may speed a survey up, or a later build. None of it changes a plan."""

    cores: int = 1
    takes_fingerprints: bool = False
    makes_record: bool = False
    """From which it can be revised after an edit. That needs the fingerprints."""


class Fingerprints(NamedTuple):
    """Hashes of a module's bytes, which tell the functions that an edit has changed."""

    frame: bytes
    """Stands for all of the module but its function bodies and its source checksums."""
    bodies: dict[str, bytes]


class Survey(NamedTuple):
    """All that a plan and a cut need to know of a module."""

    symbols: list[SurveyedSymbol]
    """Every definition but the constants that are copied, in the order of the output."""
    ties: list[Tie]
    companions: list[tuple[str, str]]
    """Pairs that are better together, but may be assigned apart."""
    fixups: PartFixups
    reads_files: list[str]
    """Symbols whose assembly text includes other files."""
    source_checksums: list[tuple[str, str]]
    """The file name and checksum that the debug info gives for each compile unit."""
    has_unnamed: bool
    triple: str
    graph: Graph | None = None
    fingerprints: Fingerprints | None = None
    kept_whole: str = ""
    """If it cannot be cut at all, the reason."""
    is_mostly_data: bool = False
    """Surveying it would take longer than compiling it whole. So only its functions are listed, and nothing else."""
    locations: Sequence[str] = ()
    """Constants that hold a line of the source, and the names of their files."""
    record: Sequence[bytes] = ()
    """For the cache: see `revising.py`."""


class PartPlan(NamedTuple):
    """The symbols of one part."""

    symbols: list[SurveyedSymbol]
    imports: Sequence[SurveyedSymbol] = ()
    """Definitions from elsewhere that the optimizer may look into."""

    @property
    def cost(self) -> int:
        return sum(symbol.cost for symbol in (*self.symbols, *self.imports))

    @property
    def names(self) -> tuple[str, ...]:
        """The symbols that a user would know."""
        return tuple(symbol.name for symbol in self.symbols if is_users(symbol.name))


Plan = list[PartPlan]


def is_users(name: str) -> bool:
    return name != ANCHOR and not name.startswith("llvm.")
