"""C and C++ sources to unoptimized bitcode, through clang. These run in a worker."""

import codecs
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from rabbet.inputs.sources import Input
from rabbet.llvm.reading import rewrite
from rabbet.runtimes import INCLUDE_DIRECTORY
from rabbet.system.errors import RabbetError, warn
from rabbet.tasks.cache.keys import digest
from rabbet.toolchain.tools import Toolchain, as_operand

# The optimizer is ours to run, but clang must know the level: it emits other IR for -O0.
_ACTION = ("-c", "-emit-llvm", "-Xclang", "-disable-llvm-passes")
_UNUSED_WITHOUT_DEBUG_INFO = r'"-f(?:debug|coverage)-compilation-dir=(?:[^"\\]|\\.)*"'
_C_STANDARD, _CXX_STANDARD = r"-std=((c|gnu)\d|iso9899)", r"-std=(c|gnu)\+\+"
_NOT_INCLUDED = r"Could not find inc(bin|lude) file"
_ENTERED_FILE = rb'(?m)^# \d+ "((?:[^"\\]|\\.)*)"'


class Fingerprint(NamedTuple):
    """All that compiling a source would read."""

    preprocessed: bytes
    files: list[bytes]
    contents: bytes

    def still_holds(self) -> bool:
        """False if a file was saved since, in which case the compiler may have seen either version."""
        return _digest_of(self.files) == self.contents


def compile_source(toolchain: Toolchain, source: Input, flags: Sequence[str], language: str = "") -> bytes:
    command = [*_ACTION, *_command(source, flags, language)]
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


def fingerprint(toolchain: Toolchain, source: Input, flags: Sequence[str]) -> Fingerprint:
    """A remembered list of headers would miss a new one that shadows an old, so the preprocessor really runs.

    Its output lacks columns and comments, which debug info and warnings depend on: the files count too.
    """
    run = toolchain.run("clang", ["-E", *_command(source, flags)])
    spellings = dict.fromkeys(re.findall(_ENTERED_FILE, run.output))
    files = [os.fsencode(source.name), *(codecs.escape_decode(spelling)[0] for spelling in spellings)]
    # The driver's own command spells out what the flags mean here: `-march=native`, and the directory for `-g`.
    command = toolchain.run("clang", ["-###", *_ACTION, *_command(source, flags)]).messages.rpartition("\n")[2]
    meaning = re.sub(_UNUSED_WITHOUT_DEBUG_INFO, "", command) if "-g" not in flags else command
    return Fingerprint(digest(run.status, run.output, meaning), files, _digest_of(files))


def _command(source: Input, flags: Sequence[str], language: str = "") -> list[str]:
    language = language or source.language
    # One command may name sources of both languages, and clang rejects the other language's standard.
    other_standard = _CXX_STANDARD if language in ("c", "cpp-output") else _C_STANDARD
    fitting = [flag for flag in flags if not re.match(other_standard, flag)]
    fitting += ["-Qunused-arguments", "-idirafter", INCLUDE_DIRECTORY]
    return [*fitting, "-x", language, as_operand(source.name), "-o", "-"]


def _digest_of(paths: Sequence[bytes]) -> bytes:
    contents = []
    # `<built-in>` and the names in `#line` need not exist.
    for path in filter(os.path.isfile, paths):
        with suppress(OSError), open(path, "rb") as file:
            contents.append(file.read())
    return digest(*contents)
