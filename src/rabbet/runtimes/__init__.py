"""Small C runtimes. They ship as source, and are compiled on demand, through the cache."""

import os

from rabbet.errors import RabbetError
from rabbet.toolchain.tools import Toolchain, ToolRun

# They may run between a call and its callee, so they leave the vector registers alone and call nothing unasked.
_FLAGS = ("-O1", "-fPIC", "-ffreestanding", "-fno-stack-protector", "-mgeneral-regs-only", "-fcf-protection=none")


def compile_runtime(name: str, toolchain: Toolchain) -> bytes:
    source = os.path.join(os.path.dirname(os.path.abspath(__file__)), f"{name}.c")
    return _output_of(toolchain.run("clang", [*_FLAGS, "-fasynchronous-unwind-tables", "-c", source, "-o", "-"]))


def compile_library(name: str, toolchain: Toolchain) -> bytes:
    """A shared library that names no other, and so depends on no file of this machine."""
    flags = ["-shared", "-Bsymbolic", "-znow", "--eh-frame-hdr", "/dev/stdin", "-o", "-"]
    return _output_of(toolchain.run("ld.lld", flags, compile_runtime(name, toolchain)))


def _output_of(run: ToolRun) -> bytes:
    if run.status:
        raise RabbetError(f"cannot compile Rabbet's runtime; are the C library's headers installed?\n{run.messages}")
    return run.output
