"""The JIT: `rabbet run` against `lli`, and `rabbet.JIT` against llvmlite's engine."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import programs
from benchmarks.bench import RABBET, Bench, Row
from benchmarks.measure import Command, interleaved, seconds
from programs import run, tool

_SELECT = (":memory:", "select 1")
_STEADY: dict[str, Command] = {
    "SQLite": ["--size", "100", "--memdb"],
    "Lua": ["-e", f"for _ = 1, 60 do dofile [[{programs.LUA_WORKLOAD}]] end"],
}
_LONG: dict[str, Command] = {
    "SQLite": ["--size", "500", "--memdb"],
    "Lua": ["-e", f"for _ = 1, 600 do dofile [[{programs.LUA_WORKLOAD}]] end"],
}


class Running(Bench):
    optimize = "none"

    def start_up(self) -> Iterator[Row]:
        shell, lua = programs.sqlite_shell(), programs.lua()
        ours, print_one = self._run(shell, *_SELECT), ("-e", "print(1)")
        eager, lazy, untiered, cold, second, warm = interleaved(
            [
                lambda: seconds([*tool("lli"), "-O2", shell, *_SELECT]),
                lambda: seconds([*tool("lli"), "-O2", "-jit-kind=orc-lazy", shell, *_SELECT]),
                lambda: self._cold([RABBET, "run", "--no-tiers", *ours[2:]]),
                lambda: self._cold(ours),
                lambda: seconds(ours),
                lambda: seconds(ours),
            ],
            self.rounds,
        )
        peer, name = min((eager, "lli"), (lazy, "lli, lazy"))
        yield Row("SQLite's `select 1`, cold", cold, name, peer)
        yield Row("with `--no-tiers`", untiered, name, peer)
        yield Row("the second run, which links in what the first compiled", second, name, peer)
        yield Row("later runs", warm, name, peer)
        theirs, cold = interleaved(
            [lambda: seconds([*tool("lli"), "-O2", lua, *print_one]), lambda: self._cold(self._run(lua, *print_one))],
            self.rounds,
        )
        yield Row("Lua's `print(1)`, cold", cold, "lli", theirs)

    def steady(self) -> Iterator[Row]:
        for name, module in (("SQLite", programs.sqlite()), ("Lua", programs.lua())):
            yield from self._steady(name, module)

    def _steady(self, name: str, module: Path) -> Iterator[Row]:
        arguments = _STEADY[name]
        run(*self.build(module))
        ours = self._run(module, *arguments)
        seconds(ours, ours, ours)
        built, warm, in_python = interleaved(
            [
                lambda: seconds([self.ours, *arguments]),
                lambda: seconds(ours),
                lambda: _in_process("compiled_main", module, *arguments)["seconds"],
            ],
            self.rounds,
        )
        yield Row(f"{name}'s workload, all of a warm `rabbet run`", warm, "built", built)
        yield Row(f"{name}'s workload through stubs, in a `rabbet.JIT`", in_python, "built", built)

    def from_python(self) -> Iterator[Row]:
        def cold(*arguments: str) -> float:
            shutil.rmtree(self.cache, ignore_errors=True)
            return _in_process(*arguments)["seconds"]

        ours, theirs = interleaved([lambda: cold("many", "rabbet"), lambda: cold("many", "llvmlite")], self.rounds)
        yield Row("1,000 functions added, 10 called, from a new JIT and cache", ours, "llvmlite", theirs)
        ours, theirs = interleaved([lambda: cold("tiny", "rabbet"), lambda: cold("tiny", "llvmlite")], self.rounds)
        yield Row("add, call and remove a tiny module", ours * 1e6, "llvmlite", theirs * 1e6, "µs")
        call = _in_process("scalar_call")
        yield Row("a call with two integers", call["rabbet"] * 1e9, "ctypes", call["ctypes"] * 1e9, "ns")

    def memory(self) -> Iterator[Row]:
        for how, what in (("remove", "removals"), ("replace", "replacements")):
            memory = _in_process("memory", how)
            yield Row(f"memory of all processes after 10,000 {what}", memory["after"], "before", memory["before"], "kB")

    def long_runs(self) -> Iterator[Row]:
        for name, module in (("SQLite", programs.sqlite()), ("Lua", programs.lua())):
            run(*self.build(module))
            contenders = [
                partial(seconds, [self.ours, *_LONG[name]]),
                partial(self._cold, self._run(module, *_LONG[name])),
            ]
            built, cold = interleaved(contenders, self.rounds)
            yield Row(f"{name}'s long workload, cold", cold, "built", built)

    def _run(self, module: Path, *arguments: str | Path) -> Command:
        return [RABBET, "run", module, "--", *arguments]

    def _cold(self, command: Command) -> float:
        shutil.rmtree(self.cache, ignore_errors=True)
        return seconds(command)


def _in_process(*arguments: str | Path) -> dict[str, float]:
    done = subprocess.run([sys.executable, "-m", "benchmarks.in_process", *arguments], capture_output=True, check=True)
    return dict(json.loads(done.stderr.splitlines()[-1]))
