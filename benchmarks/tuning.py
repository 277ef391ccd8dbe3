"""Profiles and layout, beside BOLT and clang's PGO. Each is trained on one workload, and measured on another."""

import os
import re
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import programs
from benchmarks.bench import LINK_FLAGS, RABBET, Bench, Row
from benchmarks.measure import Command, cpu_seconds, interleaved, seconds, spread
from programs import run, tool

_LUA_TRAINING = Path(__file__).with_name("training.lua")
BOLT_FLAGS = (
    "-reorder-blocks=ext-tsp",
    "-reorder-functions=cdsort",
    "-split-functions",
    "-split-all-cold",
    "-icf=safe",
)


class Workloads(NamedTuple):
    training: Command
    simulated: Command
    timed: Command


WORKLOADS = {
    "SQLite": Workloads(
        ["--size", "6", "--without-rowid", "--memdb"], ["--size", "5", "--memdb"], ["--size", "20", "--memdb"]
    ),
    "Lua": Workloads(
        [_LUA_TRAINING], [programs.LUA_WORKLOAD], ["-e", f"for _ = 1, 8 do dofile [[{programs.LUA_WORKLOAD}]] end"]
    ),
}
_MODULES = {"SQLite": programs.sqlite, "Lua": programs.lua}


class Simulation(NamedTuple):
    taken_branches: float
    """Jumps and calls, in thousands."""
    cache_misses: float
    """Of the first-level instruction cache, in thousands."""


class Tuning(Bench):
    optimize = "none"

    def layout(self) -> Iterator[Row]:
        for name, workloads in WORKLOADS.items():
            yield from self._layout(name, _MODULES[name](), workloads)
            yield self._relink(name, _MODULES[name](optimized=False), workloads)

    def tune(self) -> Iterator[Row]:
        for name, workloads in WORKLOADS.items():
            module, pgo = _MODULES[name](optimized=False), self.scratch / "pgo"
            raw, counts = self.scratch / f"{name}.profraw", self.scratch / "profdata"
            run(
                RABBET,
                "tune",
                module,
                "-o",
                self.ours,
                "--train",
                " ".join(["{}", *map(str, workloads.training)]),
                "--measure",
                "0",
            )
            run(*tool("clang"), "-O2", "-fprofile-generate", module, *LINK_FLAGS, "-o", pgo)
            run("env", f"LLVM_PROFILE_FILE={raw}", pgo, *workloads.training)
            run(*tool("llvm-profdata"), "merge", raw, "-o", counts)
            run(*tool("clang"), "-O2", f"-fprofile-use={counts}", module, *LINK_FLAGS, "-Wl,-q", "-o", pgo)
            peers = {"PGO + BOLT": self._bolted(pgo, workloads), "PGO": pgo}
            yield from self._compare(f"{name}, tuned", workloads, peers)
            sizes = (path.stat().st_size / 1e3 for path in (self.ours, peers["PGO + BOLT"]))
            yield Row(f"{name}, tuned: file size", next(sizes), "PGO + BOLT", next(sizes), "KB")

    def _layout(self, name: str, module: Path, workloads: Workloads) -> Iterator[Row]:
        plain, counting, profile = (self.scratch / each for each in ("plain", "counting", f"{name}.profile"))
        os.environ["RABBET_PROFILE"] = str(profile)
        cold = self.cold_build(module, "-Wl,-q", "-o", plain)
        run(*self.build(module), "--instrument", "-o", counting)
        run(counting, *workloads.training)
        laying_out = [*self.build(module), "--profile", profile]
        yield Row(f"{name}: relinking, with `--optimize none`", seconds(laying_out), "a cold build", cold)
        os.environ["RABBET_PROFILE"] = str(self.scratch / "unused")
        timed = [partial(cpu_seconds, [program, *workloads.timed]) for program in (counting, plain)]
        ours, theirs = interleaved(timed, 10 * self.rounds)
        yield Row(f"{name}: the counting build", ours, "plain", theirs)
        peers = {"BOLT": self._bolted(plain, workloads), "plain": plain}
        for flag in ("--interleave", "--no-clone-paths"):
            peers[f"`{flag}`"] = variant = self.scratch / flag.strip("-")
            run(*laying_out, flag, "-o", variant)
        yield from self._compare(f"{name}, laid out", workloads, peers)

    def _relink(self, name: str, module: Path, workloads: Workloads) -> Row:
        build, profile = [RABBET, "build", module, "-o", self.ours], self.scratch / f"{name}-optimizing.profile"
        cold = seconds(build)
        run(*build, "--instrument")
        run("env", f"RABBET_PROFILE={profile}", self.ours, *workloads.training)
        return Row(f"{name}: relinking", seconds([*build, "--profile", profile]), "a cold build", cold)

    def _bolted(self, program: Path, workloads: Workloads) -> Path:
        counting, counts = self.scratch / "bolt-counting", self.scratch / "fdata"
        run(*tool("llvm-bolt"), program, "-instrument", f"-instrumentation-file={counts}", "-o", counting)
        run(counting, *workloads.training)
        run(*tool("llvm-bolt"), program, f"-data={counts}", *BOLT_FLAGS, "-o", self.theirs)
        return self.theirs

    def _compare(self, what: str, workloads: Workloads, peers: dict[str, Path]) -> Iterator[Row]:
        contenders = [self.ours, *peers.values()]
        ours, *simulated = (self._simulate([program, *workloads.simulated]) for program in contenders)
        rounds = [[cpu_seconds([program, *workloads.timed]) for program in contenders] for _ in range(10 * self.rounds)]
        our_times, *times = zip(*rounds, strict=True)
        for peer, theirs, their_times in zip(peers, simulated, times, strict=True):
            yield Row(f"{what}: taken branches", ours[0], peer, theirs[0], "K")
            yield Row(f"{what}: cache misses", ours[1], peer, theirs[1], "K")
            spreads = " and ".join(f"{spread(each):.0%}" for each in (our_times, their_times))
            yield Row(
                f"{what}: CPU time (spreads {spreads})",
                statistics.median(our_times) * 1e3,
                peer,
                statistics.median(their_times) * 1e3,
                "ms",
            )

    def _simulate(self, command: Command) -> Simulation:
        report = self.scratch / "callgrind"
        flags = ("--collect-jumps=yes", "--dump-instr=yes", "--cache-sim=yes", f"--callgrind-out-file={report}")
        run("valgrind", "--tool=callgrind", *flags, *command)
        text = report.read_text(errors="replace")
        taken = sum(map(int, re.findall(r"(?m)^(?:jump|jcnd|calls)=(\d+)", text)))
        events, totals = (re.findall(rf"(?m)^{key}: (.*)", text)[0].split() for key in ("events", "summary"))
        return Simulation(taken / 1e3, int(totals[events.index("I1mr")]) / 1e3)
