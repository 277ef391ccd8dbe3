"""The bitcode that is cut for each share of a plan: its cutout. The cache spares a cut in two ways.

    the fingerprints of a share's code  -> its cutout's digest
    a shard's bytes                     -> the digests of its cutouts

The digest is enough to find what later steps have made of a cutout. Its bytes are cut only for a task that runs.
"""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rabbet.builder.model import PlannedModule
from rabbet.cutter.extract.cuts import Cutter, Finish, as_it_is, shards
from rabbet.cutter.survey.fingerprints import cut_describer
from rabbet.tasks.cache.keys import digest
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task

if TYPE_CHECKING:
    from rabbet.debug.stand_ins import RealValues

TYPES = -1
"""The index of the cutout that defines a module's types, which are hollow in the others."""


class CutoutSource(Protocol):
    """A module that has been cut."""

    name: str
    number: int
    """Among those whose cutouts share parts."""
    real: "RealValues | None"
    """What its tokens mean, if it has any."""

    def bitcode_of(self, cutout: "Cutout") -> Flow[bytes]: ...


class Cutout(NamedTuple):
    """Bitcode that is known by its digest."""

    source: CutoutSource
    place: int
    """Its share's index in the plan."""
    digest: bytes
    tokens: bytes
    """Those of its stand-ins for lines, which depend on the rest of the module."""

    def bitcode(self) -> Flow[bytes]:
        return self.source.bitcode_of(self)


class CutModule:
    """Cuts the cutouts of a module that the cache does not know."""

    def __init__(self, planned: PlannedModule, session: Session) -> None:
        self.name, self.number = planned.uncut.name, 0
        self.real = planned.hidden.module.real if planned.hidden else None
        self._planned, self._session, self._store = planned, session, session.cache.store
        self._groups = shards(planned.plan)
        self._known: dict[int, Cutout] = {}
        self._bitcodes: dict[int, bytes] = {}
        self._cutting_again: dict[range, Promise[None]] = {}

    def cutouts(self) -> list[Promise[Cutout]]:
        """One for each share. None waits for more than its own group."""

        def once_cut(cutting: Promise[None], place: int) -> Flow[Cutout]:
            yield from cutting
            return self._known[place]

        if self._stays_whole():
            return [self._session.start(self._whole())]
        if self._store:
            for place, key in enumerate(self._keys):
                if key and (fields := self._store.get(key)):
                    self._known[place] = Cutout(self, place, *fields)
        missing = [places for group in self._groups if (places := [at for at in group if at not in self._known])]
        cutouts = {place: Promise.of(cutout) for place, cutout in self._known.items()}
        for places, cutting in zip(missing, self._start_cuts(missing), strict=True):
            cutouts.update((place, self._session.start(once_cut(cutting, place))) for place in places)
        return [cutouts[place] for place in range(len(self._planned.plan))]

    def types(self) -> Flow[Cutout | None]:
        """None unless some types are hollow."""
        if not (hidden := self._planned.hidden) or not hidden.module.types_seed:
            return None
        from rabbet.builder.debug_values import cut_types

        task = Task(partial(cut_types, hidden.helper, hidden.module.types_seed), "cut", self.name, math.inf)
        self._note(TYPES, (yield from self._session.cached_call(task)))
        return self._known[TYPES]

    def bitcode_of(self, cutout: Cutout) -> Flow[bytes]:
        """Ask once: it is not kept beyond that."""
        if cutout.place == TYPES and TYPES not in self._bitcodes:
            yield from self.types()
        elif cutout.place not in self._bitcodes:
            group = next(group for group in self._groups if cutout.place in group)
            if group not in self._cutting_again:
                self._cutting_again[group] = self._session.start(self._cut(group, trusts_shards=False))
            yield from self._cutting_again[group]
        return self._bitcodes.pop(cutout.place)

    def _stays_whole(self) -> bool:
        return len(self._planned.plan) == 1

    def _whole(self) -> Flow[Cutout]:
        bitcode = self._planned.uncut.bitcode
        if self.real:
            bitcode = yield from self._session.run(Task(partial(self._finish, bitcode, False), "cut", self.name))
        return self._note(0, bitcode)

    def _start_cuts(self, groups: Sequence[Sequence[int]]) -> list[Promise[None]]:
        return [self._session.start(self._cut(group, trusts_shards=True)) for group in groups]

    def _cut(self, places: Sequence[int], trusts_shards: bool) -> Flow[None]:
        shard = yield from self._cutter.cut_shard(places)
        store = self._store if len(places) > 1 else None
        key = self._session.cache.key("shard", self._held_lines(places), *shard) if store else b""
        if store and trusts_shards and (listed := store.get(key)):
            for place, *fields in zip(places, listed[::2], listed[1::2], strict=True):
                self._record(Cutout(self, place, *fields))
            return
        for place, cut in zip(places, (yield from self._cutter.cut_parts(places, shard)), strict=True):
            self._record(self._note(place, cut))
        if store:
            store.put(key, [field for place in places for field in self._known[place][2:]])

    def _note(self, place: int, cut: bytes) -> Cutout:
        tokens = b""
        if self.real:
            from rabbet.builder.debug_values import split_tokens

            cut, tokens = split_tokens(cut)
        self._bitcodes[place], self._known[place] = cut, Cutout(self, place, digest(cut), tokens)
        return self._known[place]

    def _record(self, cutout: Cutout) -> None:
        self._known[cutout.place] = cutout
        if self._store and (key := self._keys[cutout.place]):
            self._store.put(key, cutout[2:])

    @cached_property
    def _keys(self) -> Sequence[bytes | None]:
        """None for each, if the module's functions have no fingerprints."""
        uncut, plan, *_ = self._planned
        if uncut.survey.fingerprints is None:
            return [None] * len(plan)
        describe = cut_describer(uncut.survey.fingerprints, uncut.survey, uncut.style, uncut.bitcode)
        return [
            self._session.cache.key("share", self._held_lines([at]), describe(share)) for at, share in enumerate(plan)
        ]

    def _held_lines(self, places: Sequence[int]) -> list[dict[int, int]] | None:
        """All that these cutouts know of real lines. None if they have no tokens."""
        if not (hidden := self._planned.hidden):
            return None
        if not self._planned.uncut.survey.fingerprints:
            return list(hidden.module.held_lines.values())
        symbols = (symbol for place in places for listed in self._planned.plan[place] for symbol in listed)
        return [self._held_by_name[symbol.name] for symbol in symbols if symbol.name in self._held_by_name]

    @cached_property
    def _held_by_name(self) -> dict[str, dict[int, int]]:
        hidden, prints = self._planned.hidden, self._planned.uncut.survey.fingerprints
        held = hidden.module.held_lines if hidden else {}
        return {name: held[index] for index, name in enumerate(prints.bodies if prints else ()) if index in held}

    @cached_property
    def _cutter(self) -> Cutter:
        return Cutter(self._planned.uncut, self._planned.plan, self._session, self._finish)

    @cached_property
    def _finish(self) -> Finish:
        """What is done to each cutout in the worker that has cut it."""
        if not (hidden := self._planned.hidden):
            return as_it_is
        from rabbet.builder.debug_values import with_stand_ins  # Without debug info, there is no time for this import.

        held = {token: line for lines in hidden.module.held_lines.values() for token, line in lines.items()}
        return partial(with_stand_ins, hidden.helper, held)
