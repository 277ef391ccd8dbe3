"""Carrying out a plan on a pool of workers, handing over each part as soon as it is ready.

Every extraction pays for all the declarations of the module that it starts from. So for many parts the module is
first cut into about the square root as many shards, and each shard into its parts. A shard's bytes also tell a
caller that none of its parts has changed, before they are cut.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, TypeVar

from rabbet.cutter.extraction import Content, HollowModule, Renaming, extract_all
from rabbet.cutter.model import Fittings, Plan, Style, Survey, SurveyAids, Symbol
from rabbet.cutter.plan import stable_runs
from rabbet.cutter.survey import survey_module
from rabbet.workers.pool import Pool
from rabbet.workers.task import Resident, Task

T = TypeVar("T")

_MOST_PARTS_CUT_DIRECTLY = 40
# A fork makes a worker fault its whole heap in again, so cuts are best not mixed with work that has a large one.
_AHEAD_OF_OTHER_WORK = 1 << 40


class Shard(NamedTuple):
    """All that decides a run of parts."""

    bitcode: bytes
    parts: list[Content]
    fittings: Fittings
    style: Style


def survey_task(name: str, bitcode: bytes, style: Style, aids: SurveyAids) -> Task[tuple[Survey, bytes | None]]:
    return Task(partial(survey_module, bitcode, style, aids), "read", name, priority=math.inf)


def start_cutting(
    pool: Pool,
    name: str,
    bitcode: bytes,
    survey: Survey,
    plan: Plan,
    style: Style,
    *,
    on_part: Callable[[int, bytes], None],
    wants_cut: Callable[[range], bool] = lambda indices: True,
    wants_shard: Callable[[range, Shard], bool] = lambda indices, shard: True,
) -> None:
    """Submit the work; the callbacks run as the pool is stepped. The costliest parts come first."""
    promotions = {symbol.name: symbol.name_in_parts(style.suffix) for symbol in survey.symbols if symbol.promoted}

    def new_names(symbols: Iterable[Symbol]) -> list[str]:
        return [symbol.name_in_parts(style.suffix) for symbol in symbols]

    parts = [Content(new_names(share.symbols), new_names(share.imports)) for share in plan]
    costs = [share.cost for share in plan]
    shared = {symbol.name for share in plan for symbol in share.symbols if symbol.shared}
    unshared = set(new_names(symbol for symbol in survey.symbols if symbol.name not in shared))
    planned, renaming = [symbol.name for symbol in survey.symbols], Renaming(survey.has_unnamed, promotions, unshared)
    hollow = Resident(partial(HollowModule, bitcode, planned, renaming, survey.fittings, style))

    def task(call: Callable[..., T], indices: range, resident: Resident | None) -> Task[T]:
        return Task(call, "cut", name, _AHEAD_OF_OTHER_WORK + max(costs[index] for index in indices), resident)

    def part_is_cut(index: int, part: bytes, _: list[str]) -> None:
        on_part(index, part)

    def parts_are_cut(indices: range, bitcodes: list[bytes], _: list[str]) -> None:
        for index, part in zip(indices, bitcodes, strict=True):
            on_part(index, part)

    def shard_is_cut(indices: range, shard_bitcode: bytes, _: list[str]) -> None:
        shard = Shard(shard_bitcode, parts[indices.start : indices.stop], survey.fittings, style)
        if wants_shard(indices, shard):
            pool.submit(task(partial(extract_all, *shard), indices, None), partial(parts_are_cut, indices))

    for indices in filter(wants_cut, _shards(plan)):
        is_part = len(indices) == 1
        content = Content.of_all(parts[indices.start : indices.stop])
        extract = task(partial(HollowModule.extract, content=content, is_last_cut=is_part), indices, hollow)
        pool.submit(extract, partial(part_is_cut, indices.start) if is_part else partial(shard_is_cut, indices))


def _shards(plan: Plan) -> list[range]:
    if len(plan) <= _MOST_PARTS_CUT_DIRECTLY:
        return [range(index, index + 1) for index in range(len(plan))]
    names = [share.symbols[0].stable_name if share.symbols else str(index) for index, share in enumerate(plan)]
    return stable_runs(names, [1] * len(plan), limit=1 << (math.isqrt(len(plan) // 2).bit_length() - 1))
