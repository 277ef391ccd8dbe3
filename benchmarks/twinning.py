"""Twins, beside the plain build, a flag in every block, and a program that is always traced."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import programs
from benchmarks.bench import RABBET, Bench, Row
from benchmarks.measure import cpu_seconds, instructions, interleaved, seconds
from programs import run, tool


class Twinning(Bench):
    optimize = "none"

    def running(self) -> Iterator[Row]:
        module = Path(shutil.copy(programs.lua(), self.scratch))
        modules = {mode: self._twin(module, mode) for mode in ("loops", "calls")}
        modules = {"marked": self._twin(programs.lua_with_control_points(), "marked"), **modules}
        modules |= {"plain": module, **{kind: programs.reference(kind, module) for kind in ("flag", "always")}}
        built = {name: self.scratch / name for name in modules}
        for name, program in built.items():
            run(*self.build(modules[name]), "-o", program)
        plain, always = built.pop("plain"), built.pop("always")
        yield from self._compare("tracing off", built, "plain", plain)
        os.environ.update(RABBET_TRACE=str(self.scratch / "trace"), RABBET_TRACE_START="1")
        yield from self._compare("tracing on", built, "always traced", always)
        del os.environ["RABBET_TRACE"], os.environ["RABBET_TRACE_START"]

    def twinning(self) -> Iterator[Row]:
        for name, module in (("Lua", programs.lua()), ("SQLite", programs.sqlite())):
            commands = (
                [RABBET, "twin", module, "-o", self.ours],
                [*tool("llc"), "-O2", "-filetype=obj", module, "-o", self.theirs],
            )
            ours, theirs = interleaved([partial(seconds, command) for command in commands], self.rounds)
            yield Row(f"{name} ({module.stat().st_size / 1e6:.1f} MB): twinning", ours, "llc", theirs)

    def _twin(self, module: Path, mode: str) -> Path:
        run(RABBET, "twin", module, "--control-points", mode, "-o", twin := self.scratch / f"{mode}.bc")
        return twin

    def _compare(self, what: str, ours: dict[str, Path], peer_name: str, peer: Path) -> Iterator[Row]:
        commands = [[program, programs.LUA_WORKLOAD] for program in (peer, *ours.values())]
        theirs, *counts = (instructions(command) / 1e6 for command in commands)
        their_time, *times = interleaved([partial(cpu_seconds, command) for command in commands], 10 * self.rounds)
        for name, count, time in zip(ours, counts, times, strict=True):
            yield Row(f"Lua, {what}, `{name}`", count, peer_name, theirs, "M instructions")
            yield Row(f"Lua, {what}, `{name}`: CPU time", time * 1e3, peer_name, their_time * 1e3, "ms")
