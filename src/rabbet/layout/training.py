"""Running the training command of `rabbet tune`, and measuring the builds by it."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

from rabbet.layout.profile.times import LOOKS, Times
from rabbet.system.arguments import as_text
from rabbet.system.errors import RabbetError, UsageError, warn
from rabbet.toolchain.shell import Shell, ShellRun

Run = Callable[[], float]
"""Runs the training command on one build, and gives its seconds."""


class Training(NamedTuple):
    """The options of `tune` that `build` lacks."""

    command: str
    measure: float
    """How many seconds may be spent on further runs, to tell the gain from noise."""

    @classmethod
    def from_keywords(cls, *, train: str, measure: float, **_: object) -> Self:
        if not isinstance(measure, int | float) or not measure >= 0:
            raise UsageError(f"the time for measuring must be a number of seconds, not {measure!r}")
        return cls(as_text("train", train), measure)


def run_checked(shell: Shell, what: str, command: str, environment: Mapping[str, str]) -> ShellRun:
    run = shell.run(command, environment)
    if run.status:
        how = f"exit status {run.status}" if run.status > 0 else f"signal {-run.status}"
        raise RabbetError("\n".join([f"the {what} command failed, with {how}", *run.messages.splitlines()[-10:]]))
    return run


def run_training(shell: Shell, command: str, environment: Mapping[str, str]) -> float:
    run = run_checked(shell, "training", command, environment)
    # What only that process has run would be taken for cold.
    if lost := re.search("this run's counts are lost: (.*)", run.messages):
        raise RabbetError(f"a process of the training command could not keep its counts: {lost[1]}")
    return run.seconds


def measure_gain(builds: Sequence[Run | None], seconds: float, first: Times) -> Times:
    """Run the builds in turns, until the result is clear or the time is up.

    They come in the order of `Times`. `first` has the runs so far, which stand if there is no time for others.
    """
    times, deadline, one_run = Times([], [], []), time.monotonic() + seconds, max(*first.plain, *first.tuned)
    turns = [(run, column) for run, column in zip(builds, times, strict=True) if run]
    for rounds in range(1, max(LOOKS) + 1):
        if time.monotonic() + one_run * len(turns) > deadline:
            break
        try:
            taken = [run() for run, _ in turns]
        except RabbetError as error:
            warn(f"measuring has stopped in round {rounds}: {error}")
            break
        for (_, column), each in zip(turns, taken, strict=True):
            column.append(each)
        turns.append(turns.pop(0))  # No build always comes first, or behind the same other.
        if rounds in LOOKS and times.change.is_settled:
            break
    if times.plain and times.change.low > 0:
        warn(f"the tuned program is slower than a plain build on its own training command: {times.change}")
    return times if times.plain else first
