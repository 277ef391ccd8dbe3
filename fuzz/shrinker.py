"""Making a failing case smaller. Only whole definitions, statements and flags go, so its behaviour stays defined."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from fuzz.case import Case, Piece, Place, Unit

T = TypeVar("T")
StillFails = Callable[[Case], bool]


def shrink(case: Case, still_fails: StillFails) -> Case:
    for step in (_fewer_features, _fewer_flags, _fewer_pieces, _fewer_units):
        case = step(case, still_fails)
    return case


def fewest(items: Sequence[T], suffices: Callable[[list[T]], bool]) -> list[T]:
    """Try to do without all of the items, then without each half, each quarter, and so on."""
    kept, size = list(items), len(items)
    while size and kept:
        # From the back, since a later piece may need an earlier one.
        for start in reversed(range(0, len(kept), size)):
            if suffices(rest := kept[:start] + kept[start + size :]):
                kept = rest
        size = 0 if size == 1 else (min(size, len(kept)) + 1) // 2
    return kept


def _fewer_features(case: Case, still_fails: StillFails) -> Case:
    def only(features: list[str]) -> Case:
        return replace(case, pieces=tuple(piece for piece in case.pieces if piece.feature in features))

    present = list(dict.fromkeys(piece.feature for piece in case.pieces))
    return only(fewest(present, lambda features: still_fails(only(features))))


def _fewer_flags(case: Case, still_fails: StillFails) -> Case:
    def only(kept: list[tuple[str, str]]) -> Case:
        def of(owner: str) -> tuple[str, ...]:
            return tuple(flag for its_owner, flag in kept if its_owner == owner)

        units = tuple(replace(unit, flags=of(unit.name)) for unit in case.units)
        return replace(case, units=units, link_flags=of("the link"), options=of("Rabbet"))

    owners = {"the link": case.link_flags, "Rabbet": case.options} | {unit.name: unit.flags for unit in case.units}
    present = [(owner, flag) for owner, flags in owners.items() for flag in flags]
    return only(fewest(present, lambda kept: still_fails(only(kept))))


def _fewer_pieces(case: Case, still_fails: StillFails) -> Case:
    """Declarations stay: without one, C would call a function by the wrong type."""

    def only(positions: list[int]) -> Case:
        def stays(position: int, piece: Piece) -> bool:
            return position in positions or piece.place is Place.DECLARATION

        return replace(case, pieces=tuple(piece for at, piece in enumerate(case.pieces) if stays(at, piece)))

    present = [position for position, piece in enumerate(case.pieces) if piece.place is not Place.DECLARATION]
    return only(fewest(present, lambda positions: still_fails(only(positions))))


def _fewer_units(case: Case, still_fails: StillFails) -> Case:
    def without(unit: Unit) -> Case:
        return replace(case, units=tuple(other for other in case.units if other is not unit))

    for unit in case.units:
        smaller = without(unit)
        has_job = any(other.by_rabbet and not other.archive for other in smaller.units)
        if unit.name != "main" and has_job and still_fails(smaller):
            case = smaller
    return case
