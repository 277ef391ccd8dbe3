"""`--optimize parts` on unoptimized IR, beside `clang -O2`."""

import json
import shutil
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import programs
from benchmarks import edits, projection
from benchmarks.bench import LINK_FLAGS, PROGRAMS, WORKLOADS, Bench, Row
from benchmarks.measure import (
    Command,
    instructions,
    interleaved,
    peak_megabytes,
    seconds,
    seconds_and_megabytes,
    section_kilobytes,
)
from programs import tool
from rabbet.tasks.pool import usable_cpus

PROJECTED_CORES = (8, 64)


class Optimizing(Bench):
    def cold(self) -> Iterator[Row]:
        for name, program in PROGRAMS.items():
            module = program(optimized=False)
            contenders = [partial(self._cold_build_untuned, module), partial(self.cold_build, module)]
            untuned, tuned, clang = interleaved([*contenders, partial(seconds, self._clang(module))], self.rounds)
            yield Row(f"{name}: cold build", tuned, "clang -O2", clang)
            yield Row(f"{name}: cold build with clang's own libLLVM", untuned, "clang -O2", clang)
            sizes = section_kilobytes(self.ours), section_kilobytes(self.theirs)
            yield Row(f"{name}: code size", sizes[0], "clang -O2", sizes[1], "KB")
            if name in WORKLOADS:
                ours, clang = (instructions([built, *WORKLOADS[name]]) / 1e6 for built in (self.ours, self.theirs))
                yield Row(f"{name}: the built program", ours, "clang -O2", clang, "M instructions")

    def memory(self) -> Iterator[Row]:
        module = programs.sqlite(optimized=False)
        ours, clang = map(peak_megabytes, (self.build(module), self._clang(module)))
        yield Row("SQLite: cold build, memory", ours, "clang -O2", clang, "MB")

    def scale(self) -> Iterator[Row]:
        module, edited = (
            edits.reassembled(programs.sqlite_times_ten(), self.scratch / "x10.bc"),
            self.scratch / "edited.bc",
        )
        (ours, memory), (clang, its_memory) = map(seconds_and_megabytes, (self.build(module), self._clang(module)))
        yield Row("SQLite x10: cold build", ours, "clang -O2", clang)
        yield Row("SQLite x10: cold build, memory", memory, "clang -O2", its_memory, "MB")
        times = [seconds(self.build(edited)) for _ in edits.edited_modules(module, 3, edited)]
        yield Row(f"SQLite x10: one edit, median of {len(times)}", statistics.median(times), "clang -O2", clang)

    def rebuild(self) -> Iterator[Row]:
        edited = self.scratch / "edited.bc"
        for name, program in PROGRAMS.items():
            module = edits.reassembled(program(optimized=False), self.scratch / "original.bc")
            self.cold_build(module)
            changes = edits.edited_modules(module, 20, edited)
            yield from self.rebuilds(f"{name}: one edit", edited, changes, "clang -O2", self._clang(module))

    def rebuild_g(self) -> Iterator[Row]:
        module, edited = programs.sqlite(debug=True, optimized=False), self.scratch / "edited.bc"
        ours, clang = interleaved([partial(self.cold_build, module), partial(seconds, self._clang(module))], 1)
        yield Row("SQLite -g: cold build", ours, "clang -O2", clang)
        sizes = [section_kilobytes(built, ".debug_info") for built in (self.ours, self.theirs)]
        yield Row("SQLite -g: `.debug_info`", sizes[0], "clang -O2", sizes[1], "KB")
        changes = edits.edited_sqlite_sources(10, edited)
        yield from self.rebuilds(
            "SQLite -g: a line added near the top", edited, changes, "clang -O2", self._clang(module)
        )

    def projection(self) -> Iterator[Row]:
        module, trace = programs.sqlite(optimized=False), self.scratch / "trace.json"
        runs, clang_times = [], []
        for _ in range(self.rounds):
            wall = self.cold_build(module, "--time-trace", trace, "--stats", self.stats)
            runs.append(projection.read_run(json.loads(trace.read_text()), wall))
            clang_times.append(seconds(self._clang(module)))
        clang = statistics.median(clang_times)
        typical = projection.with_forks_apart(projection.median_run(runs), module, usable_cpus())
        yield Row("SQLite: the serial share, measured", typical.serial, "all of Rabbet's work", typical.on(1))
        part, time = typical.longest_part()
        names = json.loads(self.stats.read_text())["recompiled"][part]
        yield Row(f"SQLite: the longest part (`{self._largest(names)}`), measured", time, "clang -O2", clang)
        for cores in PROJECTED_CORES:
            yield Row(f"SQLite: projected for {cores} cores", typical.on(cores), "clang -O2", clang)

    def _cold_build_untuned(self, module: Path) -> float:
        shutil.rmtree(self.cache, ignore_errors=True)
        return seconds(["env", "RABBET_NO_TUNED_LLVM=1", *self.build(module)])

    def _largest(self, names: list[str]) -> str:
        by_size = programs.run(*tool("llvm-nm"), "--size-sort", "--reverse-sort", "-j", self.ours).split()
        return next(name for name in by_size if name in names)

    def _clang(self, module: Path) -> Command:
        return [*tool("clang++"), "-O2", module, *LINK_FLAGS, "-o", self.theirs]
