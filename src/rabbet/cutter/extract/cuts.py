"""The tasks that carry out a plan.

Every extraction pays for all the declarations of the module that it starts from. So for many parts the module is
first cut into about the square root as many shards, and each shard into its parts. A shard's bytes also tell a
caller that none of its parts has changed, before they are cut.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from rabbet.cutter.extract.hollow_module import Content, HollowModule, Renaming, extract_all
from rabbet.cutter.model import CutStyle, PartFixups, Plan, Survey, SurveyedSymbol
from rabbet.cutter.plan.runs import stable_runs
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Resident, Task

_MOST_PARTS_CUT_DIRECTLY = 40
# Each cut forks, and a fork makes its worker fault its heap in again. So cuts go first, while that heap is small.
_AHEAD_OF_OTHER_WORK = 1 << 40

Finish = Callable[[bytes], bytes]


class Shard(NamedTuple):
    """All that decides a run of parts."""

    bitcode: bytes
    parts: list[Content]
    fixups: PartFixups
    style: CutStyle


class Cutter:
    """Cuts a module by a plan, a group of parts at a time. The costliest groups come first."""

    def __init__(
        self,
        name: str,
        bitcode: bytes,
        survey: Survey,
        plan: Plan,
        style: CutStyle,
        session: Session,
        finish: Finish = bytes,
    ) -> None:
        """The worker that has cut a part passes it through `finish`."""
        self._name, self._plan, self._fixups, self._style = name, plan, survey.fixups, style
        self._session, self._finish = session, finish
        promotions = {symbol.name: symbol.name_in_parts(style.suffix) for symbol in survey.symbols if symbol.promoted}
        shared = {symbol.name for share in plan for symbol in share.symbols if symbol.shared}
        planned = [symbol.name for symbol in survey.symbols]
        unshared = {promotions.get(name, name) for name in planned if name not in shared}
        renaming = Renaming(survey.has_unnamed, promotions, unshared)
        self._make_hollow = partial(HollowModule, bitcode, planned, renaming, survey.fixups, style)
        self._hollow = Resident(self._make_hollow)

    def cut_shard(self, group: Sequence[int]) -> Flow[Shard]:
        """`group` has indices of the plan. For a group of one, the shard's bitcode is the finished part already."""
        parts = self._contents(group)
        extract = partial(_extract, Content.of_all(parts), self._finish if len(group) == 1 else None)
        bitcode = yield from self._session.run(Task(extract, "cut", self._name, self._priority(group), self._hollow))
        return Shard(bitcode, parts, self._fixups, self._style)

    def cut_parts(self, group: Sequence[int], shard: Shard) -> Flow[list[bytes]]:
        if len(group) == 1:
            return [shard.bitcode]
        task = Task(partial(_cut_further, shard, self._finish), "cut", self._name, self._priority(group))
        return (yield from self._session.run(task))

    def cut_at_once(self, groups: Sequence[Sequence[int]]) -> Promise[list[list[bytes]]]:
        """The parts of each group, in one task. That spares a small module being read by every worker."""
        contents = list(map(self._contents, groups))
        call = partial(_cut_groups, self._make_hollow, contents, self._fixups, self._style, self._finish)
        return self._session.run(Task(call, "cut", self._name, max(map(self._priority, groups))))

    def _contents(self, group: Sequence[int]) -> list[Content]:
        def new_names(symbols: Iterable[SurveyedSymbol]) -> list[str]:
            return [symbol.name_in_parts(self._style.suffix) for symbol in symbols]

        return [Content(*map(new_names, self._plan[index])) for index in group]

    def _priority(self, group: Sequence[int]) -> int:
        return _AHEAD_OF_OTHER_WORK + max(self._plan[index].cost for index in group)


def _extract(content: Content, finish: Finish | None, hollow: HollowModule) -> bytes:
    """Only a last cut is finished."""
    return finish(hollow.extract(content, is_last_cut=True)) if finish else hollow.extract(content, is_last_cut=False)


def _cut_further(shard: Shard, finish: Finish) -> list[bytes]:
    return list(map(finish, extract_all(*shard)))


def _cut_groups(
    make_hollow: Callable[[], HollowModule],
    groups: Sequence[list[Content]],
    fixups: PartFixups,
    style: CutStyle,
    finish: Finish,
) -> list[list[bytes]]:
    hollow, results = make_hollow(), []
    for parts in groups:
        # The last cut may use the module up, which spares a fork.
        cut = hollow.carve if parts is groups[-1] else hollow.extract
        shard = Shard(cut(Content.of_all(parts), is_last_cut=len(parts) == 1), parts, fixups, style)
        results.append([finish(shard.bitcode)] if len(parts) == 1 else _cut_further(shard, finish))
    return results


def shards(plan: Plan) -> list[range]:
    """The indices of the parts that are cut together. A group of several goes through a shard."""
    if len(plan) <= _MOST_PARTS_CUT_DIRECTLY:
        return [range(index, index + 1) for index in range(len(plan))]
    names = [share.symbols[0].stable_name if share.symbols else str(index) for index, share in enumerate(plan)]
    return stable_runs(names, [1] * len(plan), limit=1 << (math.isqrt(len(plan) // 2).bit_length() - 1))
