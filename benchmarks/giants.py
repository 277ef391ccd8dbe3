"""One giant function of CasADi's, beside `clang -O2`."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.bench import LINK_FLAGS, Bench, Row
from benchmarks.measure import Command, cpu_seconds, interleaved, peak_megabytes, seconds
from programs import rollout, run, tool

STATEMENTS = 40_000
LARGER = (120_000, 400_000)


class Giants(Bench):
    def giant(self) -> Iterator[Row]:
        source = self._write(STATEMENTS)
        clang = [*tool("clang"), "-O2", source, *LINK_FLAGS, "-o", self.theirs]
        ours, theirs = interleaved([partial(self.cold_build, source), partial(seconds, clang)], self.rounds)
        yield Row(f"{STATEMENTS:,} statements: cold build", ours, "clang -O2", theirs)
        if run(self.ours, "3") != run(self.theirs, "3"):
            raise SystemExit("the two builds of the giant function give different results")
        runs = [partial(cpu_seconds, [built, "50000"]) for built in (self.ours, self.theirs)]
        times = interleaved(runs, self.rounds)
        yield Row(f"{STATEMENTS:,} statements: the built program", times[0], "clang -O2", times[1])

        source.write_text(source.read_text().replace("arg[1][50]", "2*arg[1][50]"))
        time = seconds([*self.build(source), "--stats", self.stats])
        counts = json.loads(self.stats.read_text())
        yield Row(f"One statement edited ({counts['compiled']} of {counts['parts']} parts)", time, "clang -O2", theirs)

        memory = peak_megabytes(self._uncached(source))
        for statements in LARGER:
            source, scale = self._write(statements), statements / STATEMENTS
            yield Row(f"{statements:,} statements: cold build", self.cold_build(source), "if linear", ours * scale)
            peak = peak_megabytes(self._uncached(source))
            yield Row(f"{statements:,} statements: memory", peak, "if linear", memory * scale, "MB")

    def _uncached(self, source: Path) -> Command:
        return [*self.build(source), "--no-cache"]

    def _write(self, statements: int) -> Path:
        (source := self.scratch / "rollout.c").write_bytes(rollout(statements).read_bytes())
        return source
