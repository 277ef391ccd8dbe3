"""C and C++ sources to unoptimized bitcode, through clang. These run in a worker."""

import re
from collections.abc import Sequence

from rabbet.inputs.sources import Input
from rabbet.llvm.reading import rewrite
from rabbet.runtimes import INCLUDE_DIRECTORY
from rabbet.system.errors import RabbetError, warn
from rabbet.toolchain.tools import Toolchain, as_operand

# The optimizer is ours to run, but clang must know the level: it emits other IR for -O0.
ACTION = ("-c", "-emit-llvm", "-Xclang", "-disable-llvm-passes")
_C_STANDARD, _CXX_STANDARD = r"-std=((c|gnu)\d|iso9899)", r"-std=(c|gnu)\+\+"
_NOT_INCLUDED = r"Could not find inc(bin|lude) file"


def compile_source(toolchain: Toolchain, source: Input, flags: Sequence[str], language: str = "") -> bytes:
    command = [*ACTION, *flags_for(language or source.language, flags), as_operand(source.name), "-o", "-"]
    run = toolchain.run("clang", command)
    # clang's bitcode writer assembles module-level text, but does not look in the include directories.
    if (
        run.status
        and re.search(_NOT_INCLUDED, run.messages)
        and not (text := toolchain.run("clang", [*command, "-S"])).status
    ):
        run = text._replace(output=rewrite(text.output))
    if run.status:
        raise RabbetError(f"cannot compile {source.name}:\n{run.messages or f'clang ended with status {run.status}'}")
    if run.messages:
        warn(run.messages)
    return run.output


def flags_for(language: str, flags: Sequence[str]) -> list[str]:
    # One command may name sources of both languages, and clang rejects the other language's standard.
    other_standard = _CXX_STANDARD if language in ("c", "cpp-output") else _C_STANDARD
    fitting = [flag for flag in flags if not re.match(other_standard, flag)]
    return [*fitting, "-Qunused-arguments", "-idirafter", INCLUDE_DIRECTORY, "-x", language]
