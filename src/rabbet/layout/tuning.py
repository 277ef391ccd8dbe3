"""`rabbet tune`, step by step."""

import os
import shlex
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from rabbet.builder.compiler import Compiler, Pass
from rabbet.builder.options import Optimize, Options
from rabbet.builder.program import build_program
from rabbet.builder.result import Progress
from rabbet.cache.cached_pool import CachedPool
from rabbet.errors import RabbetError, UsageError
from rabbet.files import without_percent_signs, write_file
from rabbet.layout import pgo
from rabbet.layout.compilers import CountingCompiler, OrderingCompiler
from rabbet.layout.plan import Features
from rabbet.layout.profile import Profile
from rabbet.layout.summary import summarize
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
    items: Sequence[pgo.Item],
    output: str,
    train: str,
    options: Options,
    features: Features,
    work: CachedPool,
    progress: Progress | None,
) -> TuneResult:
    if PROGRAM not in train:
        raise UsageError(
            f"the training command must have {PROGRAM} where the program goes, as in '{PROGRAM} input.txt'"
        )
    with tempfile.TemporaryDirectory(prefix="rabbet-") as scratch, Shell() as shell:
        program = _place_like(output, os.path.join(scratch, "root"))

        def build_and_train(compiler: Compiler, first: Pass | None, *more: pgo.Item, **settings: str) -> float:
            compiler.first_pass = first
            build_program([*items, *more], program, options, compiler, work)
            return _train(shell, train, program, settings)

        before = build_and_train(Compiler(work, progress), None)
        ir_counts, optimizing = b"", None
        if options.optimize is not Optimize.NONE and options.level.name != "0":
            runtime, raw = pgo.runtime_items(work.pool.toolchain), os.path.join(scratch, "raw")
            counting = partial(pgo.optimize_modules, None, work)
            with without_percent_signs(scratch) as directory:
                pattern = os.path.join(directory, "raw", "%m.profraw")
                build_and_train(Compiler(work, progress), counting, *runtime, LLVM_PROFILE_FILE=pattern)
            paths = sorted(os.path.join(raw, name) for name in os.listdir(_written(raw)))
            ir_counts = pgo.merge_raw_counts(paths, work.pool.toolchain)
            optimizing = partial(pgo.optimize_modules, ir_counts, work)
        counts = os.path.join(scratch, "training.profile")
        build_and_train(CountingCompiler(work, progress), optimizing, RABBET_PROFILE=counts)
        profile = Profile.load(_written(counts))
        profile.ir_counts = ir_counts
        ordering = OrderingCompiler(work, progress, profile, "the profile", features)
        # The output is replaced only by a program that has passed the training command.
        after = build_and_train(ordering, optimizing)
        with open(program, "rb") as file:
            write_file(output, file.read(), executable=True)
    return TuneResult(output, profile, (before, after), *summarize(profile, ordering.plan))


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


def _train(shell: Shell, command: str, program: str, settings: dict[str, str]) -> float:
    run = shell.run(command.replace(PROGRAM, shlex.quote(program)), os.environ | settings)
    if run.status:
        how = f"exit status {run.status}" if run.status > 0 else f"signal {-run.status}"
        raise RabbetError("\n".join([f"the training command failed, with {how}", *run.messages.splitlines()[-10:]]))
    return run.seconds


def _written(path: str) -> str:
    if not os.path.exists(path):
        raise RabbetError("the training command left no counts; it must run the program, which must end through `exit`")
    return path
