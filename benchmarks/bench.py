"""What the benchmarks share. Each runs Rabbet and its peer in turns, and yields the rows of the report."""

import json
import os
import shutil
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, NamedTuple

import programs
from benchmarks.measure import Command, seconds

RABBET = Path(sys.executable).with_name("rabbet")
PROGRAMS = {"SQLite": programs.sqlite, "Lua": programs.lua, "GoogleTest": programs.googletest}
WORKLOADS: dict[str, Command] = {"SQLite": ["--size", "10", "--memdb"], "Lua": [programs.LUA_WORKLOAD]}
LINK_FLAGS = ("-fuse-ld=lld", "-Wl,--as-needed", "-lm")


class Row(NamedTuple):
    what: str
    ours: float
    peer_name: str
    peer: float
    unit: str = "s"


class Bench:
    optimize: ClassVar[str] = "parts"

    def __init__(self, scratch: Path, rounds: int) -> None:
        self.scratch, self.rounds = scratch, rounds
        self.cache, self.stats = scratch / "cache", scratch / "stats.json"
        self.ours, self.theirs = scratch / "ours", scratch / "theirs"
        os.environ["RABBET_CACHE_DIR"] = str(self.cache)
        os.environ.pop("RABBET_STATS", None)  # An earlier benchmark may have set it.

    def build(self, module: Path) -> Command:
        return [RABBET, "build", module, "-o", self.ours, "--optimize", self.optimize]

    def cold_build(self, module: Path, *options: str | Path) -> float:
        shutil.rmtree(self.cache, ignore_errors=True)
        return seconds([*self.build(module), *options])

    def rebuilds(self, what: str, edited: Path, changes: Iterator[str], peer_name: str, peer: Command) -> Iterator[Row]:
        """The median and the worst. The peer, which has no cache, runs after every fifth."""
        results, peer_times = [], []
        for number, function in enumerate(changes):
            time = seconds([*self.build(edited), "--stats", self.stats])
            counts = json.loads(self.stats.read_text())
            results.append((time, function, counts["compiled"], counts["parts"]))
            if number % 5 == 2:
                peer_times.append(seconds(peer))
        times, _, compiled, parts = zip(*results, strict=True)
        theirs, worst = statistics.median(peer_times), max(results)
        share = f"{statistics.median(compiled):g} of {parts[0]} parts"
        yield Row(f"{what}, median of {len(times)} ({share})", statistics.median(times), peer_name, theirs)
        yield Row(f"{what}, worst (`{worst[1][:32]}`, {worst[2]} of {worst[3]})", worst[0], peer_name, theirs)
