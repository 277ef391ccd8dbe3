"""The benchmarks. Each runs Rabbet and its peer in turns, and yields the rows of the report."""

import json
import os
import shutil
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import edits, programs
from benchmarks.measure import Command, instructions, interleaved, peak_megabytes, seconds
from benchmarks.programs import tool

RABBET = Path(sys.executable).with_name("rabbet")
PROGRAMS = {"SQLite": programs.sqlite, "Lua": programs.lua, "GoogleTest": programs.googletest}
LINK_FLAGS = ("-fuse-ld=lld", "-Wl,--as-needed", "-lm")
LTO_PARTITIONS = (2, 4, 8, 16)


class Row(NamedTuple):
    what: str
    ours: float
    peer_name: str
    peer: float
    unit: str = "s"
    goal: float | None = None
    """The least that peer / ours should be."""


class Bench:
    def __init__(self, scratch: Path, rounds: int) -> None:
        self.scratch, self.rounds = scratch, rounds
        self.cache = scratch / "cache"
        self.ours, self.theirs = scratch / "ours", scratch / "theirs"
        os.environ["RABBET_CACHE_DIR"] = str(self.cache)

    def cold(self) -> Iterator[Row]:
        for name, program in PROGRAMS.items():
            module = program()
            contenders = [partial(self._cold_build, module), partial(self._llc_and_link, module)]
            contenders += [partial(seconds, self._lld(module, count)) for count in LTO_PARTITIONS]
            ours, llc, *lld = interleaved(contenders, self.rounds)
            yield Row(f"{name}: cold build", ours, "llc + link", llc, goal=1.65 if name == "SQLite" else None)
            best = LTO_PARTITIONS[lld.index(min(lld))]
            yield Row(f"{name}: cold build", ours, f"ld.lld --lto-partitions={best}", min(lld), goal=1)
            shutil.rmtree(self.cache)
            memory = peak_megabytes(self._build(module)), peak_megabytes(self._llc(module))
            yield Row(f"{name}: cold build, memory", memory[0], "llc", memory[1], "MB")

    def rebuild(self) -> Iterator[Row]:
        module, edited = programs.sqlite(), self.scratch / "edited.bc"
        self._cold_build(module)
        ours, llc = interleaved(
            [partial(seconds, self._build(module)), partial(seconds, self._llc(module))], self.rounds
        )
        yield Row("SQLite: rebuild, no change", ours, "llc", llc, goal=25)
        yield from self._rebuilds("SQLite: one edit", module, edited, edits.edited_modules(module, 20, edited), goal=8)

    def rebuild_g(self) -> Iterator[Row]:
        module, edited = programs.sqlite(debug=True), self.scratch / "edited.bc"
        self._cold_build(module)
        yield from self._rebuilds("SQLite -g: one edit in IR", module, edited, edits.edited_modules(module, 20, edited))
        for adds_a_line, how in ((False, "within a line"), (True, "that adds a line")):
            changes = edits.edited_sqlite_sources(5, edited, adds_a_line=adds_a_line)
            yield from self._rebuilds(f"SQLite -g: one edit in C {how}", module, edited, changes)

    def split(self) -> Iterator[Row]:
        for debug in (False, True):
            for parts, goal in ((16, 2), (256, 3)):
                module, what = programs.sqlite(debug=debug), f"SQLite{' -g' * debug}: split -n {parts}"
                ours: Command = [RABBET, "split", module, "-n", str(parts), "-o", self.scratch / "parts"]
                peer: Command = [*tool("llvm-split"), "-j", str(parts), module, "-o", self.scratch / "part"]
                rounds = self.rounds * (3 if parts == 16 else 1)
                times = interleaved([partial(seconds, ours), partial(seconds, peer)], rounds)
                yield Row(what, times[0], "llvm-split", times[1], goal=goal)
                memory = peak_megabytes([*ours, "-j1"]), peak_megabytes(peer)
                yield Row(f"{what} -j 1, memory", memory[0], "llvm-split", memory[1], "MB", goal=1)

    def program(self) -> Iterator[Row]:
        workloads: dict[str, Command] = {"SQLite": ["--size", "10", "--memdb"], "Lua": [programs.LUA_WORKLOAD]}
        for name, arguments in workloads.items():
            self._cold_build(PROGRAMS[name]())
            self._llc_and_link(PROGRAMS[name]())
            ours, llc = (instructions([program, *arguments]) / 1e6 for program in (self.ours, self.theirs))
            yield Row(f"{name}: the built program", ours, "llc", llc, "M instructions", goal=1 / 1.01)

    def scale(self) -> Iterator[Row]:
        small, large = programs.sqlite(), programs.sqlite_times_ten()
        times = interleaved([partial(self._cold_build, large), partial(self._cold_build, small)], self.rounds)
        yield Row("SQLite x10: cold build", times[0], "12 x Rabbet on SQLite", 12 * times[1], goal=1)
        shutil.rmtree(self.cache)
        memory = peak_megabytes([*self._build(large), "-j1"]), peak_megabytes(self._llc(large))
        yield Row("SQLite x10: cold build -j 1, memory", memory[0], "llc", memory[1], "MB", goal=1)

    def _rebuilds(
        self, what: str, module: Path, edited: Path, changes: Iterator[str], goal: float | None = None
    ) -> Iterator[Row]:
        stats = self.scratch / "stats.json"
        results, llc = [], []
        for number, function in enumerate(changes):
            time = seconds([*self._build(edited), "--stats", stats])
            counts = json.loads(stats.read_text())
            results.append((time, function, counts["compiled"], counts["parts"]))
            if number % 5 == 2:
                llc.append(seconds(self._llc(module)))
        times, _, compiled, parts = zip(*results, strict=True)
        peer, worst = statistics.median(llc), max(results)
        share = f"{statistics.median(compiled):g} of {parts[0]} parts"
        yield Row(f"{what}, median of {len(times)} ({share})", statistics.median(times), "llc", peer, goal=goal)
        yield Row(f"{what}, worst ({worst[1]}, {worst[2]} of {worst[3]})", worst[0], "llc", peer)

    def _build(self, module: Path) -> Command:
        return [RABBET, "build", module, "-o", self.ours, "--optimize", "none"]

    def _cold_build(self, module: Path) -> float:
        shutil.rmtree(self.cache, ignore_errors=True)
        return seconds(self._build(module))

    def _llc(self, module: Path) -> Command:
        return [*tool("llc"), "-O2", "-relocation-model=pic", "-filetype=obj", module, "-o", self.scratch / "llc.o"]

    def _llc_and_link(self, module: Path) -> float:
        return seconds(self._llc(module), [*tool("clang++"), *LINK_FLAGS, self.scratch / "llc.o", "-o", self.theirs])

    def _lld(self, module: Path, partitions: int) -> Command:
        # Only code generation, like the others. The module goes past the driver, which would compile it itself.
        lto = f"-Wl,--lto-O0,--lto-CGO2,--lto-partitions={partitions}"
        return [*tool("clang++"), *LINK_FLAGS, lto, "-Xlinker", module, "-o", self.theirs]


BENCHMARKS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "cold": Bench.cold,
    "rebuild": Bench.rebuild,
    "rebuild-g": Bench.rebuild_g,
    "split": Bench.split,
    "program": Bench.program,
    "scale": Bench.scale,
}
