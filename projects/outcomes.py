"""The result of each test, and how two runs differ."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    ABSENT = "absent"


Result = tuple[str, Outcome]
Outcomes = dict[str, Outcome]


class Difference(NamedTuple):
    """A test that ends one way with clang, and another with Rabbet."""

    test: str
    clang: Outcome
    rabbet: Outcome


def by_unique_name(results: Iterable[Result]) -> Outcomes:
    """Suites repeat names, and a later pass must not hide an earlier failure."""
    seen: Counter[str] = Counter()
    outcomes = {}
    for name, outcome in results:
        seen[name] += 1
        outcomes[name if seen[name] == 1 else f"{name} ({seen[name]})"] = outcome
    return outcomes


def find_differences(clang: Outcomes, rabbet: Outcomes) -> list[Difference]:
    pairs = (
        Difference(test, clang.get(test, Outcome.ABSENT), rabbet.get(test, Outcome.ABSENT)) for test in clang | rabbet
    )
    return [pair for pair in pairs if pair.clang != pair.rabbet]
