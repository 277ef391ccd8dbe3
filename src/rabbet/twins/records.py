"""A trace's records that are no blocks. `docs/twins.md` has their format; `runtimes/trace_values.h` writes them."""

import enum
from collections.abc import Iterable, Iterator

GAP = 1
"""The record that stands where tracing started."""
NUMBER_BITS = 28

_IS_NO_BLOCK, _IS_LAST_PIECE, _PIECE_BITS, _PIECES = 1 << 31, 1 << 27, 22, 3


class Kind(enum.IntEnum):
    """What an event says. The first three come with a value of 64 bits, and the others with a number."""

    PROMOTED = 0
    RESULT = 1
    """Of a pure function."""
    LOCATION = 2
    RETURNED = 3
    """From the call of this number."""
    POINT = 4
    """The control point of this number has been reached. Its location follows."""
    BLOCK = 8
    """No record has this kind: a block's record is just its number."""


Event = tuple[Kind, int]


def events_in(records: Iterable[int]) -> Iterator[Event]:
    """A signal handler's records may lie between the pieces of a value."""
    pieces: list[int] = []
    for record in records:
        if record < _IS_NO_BLOCK:
            if record > GAP:
                yield Kind.BLOCK, record
        elif (kind := record >> NUMBER_BITS & 7) in (Kind.RETURNED, Kind.POINT):
            yield Kind(kind), record % (1 << NUMBER_BITS)
        elif kind <= Kind.LOCATION:
            pieces.append(record % (1 << _PIECE_BITS))
            if record & _IS_LAST_PIECE and len(pieces) >= _PIECES:
                yield Kind(kind), sum(pieces.pop() << _PIECE_BITS * at for at in reversed(range(_PIECES))) % (1 << 64)
