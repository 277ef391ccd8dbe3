"""Kernels' names, as a person would write them."""

import ctypes
import os
import re
from contextlib import suppress
from functools import cache

from rabbet.offload.interfaces import OPENMP_KERNEL


@cache
def readable(name: str) -> str:
    if region := re.fullmatch(rf"{OPENMP_KERNEL}[0-9a-f]+_[0-9a-f]+_(.+)_l(\d+)(_\d+)?", name):
        return f"target region of {readable(region[1])} at line {region[2]}"
    if name.startswith("_Z"):
        with suppress(OSError):
            runtime = ctypes.CDLL("libstdc++.so.6")
            demangle = runtime["__cxa_demangle"]
            demangle.restype = ctypes.c_void_p
            if text := demangle(os.fsencode(name), None, None, None):
                name = os.fsdecode(ctypes.string_at(text))
                runtime.free(ctypes.c_void_p(text))
    return name if name.isprintable() else ascii(name)
