"""Choosing each kernel's versions. All here is plain data."""

import enum
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

DEFAULT_BUDGET = 20_000
MOST_VERSIONS = 8


class FactKind(enum.IntEnum):
    """What a fact says: an argument is constant or `noalias`, or an axis of the grid or the block has a known size."""

    CONSTANT, NOALIAS, GRID, BLOCK = range(4)


class Fact(NamedTuple):
    """One thing that is true at a launch."""

    about: FactKind
    subject: int
    """An index of the kernel's arguments, or an axis."""
    value: int = 0
    """A constant's bits, or an axis's size."""


Facts = frozenset[Fact]


class CheckedPointer(NamedTuple):
    """An argument that a kernel reads or writes through."""

    argument: int
    is_written: bool
    signs: tuple[int, ...] | None
    """The kernel goes only forward from it, unless one of these arguments is negative. None if it may go back."""


class Check(NamedTuple):
    """What a launch can ask the runtime about its pointers, and the facts that hold if they are all apart."""

    pointers: tuple[CheckedPointer, ...]
    facts: Facts


class Version(NamedTuple):
    """A kernel that is specialized for some facts, and the numbers of the launches that go to it."""

    facts: Facts
    launches: list[int]


class VersionPlan(NamedTuple):
    """A kernel's specialized versions, and how many instructions they add."""

    versions: list[Version]
    cost: int


def plan_versions(launches: Sequence[Facts], size: int, budget: int, *, needs_general: bool, most: int) -> VersionPlan:
    """One version for each different set of facts. Launches that the budget leaves over share what is true of all.

    A kernel's first version is free, since it takes the place of the general one.
    """
    wanted = _merge_equal(Version(facts, [number]) for number, facts in enumerate(launches))
    versions = [version for version in wanted if version.facts or not needs_general]
    versions.sort(key=lambda version: (-len(version.launches), -len(version.facts)))
    general = 1 if needs_general else 0
    room = min(most, 1 + budget // max(size, 1)) - general
    if len(versions) > room:
        shared = _share(versions[room - 1 :]) if room else None
        versions = versions[: max(room - 1, 0)] + ([shared] if shared and (shared.facts or not needs_general) else [])
    versions = _merge_equal(versions)
    return VersionPlan(versions, size * max(len(versions) + general - 1, 0))


def plan_fast_versions(wanted: Mapping[int, Facts], size: int, budget: int, room: int) -> VersionPlan:
    """For the launches with these numbers, to choose as they run. The most wanted come first, while there is room."""
    versions = _merge_equal(Version(facts, [number]) for number, facts in wanted.items())
    versions.sort(key=lambda version: -len(version.launches))
    chosen = versions[: max(min(room, budget // max(size, 1)), 0)]
    return VersionPlan(chosen, size * len(chosen))


def _share(versions: Sequence[Version]) -> Version:
    """One version for all their launches."""
    facts = frozenset.intersection(*(version.facts for version in versions))
    return Version(facts, sorted(launch for version in versions for launch in version.launches))


def _merge_equal(versions: Iterable[Version]) -> list[Version]:
    merged: dict[Facts, list[int]] = {}
    for facts, launches in versions:
        merged.setdefault(facts, []).extend(launches)
    return [Version(*each) for each in merged.items()]
