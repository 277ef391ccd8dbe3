"""Calls that code generation adds. They go by name, and so bind to a local of that name if the object has one."""

import itertools
import re
from collections.abc import Iterable
from functools import cache

_FLOAT_SUFFIXES = ("", "f", "l", "f128")
_OTHER_NAMES = {"minnum": ("fmin",), "maxnum": ("fmax",), "sin": ("sincos",), "cos": ("sincos",), "memset": ("bzero",)}
_FROM_INSTRUCTIONS = (
    r"fmod(f|l|f128)?|_Unwind_Resume|__(stack_chk_(fail|guard)|tls_get_addr|morestack|chkstk|aeabi_\w+|(atomic|sync)_\w+"
    r"|(u?div|u?mod|mulo?|ashl|ashr|lshr|add|sub|powi|cmp|eq|ne|[lg][te]|unord|extend|trunc|fix(uns)?|float(un)?)"
    r"([hbsdtx][if]){1,2}\d?)"
)
_MATHEMATICS = (
    "acos asin atan atan2 cbrt ceil copysign cos cosh exp exp10 exp2 floor fma fmax fmaximum fmaximum_num fmin "
    "fminimum fminimum_num fmod frexp ldexp llrint llround log log10 log2 lrint lround modf nearbyint pow remainder "
    "rint round roundeven sin sincos sinh sqrt tan tanh trunc"
)
_OTHERS = (
    "abort bcmp bzero memcmp memcpy memmove memset fegetenv fegetmode fesetenv fesetmode _Unwind_Resume "
    "__stack_chk_fail __clear_cache __ashlti3 __ashrti3 __lshrti3 __multi3 __divti3 __udivti3 __modti3 __umodti3 "
    "__divmodti4 __udivmodti4 __popcountdi2 __addtf3 __subtf3 __multf3 __divtf3 __eqtf2 __netf2 __getf2 __gttf2 "
    "__letf2 __lttf2 __unordtf2 __powisf2 __powidf2 __powixf2 __powitf2"
)
_ATOMICS = "load store exchange compare_exchange fetch_add fetch_sub fetch_and fetch_or fetch_xor fetch_nand"
_FLOAT_MODES = ("bf", "hf", "sf", "df", "xf", "tf")


@cache
def all_library_calls() -> tuple[str, ...]:
    """Whatever code for x86-64 Linux may come to call without the module's saying so. Not all of them exist."""
    integers = itertools.product(_FLOAT_MODES[1:], ("si", "di", "ti"))
    floats = itertools.combinations(_FLOAT_MODES, 2)
    return (
        *_OTHERS.split(),
        *(function + suffix for function in _MATHEMATICS.split() for suffix in _FLOAT_SUFFIXES),
        *(f"__atomic_{name}{size}" for name in _ATOMICS.split() for size in ("", "_16")),
        *(
            f"__{name}"
            for f, i in integers
            for name in (f"fix{f}{i}", f"fixuns{f}{i}", f"float{i}{f}", f"floatun{i}{f}")
        ),
        *(name for narrow, wide in floats for name in (f"__extend{narrow}{wide}2", f"__trunc{wide}{narrow}2")),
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


def may_be_added(name: str) -> bool:
    """Whether the optimizer or code generation might add a call of it to code that had none."""
    return name in _added_by_name() or is_made_for_instructions(name)


@cache
def _added_by_name() -> frozenset[str]:
    by_optimizer = (  # Those that LLVM's `BuildLibCalls.h` can emit.
        "calloc malloc fputc fputs fwrite putchar puts snprintf sprintf vsnprintf vsprintf memccpy memchr mempcpy "
        "memrchr __memcpy_chk stpcpy stpncpy strcat strchr strcpy strdup strlcat strlcpy strlen strncat strncmp "
        "strncpy wcslen"
    )
    return frozenset((*all_library_calls(), *by_optimizer.split(), "mcount", "__fentry__"))
