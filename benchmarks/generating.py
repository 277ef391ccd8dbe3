"""`--optimize none` on optimized IR, beside `llc` and lld; and `split`, beside `llvm-split`."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import programs
from benchmarks import edits
from benchmarks.bench import LINK_FLAGS, PROGRAMS, RABBET, WORKLOADS, Bench, Row
from benchmarks.measure import Command, instructions, interleaved, peak_megabytes, seconds
from programs import tool

LTO_PARTITIONS = (2, 4, 8, 16)


class Generating(Bench):
    optimize = "none"

    def cold(self) -> Iterator[Row]:
        for name, program in PROGRAMS.items():
            module = program()
            # The best of several noisy figures is too good, so the winner is timed again.
            trials = interleaved([partial(seconds, self._lld(module, count)) for count in LTO_PARTITIONS], 2)
            best = LTO_PARTITIONS[trials.index(min(trials))]
            contenders = [partial(self.cold_build, module), partial(seconds, self._lld(module, best))]
            ours, lld, llc = interleaved([*contenders, partial(self._llc_and_link, module)], 2 * self.rounds + 1)
            yield Row(f"{name}: cold build", ours, "llc + link", llc)
            yield Row(f"{name}: cold build", ours, f"ld.lld --lto-partitions={best}", lld)
            shutil.rmtree(self.cache)
            memory = peak_megabytes(self.build(module)), peak_megabytes(self._llc(module))
            yield Row(f"{name}: cold build, memory", memory[0], "llc", memory[1], "MB")

    def rebuild(self) -> Iterator[Row]:
        module, edited = programs.sqlite(), self.scratch / "edited.bc"
        self.cold_build(module)
        ours, llc = interleaved(
            [partial(seconds, self.build(module)), partial(seconds, self._llc(module))], self.rounds
        )
        yield Row("SQLite: rebuild, no change", ours, "llc", llc)
        yield from self.rebuilds(
            "SQLite: one edit", edited, edits.edited_modules(module, 20, edited), "llc", self._llc(module)
        )

    def split(self) -> Iterator[Row]:
        for debug in (False, True):
            for parts in (16, 256):
                module, what = programs.sqlite(debug=debug), f"SQLite{' -g' * debug}: split -n {parts}"
                ours: Command = [RABBET, "split", module, "-n", str(parts), "-o", self.scratch / "parts"]
                peer: Command = [*tool("llvm-split"), "-j", str(parts), module, "-o", self.scratch / "part"]
                rounds = self.rounds * (3 if parts == 16 else 1)
                times = interleaved([partial(seconds, ours), partial(seconds, peer)], rounds)
                yield Row(what, times[0], "llvm-split", times[1])
                memory = peak_megabytes([*ours, "-j1"]), peak_megabytes(peer)
                yield Row(f"{what} -j 1, memory", memory[0], "llvm-split", memory[1], "MB")

    def program(self) -> Iterator[Row]:
        for name, arguments in WORKLOADS.items():
            self.cold_build(PROGRAMS[name]())
            self._llc_and_link(PROGRAMS[name]())
            ours, llc = (instructions([program, *arguments]) / 1e6 for program in (self.ours, self.theirs))
            yield Row(f"{name}: the built program", ours, "llc", llc, "M instructions")

    def _llc(self, module: Path) -> Command:
        return [*tool("llc"), "-O2", "-relocation-model=pic", "-filetype=obj", module, "-o", self.scratch / "llc.o"]

    def _llc_and_link(self, module: Path) -> float:
        return seconds(self._llc(module), [*tool("clang++"), *LINK_FLAGS, self.scratch / "llc.o", "-o", self.theirs])

    def _lld(self, module: Path, partitions: int) -> Command:
        # Only code generation, like the others. The module goes past the driver, which would compile it itself.
        lto = f"-Wl,--lto-O0,--lto-CGO2,--lto-partitions={partitions}"
        return [*tool("clang++"), *LINK_FLAGS, lto, "-Xlinker", module, "-o", self.theirs]
