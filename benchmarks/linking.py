"""The link alone: `rabbet-cc -flto` beside clang and lld, on the same objects."""

import json
import os
import shutil
import statistics
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

import programs
from benchmarks import edits
from benchmarks.bench import LINK_FLAGS, RABBET, WORKLOADS, Bench, Row
from benchmarks.measure import Command, instructions, interleaved, seconds, seconds_and_megabytes, section_kilobytes
from programs import run, tool
from programs.cpython import CPython
from rabbet.tasks.pool import usable_cpus

CC, CXX = (RABBET.with_name(name) for name in ("rabbet-cc", "rabbet-c++"))
T = TypeVar("T")
THIN = "ThinLTO with its cache"
# Other files inline these: the first in a few places, and the second wherever they check a type.
HELPERS = {
    "Objects/abstract.c": "PyObject_Type(PyObject *o)\n{",
    "Objects/typeobject.c": "PyType_IsSubtype(PyTypeObject *a, PyTypeObject *b)\n{",
}
PYTHON_WORKLOAD = """import difflib, re, textwrap
text = open(re.__file__).read()
difflib.SequenceMatcher(None, textwrap.fill(text), text).ratio()"""


class Linking(Bench):
    def __init__(self, scratch: Path, rounds: int) -> None:
        super().__init__(scratch, rounds)
        os.environ["RABBET_STATS"] = str(self.stats)
        self._thin_cache = scratch / "thin-cache"

    def lua(self) -> Iterator[Row]:
        paths, flags = programs.lua_files()
        tree = Path(shutil.copytree(paths[0].parent, self.scratch / "lua"))
        sources = [tree / path.name for path in paths]

        def compile_(source: Path) -> None:
            run(*tool("clang"), "-O2", "-flto=thin", *flags, "-c", source, cwd=tree)

        for source in sources:
            compile_(source)
        arguments = ["-O2", "-flto=thin", *(source.with_suffix(".o") for source in sources), *LINK_FLAGS]
        yield self._cold("Lua", arguments, THIN, 2 * self.rounds + 1)
        ours, theirs = (instructions([built, *WORKLOADS["Lua"]]) / 1e6 for built in (self.ours, self.theirs))
        yield Row("Lua: the built program", ours, THIN, theirs, "M instructions")
        yield self._edits("Lua", arguments, map(compile_, edits.edited_sources(sources, 15)))

    def cpython_thin(self) -> Iterator[Row]:
        python = CPython("thin")
        arguments = python.copy_objects(self.scratch)
        yield self._cold("CPython", arguments, THIN, self.rounds)
        yield self._python_instructions(python, THIN)
        changes = (python.compile(*change, self.scratch) for change in edits.edited_cpython_files(python, 9))
        yield self._edits("CPython", arguments, changes)

    def cpython_full(self) -> Iterator[Row]:
        python, peer = CPython("full"), "clang -flto"
        ours, theirs = self._commands(python.copy_objects(self.scratch))
        runs = [
            (*self._afresh(seconds_and_megabytes, ours), *seconds_and_megabytes(theirs)) for _ in range(self.rounds)
        ]
        cold, memory, clang, its_memory = map(statistics.median, zip(*runs, strict=True))
        yield Row("CPython: cold", cold, peer, clang)
        yield Row("CPython: cold, memory", memory, peer, its_memory, "MB")
        for section in (".text", ".debug_info"):
            sizes = [section_kilobytes(built, section) for built in (self.ours, self.theirs)]
            yield Row(f"CPython: `{section}`", sizes[0], peer, sizes[1], "KB")
        yield self._python_instructions(python, peer)
        yield Row("CPython: unchanged", statistics.median(seconds(ours) for _ in range(3)), peer, clang)
        for name, header in HELPERS.items():
            text = (python.sources / name).read_text()
            python.compile(name, text.replace(header, f"{header}\n{edits.STATEMENT}"), self.scratch)
            time = seconds(ours)
            yield Row(f"CPython: a line added to `{header.partition('(')[0]}` ({self._share()})", time, peer, clang)

    def second_program(self) -> Iterator[Row]:
        paths, flags = programs.googletest_files()
        run(*tool("clang++"), "-O2", "-flto=thin", *flags, "-c", *paths[:2], cwd=self.scratch)
        library = [self.scratch / f"{path.stem}.o" for path in paths[:2]]
        for sample in ("sample1", "sample7"):
            sources = [path for path in paths if path.stem.startswith(sample)]
            run(*tool("clang++"), "-O2", "-flto=thin", *flags, "-c", *sources, cwd=self.scratch)
            objects = [*(self.scratch / f"{source.stem}.o" for source in sources), *library]
            times = list(map(seconds, self._commands(["-O2", "-flto=thin", *objects, *LINK_FLAGS], is_cxx=True)))
        yield Row(f"GoogleTest: a second test program ({self._share()})", times[0], THIN, times[1])

    def _commands(self, arguments: Command, *, is_cxx: bool = False) -> tuple[Command, Command]:
        # Left alone, lld takes two threads of one core for one.
        thin = f"-Wl,--thinlto-cache-dir={self._thin_cache},--thinlto-jobs={usable_cpus()}"
        clang = tool("clang++" if is_cxx else "clang")
        return [CXX if is_cxx else CC, *arguments, "-o", self.ours], [*clang, *arguments, thin, "-o", self.theirs]

    def _afresh(self, measure: Callable[[Command], T], command: Command) -> T:
        shutil.rmtree(self.cache if command[0] == CC else self._thin_cache, ignore_errors=True)
        return measure(command)

    def _cold(self, name: str, arguments: Command, peer: str, rounds: int) -> Row:
        contenders = [partial(self._afresh, seconds, command) for command in self._commands(arguments)]
        ours, theirs = interleaved(contenders, rounds)
        return Row(f"{name}: cold", ours, peer, theirs)

    def _edits(self, name: str, arguments: Command, changes: Iterable[object]) -> Row:
        times = [list(map(seconds, self._commands(arguments))) for _ in changes]
        ours, theirs = map(statistics.median, zip(*times, strict=True))
        return Row(f"{name}: one edit, median of {len(times)}", ours, THIN, theirs)

    def _python_instructions(self, python: CPython, peer: str) -> Row:
        settings = {"PYTHONHOME": python.sources, "PYTHONPATH": python.sources / "Lib", "PYTHONHASHSEED": 0}
        ours, theirs = (
            instructions([built, "-SBc", PYTHON_WORKLOAD], settings) / 1e6 for built in (self.ours, self.theirs)
        )
        return Row("CPython: the built program", ours, peer, theirs, "M instructions")

    def _share(self) -> str:
        counts = json.loads(self.stats.read_text())
        return f"{counts['compiled']} of {counts['parts']} parts"
