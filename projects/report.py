"""The table of results, in Markdown, and what lies behind its numbers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from projects.commands import Tally
from projects.outcomes import Difference

_HEADINGS = ("Build", "Tests", "Differences", "Compiles", "Cut", "Fell back", "Links", "Cut", "Fell back")
_MOST_DIFFERENCES_SHOWN = 20


class Comparison(NamedTuple):
    """One build by Rabbet, against clang's."""

    name: str
    tests: int
    differences: list[Difference]
    commands: dict[str, Tally]


def format_report(comparisons: Sequence[Comparison]) -> str:
    parts = (_table(comparisons), _fallbacks(comparisons), _differences(comparisons))
    return "\n\n".join(filter(None, map("\n".join, parts)))


def _table(comparisons: Sequence[Comparison]) -> Iterator[str]:
    rows = {comparison.name: _numbers(comparison) for comparison in comparisons}
    rows["Total"] = [sum(column) for column in zip(*rows.values(), strict=True)]
    name_width = max(map(len, rows))
    widths = [max(len(heading), len("999,999")) for heading in _HEADINGS[1:]]

    def line(name: str, cells: Sequence[str]) -> str:
        return f"| {' | '.join([name.ljust(name_width), *map(str.rjust, cells, widths)])} |"

    yield line(_HEADINGS[0], _HEADINGS[1:])
    yield line("-" * name_width, [":".rjust(width, "-") for width in widths])
    for name, numbers in rows.items():
        yield line(name, [f"{number:,}" for number in numbers])


def _numbers(comparison: Comparison) -> list[int]:
    numbers = [comparison.tests, len(comparison.differences)]
    for tally in (comparison.commands["compile"], comparison.commands["link"]):
        numbers += [tally.total, tally.cut, tally.fell_back]
    return numbers


def _fallbacks(comparisons: Sequence[Comparison]) -> Iterator[str]:
    for comparison in comparisons:
        for kind, tally in comparison.commands.items():
            for reason, count in tally.reasons.most_common():
                yield f"{comparison.name}: {count} of {tally.total} {kind}s fell back: {reason}"


def _differences(comparisons: Sequence[Comparison]) -> Iterator[str]:
    for comparison in comparisons:
        for test, clang, rabbet in comparison.differences[:_MOST_DIFFERENCES_SHOWN]:
            yield f"{comparison.name}: {test}: {clang} with clang, {rabbet} with Rabbet"
        if rest := comparison.differences[_MOST_DIFFERENCES_SHOWN:]:
            yield f"{comparison.name}: and {len(rest)} more"
