"""The tasks that carry out a plan.

Every extraction pays for all the declarations of the module that it starts from. So for many parts the module is
first cut into about the square root as many shards, and each shard into its parts. A shard's bytes also tell a
caller that none of its parts has changed, before they are cut.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from rabbet.cutter.extract.hollow_module import Content, HollowModule, Renaming, extract_all
from rabbet.cutter.model import CutStyle, PartFixups, Plan, Survey, SurveyedSymbol
from rabbet.cutter.plan.runs import stable_runs
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Resident, Task

_MOST_PARTS_CUT_DIRECTLY = 40
_QUICKER_TO_READ_THAN_TO_FORK = 512 << 10
# An edit seldom needs more cuts than this at once.
_MOST_READING_AHEAD = 2
# Each cut forks, and a fork makes its worker fault its heap in again. So cuts go first, while that heap is small.
_AHEAD_OF_OTHER_WORK = 1 << 40

Finish = Callable[[bytes, bool], bytes]
"""Is given a part's bitcode, and whether that holds only imports."""


def as_it_is(bitcode: bytes, _: bool) -> bytes:
    return bitcode


class Shard(NamedTuple):
    """All that decides a run of parts."""

    bitcode: bytes
    parts: list[Content]
    fixups: PartFixups
    style: CutStyle


class Uncut:
    """A module that has been surveyed, and perhaps not planned yet."""

    def __init__(self, name: str, bitcode: bytes, survey: Survey, style: CutStyle) -> None:
        self.name, self.bitcode, self.survey, self.style = name, bitcode, survey, style

    @cached_property
    def new_names(self) -> dict[str, str]:
        """Of the locals that are promoted."""
        return {s.name: s.name_in_parts(self.style.suffix) for s in self.survey.symbols if s.promoted}

    @cached_property
    def hollow(self) -> Resident:
        planned, renaming = [s.name for s in self.survey.symbols], Renaming(self.survey.has_unnamed, self.new_names)
        return Resident(partial(HollowModule, self.bitcode, planned, renaming, self.survey.fixups, self.style))

    def read_ahead(self, session: Session) -> None:
        """Have idle workers read it while the caller plans."""
        for _ in range(min(session.pool.idle_cores, _MOST_READING_AHEAD)):
            session.run(Task(bool, "prepare", self.name, _AHEAD_OF_OTHER_WORK, self.hollow))
        session.pool.hand_out()


class Cutter:
    """Cuts a module by a plan, a group of parts at a time. The costliest groups come first."""

    def __init__(self, module: Uncut, plan: Plan, session: Session, finish: Finish = as_it_is) -> None:
        """The worker that has cut a part passes it through `finish`."""
        self._name, self._fixups, self._style = module.name, module.survey.fixups, module.style
        self._hollow, self._plan, self._session, self._finish = module.hollow, plan, session, finish
        self._size = len(module.bitcode)
        shared = {symbol.name for share in plan for symbol in share.symbols if symbol.shared}
        self._unshared = {module.new_names.get(s.name, s.name) for s in module.survey.symbols if s.name not in shared}

    def cut_shard(self, group: Sequence[int]) -> Flow[Shard]:
        """`group` has indices of the plan. For a group of one, the shard's bitcode is the finished part already."""
        parts = self._contents(group)
        extract = partial(_extract, Content.of_all(parts), self._unshared, self._finish if len(group) == 1 else None)
        bitcode = yield from self._session.run(Task(extract, "cut", self._name, self._priority(group), self._hollow))
        return Shard(bitcode, parts, self._fixups, self._style)

    def cut_parts(self, group: Sequence[int], shard: Shard) -> Flow[list[bytes]]:
        if len(group) == 1:
            return [shard.bitcode]
        task = Task(partial(_cut_further, shard, self._finish), "cut", self._name, self._priority(group))
        return (yield from self._session.run(task))

    def cut_at_once(self, groups: Sequence[Sequence[int]]) -> Promise[list[list[bytes]]]:
        """The parts of each group, in one task. That spares a small module being read by every worker."""
        call = partial(
            _cut_groups,
            self._hollow.make,
            self._unshared,
            [Shard(b"", self._contents(group), self._fixups, self._style) for group in groups],
            self._finish,
            may_fork=self._size > _QUICKER_TO_READ_THAN_TO_FORK,
        )
        return self._session.run(Task(call, "cut", self._name, max(map(self._priority, groups))))

    def _contents(self, group: Sequence[int]) -> list[Content]:
        def new_names(symbols: Iterable[SurveyedSymbol]) -> list[str]:
            return [symbol.name_in_parts(self._style.suffix) for symbol in symbols]

        return [Content(*map(new_names, self._plan[index])) for index in group]

    def _priority(self, group: Sequence[int]) -> int:
        return _AHEAD_OF_OTHER_WORK + max(self._plan[index].cost for index in group)


def _extract(content: Content, unshared: set[str], finish: Finish | None, hollow: HollowModule) -> bytes:
    """Only a last cut is finished."""
    hollow.unshared = unshared
    bitcode = hollow.extract(content, is_last_cut=finish is not None)
    return finish(bitcode, not content.defined) if finish else bitcode


def _cut_further(shard: Shard, finish: Finish) -> list[bytes]:
    return [finish(cut, not part.defined) for part, cut in zip(shard.parts, extract_all(*shard), strict=True)]


def _cut_groups(
    make_hollow: Callable[[], Any], unshared: set[str], uncut: Sequence[Shard], finish: Finish, *, may_fork: bool
) -> list[list[bytes]]:
    hollow, results = None, []
    for shard in uncut:
        hollow = hollow if hollow and may_fork else make_hollow()
        hollow.unshared, is_last_cut = unshared, len(shard.parts) == 1
        cut = hollow.extract if may_fork and shard is not uncut[-1] else hollow.carve
        bitcode = cut(Content.of_all(shard.parts), is_last_cut)
        if is_last_cut:
            results.append([finish(bitcode, not shard.parts[0].defined)])
        else:
            results.append(_cut_further(shard._replace(bitcode=bitcode), finish))
    return results


def shards(plan: Plan) -> list[range]:
    """The indices of the parts that are cut together. A group of several goes through a shard."""
    if len(plan) <= _MOST_PARTS_CUT_DIRECTLY:
        return [range(index, index + 1) for index in range(len(plan))]
    names = [share.symbols[0].stable_name if share.symbols else str(index) for index, share in enumerate(plan)]
    return stable_runs(names, [1] * len(plan), limit=1 << (math.isqrt(len(plan) // 2).bit_length() - 1))
