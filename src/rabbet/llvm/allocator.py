"""Opening the tuned libLLVM so that it allocates with mimalloc. `toolchain/tuned_loader.c` says how."""

import os
from typing import Any

import _cffi_backend

from rabbet.llvm._capi import ffi
from rabbet.toolchain import tuned

# From `mi_option_t`. mimalloc also reads them from the environment, but tools and programs would inherit that.
_PURGE_DELAY, _ARENA_RESERVE, _ALLOW_HUGE_PAGES = 15, 23, 43
_OPTIONS = {
    _PURGE_DELAY: 100,  # Milliseconds until freed memory is given back. A second's worth adds to the peak.
    _ARENA_RESERVE: 64 << 10,  # In KiB. The usual gigabyte counts against `ulimit -d`.
    _ALLOW_HUGE_PAGES: 0,  # They cost each worker 20 MB, and gain next to nothing.
}


def open_with_mimalloc(directory: str) -> Any:
    """A handle for libLLVM's functions. Raises OSError."""
    path = os.path.join(directory, tuned.ALLOCATOR)
    allocator: Any = _cffi_backend.load_library(path, os.RTLD_NOW | os.RTLD_NODELETE)
    set_option = allocator.load_function(ffi.typeof("void(*)(int, long)"), "mi_option_set")
    for number, value in _OPTIONS.items():
        set_option(number, value)
    return ffi.dlopen(os.path.join(directory, tuned.LOADER), os.RTLD_LAZY | os.RTLD_DEEPBIND)
