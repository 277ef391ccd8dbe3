"""`rabbet tune --build`: the steps of `tuning.py`, with the user's own command for each build.

`link_requests.py` tells its links what to do. They leave their outputs in the user's tree, where training runs them.
"""

import filecmp
import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from rabbet.layout.link_requests import TUNE, Step, StepDirectory, program_name
from rabbet.layout.order.plan import plan_for_all
from rabbet.layout.order.summary import summarize
from rabbet.layout.pgo.optimizing import profile_for_optimizer
from rabbet.layout.profile.file import Owned, Profile
from rabbet.layout.profile.times import Times
from rabbet.layout.training import Training, measure_gain, run_checked, run_training
from rabbet.layout.tuning import PROGRAM, TuneResult
from rabbet.system.errors import RabbetError, UsageError, warn
from rabbet.system.files import read_file, write_file
from rabbet.toolchain.shell import Shell
from rabbet.toolchain.tools import Toolchain

_RUNS_TO_MEASURE = 4  # One to see that the builds can take turns, and a round of three.
_LINES_OF_A_CAUSE = 12


class OwnBuild(NamedTuple):
    """The user's way to build."""

    command: str
    advice: str = "it must link with `rabbet-cc -flto`, and anew each time, as `make -B` does"
    """For when it links nothing through us."""
    copies: Callable[[], list[str]] | None = None
    """Where the last build has put what it has linked, if it is to be run from there. Training may then have `{}`."""


class _Build(NamedTuple):
    """What one run of the build command has linked."""

    directory: StepDirectory
    images: dict[str, bytes]
    """By the path that they are run by."""
    links: dict[str, str]
    """For each of those paths, the linker's output."""

    def put_in_place(self, latest: "_Build") -> None:
        """With the modes and times that the latest build gave them, or `make` would link them again."""
        for path, image in self.images.items():
            if os.path.isdir(os.path.dirname(path)) and not (os.path.isfile(path) and read_file(path) == image):
                write_file(path, image, executable=True)
                shutil.copystat((latest if path in latest.images else self).directory.status_of(path), path)

    def counted(self) -> dict[str, str]:
        """For each output that has run since `forget_counts`, its file of counts."""
        files = {path: self.directory.counts_of(linked) for path, linked in self.links.items()}
        return {path: counts for path, counts in files.items() if os.path.exists(counts)}

    def forget_counts(self) -> None:
        for counts in self.counted().values():
            os.unlink(counts)


def tune_build(own: OwnBuild, training: Training, toolchain: Toolchain) -> TuneResult:
    """Leaves the tuned programs in place or, if it fails, the plain ones."""
    if PROGRAM in training.command.split() and not own.copies:
        raise UsageError(f"with a build command, training runs the programs by their own paths, and not as {PROGRAM}")
    environment = {name: value for name, value in os.environ.items() if name != "RABBET_PROFILE"}
    with tempfile.TemporaryDirectory(prefix="rabbet-") as scratch, Shell() as shell:
        builds: list[_Build] = []

        def build(step: Step, known: Profile) -> _Build:
            expected = set(builds[0].links.values()) if builds else set()
            builds.append(_build(shell, own, environment, StepDirectory.new(scratch, step, known), expected))
            return builds[-1]

        def train(linked: _Build) -> float:
            linked.put_in_place(builds[-1])
            return run_training(
                shell, _with_program(training.command, linked) if own.copies else training.command, environment
            )

        to_leave = plain = build(Step.PLAIN, Profile([], []))
        try:
            before = train(plain)
            counting = build(Step.COUNTING_IR, Profile([], []))
            known = _with_ir_counts(counted := _count(counting, train), counting, toolchain)
            counting = build(Step.COUNTING_BLOCKS, known)
            profile = _with_block_counts(_count(counting, train), counting, known)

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


def _build(
    shell: Shell, own: OwnBuild, environment: Mapping[str, str], directory: StepDirectory, expected: set[str]
) -> _Build:
    """`expected` is what the plain build has linked through us."""
    said = run_checked(shell, "build", own.command, {**environment, TUNE: directory.path}).messages.splitlines()
    ours, linked = list(dict.fromkeys(line for line in said if line.startswith("rabbet: "))), directory.outputs()
    # A configure script removes its own.
    if not (outputs := list(filter(os.path.isfile, linked))):
        if ours:
            raise RabbetError("\n".join(["the build cannot be tuned, since Rabbet has handed its links over:", *ours]))
        if linked:
            raise RabbetError(f"the build has moved '{os.path.relpath(linked[0])}'; it must stay where it is linked")
        raise RabbetError(f"the build command has linked nothing through Rabbet; {own.advice}")
    if ours and (left_out := sorted(expected - set(outputs))):
        messages = "\n".join(said[said.index(ours[0]) :][:_LINES_OF_A_CAUSE])
        raise RabbetError(f"'{os.path.relpath(left_out[0])}' cannot be tuned; the build says:\n{messages}")
    for line in ours:
        warn(f"from the build: {line.split(': ', 2)[-1]}")
    links = {path: path for path in outputs}
    if own.copies:
        links = {copy: path for copy in own.copies() for path in outputs if filecmp.cmp(copy, path, shallow=False)}
    for path in links:
        write_file(status := directory.status_of(path), b"")
        shutil.copystat(path, status)
    return _Build(directory, {path: read_file(path) for path in links}, links)


def _with_program(command: str, linked: _Build) -> str:
    programs = [path for path in linked.images if not path.endswith(".so")] or list(linked.images)
    if PROGRAM in command and len(programs) != 1:
        names = ", ".join(map(os.path.relpath, programs))
        raise UsageError(
            f"{PROGRAM} stands for one program, and the build makes {names}; choose one, or give their paths"
        )
    return command.replace(PROGRAM, shlex.quote(programs[0]))


def _count(linked: _Build, train: Callable[[_Build], float]) -> dict[str, str]:
    linked.forget_counts()  # The build may have run tools of its own.
    train(linked)
    if not (counted := linked.counted()):
        names = ", ".join(map(os.path.relpath, linked.images))
        raise RabbetError(f"the training command left no counts; it must run one of what the build has linked: {names}")
    return counted


def _with_ir_counts(counted: Mapping[str, str], built: _Build, toolchain: Toolchain) -> Profile:
    modules = {linked: built.directory.instrumented_in(linked) for linked in map(built.links.__getitem__, counted)}
    profile = profile_for_optimizer(list(counted.values()), [m for each in modules.values() for m in each], toolchain)
    profile.programs = sorted(set(map(program_name, modules)))
    profile.owners = {name: Owned([], []) for name in profile.programs}
    for path, of_program in modules.items():
        profile.owners[program_name(path)].modules.extend(module.digest for module in of_program)
    return profile


def _with_block_counts(counted: Mapping[str, str], built: _Build, known: Profile) -> Profile:
    each = {built.links[path]: Profile.load(counts) for path, counts in counted.items()}
    profile = Profile((f for one in each.values() for f in one.functions.values()), ["counters"], known.ir_counts)
    profile.ir_modules, profile.programs, profile.owners = known.ir_modules, known.programs, known.owners
    for path, one in each.items():
        profile.owners[program_name(path)].functions.extend(counts.fingerprint for counts in one.hottest())
    return profile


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
