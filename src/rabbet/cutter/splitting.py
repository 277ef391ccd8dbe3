"""Splitting a module into a given number of parts, for `rabbet split`."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, Self

from rabbet.cutter.extract.cuts import Cutter, Uncut, shards
from rabbet.cutter.model import CutStyle, SurveyResources
from rabbet.cutter.part import Part
from rabbet.cutter.plan.runs import Assign, balanced_plan
from rabbet.cutter.survey.surveying import survey_task
from rabbet.llvm.reading import disassemble
from rabbet.system.errors import UsageError
from rabbet.tasks.cache.keys import digest
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task

MOST_PARTS = 100_000


class SplitOptions(NamedTuple):
    """The arguments of `rabbet.split`."""

    parts: int
    assign: Assign | None
    preserve_locals: bool
    emit_text: bool

    @classmethod
    def from_keywords(
        cls,
        *,
        parts: int,
        assign: Assign | None = None,
        preserve_locals: bool = False,
        emit_text: bool = False,
        **_: object,
    ) -> Self:
        if not isinstance(parts, int) or not 1 <= parts <= MOST_PARTS:
            raise UsageError(f"the number of parts must be from 1 to {MOST_PARTS:,}, not {parts!r}")
        if assign is not None and not callable(assign):
            raise UsageError("assign must be a function of a symbol's name; for a dict, pass its `get`")
        return cls(parts, assign, preserve_locals, emit_text)


def split_module(name: str, bitcode: bytes, options: SplitOptions, session: Session) -> Iterator[Part]:
    """Each part, as soon as it is ready."""
    session.pool.start_workers(options.parts)
    # These parts may be linked beside another module's, so the suffix is this module's own.
    style = CutStyle(f".rabbet.{digest(bitcode).hex()[:16]}", options.preserve_locals)
    survey, repaired = session.wait(survey_task(name, bitcode, style, SurveyResources()))
    plan = balanced_plan(survey, options.parts, options.assign)
    cutter = Cutter(Uncut(name, repaired or bitcode, survey, style), plan, session)

    def finish(index: int, part: bytes) -> Flow[Part]:
        printing = Task(partial(disassemble, part), "print", name, priority=math.inf)
        text = (yield from session.run(printing)) if options.emit_text else None
        return Part(index, part, plan[index].names, text)

    def cut(group: range) -> Flow[list[Part]]:
        shard = yield from cutter.cut_shard(group)
        bitcodes = yield from cutter.cut_parts(group, shard)
        return (yield from session.gather(map(finish, group, bitcodes)))

    for parts in session.as_completed(map(cut, shards(plan))):
        yield from parts
