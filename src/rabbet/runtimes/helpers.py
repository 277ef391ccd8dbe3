"""C helpers for loops that are too hot for Python. Like the runtimes, they ship as source and are compiled on demand.

A helper travels as the bytes of a shared library, so a task can take it to a machine that has no compiler.
"""

import ctypes
import os
from collections.abc import Sequence
from functools import cache

from rabbet.runtimes import output_of
from rabbet.system import PACKAGE_DIRECTORY
from rabbet.system.files import read_file
from rabbet.system.linux import memory_file
from rabbet.toolchain.rust import run_system_compiler
from rabbet.toolchain.spawning import Started
from rabbet.toolchain.tools import Toolchain


def compile_helper(sources: Sequence[str], toolchain: Toolchain) -> bytes:
    """`sources` are paths within the package."""
    paths = [os.path.join(PACKAGE_DIRECTORY, source) for source in sources]
    flags = ["-O1", "-fPIC", "-shared", "-nostdlib"]
    if toolchain.bundled_build:
        import tempfile

        with tempfile.TemporaryDirectory(prefix="rabbet-") as scratch:
            run_system_compiler([*flags, *paths, "-o", output := os.path.join(scratch, "helper.so")])
            return read_file(output)
    flags += [f"--ld-path={toolchain.tool('ld.lld')}", "-fuse-ld=lld"]
    with Started([*toolchain.command("clang"), *flags, *paths, "-o", "-"]) as compiling:
        return output_of(compiling)


@cache
def load_helper(library: bytes) -> ctypes.CDLL:
    # The descriptor stays open: the loader would take a later file of the same name for this one.
    descriptor = memory_file("rabbet-helper")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(library)
    return ctypes.CDLL(f"/proc/self/fd/{descriptor}")
