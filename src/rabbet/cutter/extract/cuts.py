"""The tasks that carry out a plan.

Every extraction pays for all the declarations of the module that it starts from. So for many parts the module is
first cut into about the square root as many shards, and each shard into its parts. A shard's bytes also tell a
caller that none of its parts has changed, before they are cut.
"""

import math
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from rabbet.cutter.extract.hollow_module import Content, HollowModule, Renaming, extract_all
from rabbet.cutter.model import CutStyle, PartFixups, Plan, Survey, SurveyedSymbol
from rabbet.cutter.plan.runs import stable_runs
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.task import Resident, Task

_MOST_PARTS_CUT_DIRECTLY = 40
# Each cut forks, and a fork makes its worker fault its heap in again. So cuts go first, while that heap is small.
_AHEAD_OF_OTHER_WORK = 1 << 40


class Shard(NamedTuple):
    """All that decides a run of parts."""

    bitcode: bytes
    parts: list[Content]
    fixups: PartFixups
    style: CutStyle


class Cutter:
    """Cuts a module by a plan, a group of parts at a time. The costliest groups come first."""

    def __init__(
        self, name: str, bitcode: bytes, survey: Survey, plan: Plan, style: CutStyle, session: Session
    ) -> None:
        def new_names(symbols: Iterable[SurveyedSymbol]) -> list[str]:
            return [symbol.name_in_parts(style.suffix) for symbol in symbols]

        self.groups = _shards(plan)
        """The indices of the parts that are cut together. A group of several goes through a shard."""
        self._name, self._fixups, self._style, self._session = name, survey.fixups, style, session
        self._parts = [Content(new_names(share.symbols), new_names(share.imports)) for share in plan]
        self._costs = [share.cost for share in plan]
        promotions = {symbol.name: symbol.name_in_parts(style.suffix) for symbol in survey.symbols if symbol.promoted}
        shared = {symbol.name for share in plan for symbol in share.symbols if symbol.shared}
        unshared = set(new_names(symbol for symbol in survey.symbols if symbol.name not in shared))
        planned = [symbol.name for symbol in survey.symbols]
        renaming = Renaming(survey.has_unnamed, promotions, unshared)
        self._hollow = Resident(partial(HollowModule, bitcode, planned, renaming, survey.fixups, style))

    def cut_shard(self, group: range) -> Flow[Shard]:
        """For a group of one, its bitcode is the part's already."""
        parts = self._parts[group.start : group.stop]
        extract = partial(HollowModule.extract, content=Content.of_all(parts), is_last_cut=len(group) == 1)
        bitcode = yield from self._session.run(Task(extract, "cut", self._name, self._priority(group), self._hollow))
        return Shard(bitcode, parts, self._fixups, self._style)

    def cut_parts(self, group: range, shard: Shard) -> Flow[list[bytes]]:
        if len(group) == 1:
            return [shard.bitcode]
        task = Task(partial(extract_all, *shard), "cut", self._name, self._priority(group))
        return (yield from self._session.run(task))

    def _priority(self, group: range) -> int:
        return _AHEAD_OF_OTHER_WORK + max(self._costs[group.start : group.stop])


def _shards(plan: Plan) -> list[range]:
    if len(plan) <= _MOST_PARTS_CUT_DIRECTLY:
        return [range(index, index + 1) for index in range(len(plan))]
    names = [share.symbols[0].stable_name if share.symbols else str(index) for index, share in enumerate(plan)]
    return stable_runs(names, [1] * len(plan), limit=1 << (math.isqrt(len(plan) // 2).bit_length() - 1))
