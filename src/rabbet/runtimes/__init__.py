"""Small C runtimes. They ship as source, and are compiled on demand, through the cache."""

import os

from rabbet.system.errors import RabbetError
from rabbet.toolchain.spawning import Started
from rabbet.toolchain.target import BuildTarget
from rabbet.toolchain.tools import Toolchain

# They may run between a call and its callee, so they leave the vector registers alone and call nothing unasked.
_FLAGS = ("-O1", "-fPIC", "-ffreestanding", "-fno-stack-protector", "-w")
_WITHOUT_VECTORS = "-mgeneral-regs-only"
# This one is called from Python, and passes floating-point numbers on.
_CALLS = "calls"

INCLUDE_DIRECTORY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")


def source_path(name: str) -> str:
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), f"{name}.c")


def start_compiling(name: str, target: BuildTarget, toolchain: Toolchain) -> Started:
    architecture = target.architecture_for("profiles and twins work")
    flags = [*target.clang_flags, *_FLAGS, *architecture.runtime_flags, "-fasynchronous-unwind-tables"]
    flags += [] if name == _CALLS else [_WITHOUT_VECTORS]
    flags += ["-iquote", architecture.include_directory, f"-DLARGEST_PAGE={architecture.largest_page}"]
    return Started([*toolchain.command("clang"), *flags, "-c", source_path(name), "-o", "-"])


def output_of(started: Started, stdin: bytes = b"") -> bytes:
    status, output, messages = started.finish(stdin)
    if status:
        advice = f"clang was ended by signal {-status}" if status < 0 else "are the C library's headers installed?"
        raise RabbetError(f"cannot compile Rabbet's runtime; {advice}\n{messages.decode(errors='replace')}")
    return output


def compile_object(name: str, target: BuildTarget, toolchain: Toolchain) -> bytes:
    with start_compiling(name, target, toolchain) as compiling:
        return output_of(compiling)


def compile_library(name: str, toolchain: Toolchain) -> bytes:
    """With `calls.c`, as a shared library that names no other, and so depends on no file of this machine."""
    import tempfile

    main, calls = (start_compiling(each, BuildTarget(), toolchain) for each in (name, _CALLS))
    with main, calls, tempfile.NamedTemporaryFile(prefix="rabbet-", buffering=0) as file:
        file.write(output_of(calls))
        flags = ["-shared", "-Bsymbolic", "-znow", "--eh-frame-hdr", "/dev/stdin", file.name, "-o", "-"]
        with Started([*toolchain.command("ld.lld"), *flags]) as linking:
            return output_of(linking, output_of(main))


def compile_shared(name: str, toolchain: Toolchain) -> bytes:
    """As a shared library for this machine, which uses its C library."""
    import tempfile

    with tempfile.NamedTemporaryFile(prefix="rabbet-", suffix=".o", buffering=0) as file:
        file.write(compile_object(name, BuildTarget(), toolchain))
        flags = ["-shared", f"--ld-path={toolchain.tool('ld.lld')}", "-fuse-ld=lld", "-Wl,-Bsymbolic,-znow"]
        with Started([*toolchain.command("clang"), *flags, file.name, "-o", "-"]) as linking:
            return output_of(linking)
