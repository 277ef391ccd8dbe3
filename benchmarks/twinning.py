"""Twins, beside the plain build, a flag in every block, and a program that is always traced."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import programs
from benchmarks.bench import RABBET, Bench, Row
from benchmarks.measure import Command, cpu_seconds, instructions, interleaved, seconds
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
            llc = partial(seconds, [*tool("llc"), "-O2", "-filetype=obj", module, "-o", self.theirs])
            twin = [RABBET, "twin", "-o", self.ours]
            ways = {
                "cold": partial(self._from_empty_cache, [*twin, module]),
                "nothing changed": partial(seconds, [*twin, module]),
                "a function added": partial(seconds, [*twin, self._with_new_function(module)]),
            }
            theirs, *times = interleaved([llc, *ways.values()], self.rounds)
            for way, time in zip(ways, times, strict=True):
                yield Row(f"Twinning {name} ({module.stat().st_size / 1e6:.1f} MB), {way}", time, "llc", theirs)

    def _from_empty_cache(self, command: Command) -> float:
        shutil.rmtree(self.cache, ignore_errors=True)
        return seconds(command)

    def _with_new_function(self, module: Path) -> Path:
        """It comes first, and so changes every other's index."""
        run(*tool("llvm-dis"), module, "-o", text := self.scratch / "edited.ll")
        text.write_text(text.read_text().replace("\ndefine ", "\ndefine void @added() { ret void }\ndefine ", 1))
        run(*tool("llvm-as"), text, "-o", edited := self.scratch / "edited.bc")
        return edited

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
