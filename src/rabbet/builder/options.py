"""A build's options, checked."""

import enum
from collections.abc import Mapping
from typing import NamedTuple

from rabbet.arguments import as_text, as_texts
from rabbet.codegen.levels import LEVELS, Level
from rabbet.errors import UsageError


class Product(enum.Enum):
    EXECUTABLE = "an executable"
    SHARED_LIBRARY = "a shared library"
    OBJECT = "an object"


class Optimize(enum.Enum):
    PARTS = "parts"
    WHOLE = "whole"
    NONE = "none"


class LinkerFlag(NamedTuple):
    """An argument for lld, such as `-lz`. It stands among the inputs, because its place matters."""

    text: str
    is_for_driver: bool = False
    """It chooses the start files and libraries that clang's driver adds, as `-static` does."""


class UniqueSections(NamedTuple):
    """Whether each function, and each variable, has a section of its own whose name does not show that."""

    of_code: bool = False
    of_data: bool = False


class Options(NamedTuple):
    product: Product
    level: Level
    optimize: Optimize
    march: str | None
    source_flags: list[str]
    """Those that the user gave for C and C++ sources."""
    lto: bool = False

    @property
    def include_dirs(self) -> list[str]:
        return [flag[2:] for flag in self.source_flags if flag.startswith("-I")]


def check_options(
    opt_level: int | str,
    optimize: str,
    compile_only: bool,
    shared: bool,
    march: str | None,
    flags: list[str],
    lto: bool = False,
) -> Options:
    level = level_named(opt_level)
    modes = [mode.value for mode in Optimize]
    if optimize not in modes:
        raise UsageError(f"optimize must be one of {', '.join(modes)}, not {optimize!r}")
    if compile_only and shared:
        raise UsageError("the output is either an object (-c) or a shared library (-shared); choose one")
    if compile_only and lto:
        raise UsageError("-flto needs the link, and so cannot go with -c")
    product = Product.OBJECT if compile_only else Product.SHARED_LIBRARY if shared else Product.EXECUTABLE
    # At -O0 the pipeline is too short to be worth sharing out, and must not drop what nothing uses.
    mode = Optimize.WHOLE if optimize == "parts" and level is LEVELS["0"] else Optimize(optimize)
    return Options(product, level, mode, None if march is None else as_text("march", march), flags, bool(lto))


def level_named(opt_level: int | str) -> Level:
    level = LEVELS.get(str(opt_level).removeprefix("-").removeprefix("O"))
    if level is None:
        raise UsageError(f"the optimization level must be one of {', '.join(LEVELS)}, not {opt_level!r}")
    return level


def source_flags(include_dirs: object, defines: object, std: str | None, debug: bool) -> list[str]:
    if isinstance(defines, Mapping):
        defines = [f"{name}={value}" for name, value in defines.items()]
    return [
        *(f"-I{directory}" for directory in as_texts("include_dirs", include_dirs)),
        *(f"-D{define}" for define in as_texts("defines", defines)),
        *(f"-std={standard}" for standard in as_texts("std", std)),
        *(["-g"] if debug else []),
    ]


def linker_flags(libraries: object, library_dirs: object, for_lld: object) -> list[LinkerFlag]:
    return [
        *(LinkerFlag(f"-L{directory}") for directory in as_texts("library_dirs", library_dirs)),
        *(flag for text in as_texts("linker_flags", for_lld) for flag in unwrap_linker_flags(text)),
        *(LinkerFlag(f"-l{library}") for library in as_texts("libraries", libraries)),
    ]


def unwrap_linker_flags(text: str) -> list[LinkerFlag]:
    """`-Wl,a,b` is two arguments, and anything else is one."""
    return list(map(LinkerFlag, filter(None, text.split(",")[1:]) if text.startswith("-Wl,") else [text]))


def driver_flags(product: Product, **choices: bool) -> list[LinkerFlag]:
    chosen = [f"-{name}" for name, is_chosen in choices.items() if is_chosen]
    if chosen and product is Product.OBJECT:
        raise UsageError(f"{chosen[0]} needs the link, and so cannot go with -c")
    return [LinkerFlag(flag, is_for_driver=True) for flag in chosen]
