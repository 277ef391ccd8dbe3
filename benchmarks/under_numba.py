"""Numba with Rabbet, against Numba alone."""

import json
import os
import shutil
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench, Row
from programs import run

_PROGRAMS = Path(__file__).with_name("numba_programs.py")


class UnderNumba(Bench):
    def programs(self) -> Iterator[Row]:
        # Left alone, malloc returns memory or not by what the process did before, and page faults decide later calls.
        os.environ.update(MALLOC_TRIM_THRESHOLD_=str(1 << 30), MALLOC_MMAP_THRESHOLD_=str(1 << 25))
        for name in ("library", "chain", "containers", "stencil"):
            stock, cold, warm = zip(*(self._round(name) for _ in range(self.rounds)), strict=True)
            assert len({each["result"] for each in (*stock, *cold, *warm)}) == 1
            first = [statistics.median(each["first"] for each in runs) for runs in (stock, cold, warm)]
            yield Row(f"`{name}`: the first call, cold", first[1], "Numba", first[0])
            yield Row("in a second process", first[2], "Numba", first[0])
            later = [min(each["later"] for each in runs) * 1e6 for runs in (stock, cold)]
            yield Row("a later call", later[1], "Numba", later[0], "µs")
        del os.environ["MALLOC_TRIM_THRESHOLD_"], os.environ["MALLOC_MMAP_THRESHOLD_"]

    def _round(self, name: str) -> list[dict[str, float]]:
        shutil.rmtree(self.cache, ignore_errors=True)
        ways = ([], ["-m", "rabbet.numba"], ["-m", "rabbet.numba"])
        return [json.loads(run(sys.executable, *way, _PROGRAMS, name)) for way in ways]
