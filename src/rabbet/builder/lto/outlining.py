"""The task that surveys one of LTO's inputs, and the record of it that the cache keeps."""

import json
import zlib
from typing import TYPE_CHECKING, NamedTuple

from rabbet.builder.listing import unpack_real
from rabbet.builder.lto.obstacles import InputFacts, facts_of
from rabbet.cutter.giants.limits import GiantLimits
from rabbet.cutter.model import CutStyle, Scalar, Survey, SurveyResources
from rabbet.cutter.plan.across_inputs import Importable, Outline, outline_of
from rabbet.cutter.survey.scalars import scalars_of
from rabbet.cutter.survey.surveying import surveyed
from rabbet.inputs.thin_modules import Prepared
from rabbet.llvm.hacks.bitstream import may_have_debug_info

if TYPE_CHECKING:
    from rabbet.debug.stand_ins import HiddenModule, RealValues


class Reading(NamedTuple):
    """All that decides an input's survey, besides its bytes."""

    prevailing: list[str]
    overridden: list[str]
    style: CutStyle
    giants: GiantLimits | None
    helper: bytes
    """For tokens in the place of its lines. Empty if it is to keep those."""
    drops_debug_info: bool = False
    is_crate: bool = False


class OutlinedInput(NamedTuple):
    """All of an input that a link reads when the input has not changed."""

    facts: InputFacts
    outline: Outline
    named_by_assembly: list[str]
    significant_aliases: list[str]
    kept_lines: str
    """Why it has real lines, although it was to have tokens."""

    def pack(self, real: "RealValues | None") -> bytes:
        _, *facts = self.facts
        text = json.dumps([[self.facts.among_others[:-1], *facts], *self[1:]], separators=(",", ":"))
        return text.encode() + b"\n" + (real.pack() if real else b"")

    @classmethod
    def unpack(cls, packed: bytes) -> tuple["OutlinedInput", "RealValues | None"]:
        text, _, real = packed.partition(b"\n")
        (among_others, *facts), (*graph, scalars, importable, counted), *rest = json.loads(text)
        scalars = {name: Scalar(*start) for name, start in scalars.items()}
        importable = {name: Importable(*found) for name, found in importable.items()}
        outline = Outline._make([*graph, scalars, importable, counted])
        return cls(InputFacts(Prepared._make([*among_others, b""]), *facts), outline, *rest), unpack_real(real)


class Outlined(NamedTuple):
    """An input that has just been surveyed."""

    packed: bytes
    """Its `OutlinedInput`."""
    survey: Survey
    bitcode: bytes
    """What is to be cut. The task leaves it empty if that is what it was given."""
    hidden: "HiddenModule | None"


def survey_input(bitcode: bytes, summary: str, reading: Reading, resources: SurveyResources) -> Outlined:
    hidden, kept_lines = None, ""
    if reading.helper and may_have_debug_info(bitcode):
        from rabbet.debug.stand_ins import hide  # Without debug info, there is no time for this import.

        found = hide(bitcode, reading.helper, zlib.crc32(reading.style.suffix.encode()))
        hidden, kept_lines = (None, found) if isinstance(found, str) else (found, "")
    with surveyed(hidden.bitcode if hidden else bitcode, reading.style, resources) as (survey, ties, repaired):
        named, aliases = sorted(ties.assembly.whole.mentioned), survey.fixups.bindings.significant_aliases
        facts, prevailing = facts_of(survey, ties, summary, is_crate=reading.is_crate), set(reading.prevailing)
        outline = outline_of(survey, prevailing, scalars_of(ties, prevailing), may_move=reading.is_crate)
    packed = OutlinedInput(facts, outline, named, aliases, kept_lines).pack(hidden.real if hidden else None)
    return Outlined(packed, survey, repaired or (hidden.bitcode if hidden else b""), hidden)
