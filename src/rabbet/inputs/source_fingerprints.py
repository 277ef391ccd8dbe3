"""What compiling a source would read, for its cache key. This runs in a worker.

A remembered list of headers would miss a new one that shadows an old, `__has_include` and `__TIME__`. So the
preprocessor really runs, every time. For a small file, starting clang costs far more than that, and the driver starts
it again for each file. `clang -cc1` does not: it takes many, and gives each a fresh preprocessor.
"""

import codecs
import os
import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from rabbet.inputs.frontend import ACTION, flags_for
from rabbet.inputs.sources import Input
from rabbet.tasks.cache.keys import digest
from rabbet.toolchain.jobs import read_jobs, split_output
from rabbet.toolchain.tools import Toolchain, as_operand

_ONLY_FOR_DEBUG_INFO = ("-fdebug-compilation-dir=", "-fcoverage-compilation-dir=")
# The last of these would keep each file's preprocessor in memory.
_NOT_FOR_PREPROCESSING = ("-emit-llvm-bc", "-disable-free")
_ENTERED_FILE = re.compile(rb'\n# \d+ "((?:[^"\\]|\\.)*)"')
_SECOND_LINE = re.compile(rb'\n# 1 "<built-in>" 1\n')


class Fingerprint(NamedTuple):
    """All that compiling a source would read."""

    preprocessed: bytes
    files: list[bytes]
    contents: bytes
    """The preprocessor's output lacks columns and comments, which debug info and warnings depend on."""

    def still_holds(self) -> bool:
        """False if a file was saved since, in which case the compiler may have seen either version."""
        return digest(*map(_digest_of_file, self.files)) == self.contents


def take_fingerprints(toolchain: Toolchain, sources: Sequence[Input], flags: Sequence[str]) -> dict[Input, Fingerprint]:
    """For sources of one language. One that cannot be preprocessed is left out: compiling it will say why."""
    operands = [as_operand(source.name) for source in sources]
    # The driver's own commands spell out what the flags and the environment mean here, as for `-march=native`.
    driver = toolchain.run("clang", ["-###", *ACTION, *flags_for(sources[0].language, flags), *operands])
    jobs, _ = read_jobs(os.fsencode(driver.messages))
    if driver.status or [job[-1] for job in jobs] != operands:
        return {}
    commands = [split_output(job)[0] for job in jobs]
    digest_of_file = cache(_digest_of_file)
    return {
        source: _fingerprint(command, text, digest_of_file, has_debug_info="-g" in flags)
        for source, command, text in zip(sources, commands, _preprocess(toolchain, commands), strict=True)
        if text is not None
    }


def _preprocess(toolchain: Toolchain, commands: Sequence[list[str]]) -> list[bytes | None]:
    shared = _shared_arguments(commands[0])
    if all(_shared_arguments(command) == shared for command in commands):
        run = toolchain.run("clang", [*shared, "-E", "-o", "-", *(command[-1] for command in commands)])
        if len(commands) == 1:
            return [None if run.status else run.output]
        starts = [run.output.rfind(b"\n", 0, found.start()) + 1 for found in _SECOND_LINE.finditer(run.output)]
        # A source may hold that line itself, as in a raw string.
        if not run.status and len(starts) == len(commands):
            return [run.output[start:end] for start, end in pairwise([0, *starts[1:], len(run.output)])]
    return [text for command in commands for text in _preprocess(toolchain, [command])]


def _shared_arguments(command: list[str]) -> list[str]:
    at = command.index("-main-file-name")
    return [word for word in (*command[:at], *command[at + 2 : -1]) if word not in _NOT_FOR_PREPROCESSING]


def _fingerprint(
    command: list[str], text: bytes, digest_of_file: Callable[[bytes], bytes], *, has_debug_info: bool
) -> Fingerprint:
    spellings = dict.fromkeys(_ENTERED_FILE.findall(text))
    files = [os.fsencode(command[-1]), *(codecs.escape_decode(spelling)[0] for spelling in spellings)]
    meaning = [word for word in command if has_debug_info or not word.startswith(_ONLY_FOR_DEBUG_INFO)]
    return Fingerprint(digest(text, meaning), files, digest(*map(digest_of_file, files)))


def _digest_of_file(path: bytes) -> bytes:
    # `<built-in>` and the names in `#line` need not exist.
    if not os.path.isfile(path):
        return b""
    try:
        with open(path, "rb") as file:
            return digest(file.read())
    except OSError:
        return b""
