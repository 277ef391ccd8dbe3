"""`python cut_finely.py PARTS COMMAND ARGUMENT...` runs a command of Rabbet's that cuts even a small module.

A module that is large enough to be cut takes seconds to compile. So this lowers the thresholds, and chooses where one
run of symbols ends and the next begins. Each such cut is one that a large module could get. It leaves a file
`was-cut` as proof. It runs in the interpreter of the Rabbet under test, and imports nothing from this package.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise
from typing import Any
from zlib import crc32


def runs(parts: int, names: Sequence[str], *_: object) -> list[range]:
    """Names decide the boundaries, so that most stay where they are while a case is shrunk."""
    ranked = sorted(range(1, len(names)), key=lambda position: crc32(ascii(names[position]).encode()))
    starts = sorted(ranked[: parts - 1])
    if starts:
        open("was-cut", "w").close()
    return [range(start, stop) for start, stop in pairwise([0, *starts, len(names)])]


def override(module_name: str, name: str, replace: Callable[[Any], object]) -> None:
    """It fails if the name is gone. The modules that import it must not be loaded yet."""
    module = import_module(f"rabbet.{module_name}")
    setattr(module, name, replace(getattr(module, name)))


def main() -> None:
    parts, sys.argv = int(sys.argv[1]), sys.argv[2:]
    del sys.path[0]
    if parts > 1 and find_spec("rabbet.adapters"):
        override("cutter.plan.sizes", "DEFAULT_SIZES", lambda sizes: sizes._replace(largest_tree=0))
        override("cutter.plan.runs", "stable_runs", lambda _: partial(runs, parts))
        override("adapters.cc.command", "LARGE_BITCODE", lambda _: 0)
        if parts % 2 == 0:
            override("builder.parts", "SMALLEST_WITH_STAND_INS", lambda _: 0)
    elif parts > 1:  # The first release, which can be tested too.
        override("cutter.plan", "stable_runs", lambda _: partial(runs, parts))
        override("cutter.call_plan", "_LARGEST_TREE", lambda _: 0)
        override("driver.command", "_LARGE", lambda _: 0)
    with open(sys.argv[0]) as script:
        source = script.read()
    exec(source, {"__name__": "__main__"})


if __name__ == "__main__":
    main()
