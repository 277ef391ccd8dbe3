"""`rabbet tune --build`: the steps of `tuning.py`, with the user's own command for each build.

`link_requests.py` tells its links what to do. They leave their outputs in the user's tree, where training runs them.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from rabbet.layout import pgo
from rabbet.layout.link_requests import TUNE, Step, StepDirectory, program_name
from rabbet.layout.order.plan import plan_for_all
from rabbet.layout.order.summary import summarize
from rabbet.layout.profile.file import Profile, read_ir_counters
from rabbet.layout.profile.times import Times
from rabbet.layout.training import Training, measure_gain, run_checked, run_training
from rabbet.layout.tuning import PROGRAM, TuneResult
from rabbet.system.errors import RabbetError, UsageError, warn
from rabbet.system.files import read_file, write_file
from rabbet.toolchain.shell import Shell
from rabbet.toolchain.tools import Toolchain

_RUNS_TO_MEASURE = 4  # One to see that the builds can take turns, and a round of three.


class _Build(NamedTuple):
    """What one run of the build command has linked."""

    directory: StepDirectory
    images: dict[str, bytes]
    """By path."""

    def put_in_place(self, latest: "_Build") -> None:
        """With the modes and times that the latest build gave them, or `make` would link them again."""
        for path, image in self.images.items():
            if os.path.isdir(os.path.dirname(path)) and not (os.path.isfile(path) and read_file(path) == image):
                write_file(path, image, executable=True)
                shutil.copystat((latest if path in latest.images else self).directory.status_of(path), path)

    def counted(self) -> dict[str, str]:
        """For each output that has run since `forget_counts`, its file of counts."""
        return {path: counts for path in self.images if os.path.exists(counts := self.directory.counts_of(path))}

    def forget_counts(self) -> None:
        for counts in self.counted().values():
            os.unlink(counts)


def tune_build(command: str, training: Training, toolchain: Toolchain) -> TuneResult:
    """Leaves the tuned programs in place or, if it fails, the plain ones."""
    if PROGRAM in training.command.split():
        raise UsageError(f"with a build command, training runs the programs by their own paths, and not as {PROGRAM}")
    environment = {name: value for name, value in os.environ.items() if name != "RABBET_PROFILE"}
    with tempfile.TemporaryDirectory(prefix="rabbet-") as scratch, Shell() as shell:
        builds: list[_Build] = []

        def build(step: Step, known: Profile) -> _Build:
            builds.append(_build(shell, command, environment, StepDirectory.new(scratch, step, known)))
            return builds[-1]

        def train(linked: _Build) -> float:
            linked.put_in_place(builds[-1])
            return run_training(shell, training.command, environment)

        to_leave = plain = build(Step.PLAIN, Profile([], []))
        try:
            before, known = train(plain), Profile([], [])
            counted = _count(build(Step.COUNTING_IR, known), train)
            known.programs = sorted(set(map(program_name, counted)))
            known.ir_counts = pgo.indexed_profile([p for c in counted.values() for p in read_ir_counters(c)], toolchain)

            counting = build(Step.COUNTING_BLOCKS, known)
            profiles = list(map(Profile.load, _count(counting, train).values()))
            profile = Profile((f for each in profiles for f in each.functions.values()), ["counters"], known.ir_counts)
            profile.programs = known.programs

            optimized, tuned = build(Step.OPTIMIZED, known), build(Step.TUNED, profile)
            profile.times, to_leave = Times([before], [], [train(tuned)]), tuned
            deadline = time.monotonic() + training.measure
            if training.measure > _RUNS_TO_MEASURE * before and _runs_the_outputs(counting, train):
                runs = [partial(train, each) for each in (plain, optimized, tuned)]
                profile.times = measure_gain(runs, deadline - time.monotonic(), profile.times)
        finally:
            to_leave.put_in_place(builds[-1])
            if to_leave is plain and len(builds) > 1:
                warn("the linked files are plain again; if the build has made copies of them, run it once more")
    summary = summarize(profile, plan_for_all(profile.hottest()))
    return TuneResult(next(iter(counted)), profile, profile.times.medians, *summary)


def _build(shell: Shell, command: str, environment: Mapping[str, str], directory: StepDirectory) -> _Build:
    said = run_checked(shell, "build", command, {**environment, TUNE: directory.path}).messages.splitlines()
    ours, linked = list(dict.fromkeys(line for line in said if line.startswith("rabbet: "))), directory.outputs()
    # A configure script removes its own.
    if not (outputs := list(filter(os.path.isfile, linked))):
        if ours:
            raise RabbetError("\n".join(["the build cannot be tuned, since Rabbet has left its links to lld:", *ours]))
        if linked:
            raise RabbetError(f"the build has moved '{os.path.relpath(linked[0])}'; it must stay where it is linked")
        advice = "it must link with `rabbet-cc -flto`, and anew each time, as `make -B` does"
        raise RabbetError(f"the build command has linked nothing through Rabbet; {advice}")
    for line in ours:
        warn(f"from the build: {line.split(': ', 2)[-1]}")
    for path in outputs:
        write_file(status := directory.status_of(path), b"")
        shutil.copystat(path, status)
    return _Build(directory, {path: read_file(path) for path in outputs})


def _count(linked: _Build, train: Callable[[_Build], float]) -> dict[str, str]:
    linked.forget_counts()  # The build may have run tools of its own.
    train(linked)
    if not (counted := linked.counted()):
        names = ", ".join(map(os.path.relpath, linked.images))
        raise RabbetError(f"the training command left no counts; it must run one of what the build has linked: {names}")
    return counted


def _runs_the_outputs(counting: _Build, train: Callable[[_Build], float]) -> bool:
    """The builds take turns where they were linked. If training runs copies, all turns would run the same."""
    expected = counting.counted()
    counting.forget_counts()
    try:
        train(counting)
    except RabbetError as error:
        warn(f"the gain is not measured: {error}")
        return False
    if copied := sorted(expected.keys() - counting.counted().keys()):
        warn(f"the gain is not measured, since the training command runs a copy of '{os.path.relpath(copied[0])}'")
    return not copied
