"""`rabbet tune`, step by step."""

import os
import shlex
import tempfile
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from rabbet.builder.options import BuildOptions, Optimize
from rabbet.layout.builds import LayoutSteps, build_with_layout
from rabbet.layout.options import LayoutOptions, LayoutTransforms
from rabbet.layout.order.summary import summarize
from rabbet.layout.pgo.optimizing import profile_for_optimizer
from rabbet.layout.profile.file import Profile
from rabbet.layout.profile.live import with_default_path
from rabbet.layout.profile.times import Times
from rabbet.layout.training import Training, measure_gain, run_training
from rabbet.linker.line import LinkLine
from rabbet.system.errors import RabbetError, UsageError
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


def tune_program(
    line: LinkLine, output: str, training: Training, options: BuildOptions, features: LayoutTransforms, session: Session
) -> TuneResult:
    """Train a plain build, one with LLVM's counters, one with ours, and the result. Then measure the gain."""
    if PROGRAM not in training.command:
        raise UsageError(
            f"the training command must have {PROGRAM} where the program goes, as in '{PROGRAM} input.txt'"
        )
    with tempfile.TemporaryDirectory(prefix="rabbet-") as scratch, Shell() as shell:
        program = _place_like(output, os.path.join(scratch, "root"))
        train = partial(_train, shell, training.command, program)

        def build(layout: LayoutOptions) -> tuple[bytes, LayoutSteps]:
            session.statistics.start_over()
            return session.wait(build_with_layout(line, program, options, layout, session))

        def count(image: bytes, name: str) -> str:
            train(with_default_path(image, os.fsencode(path := os.path.join(scratch, name))), RABBET_PROFILE=path)
            if not os.path.exists(path):
                raise RabbetError("the training command left no counts; it must run the program")
            return path

        plain, _ = build(LayoutOptions())
        before = train(plain)

        known = Profile([], [])
        if options.optimize is not Optimize.NONE and options.level.name != "0":
            counting, steps = build(LayoutOptions(pgo_instrument=True))
            known = profile_for_optimizer([count(counting, "ir.profile")], steps.instrumented, session.toolchain)
        ir_counts = known.ir_counts

        counting, _ = build(LayoutOptions(wants_map=True, instrument=True, pgo_counts=ir_counts))
        profile = Profile.load(count(counting, "blocks.profile"))
        profile.ir_counts, profile.ir_modules = ir_counts, known.ir_modules

        optimized = build(LayoutOptions(wants_map=True, pgo_counts=ir_counts))[0] if ir_counts else None
        tuned, steps = build(LayoutOptions(wants_map=True, profile=profile, features=features))
        # The output is replaced only by a program that has passed the training command.
        after = train(tuned)
        write_file(output, tuned, executable=True)
        runs = [partial(train, image) if image else None for image in (plain, optimized, tuned)]
        profile.times = measure_gain(runs, training.measure, Times([before], [], [after]))
    return TuneResult(output, profile, profile.times.medians, *summarize(profile, steps.order.plan))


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
    return run_training(shell, command.replace(PROGRAM, shlex.quote(program)), os.environ | settings)
