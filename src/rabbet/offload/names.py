"""Kernels' names, as a person would write them."""

import re

from rabbet.demangling import printable
from rabbet.offload.interfaces import OPENMP_KERNEL


def readable(name: str) -> str:
    if region := re.fullmatch(rf"{OPENMP_KERNEL}[0-9a-f]+_[0-9a-f]+_(.+)_l(\d+)(_\d+)?", name):
        return f"target region of {printable(region[1])} at line {region[2]}"
    return printable(name)
