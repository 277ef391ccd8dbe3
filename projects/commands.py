"""What Rabbet did with the commands of a build, from the records that the wrapper left."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

_SOURCES = (".c", ".cc", ".cpp", ".cxx")
_OBJECTS = (".o", ".a")
_MAKE_NO_OBJECT = {"-E", "-S", "-M", "-MM", "-fsyntax-only"}
_NO_STATISTICS = "an -flto link wrote no statistics"


@dataclass
class Tally:
    """Numbers of commands, of those that compile or of those that link."""

    total: int = 0
    cut: int = 0
    fell_back: int = 0
    reasons: Counter[str] = field(default_factory=Counter)

    def note_fallback(self, reasons: set[str]) -> None:
        self.fell_back += 1
        self.reasons.update(reasons)


def tally_commands(records: Path) -> dict[str, Tally]:
    """By kind: `compile` and `link`. A command that does both counts as both."""
    tallies = {"compile": Tally(), "link": Tally()}
    for record in records.glob("????????"):
        arguments = record.read_text(errors="replace").splitlines()
        kinds = _kinds(arguments)
        for kind in kinds:
            tallies[kind].total += 1
        if (file := record.with_suffix(".json")).exists():
            statistics = json.loads(file.read_text())
            tally = tallies[statistics["kind"]]
            if statistics.get("parts"):
                tally.cut += 1
            if reasons := {fallback["reason"] for fallback in statistics["fallbacks"]}:
                tally.note_fallback(reasons)
        elif "link" in kinds and any(argument.startswith("-flto") for argument in arguments):
            tallies["link"].note_fallback({_NO_STATISTICS})
    return tallies


def _kinds(arguments: list[str]) -> list[str]:
    if _MAKE_NO_OBJECT.intersection(arguments):
        return []
    kinds = []
    if any(argument.endswith(_SOURCES) for argument in arguments):
        kinds.append("compile")
    if "-c" not in arguments and any(argument.endswith(_SOURCES + _OBJECTS) for argument in arguments):
        kinds.append("link")
    return kinds
