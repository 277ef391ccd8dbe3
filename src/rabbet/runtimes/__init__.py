"""Small C runtimes. They ship as source, and are compiled on demand, through the cache."""

import os

from rabbet import arch
from rabbet.system.errors import RabbetError
from rabbet.toolchain.spawning import Started
from rabbet.toolchain.tools import Toolchain

# They may run between a call and its callee, so they leave the vector registers alone and call nothing unasked.
_FLAGS = ("-O1", "-fPIC", "-ffreestanding", "-fno-stack-protector", "-mgeneral-regs-only", "-fcf-protection=none", "-w")

INCLUDE_DIRECTORY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")


def start_compiling(name: str, toolchain: Toolchain) -> Started:
    source = os.path.join(os.path.dirname(os.path.abspath(__file__)), f"{name}.c")
    flags = [*_FLAGS, "-fasynchronous-unwind-tables", "-iquote", arch.host().include_directory]
    return Started([*toolchain.command("clang"), *flags, "-c", source, "-o", "-"])


def output_of(started: Started, stdin: bytes = b"") -> bytes:
    status, output, messages = started.finish(stdin)
    if status:
        advice = "are the C library's headers installed?"
        raise RabbetError(f"cannot compile Rabbet's runtime; {advice}\n{messages.decode(errors='replace')}")
    return output


def compile_object(name: str, toolchain: Toolchain) -> bytes:
    with start_compiling(name, toolchain) as compiling:
        return output_of(compiling)


def compile_library(name: str, toolchain: Toolchain) -> bytes:
    """A shared library that names no other, and so depends on no file of this machine."""
    flags = ["-shared", "-Bsymbolic", "-znow", "--eh-frame-hdr", "/dev/stdin", "-o", "-"]
    compiling, linking = start_compiling(name, toolchain), Started([*toolchain.command("ld.lld"), *flags])
    with compiling, linking:
        return output_of(linking, output_of(compiling))
