"""What the steps of a build hand to each other."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from rabbet.builder.options import PartOptions
from rabbet.cutter.extract.trimming import Trimming
from rabbet.cutter.model import CutStyle, Plan, Survey
from rabbet.inputs.sources import NamedModule
from rabbet.tasks.statistics import PartCounts

if TYPE_CHECKING:
    from rabbet.debug.stand_ins import HiddenModule, RealValues


class Hidden(NamedTuple):
    """A module with tokens for its lines, and what its parts need to get stand-ins for those."""

    module: "HiddenModule"
    helper: bytes
    tokens: dict[int, bytes]
    """Those of each part's stand-ins, by its index, from the time that it is cut."""


class PlannedModule(NamedTuple):
    """A module that has been surveyed, and is ready to be cut."""

    name: str
    bitcode: bytes
    """With stand-ins for its source checksums."""
    checksum_pairs: bytes
    survey: Survey
    plan: Plan
    style: CutStyle
    optional: list[list[str]]
    """For each part, the definitions that only the cut keeps alive. Empty unless the parts are optimized."""
    reading_files: frozenset[int]
    """The parts whose assembly text includes files. No key covers those, and no other machine has them."""
    options: PartOptions
    counts: PartCounts
    hidden: Hidden | None = None


class ReadyPart(NamedTuple):
    """A part that is ready for its next step: the optimizer, or the code generator."""

    key: bytes
    """The cache key of that step's result."""
    bitcode: bytes = b""
    trimming: Trimming | None = None
    cached_result: bytes | None = None
    """That result itself, if the cache has led to it without a cut. There is no bitcode then."""
    tokens: bytes = b""
    """Those of its stand-ins, if it has just been cut."""


class KeyedResult(NamedTuple):
    """What a step has made of a part, and its cache key."""

    key: bytes
    value: bytes
    tokens: bytes = b""


class CompiledModule(NamedTuple):
    """A module's objects, still with the stand-ins that keep their keys stable."""

    module: NamedModule
    parts: list[bytes]
    checksum_pairs: bytes
    kept_whole: str
    """Why it could not be cut at all."""
    reading_files: frozenset[int]
    counts: PartCounts
    kept_lines: str = ""
    """Why its parts have real lines, although stand-ins would pay."""
    real: "RealValues | None" = None
    """Until `restore_values`, what the tokens of its lines mean. Any shared types are then in its first part."""
    tokens: Sequence[bytes] = ()


def part_name(module_name: str, index: int, counts: PartCounts) -> str:
    """What messages call a part."""
    return module_name if counts.total == 1 else f"{module_name} (part {index})"
