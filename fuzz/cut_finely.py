"""`python cut_finely.py PARTS COMMAND ARGUMENT...` runs a command of Rabbet's that cuts even a small module.

A module that is large enough to be cut takes seconds to compile. So this lowers the thresholds, and chooses where one
run of symbols ends and the next begins. Each such cut is one that a large module could get. It leaves a file
`was-cut` as proof. It runs in the interpreter of the Rabbet under test, and imports nothing from this package.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from itertools import pairwise
from zlib import crc32


def runs(parts: int, names: Sequence[str], *_: object) -> list[range]:
    """Names decide the boundaries, so that most stay where they are while a case is shrunk."""
    ranked = sorted(range(1, len(names)), key=lambda position: crc32(ascii(names[position]).encode()))
    starts = sorted(ranked[: parts - 1])
    if starts:
        open("was-cut", "w").close()
    return [range(start, stop) for start, stop in pairwise([0, *starts, len(names)])]


def override(module_name: str, names: Sequence[str], value: object) -> None:
    """`names` are those that it has had, so that an earlier release can be tested too."""
    module = import_module(module_name)
    name = next((name for name in names if hasattr(module, name)), None)
    if name is None:
        sys.exit(f"{__file__}: {module_name} has no {names[0]} any more; say here what has taken its place")
    setattr(module, name, value)


def main() -> None:
    parts, sys.argv = int(sys.argv[1]), sys.argv[2:]
    del sys.path[0]
    if parts > 1:
        # The modules that import this function by name are not loaded yet.
        override("rabbet.cutter.plan", ["stable_runs"], partial(runs, parts))
        override("rabbet.cutter.call_plan", ["_LARGEST_TREE"], 0)
        override("rabbet.driver.command", ["LARGE_BITCODE", "_LARGE"], 0)
    with open(sys.argv[0]) as script:
        source = script.read()
    exec(source, {"__name__": "__main__"})


if __name__ == "__main__":
    main()
