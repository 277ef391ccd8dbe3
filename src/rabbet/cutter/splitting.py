"""Splitting a module into a given number of parts, for `rabbet split`."""

from collections import deque
from collections.abc import Iterator
from functools import partial

from rabbet.cache.keys import digest
from rabbet.cutter.cutting import start_cutting, survey_task
from rabbet.cutter.model import Style, SurveyAids
from rabbet.cutter.part import Part
from rabbet.cutter.plan import Assign, balanced_plan
from rabbet.llvm.reading import disassemble
from rabbet.workers.pool import Pool
from rabbet.workers.task import Task


def split_module(
    pool: Pool, name: str, bitcode: bytes, parts: int, assign: Assign | None, preserve_locals: bool, as_text: bool
) -> Iterator[Part]:
    pool.start_workers(parts)
    # These parts may be linked beside another module's, so the suffix is this module's own.
    style = Style(f".rabbet.{digest(bitcode).hex()[:16]}", preserve_locals)
    survey, repaired = pool.run(survey_task(name, bitcode, style, SurveyAids()))
    plan = balanced_plan(survey, parts, assign)
    ready: deque[Part] = deque()

    def finish(index: int, part: bytes, text: str | None = None, _: object = None) -> None:
        ready.append(Part(index, part, plan[index].names, text))

    def print_part(index: int, part: bytes) -> None:
        task = Task(partial(disassemble, part), "print", name, priority=float("inf"))
        pool.submit(task, partial(finish, index, part))

    start_cutting(pool, name, repaired or bitcode, survey, plan, style, on_part=print_part if as_text else finish)
    while pool.step():
        while ready:
            yield ready.popleft()
