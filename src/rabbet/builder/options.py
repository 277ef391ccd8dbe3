"""A build's options, checked."""

import enum
import os
from collections.abc import Iterable
from typing import NamedTuple

from rabbet.codegen.levels import LEVELS, Level
from rabbet.errors import UsageError

Texts = Iterable[str | os.PathLike[str]]


class Product(enum.Enum):
    EXECUTABLE = "an executable"
    SHARED_LIBRARY = "a shared library"
    OBJECT = "an object"


class Optimize(enum.Enum):
    WHOLE = "whole"
    NONE = "none"


class LinkerFlag(NamedTuple):
    """A flag for clang's link, such as `-lz`. It stands among the inputs, because its place matters."""

    text: str


class Options(NamedTuple):
    product: Product
    level: Level
    optimize: Optimize
    march: str | None
    source_flags: list[str]
    """Those that the user gave for C and C++ sources."""


def check_options(
    opt_level: int | str, optimize: str, compile_only: bool, shared: bool, march: str | None, flags: list[str]
) -> Options:
    level = LEVELS.get(str(opt_level).removeprefix("-").removeprefix("O"))
    if level is None:
        raise UsageError(f"the optimization level must be one of {', '.join(LEVELS)}, not {opt_level!r}")
    modes = [mode.value for mode in Optimize]
    if optimize not in modes:
        raise UsageError(f"optimize must be one of {', '.join(modes)}, not {optimize!r}")
    if compile_only and shared:
        raise UsageError("the output is either an object (-c) or a shared library (-shared); choose one")
    product = Product.OBJECT if compile_only else Product.SHARED_LIBRARY if shared else Product.EXECUTABLE
    return Options(product, level, Optimize(optimize), march, flags)


def source_flags(include_dirs: Texts, defines: Texts, std: str | None, debug: bool) -> list[str]:
    flags = [*_each("-I", include_dirs), *_each("-D", defines)]
    return [*flags, *([f"-std={std}"] if std else []), *(["-g"] if debug else [])]


def linker_flags(libraries: Texts, library_dirs: Texts, for_lld: Texts) -> list[LinkerFlag]:
    passed_on = [
        word for flag in _each("", for_lld) for word in ([flag] if flag.startswith("-Wl,") else ["-Xlinker", flag])
    ]
    return [LinkerFlag(text) for text in (*_each("-L", library_dirs), *passed_on, *_each("-l", libraries))]


def _each(flag: str, values: Texts) -> list[str]:
    listed = [values] if isinstance(values, str | os.PathLike) else values
    texts = [os.fspath(value) for value in listed]
    if "" in texts:
        raise UsageError(f"{flag or 'a linker flag'} needs a value, and was given an empty one")
    return [flag + text for text in texts]
