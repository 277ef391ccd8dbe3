"""What clang's flags mean for cutting. But for a first glance, these are the flags of `clang -cc1`."""

import enum
import os

from rabbet.errors import UsageError
from rabbet.toolchain.jobs import Job, split_output

# The driver makes no object, or does something that its list of jobs does not show.
_NO_PLAIN_BUILD = {"-E", "-S", "-M", "-MM", "-fsyntax-only", "-emit-llvm", "-###", "-v", "--verbose", "--version", "-"}
_SIDE_EFFECTS = ("-MJ", "-gen-cdb", "-save-temps", "--save-temps", "-print-", "--print-", "-fproc-stat-report", "-ccc-")
_NO_SOURCE_SUFFIXES = (".o", ".a", ".so", ".lo", ".obj", ".s", ".S")

# These read or write further files, report on the compilation as a whole, or are beyond knowing.
_NOT_IN_PARTS = (
    "-split-dwarf", "-stack-usage-file", "-opt-record", "-ftime-", "-stats-file", "-print-stats", "-R",
    "-serialize-diagnostic-file", "-diagnostic-log-file", "-fdebug-pass", "--compress-debug-sections",
    "-fembed-", "-ffat-lto-objects", "-fthinlto-index", "-mlink-", "-fmodule-output", "-emit-", "-disable-llvm-passes",
    "-fprofile-sample-use", "-fbasic-block-sections", "-fsplit-machine-functions", "-fpseudo-probe", "-fxray",
    "-mllvm", "-load", "-plugin", "-add-plugin", "-fpass-plugin", "-aux-triple", "-fopenmp-targets", "--offload",
    "-exception-model", "-mthread-model", "-fsplit-stack", "-debug-info-macro",
)  # fmt: skip
# These add passes that work on the module as a whole.
_CHANGE_THE_PIPELINE = (
    "-fsanitize", "-fprofile-", "-coverage-", "-fmemory-profile", "-fmerge-functions", "-finstrument-function", "-O0",
)  # fmt: skip

# Only the front end needs these. Left in, they would tie cache keys to a directory, or write a file again.
_FRONT_END_WITH_VALUE = {
    "-D", "-U", "-I", "-F", "-iquote", "-isystem", "-idirafter", "-isysroot", "-iprefix", "-iwithprefix", "-imacros",
    "-include", "-include-pch", "-internal-isystem", "-internal-externc-isystem", "-resource-dir",
    "-dependency-file", "-dependency-dot", "-MT", "-header-include-file", "-main-file-name", "-dumpdir",
}  # fmt: skip
_FRONT_END = (
    "-MP", "-sys-header-deps", "-module-file-deps", "-H", "-fcolor-diagnostics", "-fmessage-length=",
    "-fdebug-compilation-dir=", "-fcoverage-compilation-dir=", "-fdebug-prefix-map=", "-fmacro-prefix-map=",
    "-fcoverage-prefix-map=",
)  # fmt: skip
_LANGUAGES = {"c", "c++", "cpp-output", "c++-cpp-output", "ir"}


class Route(enum.Enum):
    CLANG = enum.auto()
    """The job runs as it is."""
    OPTIMIZE_WHOLE = enum.auto()
    """clang optimizes the whole file, and only code generation is cut."""
    PARTS = enum.auto()


def may_have_work(arguments: list[str]) -> bool:
    """False if clang can surely take over at once. This spares asking its driver."""
    if any(argument in _NO_PLAIN_BUILD or argument.startswith(_SIDE_EFFECTS) for argument in arguments):
        return False
    if uses_lto(arguments):
        return "-c" not in arguments
    return any(not argument.endswith(_NO_SOURCE_SUFFIXES) and _may_be_source(argument) for argument in arguments)


def _may_be_source(argument: str) -> bool:
    return "." in os.path.basename(argument) and os.path.isfile(argument)


def uses_lto(arguments: list[str]) -> bool:
    choices = [argument for argument in arguments if argument.partition("=")[0] in ("-flto", "-fno-lto")]
    return bool(choices) and choices[-1] != "-fno-lto"


def route_of(job: Job) -> Route:
    if job[1:2] != ["-cc1"] or "-emit-obj" not in job or "linux" not in job[job.index("-triple") + 1]:
        return Route.CLANG
    flags = backend_flags(job)
    # A pipe can be read only once, and clang may have to start over.
    is_plain = job[-3] == "-x" and job[-2] in _LANGUAGES and os.path.isfile(job[-1]) and split_output(job)[1] != "-"
    if not is_plain or any(flag.startswith(_NOT_IN_PARTS) for flag in flags):
        return Route.CLANG
    is_optimized = any(flag.startswith("-O") for flag in flags)
    is_usual = is_optimized and not any(flag.startswith(_CHANGE_THE_PIPELINE) for flag in flags)
    return Route.PARTS if is_usual and wants_parts() else Route.OPTIMIZE_WHOLE


def wants_parts() -> bool:
    choice = os.environ.get("RABBET_OPTIMIZE") or "parts"
    if choice not in ("parts", "whole"):
        raise UsageError(f"RABBET_OPTIMIZE must be parts or whole, not {choice!r}")
    return choice == "parts"


def front_end(job: Job, route: Route) -> Job:
    """The job, made to write its bitcode to standard output."""
    arguments, _ = split_output(job)
    # With use lists in their order, a small file comes out byte for byte as clang makes it.
    action = ["-emit-llvm-bc", "-emit-llvm-uselists", *["-disable-llvm-passes"] * (route is Route.PARTS)]
    return [job[0], *(argument for argument in arguments if argument != "-emit-obj"), *action, "-o", "-"]


def back_end(job: Job, route: Route) -> Job:
    """The rest of the job: bitcode from standard input, to an object on standard output."""
    action = ["-emit-obj", *["-disable-llvm-passes"] * (route is not Route.PARTS)]
    return [job[0], "-cc1", *backend_flags(job), *action, "-o", "-", "-x", "ir", "-"]


def backend_flags(job: Job) -> tuple[str, ...]:
    flags = []
    arguments = iter(split_output(job)[0][1:-3])
    for argument in arguments:
        if argument in _FRONT_END_WITH_VALUE:
            next(arguments, None)
        elif argument != "-emit-obj" and not argument.startswith(_FRONT_END):
            flags.append(argument)
    return tuple(flags)
