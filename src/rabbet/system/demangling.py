"""Symbols' names, as a person would write them."""

import ctypes
import os
from contextlib import suppress
from functools import cache


@cache
def demangled(name: str) -> str:
    """By the C++ runtime, if there is one."""
    if name.startswith("_Z") and name.isascii():
        with suppress(OSError):
            runtime = ctypes.CDLL("libstdc++.so.6")
            demangle = runtime["__cxa_demangle"]
            demangle.restype = ctypes.c_void_p
            if text := demangle(name.encode(), None, None, None):
                name = os.fsdecode(ctypes.string_at(text))
                runtime.free(ctypes.c_void_p(text))
    return name


def printable(name: str) -> str:
    """Demangled. A name must not steer the terminal."""
    return demangled(name) if name.isprintable() else ascii(name)
