"""What each `-O` level means."""

from typing import NamedTuple

from rabbet.system.errors import UsageError


class Level(NamedTuple):
    """The optimizer's pipeline, by its name, and the code generator's level that goes with it."""

    name: str
    code_generation: int
    loop_transforms: bool
    """Vectorizing and unrolling, which clang turns on from -O2 and the C API never by itself."""


LEVELS = {
    level.name: level
    for level in (
        Level("0", 0, False),
        Level("1", 1, False),
        Level("2", 2, True),
        Level("3", 3, True),
        Level("s", 2, True),
    )
}


def level_named(opt_level: int | str) -> Level:
    level = LEVELS.get(str(opt_level).removeprefix("-").removeprefix("O"))
    if level is None:
        raise UsageError(f"the optimization level must be one of {', '.join(LEVELS)}, not {opt_level!r}")
    return level
