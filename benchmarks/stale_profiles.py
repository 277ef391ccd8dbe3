"""How much of a fresh profile's gain an old one keeps: after two edits, and in a program's later release."""

import re
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

import programs
from benchmarks.bench import RABBET, Bench, Row
from benchmarks.measure import change_between, cpu_times, instructions
from benchmarks.tuning import WORKLOADS, Workloads
from programs import run

# A new check and a new fast path, in the interpreter's loop and in its calls.
_EDITS = (
    (
        "lvm.c",
        "vmcase(OP_GETTABLE) {",
        'vmcase(OP_GETTABLE) { if (L->nCcalls == 77777) Protect(luaG_runerror(L, "too deep"));',
    ),
    (
        "ldo.c",
        " retry:\n  switch (ttypetag(s2v(func))) {\n    case LUA_VCCL:  /* C closure */\n      precallC(",
        " if (nresults > 200) luaD_checkstack(L, nresults);\n"
        " retry:\n  switch (ttypetag(s2v(func))) {\n    case LUA_VCCL:  /* C closure */\n      precallC(",
    ),
)


class StaleProfiles(Bench):
    def after_changes(self) -> Iterator[Row]:
        lua, sqlite = programs.lua(optimized=False), programs.sqlite(optimized=False)
        yield from self._compare("Lua, two edits", lua, programs.lua_with_edits(_EDITS, self.scratch), WORKLOADS["Lua"])
        yield from self._compare("Lua's later release", lua, programs.of_next_debian("lua"), WORKLOADS["Lua"])
        yield from self._compare(
            "SQLite's later release", sqlite, programs.of_next_debian("sqlite"), WORKLOADS["SQLite"]
        )

    def _compare(self, what: str, old: Path, new: Path, workloads: Workloads) -> Iterator[Row]:
        plain, fresh, stale, profile = (self.scratch / name for name in ("plain", "fresh", "stale", "profile"))
        training = ("--train", " ".join(["{}", *map(str, workloads.training)]), "--measure", "0")
        run(RABBET, "tune", old, "-o", stale, *training, "--save-profile", profile)
        run(RABBET, "tune", new, "-o", fresh, *training)
        run(RABBET, "build", new, "-o", plain)
        building = [RABBET, "build", new, "-o", stale, "--profile", profile]
        warning = subprocess.run(building, check=True, capture_output=True, text=True).stderr
        what += f" ({re.findall('for the optimizer: (.*)', warning)[0]})"

        counts = [instructions([program, *workloads.simulated]) / 1e6 for program in (plain, fresh, stale)]
        yield Row(f"{what}: {_kept(*counts)}", counts[2], "fresh", counts[1], "M instructions")
        times = cpu_times([[program, *workloads.timed] for program in (plain, fresh, stale)], 10 * self.rounds)
        means = [statistics.geometric_mean(each) * 1e3 for each in times]
        against = f"stale against fresh {change_between(times[1], times[2])}"
        yield Row(f"{what}: {_kept(*means)}; {against}", means[2], "fresh", means[1], "ms")


def _kept(plain: float, fresh: float, stale: float) -> str:
    return f"keeps {(plain - stale) / (plain - fresh):.0%} of a gain of {1 - fresh / plain:.1%}"
