"""Calls that code generation adds. They go by name, and so bind to a local of that name if the object has one."""

import re
from collections.abc import Iterable

_FLOAT_SUFFIXES = ("", "f", "l", "f128")
_OTHER_NAMES = {"minnum": ("fmin",), "maxnum": ("fmax",), "sin": ("sincos",), "cos": ("sincos",), "memset": ("bzero",)}
_FROM_INSTRUCTIONS = (
    r"fmod(f|l|f128)?|_Unwind_Resume|__(stack_chk_(fail|guard)|tls_get_addr|morestack|chkstk|aeabi_\w+|(atomic|sync)_\w+"
    r"|(u?div|u?mod|mulo?|ashl|ashr|lshr|add|sub|powi|cmp|eq|ne|[lg][te]|unord|extend|trunc|fix(uns)?|float(un)?)"
    r"([hbsdtx][if]){1,2}\d?)"
)


def made_for_intrinsics(names: Iterable[str]) -> dict[str, list[str]]:
    """For each library function, the intrinsics among `names` that may become calls to it."""
    calls: dict[str, list[str]] = {}
    for name in names:
        if name.startswith("llvm."):
            operation = name.removeprefix("llvm.").removeprefix("experimental.constrained.").partition(".")[0]
            for function in (operation, *_OTHER_NAMES.get(operation, ())):
                for suffix in _FLOAT_SUFFIXES:
                    calls.setdefault(function + suffix, []).append(name)
    return calls


def is_made_for_instructions(name: str) -> bool:
    """Whether any function might call it, as `frem` calls `fmod`."""
    return name.startswith(("_", "fmod")) and not name.startswith("_Z") and bool(re.fullmatch(_FROM_INSTRUCTIONS, name))
