"""x86-64, by the System V psABI."""

import os

from rabbet.arch.interface import Architecture, Profiling, Relocations
from rabbet.arch.x86_64.stubs import R_X86_64_PC32, X86Stubs


def _load_profiling() -> Profiling:
    from rabbet.arch.x86_64 import profiling

    return profiling


ARCHITECTURE = Architecture(
    elf_machine=62,
    lld_emulation="elf_x86_64",
    relocations=Relocations(absolute=1, relative=R_X86_64_PC32, jump_slot=7),
    include_directory=os.path.join(os.path.dirname(os.path.abspath(__file__)), "include"),
    stubs=X86Stubs(),
    patchpoint_bytes=15,
    thread_address_space=257,  # %fs
    load_profiling=_load_profiling,
)
