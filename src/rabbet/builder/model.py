"""What the steps of a build hand to each other."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from rabbet.cutter.extract.cuts import Uncut
from rabbet.cutter.model import Plan
from rabbet.inputs.sources import NamedModule
from rabbet.tasks.statistics import PartCounts

if TYPE_CHECKING:
    from rabbet.debug.stand_ins import HiddenModule


class Hidden(NamedTuple):
    """A module with tokens for its lines, and the helper that gives its cutouts stand-ins for those."""

    module: "HiddenModule"
    helper: bytes


class PlannedModule(NamedTuple):
    """A module that has been surveyed, and is ready to be cut."""

    uncut: Uncut
    plan: Plan
    hidden: Hidden | None = None
    checksum_pairs: bytes = b""
    """If it has real lines, it may still have stand-ins for its source checksums."""


class PartObject(NamedTuple):
    """What code generation has made of a part, and its cache key."""

    key: bytes
    code: bytes
    tokens: Sequence[tuple[int, bytes]] = ()
    """For each of its cutouts that has stand-ins for lines: the number of its module, and their tokens."""
    defines_types: bool = False


class CompiledModule(NamedTuple):
    """A module's objects. Their promoted names, and perhaps their source checksums, are still stand-ins."""

    module: NamedModule
    parts: list[bytes]
    checksum_pairs: bytes
    kept_whole: str
    """Why it could not be cut at all."""
    kept_lines: str
    """Why its parts have real lines, although stand-ins would pay."""
    reading_files: frozenset[int]
    counts: PartCounts


def part_name(module_name: str, index: int, counts: PartCounts) -> str:
    """What messages call a part."""
    return module_name if counts.total == 1 else f"{module_name} (part {index})"
