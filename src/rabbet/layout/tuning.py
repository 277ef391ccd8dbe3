"""`rabbet tune`, step by step."""

import os
import shlex
import tempfile
from contextlib import suppress
from typing import NamedTuple

from rabbet.builder.options import BuildOptions, Optimize
from rabbet.layout import pgo
from rabbet.layout.builds import build_with_layout
from rabbet.layout.options import LayoutOptions, LayoutTransforms
from rabbet.layout.order.plan import ProgramPlan
from rabbet.layout.order.summary import summarize
from rabbet.layout.profile.file import Profile
from rabbet.linker.line import LinkLine
from rabbet.system.errors import RabbetError, UsageError
from rabbet.system.files import without_percent_signs, write_file
from rabbet.tasks.session import Session
from rabbet.toolchain.shell import Shell

PROGRAM = "{}"


class TuneResult(NamedTuple):
    """What `rabbet.tune` did. Each pair is before and after."""

    output: str
    profile: Profile
    seconds: tuple[float, float]
    """Of one run of the training command, with a plain build and with the output."""
    taken_branches: tuple[int, int]
    """Within functions, by the profile: in the compiler's order, and in the new one."""
    hot_pages: tuple[int, int]
    """The pages that hold the code which has run, likewise."""


def tune_program(
    line: LinkLine, output: str, train: str, options: BuildOptions, features: LayoutTransforms, session: Session
) -> TuneResult:
    """Build and train four times: plain, with LLVM's counters, with ours, and laid out."""
    if PROGRAM not in train:
        raise UsageError(
            f"the training command must have {PROGRAM} where the program goes, as in '{PROGRAM} input.txt'"
        )
    with tempfile.TemporaryDirectory(prefix="rabbet-") as scratch, Shell() as shell:
        program = _place_like(output, os.path.join(scratch, "root"))

        def build(line: LinkLine, layout: LayoutOptions) -> ProgramPlan | None:
            session.statistics.start_over()
            image, plan = session.wait(build_with_layout(line, program, options, layout, session))
            write_file(program, image, executable=True)
            return plan

        build(line, LayoutOptions())
        before = _train(shell, train, program)

        ir_counts = b""
        is_optimized = options.optimize is not Optimize.NONE and options.level.name != "0"
        if is_optimized and (runtime := pgo.profile_runtime(options.target, session.toolchain)):
            build(line + runtime, LayoutOptions(pgo_instrument=True))
            with without_percent_signs(scratch) as directory:
                _train(shell, train, program, LLVM_PROFILE_FILE=os.path.join(directory, "raw", "%m.profraw"))
            ir_counts = pgo.merge_raw_counts(_written(os.path.join(scratch, "raw")), session.toolchain)

        build(line, LayoutOptions(wants_map=True, instrument=True, pgo_counts=ir_counts))
        _train(shell, train, program, RABBET_PROFILE=(counts := os.path.join(scratch, "training.profile")))
        profile = Profile.load(_written(counts))
        profile.ir_counts = ir_counts

        plan = build(line, LayoutOptions(wants_map=True, profile=profile, features=features))
        after = _train(shell, train, program)
        # The output is replaced only by the very file that has passed the training command.
        with open(program, "rb") as file:
            write_file(output, file.read(), executable=True)
    assert plan
    return TuneResult(output, profile, (before, after), *summarize(profile, plan))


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


def _train(shell: Shell, command: str, program: str, **settings: str) -> float:
    """Run the training command with these variables. Returns its seconds."""
    run = shell.run(command.replace(PROGRAM, shlex.quote(program)), os.environ | settings)
    if run.status:
        how = f"exit status {run.status}" if run.status > 0 else f"signal {-run.status}"
        raise RabbetError("\n".join([f"the training command failed, with {how}", *run.messages.splitlines()[-10:]]))
    return run.seconds


def _written(path: str) -> str:
    """The path, if training has written it."""
    if not os.path.exists(path):
        raise RabbetError("the training command left no counts; it must run the program, which must end through `exit`")
    return path
