"""What clang's flags mean for cutting. Most of these functions read a job of `clang -cc1`, not the driver's flags."""

import enum
import os
from itertools import pairwise

from rabbet.arch.triples import feature_for_fusing
from rabbet.codegen.llvm_flags import works_in_parts
from rabbet.llvm.hacks.bitstream import may_have_attribute
from rabbet.system import archives
from rabbet.system.errors import UsageError
from rabbet.toolchain.jobs import Job, split_output

_NO_OBJECT = {"-E", "-S", "-M", "-MM", "-fsyntax-only", "-emit-llvm", "-###", "--version"}
_QUERIES = ("-print-", "--print-", "-ccc-")
# The driver does something that its list of jobs does not show.
_VERBOSE_OR_PIPED = {"-v", "--verbose", "-"}
_SIDE_EFFECTS = ("-MJ", "-gen-cdb", "-save-temps", "--save-temps", "-fproc-stat-report")
_SOURCE_SUFFIXES = (".c", ".i", ".ii", ".C", ".cc", ".cp", ".cpp", ".cxx", ".c++", ".bc", ".ll")
_NO_SOURCE_SUFFIXES = (".o", ".a", ".so", ".lo", ".obj", ".s", ".S")

# These read or write further files, report on the compilation as a whole, or are beyond knowing.
_NOT_IN_PARTS = (
    "-stack-usage-file", "-opt-record", "-ftime-", "-stats-file", "-print-stats", "-R",
    "-serialize-diagnostic-file", "-diagnostic-log-file", "-fdebug-pass", "--compress-debug-sections",
    "-fembed-", "-fthinlto-index", "-mlink-", "-fmodule-output", "-emit-", "-disable-llvm-passes",
    "-fprofile-sample-use", "-fbasic-block-sections", "-fsplit-machine-functions", "-fpseudo-probe", "-fxray",
    "-load", "-plugin", "-add-plugin", "-fpass-plugin", "-aux-triple", "-fopenmp-targets", "--offload",
    "-exception-model", "-mthread-model", "-fsplit-stack", "-debug-info-macro",
)  # fmt: skip
# These add passes that work on the module as a whole.
_CHANGE_THE_PIPELINE = (
    "-fsanitize", "-fprofile-", "-coverage-", "-fmemory-profile", "-fmerge-functions", "-finstrument-function", "-O0",
    "-fexperimental-sanitize", "-ffat-lto-objects",
)  # fmt: skip

_RECORDED_COMMAND = ("-record-command-line", "-dwarf-debug-flags")
_DWO_FILES = ("-split-dwarf-file", "-split-dwarf-output")
_INCLUDE_DIRS = ("-I", "-iquote", "-isystem", "-internal-isystem")
# Only the front end needs these. Left in, they would tie cache keys to a directory, or write a file again.
_FRONT_END_WITH_VALUE = {
    "-D", "-U", "-I", "-F", "-iquote", "-isystem", "-idirafter", "-isysroot", "-iprefix", "-iwithprefix", "-imacros",
    "-include", "-include-pch", "-internal-isystem", "-internal-externc-isystem", "-resource-dir",
    "-dependency-file", "-dependency-dot", "-MT", "-header-include-file", "-main-file-name", "-dumpdir",
    *_RECORDED_COMMAND,
}  # fmt: skip
_FRONT_END = (
    "-MP", "-sys-header-deps", "-module-file-deps", "-H", "-fcolor-diagnostics", "-fmessage-length=",
    "-fdebug-compilation-dir=", "-fcoverage-compilation-dir=", "-fdebug-prefix-map=", "-fmacro-prefix-map=",
    "-fcoverage-prefix-map=",
)  # fmt: skip
_LANGUAGES = {"c", "c++", "cpp-output", "c++-cpp-output", "ir"}
_STATEMENTS_OF_A_GIANT = 4000


class Route(enum.Enum):
    """How much of a compile job Rabbet takes over."""

    CLANG = enum.auto()
    """The job runs as it is."""
    OPTIMIZE_WHOLE = enum.auto()
    """clang optimizes the whole file, and only code generation is cut."""
    PARTS = enum.auto()
    DIVIDE = enum.auto()
    """For `-flto`: giant functions are divided before clang optimizes the file."""


def makes_no_object(arguments: list[str]) -> bool:
    return any(argument in _NO_OBJECT or argument.startswith(_QUERIES) for argument in arguments)


def may_have_work(arguments: list[str]) -> bool:
    """False if clang can surely take over at once. This spares asking its driver."""
    if makes_no_object(arguments):
        return False
    if links_bitcode(arguments):
        return True
    sources = (each for each in arguments if not each.endswith(_NO_SOURCE_SUFFIXES) and _may_be_source(each))
    if _uses_lto(arguments) and "-ffat-lto-objects" not in arguments:
        return any(map(_may_hold_a_giant, sources))
    return any(sources)


def sources_for_lto(arguments: list[str]) -> list[str]:
    """Those that this very command compiles to bitcode, and then links."""
    if not _uses_lto(arguments) or makes_no_object(arguments):
        return []
    return [word for before, word in pairwise(["", *arguments]) if before != "-o" and word.endswith(_SOURCE_SUFFIXES)]


def hidden_side_effect(arguments: list[str]) -> str:
    return next((word for word in arguments if word in _VERBOSE_OR_PIPED or word.startswith(_SIDE_EFFECTS)), "")


def _may_be_source(argument: str) -> bool:
    return "." in os.path.basename(argument) and os.path.isfile(argument)


def _may_hold_a_giant(path: str) -> bool:
    """Whether very many statements stand between two braces in the first column. A wrong guess only costs time."""
    if not os.access(path, os.R_OK) or os.path.getsize(path) < _STATEMENTS_OF_A_GIANT * len("a=b;"):
        return False
    with open(path, "rb") as file:
        return any(stretch.count(b";") >= _STATEMENTS_OF_A_GIANT for stretch in file.read().split(b"\n}"))


def links_bitcode(arguments: list[str]) -> bool:
    """lld optimizes bitcode objects even without `-flto`."""
    if "-c" in arguments:
        return False
    return _uses_lto(arguments) or ("-fuse-ld=lld" in arguments and any(map(_holds_bitcode, arguments)))


def _holds_bitcode(argument: str) -> bool:
    if not argument.endswith((".o", ".a")) or not os.path.isfile(argument) or not os.access(argument, os.R_OK):
        return False
    with open(argument, "rb") as file:
        return (archives.first_member(file) if argument.endswith(".a") else file.read(2)).startswith(b"BC")


def _uses_lto(arguments: list[str]) -> bool:
    choices = [argument for argument in arguments if argument.partition("=")[0] in ("-flto", "-fno-lto")]
    return bool(choices) and choices[-1] != "-fno-lto"


def without_recorded(job: Job, added: list[str]) -> Job:
    """`-frecord-command-line` must not record the flags with which we ask for the jobs."""
    ours = "".join(f" {flag}" for flag in added)
    return [word.replace(ours, "", 1) if flag in _RECORDED_COMMAND else word for flag, word in pairwise(["", *job])]


def obstacle_to_cutting(job: Job) -> str:
    """Empty also for a job that does not compile."""
    if not _makes_object(job):
        return "another assembler makes its object" if {"-cc1", "-S", "-no-integrated-as"}.issubset(job) else ""
    if "linux" not in (triple := job[job.index("-triple") + 1]):
        return f"the target {triple} is not Linux"
    if job[-3] != "-x" or job[-2] not in _LANGUAGES:
        return "it is neither C, C++ nor IR"
    if not os.path.isfile(job[-1]) or split_output(job)[1] == "-":
        return "clang may have to start over, and a pipe can be used only once"
    if unknown := [value for flag, value in pairwise(job) if flag == "-mllvm" and not works_in_parts(value)]:
        return f"LLVM's flag {unknown[0]} is not known to work in parts"
    flag = next((flag for flag in backend_flags(job) if flag.startswith(_NOT_IN_PARTS)), "")
    return flag and f"clang's flag {flag} concerns the compilation as a whole"


def _makes_object(job: Job) -> bool:
    return job[1:2] == ["-cc1"] and "-emit-obj" in job


def _makes_lto_object(job: Job) -> bool:
    return job[1:2] == ["-cc1"] and "-emit-llvm-bc" in job and any(flag.startswith("-flto=") for flag in job)


def route_of(job: Job) -> Route:
    if _makes_lto_object(job):
        is_usual = route_of(["-emit-obj" if word == "-emit-llvm-bc" else word for word in job]) is Route.PARTS
        return Route.DIVIDE if is_usual and wants_division() and _may_hold_a_giant(job[-1]) else Route.CLANG
    if not _makes_object(job) or obstacle_to_cutting(job):
        return Route.CLANG
    flags = backend_flags(job)
    is_optimized = any(flag.startswith("-O") for flag in flags)
    is_usual = is_optimized and not any(flag.startswith(_CHANGE_THE_PIPELINE) for flag in flags)
    return Route.PARTS if is_usual and wants_parts() else Route.OPTIMIZE_WHOLE


def wants_parts() -> bool:
    choice = os.environ.get("RABBET_OPTIMIZE") or "parts"
    if choice not in ("parts", "whole"):
        raise UsageError(f"RABBET_OPTIMIZE must be parts or whole, not {choice!r}")
    return choice == "parts"


def wants_division() -> bool:
    choice = os.environ.get("RABBET_DIVIDE_FUNCTIONS") or "1"
    if choice not in ("0", "1"):
        raise UsageError(f"RABBET_DIVIDE_FUNCTIONS must be 0 or 1, not {choice!r}")
    return choice == "1"


def front_end(job: Job, route: Route) -> Job:
    """The job, made to write its bitcode to standard output."""
    arguments, _ = split_output(job)
    # With use lists in their order, a small file comes out byte for byte as clang makes it.
    action = ["-emit-llvm-bc", "-emit-llvm-uselists"]
    if route is not Route.OPTIMIZE_WHOLE:
        action.append("-disable-llvm-passes")
    return [job[0], *(argument for argument in arguments if argument != "-emit-obj"), *action, "-o", "-"]


def back_end(job: Job, route: Route) -> Job:
    """The rest of the job: bitcode from standard input, to an object on standard output."""
    action = [] if route is Route.DIVIDE else ["-emit-obj"]
    if route is Route.OPTIMIZE_WHOLE:
        action.append("-disable-llvm-passes")
    files = [word for pair in pairwise(job) if pair[0] in (*_DWO_FILES, *_INCLUDE_DIRS) for word in pair]
    return [job[0], "-cc1", *backend_flags(job), *files, *action, "-o", "-", "-x", "ir", "-"]


def include_dirs(job: Job) -> list[str]:
    """The assembler searches these too."""
    return [value for flag, value in pairwise(job) if flag in _INCLUDE_DIRS]


def dwo_files(job: Job) -> list[list[str]]:
    """The one that the object names, and the one that is written. Either may be missing."""
    return [[value for flag, value in pairwise(job) if flag == wanted] for wanted in _DWO_FILES]


def fuses_freely(job: Job, bitcode: bytes) -> bool:
    """Whether code generation may fuse any multiplication with an addition.

    That is the one setting of the code generator which clang takes from the language options, and so not with IR.
    """
    if [flag for flag in job if flag.startswith("-ffp-contract=")][-1:] != ["-ffp-contract=fast"] or job[-2] == "ir":
        return False
    needed = feature_for_fusing(job[job.index("-triple") + 1])
    return not needed or may_have_attribute(bitcode, needed)


def backend_flags(job: Job) -> tuple[str, ...]:
    """Without those that name files."""
    flags = []
    arguments = iter(split_output(job)[0][1:-3])
    for argument in arguments:
        if argument in _FRONT_END_WITH_VALUE or argument in _DWO_FILES:
            next(arguments, None)
        elif argument != "-emit-obj" and not argument.startswith(_FRONT_END):
            flags.append(argument)
    return tuple(flags)
