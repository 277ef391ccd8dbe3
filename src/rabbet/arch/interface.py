"""What a processor architecture must supply. Compiling needs none of it: LLVM does that for any target."""

import importlib
import os
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

if TYPE_CHECKING:
    from rabbet.arch.machine_blocks import CountedPart, Listing, MappedBlock, Steps


class Stubs(Protocol):
    """The machine code through which the JIT reaches a function that may not be compiled yet. A module supplies it.

    A block of stubs starts with their home, which leads to the runtime and holds the server's address.
    """

    STUB_BYTES: int
    JUMP_BYTES: int
    """The size of the jump at a stub's start, which the runtime aims at the function's code."""
    HOME_RELOCATIONS: Sequence[tuple[int, int, int]]
    """Each offset, type and addend with which a linker completes a home's way to the runtime."""
    ROOM_FOR_A_JUMP: Mapping[str, str]
    """The attributes of a function without a stub, such that the runtime can send its callers elsewhere."""
    LAZY_FEATURES: str
    """Added to those of a function behind a stub, so that it calls nothing that only a static library has."""
    EAGER_ATTRIBUTES: Sequence[str]
    """A module whose attributes have any of these in their names keeps state that a first call would lose."""
    EAGER_TYPES: Sequence[str]
    """Likewise for a function whose type has any of these in its spelling."""
    TAKES_ENTRY_AS_ARGUMENT: bool
    """Whether `rabbet_enter` finds its target ahead of the arguments on the stack, or else in a thread-local."""

    def block(self, count: int, home_data: bytes, runtime: int | None = None) -> bytes:
        """Without the runtime's address, the home is left for a linker to complete."""

    def offset_of(self, number: int) -> int:
        """From the start of the block, and a multiple of 16. For the number of stubs, that is the block's size."""

    def number_at(self, offset: int) -> int: ...


class Profiling(Protocol):
    """What `--instrument`, `--profile` and perf's samples need to know of the instructions. A module supplies it."""

    LLC_FLAGS: Sequence[str]
    """For code whose blocks are to grow or move."""
    ASSEMBLER_FEATURES: str
    TIES_JUMP_TABLES: bool
    """Whether a jump through a table and all its targets must lie in the section of their function's entry."""
    PROTECTS_ONLY_PAGES: bool
    """Whether a read cannot fault in a page that has just been read."""
    LARGEST_ADDED_BLOCK: int
    """In bytes, of those that llc adds where a branch would not reach. -1 if it adds none."""

    def add_counters(
        self, part: "CountedPart", listing: "Listing", blocks: "Sequence[MappedBlock]"
    ) -> "list[Steps] | None":
        """Instrument one function, and return each block's steps. None leaves it uncounted, and unchanged."""

    def for_assembler(self, text: str) -> str:
        """llc's text, with whatever the assembler would misread in it put right."""

    def has_short_jump(self, inline_assembly: str) -> bool:
        """Whether it has a jump so short that its target must not move."""

    def call_distance(self, image: bytes, end: int) -> int | None:
        """For the call that ends at this offset, its target's distance from there. None unless it is direct."""


class Relocations(NamedTuple):
    """The psABI's numbers for some types of relocation."""

    absolute: int
    """A whole address."""
    relative: int
    """A distance of 32 bits."""
    jump_slot: int
    global_data: int
    """These two are the loader's: for a function that is only called, and for any other symbol."""
    calls: tuple[int, ...]
    """For a call, or a jump in its place."""


class Architecture(NamedTuple):
    """Each folder of `arch/` has one, as `ARCHITECTURE`. Every command loads this, so larger parts come on demand."""

    name: str
    title: str
    """Its name in messages."""
    vendor: str
    """In the triple of a Linux machine."""
    backend: str
    """LLVM's name for it."""
    baseline_processor: str
    march_prefix: str
    """How the names that clang takes for `-march` begin. Any other is a processor's, and goes with `-mcpu`."""
    elf_machine: int
    lld_emulations: tuple[str, ...]
    relocations: Relocations
    largest_page: int
    """In bytes, of any kernel."""
    long_double: str
    """Its type in IR."""
    assembler_reset: str
    """Directives that undo the modes which assembly text may set. Empty if there are none that do."""
    runtime_flags: tuple[str, ...]
    """clang's, for the C runtimes."""
    float_constraint: str
    """In inline assembly, for any register that holds a `float` or a `double`."""
    patchpoint_bytes: int
    """For twins: the room for the call that `arch_trace_patching.h` writes."""
    thread_address_space: int
    """For twins: LLVM's address space in which an address is an offset from the thread pointer, or else zero."""

    @property
    def triple(self) -> str:
        return f"{self.name}-{self.vendor}-linux-gnu"

    @property
    def include_directory(self) -> str:
        """Holds the `arch_*.h` that the C runtimes include."""
        return os.path.join(os.path.dirname(os.path.abspath(__file__)), self.name, "include")

    def load_stubs(self) -> Stubs:
        return cast(Stubs, self._load("stubs"))

    def load_profiling(self) -> Profiling:
        return cast(Profiling, self._load("profiling"))

    def load_library_calls(self) -> list[str]:
        """The names in LLVM's own table of the functions that code generation may call."""
        return str(self._load("_runtime_libcalls").NAMES).split()

    def _load(self, module: str) -> ModuleType:
        return importlib.import_module(f"{__package__}.{self.name}.{module}")
