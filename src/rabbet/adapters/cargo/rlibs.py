"""Rust's libraries: archives of a crate's metadata, its modules, and the native objects that it bundles."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from rabbet.inputs.sources import NamedModule
from rabbet.llvm.hacks import bitstream
from rabbet.llvm.hacks.linker_symbols import read_linker_symbols
from rabbet.system import archives, elf
from rabbet.system.errors import HandOver
from rabbet.system.relocatable import Relocatable

MODULE_ENDING = ".rcgu.o"

# Code generation calls these, so they take no part in LTO.
BUILTINS = "compiler_builtins-"
_METADATA = ("lib.rmeta", "lib.rmeta-link")


class Crates(NamedTuple):
    """What LTO is given."""

    own: list[NamedModule]
    """The last crate's modules, which have not been optimized."""
    libraries: list[NamedModule]
    exports: set[str]
    """What rustc asks of the linker by name."""
    redefined: set[str]
    """Every word that the linker's `--wrap` or `--defsym` may mean."""


class Rlib(NamedTuple):
    """What of a library goes to LTO, and what to the linker."""

    modules: list[NamedModule]
    native: list[archives.Member]


def takes_part_in_lto(path: str) -> bool:
    name = os.path.basename(path)
    return name.endswith(".rlib") and not name.removeprefix("lib").startswith(BUILTINS)


def read_rlib(path: str) -> Rlib:
    own, found = os.path.basename(path).removeprefix("lib").removesuffix(".rlib") + ".", Rlib([], [])
    for member in archives.read_members(path):
        if not member.name.endswith(MODULE_ENDING):
            found.native.extend([member] * (member.name not in _METADATA))
        elif member.name.startswith(own):
            found.modules.append(module_in(member))
        else:
            raise HandOver(f"{os.path.basename(path)} bundles another library that was written in Rust")
    return found


def indexed_archive(members: Sequence[archives.Member]) -> bytes:
    return archives.pack(members, [_definitions(member.content) for member in members])


def _definitions(content: bytes) -> list[bytes]:
    if content.startswith(elf.MAGIC):
        return [name for name, is_defined in Relocatable(content).global_names() if is_defined]
    table = read_linker_symbols(content) if bitstream.is_bitcode(content) else None
    return list(map(os.fsencode, table.definitions())) if table else []


def module_in(member: archives.Member) -> NamedModule:
    """An object is bitcode, or else machine code with its bitcode in a section."""
    name, content = member.name.removesuffix(MODULE_ENDING), member.content
    if not bitstream.is_bitcode(content):
        content = content[elf.find_section(content, ".llvmbc") or slice(0)]
    if not content:
        raise HandOver(f"{name} has no bitcode")
    return NamedModule(name, content)
