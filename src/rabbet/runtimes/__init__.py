"""Small C runtimes. They ship as source, and are compiled on demand, through the cache."""

import os

from rabbet.system.errors import RabbetError
from rabbet.toolchain.spawning import Started
from rabbet.toolchain.target import BuildTarget
from rabbet.toolchain.tools import Toolchain

# They may run between a call and its callee, so they leave the vector registers alone and call nothing unasked.
_FLAGS = ("-O1", "-fPIC", "-ffreestanding", "-fno-stack-protector", "-mgeneral-regs-only", "-w")

INCLUDE_DIRECTORY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")


def start_compiling(name: str, target: BuildTarget, toolchain: Toolchain) -> Started:
    source = os.path.join(os.path.dirname(os.path.abspath(__file__)), f"{name}.c")
    architecture = target.architecture_for("profiles and twins work")
    flags = [*target.clang_flags, *_FLAGS, *architecture.runtime_flags, "-fasynchronous-unwind-tables"]
    flags += ["-iquote", architecture.include_directory, f"-DLARGEST_PAGE={architecture.largest_page}"]
    return Started([*toolchain.command("clang"), *flags, "-c", source, "-o", "-"])


def output_of(started: Started, stdin: bytes = b"") -> bytes:
    status, output, messages = started.finish(stdin)
    if status:
        advice = "are the C library's headers installed?"
        raise RabbetError(f"cannot compile Rabbet's runtime; {advice}\n{messages.decode(errors='replace')}")
    return output


def compile_object(name: str, target: BuildTarget, toolchain: Toolchain) -> bytes:
    with start_compiling(name, target, toolchain) as compiling:
        return output_of(compiling)


def compile_library(name: str, toolchain: Toolchain) -> bytes:
    """A shared library that names no other, and so depends on no file of this machine."""
    flags = ["-shared", "-Bsymbolic", "-znow", "--eh-frame-hdr", "/dev/stdin", "-o", "-"]
    compiling, linking = (
        start_compiling(name, BuildTarget(), toolchain),
        Started([*toolchain.command("ld.lld"), *flags]),
    )
    with compiling, linking:
        return output_of(linking, output_of(compiling))
