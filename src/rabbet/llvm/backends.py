"""Switching on LLVM's backends, only when needed: each costs start-up time and memory."""

from functools import cache

from rabbet.llvm.library import lib
from rabbet.toolchain import version


def enable_backend(triple: str) -> None:
    for backend in ("X86",) if triple.startswith("x86_64") else version.BACKENDS:
        _initialize(backend)


@cache
def _initialize(backend: str) -> None:
    for component in version.BACKEND_COMPONENTS:
        # A build of LLVM may leave out any backend.
        if initializer := getattr(lib, f"LLVMInitialize{backend}{component}", None):
            initializer()
