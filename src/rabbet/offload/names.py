"""Kernels' names, as a person would write them."""

import re

from rabbet.offload.interfaces import OPENMP_KERNEL
from rabbet.system.demangling import printable


def readable(name: str) -> str:
    if region := re.fullmatch(rf"{OPENMP_KERNEL}[0-9a-f]+_[0-9a-f]+_(.+)_l(\d+)(_\d+)?", name):
        return f"target region of {printable(region[1])} at line {region[2]}"
    return printable(name)
