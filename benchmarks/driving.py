"""`rabbet-cc` beside clang: on one file, and with LTO on many."""

import shutil
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import programs
from benchmarks import edits
from benchmarks.bench import LINK_FLAGS, RABBET, WORKLOADS, Bench, Row
from benchmarks.measure import Command, instructions, interleaved, seconds
from programs import run, tool
from rabbet.tasks.pool import usable_cpus

CC = RABBET.with_name("rabbet-cc")
SMALL_FILE = '#include <stdio.h>\nint main(void) { puts("hello"); }\n'


class Driving(Bench):
    def one_file(self) -> Iterator[Row]:
        source = self.scratch / "file.c"
        commands = [[*compiler, "-O2", "-c", source, "-o", self.ours] for compiler in ([CC], tool("clang"))]
        contenders = [partial(seconds, command) for command in commands]
        source.write_text(SMALL_FILE)
        ours, clang = (1000 * time for time in interleaved(contenders, 10 * self.rounds))
        yield Row("A small file", ours, "clang", clang, "ms")

        def cold() -> float:
            shutil.rmtree(self.cache, ignore_errors=True)
            return seconds(commands[0])

        shutil.copy(programs.sqlite_sources() / "sqlite3.c", source)
        ours, clang = interleaved([cold, contenders[1]], self.rounds)
        yield Row("sqlite3.c: cold", ours, "clang", clang)
        times = [seconds(commands[0]) for _ in edits.edited_sources([source], 5)]
        yield Row(f"sqlite3.c: one edit, median of {len(times)}", statistics.median(times), "clang", clang)

    def lto(self) -> Iterator[Row]:
        paths, flags = programs.lua_files()
        tree = Path(shutil.copytree(paths[0].parent, self.scratch / "lua"))
        sources = [tree / path.name for path in paths]
        compilers: dict[str, Command] = {
            "Rabbet": [CC, "-flto", *flags],
            "fat LTO": [*tool("clang"), "-flto", *flags],
            "ThinLTO with its cache": [*tool("clang"), "-flto=thin", *flags],
        }

        def make(name: str, changed: list[Path]) -> float:
            """As `make -j` would: compile the changed files side by side, and link."""
            command, out, start = [*compilers[name], "-O2"], self.scratch / name, time.perf_counter()
            out.mkdir(exist_ok=True)
            with ThreadPoolExecutor(usable_cpus()) as threads:
                list(threads.map(lambda source: run(*command, "-c", source, "-o", out / f"{source.stem}.o"), changed))
            caching = f"-Wl,--thinlto-cache-dir={out / 'cache'}"
            run(*command, *sorted(out.glob("*.o")), *LINK_FLAGS, caching, "-o", out / "lua")
            return time.perf_counter() - start

        def cold(name: str) -> float:
            shutil.rmtree(self.cache if name == "Rabbet" else self.scratch / name, ignore_errors=True)
            return make(name, sources)

        def rows(what: str, figures: list[float], unit: str = "s") -> Iterator[Row]:
            for name, figure in list(zip(compilers, figures, strict=True))[1:]:
                yield Row(f"Lua, {len(sources)} files: {what}", figures[0], name, figure, unit)

        yield from rows("cold", interleaved([partial(cold, name) for name in compilers], self.rounds))
        counts = [instructions([self.scratch / name / "lua", *WORKLOADS["Lua"]]) / 1e6 for name in compilers]
        times = [[make(name, [source]) for name in compilers] for source in edits.edited_sources(sources, 9)]
        yield from rows(f"one edit, median of {len(times)}", list(map(statistics.median, zip(*times, strict=True))))
        yield from rows("the built program", counts, "M instructions")
