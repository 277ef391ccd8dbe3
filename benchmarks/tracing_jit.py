"""The example's tracing JIT and Lua's, beside their plain interpreters. Both times are of the whole command."""

import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench, Row
from benchmarks.measure import Command, interleaved
from programs import LUA_WORKLOAD, run
from programs.lua_marks import modules

_EXAMPLE = Path(__file__).parent.parent / "examples" / "dowel"


class TracingJit(Bench):
    def programs(self) -> Iterator[Row]:
        for program in sorted(_EXAMPLE.glob("*.dowel")):
            yield self._compare([_EXAMPLE / "jit.py"], program)

    def lua(self) -> Iterator[Row]:
        modules()
        (mixed := self.scratch / "workload.lua").write_text(
            f"local f = loadfile [[{LUA_WORKLOAD}]] for _ = 1, 150 do f() end"
        )
        for program in (*sorted(Path(__file__).with_name("lua").glob("*.lua")), mixed):
            yield self._compare(["-m", "programs.lua_marks"], program)

    def _compare(self, interpreter: Command, program: Path) -> Row:
        commands = [[sys.executable, *interpreter, *flags, program] for flags in ([], ["--plain"])]
        outputs = set[str]()

        def timed(command: Command) -> float:
            start = time.perf_counter()
            outputs.add(run(*command))
            return time.perf_counter() - start

        ours, theirs = interleaved([partial(timed, command) for command in commands], self.rounds)
        if len(outputs) > 1:
            raise SystemExit(f"{program.name} prints something else with the JIT")
        return Row(f"`{program.name}`", ours, "the plain interpreter", theirs)
