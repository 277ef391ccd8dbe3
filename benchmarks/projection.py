"""Projecting a build's time on more cores, from the trace of a real one.

The stages follow one another: cutting, optimizing, compiling. In each, the longest task goes first, to the core that is
free first. Tasks are taken to last as long as they did. The rest of the wall time is serial, but for the survey's
forks. Those are in no trace, so their work is worked out from what a second core saves the survey.
"""

import heapq
import re
import statistics
import time
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.measure import interleaved
from rabbet.cutter.model import CutStyle, SurveyResources
from rabbet.cutter.survey.surveying import survey_task
from rabbet.tasks.session import Session, SessionOptions

STAGES = ("cut", "optimize", "compile")
# A module of SQLite's size gets a few more, where there are cores for them.
SURVEY_FORKS = 8


class Run(NamedTuple):
    serial: float
    stages: list[list[float]]
    """Each task's seconds: the cuts by length, the others by part."""
    forked: float = 0

    def on(self, cores: int) -> float:
        return (
            self.serial + self.forked / min(cores, SURVEY_FORKS) + sum(_makespan(tasks, cores) for tasks in self.stages)
        )

    def longest_part(self) -> tuple[int, float]:
        return max(enumerate(map(sum, zip(*self.stages[1:], strict=True))), key=lambda part: part[1])


def read_run(trace: dict[str, Any], wall: float) -> Run:
    events = [event for event in trace["traceEvents"] if event.get("cat") in STAGES]

    def place(event: dict[str, Any]) -> int:
        part = re.search(r"\(part (\d+)\)$", event["name"])
        return int(part[1]) if part else int(event["dur"])

    busy = end = 0
    for event in sorted(events, key=lambda event: event["ts"]):
        busy += max(event["ts"] + event["dur"] - max(event["ts"], end), 0)
        end = max(end, event["ts"] + event["dur"])
    in_order = sorted(events, key=place)
    return Run(wall - busy / 1e6, [[e["dur"] / 1e6 for e in in_order if e["cat"] == stage] for stage in STAGES])


def median_run(runs: Sequence[Run]) -> Run:
    """Task by task, so that one slow spell does not pass for the longest part."""
    stages = zip(*(run.stages for run in runs), strict=True)
    return Run(
        statistics.median(run.serial for run in runs),
        [[statistics.median(task) for task in zip(*stage, strict=True)] for stage in stages],
    )


def with_forks_apart(run: Run, module: Path, cores: int) -> Run:
    """`cores` is how many the run had."""
    style = CutStyle(".local", final=True, for_optimizer=True)

    def survey_on(count: int) -> float:
        task, start = survey_task("", module.read_bytes(), style, SurveyResources(count)), time.perf_counter()
        session.wait(session.run(task))
        return time.perf_counter() - start

    with Session(SessionOptions.from_keywords(no_cache=True)) as session:
        one, two = interleaved([partial(survey_on, 1), partial(survey_on, 2)], 15)
    forked = 2 * max(one - two, 0)
    return run._replace(serial=run.serial - forked / min(cores, SURVEY_FORKS), forked=forked)


def _makespan(tasks: Iterable[float], cores: int) -> float:
    loads = [0.0] * cores
    for task in sorted(tasks, reverse=True):
        heapq.heapreplace(loads, loads[0] + task)
    return max(loads)
