"""Trying many seeds, and keeping what fails."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from fuzz import cut_finely
from fuzz.case import Case
from fuzz.folder import Tools, write_folder
from fuzz.generator import generate
from fuzz.report import Result
from fuzz.shrinker import shrink
from fuzz.trial import Outcome, try_case


def check_tools(tools: Tools) -> None:
    """Say once what would otherwise fail every seed."""
    if not shutil.which("csmith"):
        sys.exit("csmith is missing; on Debian, install csmith and libcsmith-dev")
    if not (tools.rabbet / "rabbet").exists():
        sys.exit(f"there is no rabbet in {tools.rabbet}")
    command = [tools.rabbet / "python", cut_finely.__file__, "2", tools.rabbet / "rabbet", "--version"]
    if subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL).returncode:
        sys.exit(1)


def try_seeds(seeds: Sequence[int], tools: Tools, processes: int) -> Iterator[Result]:
    pool = ProcessPoolExecutor(processes)
    try:
        yield from pool.map(partial(try_seed, tools=tools), seeds)
    finally:
        pool.shutdown(cancel_futures=True)


def try_seed(seed: int, tools: Tools) -> Result:
    before = _cpu_seconds()
    case = generate(seed)
    return Result(seed, case.job, try_case(case, tools), _cpu_seconds() - before)


def shrink_failure(case: Case, failure: Outcome, tools: Tools) -> Case:
    def still_fails(smaller: Case) -> bool:
        outcome = try_case(smaller, tools)
        return (outcome.verdict, outcome.aspect) == (failure.verdict, failure.aspect)

    return shrink(case, still_fails)


def keep(case: Case, tools: Tools, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    write_folder(case, tools, folder)


@contextmanager
def own_environment() -> Iterator[None]:
    """The user's settings for Rabbet must not decide a result. Nor should each command compile Python anew."""
    for name in [name for name in os.environ if name.startswith("RABBET_") or name == "LLVM"]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="fuzz-") as bytecode:
        if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
            os.environ["PYTHONPYCACHEPREFIX"] = bytecode
        yield


def _cpu_seconds() -> float:
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system
