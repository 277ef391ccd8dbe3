"""Choosing each kernel's versions. All here is plain data."""

import enum
from collections.abc import Iterable, Sequence
from typing import NamedTuple

DEFAULT_BUDGET = 20_000
MOST_VERSIONS = 8


class Sort(enum.Enum):
    INTEGER = "integer"
    FLOAT = "float"
    POINTER = "pointer"
    OTHER = "other"


class Argument(NamedTuple):
    """One that a launch passes, or one field of it."""

    position: int
    sort: Sort
    size: int
    offset: int | None = None
    """Of a field."""
    name: str = ""
    holds: str = ""
    """The type in its low bits. OpenMP passes every number as an i64."""
    is_padding: bool = False

    @property
    def label(self) -> str:
        return (self.name or f"{self.position + 1}") + ("" if self.offset is None else f"+{self.offset}")


class About(enum.IntEnum):
    CONSTANT, NOALIAS, GRID, BLOCK = range(4)


class Fact(NamedTuple):
    about: About
    subject: int
    """An index of the kernel's arguments, or an axis."""
    value: int = 0
    """A constant's bits, or an axis's size."""


Facts = frozenset[Fact]


class Version(NamedTuple):
    facts: Facts
    launches: list[int]


class Plan(NamedTuple):
    versions: list[Version]
    cost: int


def plan_versions(launches: Sequence[Facts], size: int, budget: int, *, needs_general: bool, most: int) -> Plan:
    """One version for each different set of facts. Launches that the budget leaves over share what is true of all.

    A kernel's first version is free, since it takes the place of the general one.
    """
    groups: dict[Facts, list[int]] = {}
    for number, facts in enumerate(launches):
        groups.setdefault(facts, []).append(number)
    versions = [Version(*group) for group in groups.items() if group[0] or not needs_general]
    versions.sort(key=lambda version: (-len(version.launches), -len(version.facts)))
    room = min(most, 1 + budget // max(size, 1)) - needs_general
    if len(versions) > room:
        shared = _share(versions[room - 1 :]) if room else None
        versions = versions[: max(room - 1, 0)] + ([shared] if shared and (shared.facts or not needs_general) else [])
    versions = _merge_equal(versions)
    return Plan(versions, size * max(len(versions) + needs_general - 1, 0))


def _share(versions: Sequence[Version]) -> Version:
    facts = frozenset.intersection(*(version.facts for version in versions))
    return Version(facts, sorted(launch for version in versions for launch in version.launches))


def _merge_equal(versions: Iterable[Version]) -> list[Version]:
    merged: dict[Facts, list[int]] = {}
    for facts, launches in versions:
        merged.setdefault(facts, []).extend(launches)
    return [Version(*each) for each in merged.items()]
