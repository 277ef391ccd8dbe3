"""What a processor architecture must supply. Compiling needs none of it: LLVM does that for any target."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from rabbet.arch.machine_blocks import CountedPart, Listing, MappedBlock, Steps


class Stubs(Protocol):
    """The machine code through which the JIT reaches a function that may not be compiled yet.

    A block of stubs starts with their home, which calls the runtime and holds the server's address.
    """

    stub_bytes: int
    jump_bytes: int
    """The size of the jump at a stub's start, which the runtime aims at the function's code."""
    home_relocation: tuple[int, int, int]
    """The offset, type and addend with which a linker completes a home's call of the runtime."""

    def block(self, count: int, home_data: bytes, runtime: int | None = None) -> bytes:
        """Without the runtime's address, the home is left for a linker to complete."""

    def offset_of(self, number: int) -> int:
        """From the start of the block. For the number of stubs, that is the block's size."""

    def number_at(self, offset: int) -> int: ...


class Profiling(Protocol):
    """What `--instrument`, `--profile` and perf's samples need to know of the instructions. A module supplies it."""

    ASSEMBLER_PROCESSOR: str
    """The one that clang assembles for, which decides how code is padded."""

    def add_counters(
        self, part: "CountedPart", listing: "Listing", blocks: "Sequence[MappedBlock]"
    ) -> "list[Steps] | None":
        """Instrument one function, and return each block's steps. None leaves it uncounted, and unchanged."""

    def has_short_jump(self, inline_assembly: str) -> bool:
        """Whether an `asm goto` has a jump so short that its target must not move."""

    def call_distance(self, image: bytes, end: int) -> int | None:
        """For the call that ends at this offset, its target's distance from there. None unless it is direct."""


class Relocations(NamedTuple):
    """The psABI's numbers for three types of relocation."""

    absolute: int
    """A whole address."""
    relative: int
    """A distance of 32 bits."""
    jump_slot: int
    """The loader's, for a function that is only called."""


class Architecture(NamedTuple):
    """Each folder of `arch/` has one, as `ARCHITECTURE`. What it leaves out, Rabbet refuses by name."""

    elf_machine: int
    lld_emulation: str
    """With this, Rabbet does the LTO of its links."""
    relocations: Relocations
    include_directory: str = ""
    """Holds the `arch_*.h` that the C runtimes include."""
    stubs: Stubs | None = None
    """For the JIT."""
    patchpoint_bytes: int = 0
    """For twins: the room for the call that `arch_trace_patching.h` writes."""
    thread_address_space: int = 0
    """For twins: LLVM's address space in which an address is an offset from the thread pointer."""
    load_profiling: Callable[[], Profiling] | None = None
    """For profiles, with `arch_counters.h`. It imports on demand, since the JIT loads `arch/` as it starts."""
