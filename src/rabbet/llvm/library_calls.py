"""Calls that code generation adds. They go by name, and so bind to a local of that name if the object has one."""

import re
from collections.abc import Container, Iterable
from functools import cache

from rabbet import arch
from rabbet.arch.interface import Architecture

_FLOAT_SUFFIXES = ("", "f", "l", "f128")
_OTHER_NAMES = {
    "minnum": ("fmin",),
    "maxnum": ("fmax",),
    "minimumnum": ("fminimum_num",),
    "maximumnum": ("fmaximum_num",),
    "sin": ("sincos",),
    "cos": ("sincos",),
    "sincos": ("sin", "cos"),
    "pow": ("cbrt", "sqrt"),
    "memset": ("bzero",),
    "clear_cache": ("__clear_cache",),
}
_FROM_INSTRUCTIONS = (
    r"fmod(f|l|f128)?|_Unwind_Resume|__(stack_chk_(fail|guard)|tls_get_addr|morestack|chkstk|(aeabi|atomic|sync)_\w+"
    r"|aarch64_(cas|swp|ld)\w+"
    r"|(u?div|u?mod|mulo?|ashl|ashr|lshr|add|sub|powi|cmp|eq|ne|[lg][te]|unord|extend|trunc|fix(uns)?|float(un)?)"
    r"([hbsdtx][if]){1,2}\d?)"
)
# LLVM's table has these for passes that run on other targets only.
_NEVER_CALLED = ("malloc", "calloc", "free")
# Its passes also call some by name: MergeICmps and ExpandMemCmp, a trap, and the external thunks of x86.
_BESIDE_THE_TABLE = ("memcmp", "bcmp", "bzero", "abort", "__x86_indirect_thunk_r11", "__x86_return_thunk")
# CodeGenPrepare turns `__NAME_chk` into `NAME` if the size is unknown: `FortifiedLibCallSimplifier::optimizeCall`.
_FORTIFIED = {"memccpy", "mempcpy", "snprintf", "sprintf", "stpcpy", "stpncpy", "strcat", "strcpy", "strlcat"}
_FORTIFIED |= {"strlcpy", "strlen", "strncat", "strncpy", "vsnprintf", "vsprintf"}
# The rest of what `BuildLibCalls.h` can emit.
_BY_THE_OPTIMIZER = {"calloc", "malloc", "fputc", "fputs", "fwrite", "putchar", "puts", "memchr", "memrchr"}
_BY_THE_OPTIMIZER |= {"__memcpy_chk", "strchr", "strdup", "strncmp", "wcslen"}

STACK_GUARD = "__stack_chk_guard"


@cache
def library_calls_here() -> frozenset[str]:
    """All that code generation for this machine may call, though the IR does not. No library has them all."""
    return _library_calls_on([known] if (known := arch.of(arch.HOST_TRIPLE)) else [])


@cache
def all_library_calls() -> tuple[str, ...]:
    return tuple(sorted(library_calls_here()))


@cache
def _library_calls_anywhere() -> frozenset[str]:
    return _library_calls_on(arch.supported())


def _library_calls_on(architectures: Iterable[Architecture]) -> frozenset[str]:
    tables = (architecture.load_library_calls() for architecture in architectures)
    return frozenset(_BESIDE_THE_TABLE).union(_FORTIFIED, *tables).difference(_NEVER_CALLED)


def may_come_to_call(library_call: str, *names_in_module: Container[str]) -> bool:
    """A function with a fortified form is called only by a module that names that form."""
    return library_call not in _FORTIFIED or any(f"__{library_call}_chk" in names for names in names_in_module)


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
    return name in _library_calls_anywhere() or name in _BY_THE_OPTIMIZER or is_made_for_instructions(name)
