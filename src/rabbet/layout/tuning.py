"""`rabbet tune`, step by step."""

import os
import re
import shlex
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self

from rabbet.builder.options import BuildOptions, Optimize
from rabbet.layout import pgo
from rabbet.layout.builds import build_with_layout
from rabbet.layout.options import LayoutOptions, LayoutTransforms
from rabbet.layout.order.plan import ProgramPlan
from rabbet.layout.order.summary import summarize
from rabbet.layout.profile.file import Profile, read_ir_counters
from rabbet.layout.profile.live import with_default_path
from rabbet.layout.profile.times import LOOKS, Times
from rabbet.linker.line import LinkLine
from rabbet.system.arguments import as_text
from rabbet.system.errors import RabbetError, UsageError, warn
from rabbet.system.files import write_file
from rabbet.tasks.session import Session
from rabbet.toolchain.shell import Shell

PROGRAM = "{}"


class TuneResult(NamedTuple):
    """What `rabbet.tune` did. Each pair is before and after."""

    output: str
    profile: Profile
    seconds: tuple[float, float]
    """The training command's median, with a plain build and with the output. `profile.times` has each run."""
    taken_branches: tuple[int, int]
    """Within functions, by the profile: in the compiler's order, and in the new one."""
    hot_pages: tuple[int, int]
    """The pages that hold the code which has run, likewise."""


class Training(NamedTuple):
    """The options of `tune` that `build` lacks."""

    command: str
    measure: float
    """How many seconds may be spent on further runs, to tell the gain from noise."""

    @classmethod
    def from_keywords(cls, *, train: str, measure: float, **_: object) -> Self:
        if PROGRAM not in as_text("train", train):
            raise UsageError(
                f"the training command must have {PROGRAM} where the program goes, as in '{PROGRAM} input.txt'"
            )
        if not isinstance(measure, int | float) or not measure >= 0:
            raise UsageError(f"the time for measuring must be a number of seconds, not {measure!r}")
        return cls(as_text("train", train), measure)


def tune_program(
    line: LinkLine, output: str, training: Training, options: BuildOptions, features: LayoutTransforms, session: Session
) -> TuneResult:
    """Train a plain build, one with LLVM's counters, one with ours, and the result. Then measure the gain."""
    with tempfile.TemporaryDirectory(prefix="rabbet-") as scratch, Shell() as shell:
        program = _place_like(output, os.path.join(scratch, "root"))
        train = partial(_train, shell, training.command, program)

        def build(layout: LayoutOptions) -> tuple[bytes, ProgramPlan | None]:
            session.statistics.start_over()
            return session.wait(build_with_layout(line, program, options, layout, session))

        def count(image: bytes, name: str) -> str:
            train(with_default_path(image, os.fsencode(path := os.path.join(scratch, name))), RABBET_PROFILE=path)
            if not os.path.exists(path):
                raise RabbetError("the training command left no counts; it must run the program")
            return path

        plain, _ = build(LayoutOptions())
        before = train(plain)

        ir_counts = b""
        if options.optimize is not Optimize.NONE and options.level.name != "0":
            counting, _ = build(LayoutOptions(pgo_instrument=True))
            ir_counts = pgo.indexed_profile(read_ir_counters(count(counting, "ir.profile")), session.toolchain)

        counting, _ = build(LayoutOptions(wants_map=True, instrument=True, pgo_counts=ir_counts))
        profile = Profile.load(count(counting, "blocks.profile"))
        profile.ir_counts = ir_counts

        optimized = build(LayoutOptions(wants_map=True, pgo_counts=ir_counts))[0] if ir_counts else None
        tuned, plan = build(LayoutOptions(wants_map=True, profile=profile, features=features))
        # The output is replaced only by a program that has passed the training command.
        after = train(tuned)
        write_file(output, tuned, executable=True)
        times = _measure(train, [plain, optimized, tuned], training.measure, guess=max(before, after))
    profile.times = times = times or Times([before], [], [after])
    if times.change.low > 0:
        warn(f"the tuned program is slower than a plain build on its own training command: {times.change}")
    assert plan
    seconds = statistics.median(times.plain), statistics.median(times.tuned)
    return TuneResult(output, profile, seconds, *summarize(profile, plan))


def _measure(train: Callable[[bytes], float], images: list[bytes | None], seconds: float, guess: float) -> Times | None:
    """Run the builds in turns, until the result is clear or the time is up. `guess` is the time of one run."""
    times, deadline = Times([], [], []), time.monotonic() + seconds
    turns = [(image, column) for image, column in zip(images, times, strict=True) if image]
    for rounds in range(1, max(LOOKS) + 1):
        if time.monotonic() + guess * len(turns) > deadline:
            break
        try:
            taken = [train(image) for image, _ in turns]
        except RabbetError as error:
            warn(f"measuring has stopped in round {rounds}: {error}")
            break
        for (_, column), each in zip(turns, taken, strict=True):
            column.append(each)
        turns.append(turns.pop(0))  # No build always comes first, or behind the same other.
        if rounds in LOOKS and times.change.is_settled:
            break
    return times if times.plain else None


def _place_like(output: str, root: str) -> str:
    """A path with the output's name, among links to its neighbours, since a program may look for files beside it."""
    real, mirror = os.sep, root
    for name in os.path.realpath(output).split(os.sep)[1:]:
        os.mkdir(mirror)
        with suppress(OSError):
            for neighbour in set(os.listdir(real)) - {name}:
                os.symlink(os.path.join(real, neighbour), os.path.join(mirror, neighbour))
        real, mirror = os.path.join(real, name), os.path.join(mirror, name)
    return mirror


def _train(shell: Shell, command: str, program: str, image: bytes, **settings: str) -> float:
    """Run the training command on this build, with these variables. Returns its seconds."""
    write_file(program, image, executable=True)
    run = shell.run(command.replace(PROGRAM, shlex.quote(program)), os.environ | settings)
    if run.status:
        how = f"exit status {run.status}" if run.status > 0 else f"signal {-run.status}"
        raise RabbetError("\n".join([f"the training command failed, with {how}", *run.messages.splitlines()[-10:]]))
    # What only that process has run would be taken for cold.
    if settings and (lost := re.search("this run's counts are lost: (.*)", run.messages)):
        raise RabbetError(f"a process of the training command could not keep its counts: {lost[1]}")
    return run.seconds
