"""The tools that Rabbet is compared with, for a toolchain that has only some. An older one must be given no IR."""

import pytest

from programs import tool
from rabbet.inputs.origins import triple_of
from rabbet.inputs.sources import open_any_input
from rabbet.toolchain.discovery import find_toolchain

_AS_IS = ("-w", "-nogpulib", "-Xclang", "-disable-llvm-passes")
# For each tool that reads IR: what has clang do the same, and the flags of the tool that need no translating.
_BY_CLANG = {
    "llvm-as": ((*_AS_IS, "-c", "-emit-llvm"), ()),
    "llvm-dis": ((*_AS_IS, "-S", "-emit-llvm", "-fno-discard-value-names"), ()),
    "opt": (("-w", "-c", "-emit-llvm"), ("-O2",)),
    "llc": ((*_AS_IS, "-c", "-fPIC"), ("-O2", "-relocation-model=pic", "-filetype=obj")),
    "llvm-link": None,
    "llvm-split": None,
    "llvm-bcanalyzer": None,
    "lli": None,
}


def needs_own(name):
    """Skip a test where this tool is not of the toolchain's own version."""
    toolchain = find_toolchain()
    return pytest.mark.skipif(not toolchain.has(name), reason=f"this LLVM {toolchain.major} has no {name}")


needs_lld = needs_own("ld.lld")


def with_lld(*values):
    """A variant of a test that gives bitcode to lld."""
    return pytest.param(*values, marks=needs_lld)


def command_for(name, arguments, stdin=None):
    """Skips the test if neither the tool nor clang can do this."""
    toolchain, words = find_toolchain(), list(map(str, arguments))
    if name not in _BY_CLANG or toolchain.has(name):
        return [*tool(name), *arguments]
    action, known = _BY_CLANG[name] or (None, ())
    flags = [word for word in words if word.startswith("-") and word not in ("-", "-o")]
    if not action or set(flags) != set(known):
        pytest.skip(f"this LLVM {toolchain.major} has no {name}")
    output = words[words.index("-o") + 1] if "-o" in words else "-"
    source = next((word for word in words if word not in (*flags, "-o", output)), "-")
    triple = stdin != b"" and triple_of(open_any_input(stdin if source == "-" else source))
    action = [word for word in action if word != "-fPIC" or "windows" not in (triple or "")]
    target, level = [f"--target={triple}"] if triple else [], ["-O2"] if "-O2" in flags else []
    return [*tool("clang"), *target, *action, *level, "-xir", source, "-o", output]
