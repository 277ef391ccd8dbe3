"""`rabbet-cc` beside clang, on one file."""

import shutil
import statistics
from collections.abc import Iterator
from functools import partial

import programs
from benchmarks import edits
from benchmarks.bench import RABBET, Bench, Row
from benchmarks.measure import interleaved, seconds
from programs import tool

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
