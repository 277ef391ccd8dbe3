"""`--optimize parts` on unoptimized IR, beside `clang -O2`."""

import json
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import programs
from benchmarks import edits, projection
from benchmarks.bench import LINK_FLAGS, PROGRAMS, WORKLOADS, Bench, Row
from benchmarks.measure import Command, code_kilobytes, instructions, interleaved, seconds
from programs import tool

PROJECTED_CORES = (2, 8, 32, 128)


class Optimizing(Bench):
    def cold(self) -> Iterator[Row]:
        for name, program in PROGRAMS.items():
            module = program(optimized=False)
            times = interleaved([partial(self.cold_build, module), partial(seconds, self._clang(module))], self.rounds)
            yield Row(f"{name}: cold build", times[0], "clang -O2", times[1])
            sizes = code_kilobytes(self.ours), code_kilobytes(self.theirs)
            yield Row(f"{name}: code size", sizes[0], "clang -O2", sizes[1], "KB")
            if name in WORKLOADS:
                ours, clang = (instructions([built, *WORKLOADS[name]]) / 1e6 for built in (self.ours, self.theirs))
                yield Row(f"{name}: the built program", ours, "clang -O2", clang, "M instructions")

    def rebuild(self) -> Iterator[Row]:
        edited = self.scratch / "edited.bc"
        for name, program in PROGRAMS.items():
            module = edits.reassembled(program(optimized=False), self.scratch / "original.bc")
            self.cold_build(module)
            changes = edits.edited_modules(module, 20, edited)
            yield from self.rebuilds(f"{name}: one edit", edited, changes, "clang -O2", self._clang(module))

    def projection(self) -> Iterator[Row]:
        module, trace = programs.sqlite(optimized=False), self.scratch / "trace.json"
        runs, clang_times = [], []
        for _ in range(self.rounds):
            wall = self.cold_build(module, "--time-trace", trace, "--stats", self.stats)
            runs.append(projection.read_run(json.loads(trace.read_text()), wall))
            clang_times.append(seconds(self._clang(module)))
        clang, typical = statistics.median(clang_times), projection.median_run(runs)
        yield Row("SQLite: the serial share, measured", typical.serial, "clang -O2", clang)
        part, time = typical.longest_part()
        names = json.loads(self.stats.read_text())["recompiled"][part]
        yield Row(f"SQLite: the longest part (`{self._largest(names)}`), measured", time, "clang -O2", clang)
        for cores in PROJECTED_CORES:
            yield Row(f"SQLite: projected for {cores} cores", typical.on(cores), "clang -O2", clang)

    def _largest(self, names: list[str]) -> str:
        by_size = programs.run(*tool("llvm-nm"), "--size-sort", "--reverse-sort", "-j", self.ours).split()
        return next(name for name in by_size if name in names)

    def _clang(self, module: Path) -> Command:
        return [*tool("clang++"), "-O2", module, *LINK_FLAGS, "-o", self.theirs]
