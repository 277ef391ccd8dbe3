"""Measuring commands: wall time, memory and instructions."""

import math
import random
import re
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from programs import run, tool

Command = Sequence[str | Path]

_T_OF_30 = 2.05  # Student's.


def seconds(*commands: Command) -> float:
    start = time.perf_counter()
    for command in commands:
        run(*command)
    return time.perf_counter() - start


def cpu_seconds(command: Command) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def interleaved(contenders: Sequence[Callable[[], float]], rounds: int) -> list[float]:
    """Each contender's median. They take turns, so that a slow spell of the machine hits all alike."""
    results = [[contender() for contender in contenders] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def cpu_times(commands: Sequence[Command], rounds: int) -> list[list[float]]:
    """For each command, its seconds in each round. They take turns, in an order that changes from round to round."""
    times, shuffling = [list[float]() for _ in commands], random.Random(0)
    for _ in range(rounds):
        for at in shuffling.sample(range(len(commands)), len(commands)):
            times[at].append(cpu_seconds(commands[at]))
    return times


def change_between(before: Sequence[float], after: Sequence[float]) -> str:
    """The geometric mean of the rounds' ratios, with its 95% interval. That takes about 30 rounds or more."""
    ratios = [math.log(later / earlier) for earlier, later in zip(before, after, strict=True)]
    mean, error = statistics.fmean(ratios), statistics.stdev(ratios) / math.sqrt(len(ratios))
    return "{:+.1%} ({:+.1%} to {:+.1%})".format(*(math.expm1(mean + k * error) for k in (0, -_T_OF_30, _T_OF_30)))


def spread(times: Sequence[float]) -> float:
    """From the first quartile to the third."""
    first, median, third = statistics.quantiles(times)
    return (third - first) / median


def seconds_and_megabytes(command: Command) -> tuple[float, float]:
    """For a command that takes so long that it will do to sample it seldom."""
    start, memory = time.perf_counter(), peak_megabytes(command, interval=0.25)
    return time.perf_counter() - start, memory


def peak_megabytes(command: Command, interval: float = 0.002) -> float:
    """The peak of the proportional set size, summed over the command's processes. Sampling slows the command."""
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as root:
        while root.poll() is None:
            # A process that comes or goes mid-sample shifts the others' shares, so that sample is void.
            with suppress(psutil.Error):
                family = [root, *root.children(recursive=True)]
                total = sum(process.memory_full_info().pss for process in family)
                if family[1:] == root.children(recursive=True):
                    peak = max(peak, total)
            time.sleep(interval)
    if root.returncode:
        raise SystemExit(f"{command[0]} failed")
    return peak / 1e6


def instructions(command: Command, environment: Mapping[str, object] = {}) -> int:
    settings = (f"{name}={value}" for name, value in environment.items())
    with tempfile.TemporaryDirectory() as scratch:
        profile, stripped = Path(scratch, "profile"), Path(scratch, "program")
        # Debian's valgrind gives up on clang's DWARF 5. And the length of a program's name moves its heap.
        run(*tool("llvm-objcopy"), "--strip-debug", command[0], stripped)
        run("env", *settings, "valgrind", "--tool=callgrind", f"--callgrind-out-file={profile}", stripped, *command[1:])
        return int(re.findall(r"(?m)^summary: (\d+)", profile.read_text())[0])


def section_kilobytes(program: Path, section: str = ".text") -> float:
    return int(re.findall(rf"(?m)^{re.escape(section)} +(\d+)", run(*tool("llvm-size"), "-A", program))[0]) / 1e3
