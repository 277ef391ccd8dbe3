"""`cargo rabbet` beside cargo with `lto = "fat"` and one codegen unit, and with `lto = "thin"`."""

import itertools
import json
import os
import random
import re
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.bench import RABBET, Bench, Row
from benchmarks.measure import Command, instructions, seconds
from programs import run
from programs.rust import RUST_PROGRAMS

FAT, THIN = 'lto = "fat"', 'lto = "thin"'
HEADERS = "/usr/include"
WORKLOADS: dict[str, dict[str, Command]] = {
    "ripgrep": {
        "a search": ["-j1", "-n", r"\w+_t\s+\w+", f"{HEADERS}/linux"],
        "JSON output": ["-j1", "--json", "-i", "struct|enum", f"{HEADERS}/linux"],
    },
    "fd": {"a search": ["-j1", "-e", "h", "a.*b", HEADERS]},
    "bat": {"highlighting": ["--color=always", "--paging=never", f"{HEADERS}/stdio.h"]},
}
# The sources of the last crate, and those of a library in the workspace.
EDITED = {
    "ripgrep": ("crates/core/[ams]*.rs", "ignore/src/[dgw]*.rs"),
    "fd": ("src/[cmow]*.rs", "ignore/src/[dgw]*.rs"),
    "bat": ("src/bin/bat/[acm]*.rs", "src/[cp][or]*.rs"),
}


class Crates(Bench):
    def __init__(self, scratch: Path, rounds: int) -> None:
        super().__init__(scratch, rounds)
        os.environ["RABBET_STATS"] = str(self.stats)
        if str(RABBET.parent) not in os.get_exec_path():
            os.environ["PATH"] += f":{RABBET.parent}"

    def builds(self, name: str, *, debug: bool) -> Iterator[Row]:
        tree = RUST_PROGRAMS[name].check_out(self.scratch / name)
        label, binary = name + ", debug" * debug, RUST_PROGRAMS[name].binary
        ours, fat, thin = (partial(_cargo, tree, kind, debug) for kind in ("rabbet", "fat", "thin"))
        last_crate, library = (sorted(tree.glob(pattern)) for pattern in EDITED[name])

        yield Row(f"{label}: cold", seconds(ours("build")), FAT, seconds(fat("build")))
        yield Row(f"{label}: its last step", _last_step(tree / "rabbet"), FAT, _last_step(tree / "fat"))
        built = [tree / kind / "release" / binary for kind in ("rabbet", "fat")]
        yield Row(f"{label}: size", built[0].stat().st_size / 1e3, FAT, built[1].stat().st_size / 1e3, "KB")
        for what, arguments in {} if debug else WORKLOADS[name].items():
            counts = [instructions([program, *arguments]) / 1e6 for program in built]
            yield Row(f"{label}: {what}", counts[0], FAT, counts[1], "M instructions")

        run(*thin("build"))
        for what, sources, peers in (("the last crate", last_crate, {THIN: thin}), ("a library", library, {})):
            times = list(itertools.islice(self._rebuilds(sources, ours("build")), 2 * self.rounds + 1))
            for peer, command in {FAT: fat, **peers}.items():
                yield Row(f"{label}: a line added to {what}", statistics.median(times), peer, seconds(command("build")))

    def _rebuilds(self, sources: list[Path], build: Command) -> Iterator[float]:
        """After a line is added to one function after another. One that the program does not use does not count."""
        header = r"(?m)^(    )?(pub(\(crate\))? )?fn \w+[^;{]*\{\n(?!\s*#!)"
        places = [(source, found[0]) for source in sources for found in re.finditer(header, _without_tests(source))]
        for source, line in random.Random(2026).sample(places, len(places)):
            source.write_text(source.read_text().replace(line, f"{line}std::hint::black_box(1);\n", 1))
            time = seconds(build)
            if json.loads(self.stats.read_text())["compiled"]:
                yield time


def _cargo(tree: Path, kind: str, debug: bool, action: str) -> Command:
    """Each kind has a target directory of its own."""
    profile = {"debug": int(debug)} | ({"lto": '"thin"'} if kind == "thin" else {"lto": '"fat"', "codegen-units": 1})
    settings = [f"--config=profile.release.{name}={value}" for name, value in profile.items()]
    arguments = [action, "--release", "--offline", "--timings", "--target-dir", kind, *settings]
    return ["env", "-C", tree, "cargo", *["rabbet"] * (kind == "rabbet"), *arguments]


def _last_step(target: Path) -> float:
    report = (target / "cargo-timings" / "cargo-timing.html").read_text()
    units = json.JSONDecoder().raw_decode(report.partition("const UNIT_DATA = ")[2])[0]
    return max(units, key=lambda unit: unit["start"] + unit["duration"])["duration"]


def _without_tests(source: Path) -> str:
    return source.read_text().partition("#[cfg(test)]\nmod")[0]
