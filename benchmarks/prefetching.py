"""Prefetches from callgrind's misses, against the same tuned program without them."""

import random
import statistics
from collections.abc import Iterator
from pathlib import Path

import programs
from benchmarks.bench import RABBET, Bench, Row
from benchmarks.measure import Command, change_between, cpu_times
from benchmarks.tuning import WORKLOADS
from programs import run

_SOURCE = Path(__file__).with_name("memory_bound.c")
_LOOPS = {"join": 5, "histogram": 5, "sparse": 10, "columns": 10, "stream": 10, "chase": 2}
_SIMULATION = ("valgrind", "--tool=callgrind", "--cache-sim=yes", "--dump-instr=yes")
_FUNCTIONS = 20_000


class Prefetching(Bench):
    def loops(self) -> Iterator[Row]:
        self._build(_SOURCE, ["all", "22", "1"])
        for what, size in (("128 MB", "24"), ("in the cache", "14")):
            for name, rounds in _LOOPS.items():
                yield self._compare(f"`{name}`, {what}", [name, size, str(rounds)])
        self._build(self._much_code(), ["20"], "--LL=1048576,16,64")
        yield self._compare("20,000 functions, called in two orders", ["200"])
        for name, module in (("Lua", programs.lua), ("SQLite", programs.sqlite)):
            self._build(module(optimized=False), WORKLOADS[name].training)
            is_same = self.ours.read_bytes() == self.theirs.read_bytes()
            yield self._compare(f"{name}{', the same bytes' * is_same}", WORKLOADS[name].timed)

    def _much_code(self) -> Path:
        """Too much for the second level of the cache, and no layout suits all its orders."""
        choosing, lines = random.Random(0), ["#include <stdlib.h>", "typedef unsigned long word; volatile word sink;"]
        for number in range(_FUNCTIONS):
            work = "".join(f"x = (x ^ {choosing.getrandbits(63)}u) + y;" for _ in range(6))
            lines.append(f"__attribute__((noinline)) word f{number}(word x, word y) {{ {work} return x; }}")
        calls = [f"sink = f{n}(sink, n);" for _ in range(2) for n in choosing.sample(range(_FUNCTIONS), _FUNCTIONS)]
        callers = [calls[start : start + 100] for start in range(0, len(calls), 100)]
        lines += (
            f"__attribute__((noinline)) void g{at}(int n) {{ {''.join(each)} }}" for at, each in enumerate(callers)
        )
        rounds = "".join(f"g{at}(n);" for at in range(len(callers)))
        lines.append(f"int main(int count, char **words) {{ for (int n = atoi(words[1]); n; n--) {{ {rounds} }} }}")
        (source := self.scratch / "much_code.c").write_text("\n".join(lines))
        return source

    def _build(self, source: Path, training: Command, cache: str = "--LL=8388608,16,64") -> None:
        profile, misses, simulated = (self.scratch / name for name in ("profile", "misses", "simulated"))
        train = " ".join(["{}", *map(str, training)])
        run(RABBET, "tune", source, "-o", self.theirs, "--train", train, "--measure", "0", "--save-profile", profile)
        run(*_SIMULATION, cache, f"--callgrind-out-file={simulated}", self.theirs, *training)
        run(RABBET, "profile", "import", "--misses", simulated, "--binary", self.theirs, "-o", misses)
        run(RABBET, "profile", "merge", profile, misses, "-o", profile)
        run(RABBET, "build", source, "-o", self.ours, "--profile", profile)

    def _compare(self, what: str, arguments: Command) -> Row:
        theirs, ours = cpu_times([[program, *arguments] for program in (self.theirs, self.ours)], 10 * self.rounds)
        means = [statistics.geometric_mean(each) * 1e3 for each in (ours, theirs)]
        return Row(f"{what}: {change_between(theirs, ours)}", means[0], "no prefetches", means[1], "ms")
