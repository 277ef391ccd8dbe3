"""The bitcode that is cut for each share of a plan: its piece. The cache spares a cut in two ways.

    the fingerprints of a share's code  -> its piece's digest
    a shard's bytes                     -> the digests of its pieces

The digest is enough to find what later steps have made of a piece. Its bytes are cut only for a task that runs.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rabbet.builder.model import PlannedModule
from rabbet.cutter.extract.cuts import Cutter, shards
from rabbet.cutter.survey.fingerprints import cut_describer
from rabbet.tasks.cache.keys import digest
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task

if TYPE_CHECKING:
    from rabbet.debug.stand_ins import RealValues

_TOKEN_BYTES = 4
TYPES = -1
"""The index of the piece that defines a module's types, which are hollow in the others."""


class PieceSource(Protocol):
    """A module that has been cut."""

    name: str
    number: int
    """Among those whose pieces share parts."""
    real: "RealValues | None"
    """What its tokens mean, if it has any."""

    def bitcode_of(self, piece: "Piece") -> Flow[bytes]: ...


class Piece(NamedTuple):
    """Bitcode that is known by its digest."""

    source: PieceSource
    place: int
    """Its share's index in the plan."""
    digest: bytes
    tokens: bytes
    """Those of its stand-ins for lines, which depend on the rest of the module."""

    @property
    def stand_ins(self) -> int:
        return len(self.tokens) // _TOKEN_BYTES

    def bitcode(self) -> Flow[bytes]:
        return self.source.bitcode_of(self)


class CutModule:
    """Cuts the pieces of a module that the cache does not know."""

    def __init__(self, planned: PlannedModule, session: Session) -> None:
        self.name, self.number = planned.name, 0
        self.real = planned.hidden.module.real if planned.hidden else None
        self._planned, self._session, self._store = planned, session, session.cache.store
        self._groups = shards(planned.plan)
        self._known: dict[int, Piece] = {}
        self._bitcodes: dict[int, bytes] = {}
        self._cutting_again: dict[range, Promise[None]] = {}

    def pieces(self) -> list[Promise[Piece]]:
        """One for each share. None waits for more than its own group."""

        def once_cut(cutting: Promise[None], place: int) -> Flow[Piece]:
            yield from cutting
            return self._known[place]

        if self._stays_whole():
            self._note(0, self._finish(self._planned.bitcode))
        elif self._store:
            for place, key in enumerate(self._keys):
                if key and (fields := self._store.get(key)):
                    self._known[place] = Piece(self, place, *fields)
        missing = [places for group in self._groups if (places := [at for at in group if at not in self._known])]
        pieces = {place: Promise.of(piece) for place, piece in self._known.items()}
        for places, cutting in zip(missing, self._start_cuts(missing), strict=True):
            pieces.update((place, self._session.start(once_cut(cutting, place))) for place in places)
        return [pieces[place] for place in range(len(self._planned.plan))]

    def types(self) -> Flow[Piece | None]:
        """None unless some types are hollow."""
        if not (hidden := self._planned.hidden) or not hidden.module.types_seed:
            return None
        from rabbet.builder.debug_values import cut_types

        task = Task(partial(cut_types, hidden.helper, hidden.module.types_seed), "cut", self.name, math.inf)
        self._note(TYPES, (yield from self._session.cached_call(task)))
        return self._known[TYPES]

    def bitcode_of(self, piece: Piece) -> Flow[bytes]:
        """Ask once: it is not kept beyond that."""
        if piece.place == TYPES and TYPES not in self._bitcodes:
            yield from self.types()
        elif piece.place not in self._bitcodes:
            group = next(group for group in self._groups if piece.place in group)
            if group not in self._cutting_again:
                self._cutting_again[group] = self._session.start(self._cut(group, trusts_shards=False))
            yield from self._cutting_again[group]
        return self._bitcodes.pop(piece.place)

    def _stays_whole(self) -> bool:
        return len(self._planned.plan) == 1

    def _start_cuts(self, groups: Sequence[Sequence[int]]) -> list[Promise[None]]:
        return [self._session.start(self._cut(group, trusts_shards=True)) for group in groups]

    def _cut(self, places: Sequence[int], trusts_shards: bool) -> Flow[None]:
        shard = yield from self._cutter.cut_shard(places)
        store = self._store if len(places) > 1 else None
        key = self._session.cache.key("shard", bool(self.real), *shard) if store else b""
        if store and trusts_shards and (listed := store.get(key)):
            for place, *fields in zip(places, listed[::2], listed[1::2], strict=True):
                self._record(Piece(self, place, *fields))
            return
        for place, cut in zip(places, (yield from self._cutter.cut_parts(places, shard)), strict=True):
            self._record(self._note(place, cut))
        if store:
            store.put(key, [field for place in places for field in self._known[place][2:]])

    def _note(self, place: int, cut: bytes) -> Piece:
        tokens = b""
        if self.real:
            from rabbet.builder.debug_values import split_tokens

            cut, tokens = split_tokens(cut)
        self._bitcodes[place], self._known[place] = cut, Piece(self, place, digest(cut), tokens)
        return self._known[place]

    def _record(self, piece: Piece) -> None:
        self._known[piece.place] = piece
        if self._store and (key := self._keys[piece.place]):
            self._store.put(key, piece[2:])

    @cached_property
    def _keys(self) -> Sequence[bytes | None]:
        """None for each, if the module's functions have no fingerprints."""
        _, bitcode, survey, plan, style, *_ = self._planned
        if survey.fingerprints is None:
            return [None] * len(plan)
        describe = cut_describer(survey.fingerprints, survey, style, bitcode)
        return [self._session.cache.key("share", bool(self.real), describe(share)) for share in plan]

    @cached_property
    def _cutter(self) -> Cutter:
        name, bitcode, survey, plan, style, *_ = self._planned
        return Cutter(name, bitcode, survey, plan, style, self._session, self._finish)

    @cached_property
    def _finish(self) -> Callable[[bytes], bytes]:
        """What is done to each piece in the worker that has cut it."""
        if not (hidden := self._planned.hidden):
            return bytes
        from rabbet.builder.debug_values import with_stand_ins  # Without debug info, there is no time for this import.

        return partial(with_stand_ins, hidden.helper)
