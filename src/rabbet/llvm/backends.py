"""Switching on LLVM's backends, only when needed: each costs start-up time and memory."""

from contextlib import suppress
from functools import cache

from rabbet.llvm.library import ffi, lib
from rabbet.toolchain import version


def enable_backend(triple: str) -> None:
    for backend in ("X86",) if triple.startswith("x86_64") else version.BACKENDS:
        _initialize(backend)


@cache
def _initialize(backend: str) -> None:
    for component in version.BACKEND_COMPONENTS:
        with suppress(ffi.error):  # A build of LLVM may leave out any backend.
            getattr(lib, f"LLVMInitialize{backend}{component}")()
