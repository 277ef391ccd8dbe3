"""One of LTO's inputs, and what the cache knows of it. It is read only if the cache does not know enough.

its bytes, and what of it prevails  -> its outline
  and the link's demands            -> the list of its cutouts
a cutout's digest                    -> its bitcode
"""

import json
import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from rabbet.builder.cutouts import TYPES, CutModule, Cutout
from rabbet.builder.lto.obstacles import KeepsLines, MustJoin
from rabbet.builder.lto.outlining import Outlined, OutlinedInput, Reading, survey_input
from rabbet.builder.model import Hidden, PlannedModule
from rabbet.cutter.extract.cuts import Uncut, shards
from rabbet.cutter.giants.step import divide_giant_functions
from rabbet.cutter.model import Plan, Survey, SurveyResources
from rabbet.cutter.plan.across_inputs import CutoutRoles, Demands, plan_input
from rabbet.cutter.plan.sizes import PartSizes
from rabbet.inputs.overridden import drop_overridden
from rabbet.llvm.hacks import bitstream, source_checksums
from rabbet.llvm.reading import rewrite, without_debug_info
from rabbet.system.errors import HandOver
from rabbet.tasks.cache.keys import digest
from rabbet.tasks.cache.results import Entry
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task
from rabbet.toolchain.version import RELEASES

if TYPE_CHECKING:
    from rabbet.debug.stand_ins import RealValues

# An input with more groups than this is cut by several workers.
_GROUPS_IN_A_TASK = 8
# Each snippet reads its whole shard again, and each shard the whole input.
_SNIPPETS_IN_A_SHARD = 32


class OwnCutout(NamedTuple):
    """The cutout of one input that a part is made of."""

    cutout: Cutout
    roles: CutoutRoles
    names: list[str]
    """The symbols that a user would know."""
    cost: int


class Cutouts(NamedTuple):
    """What an input is cut into."""

    own: list[OwnCutout]
    snippets: dict[str, Cutout]
    types: Cutout | None


class LinkInput:
    """Call `outline`, and then `cut`."""

    def __init__(self, number: int, name: str, content: bytes, reading: Reading, session: Session) -> None:
        self.name, self.number = name, number
        self.real: RealValues | None = None
        self.key = session.cache.key("input", content, reading._replace(helper=b""), bool(reading.helper))
        self._content, self._reading, self._session = content, reading, session
        self._plan_for: Callable[[Survey], tuple[Plan, list[CutoutRoles]]] | None = None
        self._real_checksums = b""
        self._digests: dict[int, bytes] = {}
        self._fetched: dict[int, Promise[bytes]] = {}

    def outline(self) -> Flow[OutlinedInput]:
        def survey() -> Flow[bytes]:
            return (yield from self._surveyed).packed

        outlined, self.real = OutlinedInput.unpack((yield from self._session.cached(self.key, survey())))
        if outlined.kept_lines:
            raise KeepsLines(f"{self.name}: {outlined.kept_lines}")
        return outlined

    def use_real_checksums(self, pairs: bytes) -> None:
        """For the files of which another input has seen other content."""
        assert self.real
        self._real_checksums, self.real = pairs, self.real.without(pairs)

    def cut(self, demands: Demands, sizes: PartSizes) -> Flow[Cutouts]:
        def cut_anew() -> Flow[bytes]:
            cut, plan, roles = yield from self._planned
            types = self._session.start(cut.types())
            cutouts = [*(yield from self._session.gather(cut.cutouts())), *filter(None, [(yield from types)])]
            listed = [(cutout.place, cutout.digest.hex(), cutout.tokens.hex()) for cutout in cutouts]
            labels = [(own, share.names, share.cost) for own, share in zip(roles, plan, strict=False)]
            return json.dumps([listed, labels], separators=(",", ":")).encode()

        prevailing, suffix = set(self._reading.prevailing), self._reading.style.suffix
        self._plan_for = partial(plan_input, prevailing=prevailing, demands=demands, sizes=sizes, suffix=suffix)
        key = self._session.cache.key("cutouts", self.key, demands, sizes)
        listed, labels = json.loads((yield from self._session.cached(key, cut_anew())))
        self._digests = {place: bytes.fromhex(name) for place, name, _ in listed}
        cutouts = {place: self._cutout(place, bytes.fromhex(tokens)) for place, _, tokens in listed}
        return Cutouts(
            [OwnCutout(cutouts[at], CutoutRoles(*roles), *rest) for at, (roles, *rest) in enumerate(labels)],
            {name: cutouts[at] for at, name in enumerate(demands.snippets, len(labels))},
            cutouts.get(TYPES),
        )

    def bitcode_of(self, cutout: Cutout) -> Flow[bytes]:
        if cutout.place not in self._fetched:
            self._fetched[cutout.place] = self._session.start(self._fetch(cutout))
        return (yield from self._fetched[cutout.place])

    def _cutout(self, place: int, tokens: bytes) -> Cutout:
        name = self._digests[place]
        return Cutout(self, place, digest(name, self._real_checksums) if self._real_checksums else name, tokens)

    def _fetch(self, cutout: Cutout) -> Flow[bytes]:
        cache = self._session.cache
        if entry := cache.find(cache.key("cutout", self._digests[cutout.place])):
            bitcode = entry.value
        else:
            bitcode = yield from (yield from self._planned)[0].bitcode_of(cutout)
        return source_checksums.restore_in_bitcode(bitcode, self._real_checksums) if self._real_checksums else bitcode

    @cached_property
    def _surveyed(self) -> Promise[Outlined]:
        return self._session.start(self._survey())

    @cached_property
    def _planned(self) -> Promise[tuple[CutModule, Plan, list[CutoutRoles]]]:
        return self._session.start(self._plan())

    def _survey(self) -> Flow[Outlined]:
        session, bitcode, reading = self._session, self._content, self._reading
        is_thin, is_full = bitstream.may_have_thin_summary(bitcode), bitstream.may_have_full_summary(bitcode)
        summary = "thin" if is_thin else "full" if is_full else ""
        if (major := bitstream.producer_major(bitcode)) not in RELEASES:
            raise MustJoin(f"{self.name} is from another version of LLVM")
        if major != session.toolchain.major:
            bitcode = yield from session.run(Task(partial(rewrite, bitcode), "read", self.name, len(bitcode)))
        if reading.overridden:
            try:
                dropping = partial(drop_overridden, bitcode, reading.overridden)
                bitcode = yield from session.run(Task(dropping, "read", self.name, len(bitcode)))
            except HandOver as reason:
                raise MustJoin(str(reason)) from None
        if reading.drops_debug_info and bitstream.may_have_debug_info(bitcode):
            bitcode = yield from session.run(
                Task(partial(without_debug_info, bitcode), "read", self.name, len(bitcode))
            )
        if reading.giants:
            bitcode = yield from divide_giant_functions(self.name, bitcode, session, limits=reading.giants)
        resources = SurveyResources(session.pool.spare_cores, takes_fingerprints=bool(session.cache.store))
        call = partial(survey_input, bitcode, summary, reading, resources)
        outlined = yield from session.run(Task(call, "read", self.name, len(bitcode)))
        return outlined._replace(bitcode=outlined.bitcode or bitcode)

    def _plan(self) -> Flow[tuple[CutModule, Plan, list[CutoutRoles]]]:
        assert self._plan_for
        _, survey, bitcode, with_tokens = yield from self._surveyed
        plan, roles = self._plan_for(survey)
        hidden = Hidden(with_tokens, self._reading.helper) if with_tokens else None
        planned = PlannedModule(Uncut(self.name, bitcode, survey, self._reading.style), plan, hidden)
        return _CutInput(planned, len(roles), self._session), plan, roles


class _CutInput(CutModule):
    """Its cutouts are kept in the cache, since an edit to another input may call for them."""

    def __init__(self, planned: PlannedModule, own: int, session: Session) -> None:
        """The plan has so many own cutouts, and then the snippets."""
        super().__init__(planned, session)
        snippets = range(own, len(planned.plan))
        size = max(_SNIPPETS_IN_A_SHARD, math.isqrt(len(snippets)))
        self._groups = shards(planned.plan[:own]) + [snippets[at : at + size] for at in range(0, len(snippets), size)]

    def _stays_whole(self) -> bool:
        return False

    def _start_cuts(self, groups: Sequence[Sequence[int]]) -> list[Promise[None]]:
        def cut(batch: Sequence[Sequence[int]]) -> Flow[None]:
            for places, cuts in zip(batch, (yield from self._cutter.cut_at_once(batch)), strict=True):
                for place, each in zip(places, cuts, strict=True):
                    self._record(self._note(place, each))

        count = math.ceil(len(groups) / _GROUPS_IN_A_TASK)
        batches = [self._session.start(cut(groups[start::count])) for start in range(count)]
        return [batches[index % count] for index in range(len(groups))]

    def _record(self, cutout: Cutout) -> None:
        super()._record(cutout)
        self._session.keep(self._session.cache.key("cutout", cutout.digest), Entry(self._bitcodes[cutout.place], []))
