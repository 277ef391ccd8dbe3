"""A Rust toolchain as ours: the libLLVM that rustc loads, and the system's C compiler for the rest."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from rabbet.system.errors import HandOver
from rabbet.toolchain.spawning import Started
from rabbet.toolchain.tools import Toolchain
from rabbet.toolchain.version import RELEASES

_C_COMPILERS = ("cc", "gcc", "clang")


class Rustc(NamedTuple):
    """What a rustc says of itself."""

    host: str
    toolchain: Toolchain

    def run(self, tool: str, arguments: Sequence[str]) -> None:
        """One of those that rustup's toolchains come with."""
        path = os.path.join(self.toolchain.prefix, "lib", "rustlib", self.host, "bin", tool)
        if not os.access(path, os.X_OK):
            raise HandOver(f"this Rust has no {tool}")
        _run(path, arguments)


def ask_rustc(rustc: str) -> Rustc:
    """Raises HandOver if we cannot work with its LLVM."""
    with Started([rustc, "-vV"]) as describing, Started([rustc, "--print", "sysroot"]) as locating:
        (status, description, _), sysroot = describing.finish(), os.fsdecode(locating.finish()[1]).rstrip("\n")
    if status:
        raise HandOver  # cargo will say what is wrong with it.
    facts = dict(re.findall(r"(?m)^(.+?): (.*)", os.fsdecode(description)))
    name, llvm = f"rustc {facts.get('release', '')}", facts.get("LLVM version", "")
    if not (major := next((each for each in RELEASES if llvm.startswith(f"{each}.")), None)):
        needed = " or ".join(map(str, RELEASES))
        raise HandOver(f"{name} has {f'LLVM {llvm}' if llvm else 'no LLVM'}, and Rabbet needs LLVM {needed}")
    if not (library := _library_of(sysroot)):
        raise HandOver(f"{name} has no libLLVM that Rabbet can load")
    # Hashing a library without a build ID takes a tenth of a rebuild.
    build = f"{facts.get('commit-hash') or name} {os.path.basename(library)} {os.path.getsize(library)}"
    return Rustc(facts.get("host", ""), Toolchain(sysroot, library, major, bundled_build=build))


def run_system_compiler(arguments: Sequence[str]) -> None:
    paths = (os.path.join(directory, name) for name in _C_COMPILERS for directory in os.get_exec_path())
    if not (compiler := next((path for path in paths if os.access(path, os.X_OK)), None)):
        raise HandOver("there is no C compiler, which rustc needs too")
    _run(compiler, arguments)


def _run(tool: str, arguments: Sequence[str]) -> None:
    with Started([tool, *arguments]) as started:
        status, _, messages = started.finish()
    if status:
        first_line = os.fsdecode(messages).strip().partition("\n")[0]
        raise HandOver(f"{tool} has failed: {first_line}")


def _library_of(sysroot: str) -> str:
    """Ask the dynamic loader, as ldd does: a distribution's rustc has the system's."""
    rustc = os.path.join(sysroot, "bin", "rustc")
    if not os.access(rustc, os.X_OK):
        return ""
    with Started([rustc, "-V"], os.environ | {"LD_TRACE_LOADED_OBJECTS": "1"}) as listing:
        loaded = re.search(r"(?m)^\s*libLLVM\S* => (.+) \(0x\w+\)$", os.fsdecode(listing.finish()[1]))
    return os.path.realpath(loaded[1]) if loaded else ""
