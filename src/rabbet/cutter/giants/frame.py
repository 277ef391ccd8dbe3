"""Laying out the values that pass between pieces. No LLVM here.

They live in one frame on the original function's stack. A piece is compiled with offsets into it, so one list of all
values would let any edit move every offset and recompile every piece. Instead the frame has *areas*. A piece is passed
the address of each area that it uses, and only the caller knows where those lie:

- Variables that the code assigns over and over have fixed *homes*, in the order of their declarations.
- What a piece hands to the next one alone is an area, and what it hands further is another.
- What lives to the end, because shared blocks or a giant loop use it, is the last.

Areas that are never alive together share their bytes. Where values come from all over, a piece would have more
addresses than registers to keep them in. All the far areas are then made one, for speed before stability.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

_MOST_AREAS_ON_AVERAGE = 12
_HOMES, _PINNED, _ALL_FAR = "homes", "pinned", "far"


class Cargo(NamedTuple):
    """A value that passes between pieces."""

    size: int
    alignment: int
    users: list[int]
    """The pieces that read or write it, in ascending order."""
    last: int
    """It must be kept until this piece has run."""
    home: int | None = None
    is_pinned: bool = False


class Cell(NamedTuple):
    """Where a value is kept."""

    area: int
    offset: int


class Frame(NamedTuple):
    """The layout."""

    cells: list[Cell]
    """One for each cargo."""
    starts: list[int]
    """The offset of each area."""
    size: int
    alignment: int


def lay_out(cargoes: Sequence[Cargo], pieces: int) -> Frame:
    keys = list(map(_area_of, cargoes))
    addresses = {(key, user) for key, cargo in zip(keys, cargoes, strict=True) for user in cargo.users}
    if len(addresses) > _MOST_AREAS_ON_AVERAGE * pieces:
        keys = [key if key in (_HOMES, _PINNED) else _ALL_FAR for key in keys]
    areas: dict[Hashable, list[int]] = {}
    for index, key in enumerate(keys):
        areas.setdefault(key, []).append(index)

    alignment = max((cargo.alignment for cargo in cargoes), default=1)
    cells = [Cell(0, 0)] * len(cargoes)
    sizes, lives = [], []
    for area, (key, indices) in enumerate(areas.items()):
        members = [cargoes[index] for index in indices]
        offsets = [member.home or 0 for member in members] if key == _HOMES else _pack(members, reuses=key == _ALL_FAR)
        for index, offset in zip(indices, offsets, strict=True):
            cells[index] = Cell(area, offset)
        sizes.append(aligned(max(o + member.size for o, member in zip(offsets, members, strict=True)), alignment))
        first, last = min(member.users[0] for member in members), max(member.last for member in members)
        lives.append((0, pieces) if key in (_HOMES, _PINNED) else (first, last))
    starts = _overlay(sizes, lives)
    return Frame(cells, starts, max(map(sum, zip(starts, sizes, strict=True)), default=0), alignment)


def aligned(offset: int, alignment: int) -> int:
    return offset + -offset % alignment


def _area_of(cargo: Cargo) -> Hashable:
    if cargo.home is not None:
        return _HOMES
    return _PINNED if cargo.is_pinned else (cargo.users[0], cargo.last == cargo.users[0] + 1)


def _pack(members: list[Cargo], *, reuses: bool) -> list[int]:
    """The longest lived come first, so that the many that come and go with an edit do not move them."""
    offsets, end = [0] * len(members), 0
    free: dict[tuple[int, int], list[int]] = {}
    ending: dict[int, list[int]] = {}
    for index in sorted(range(len(members)), key=lambda at: (reuses and members[at].users[0], -members[at].last)):
        member = members[index]
        for piece in [piece for piece in ending if piece < member.users[0]] if reuses else ():
            for ended in ending.pop(piece):
                free.setdefault(members[ended][:2], []).append(offsets[ended])
        if spare := free.get(member[:2]):
            offsets[index] = spare.pop()
        else:
            offsets[index] = aligned(end, member.alignment)
            end = offsets[index] + member.size
        ending.setdefault(member.last, []).append(index)
    return offsets


def _overlay(sizes: list[int], lives: list[tuple[int, int]]) -> list[int]:
    """Give each area the lowest place that is free for all its life."""
    starts = [0] * len(sizes)
    alive: list[int] = []
    for area in sorted(range(len(sizes)), key=lambda at: (lives[at][0], -lives[at][1])):
        alive = sorted((other for other in alive if lives[other][1] >= lives[area][0]), key=starts.__getitem__)
        for other in alive:
            if starts[area] + sizes[area] <= starts[other]:
                break
            starts[area] = max(starts[area], starts[other] + sizes[other])
        alive.append(area)
    return starts
