"""The JIT's plain data: the outline of a module, which is all that is known of it before anything is compiled."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from rabbet.codegen.levels import Level
from rabbet.llvm.shapes import Shape, Signature

RESIDENT = 0
"""The part that is compiled before anything runs: the variables, and the functions that cannot wait behind a stub."""

ITSELF = ".rabbet.itself"
"""Ends the name by which a function refers to its own address, which is its stub's."""

_LINKERS_OWN = {
    *("atexit", "at_quick_exit", "pthread_atfork", "__stack_chk_fail_local", "__dso_handle", "__ehdr_start"),
    *("__cpu_model", "__cpu_features2", "__cpu_indicator_init", "_GLOBAL_OFFSET_TABLE_", "_DYNAMIC"),
}
SECTION_BOUNDS = ("__start_", "__stop_")


class Binding(enum.IntEnum):
    LOCAL = enum.auto()
    EQUIVALENT = enum.auto()
    """Weak, and promised to be as good as any other definition."""
    WEAK = enum.auto()
    COMMON = enum.auto()
    STRONG = enum.auto()

    @property
    def may_be_overridden(self) -> bool:
        return Binding.LOCAL < self < Binding.STRONG

    @property
    def rank(self) -> int:
        """The linker takes the first definition of the highest rank."""
        return max(self, Binding.WEAK)


class Definition(NamedTuple):
    part: int
    binding: Binding
    visibility: int
    stub: int | None
    """The number of its stub. An alias shares its aliasee's."""
    type: Shape | Signature | None = None
    size: int = 0
    alignment: int = 0
    is_function: bool = False
    is_thread_local: bool = False
    is_constant: bool = False
    is_in_comdat: bool = False
    is_ifunc: bool = False
    is_redirectable: bool = False
    """There is room at its address for a jump elsewhere."""


class Import(NamedTuple):
    is_weak: bool
    visibility: int = 0
    is_thread_local: bool = False
    type: Shape | Signature | None = None


class PartOutline(NamedTuple):
    content: list[str]
    """Its definitions, as the cutter calls them."""
    uses: list[str]
    user_count: int
    stubs: range
    shard: int | None
    """None if it is cut straight from the module."""
    operands: list[str] | None
    """For a function that can be borrowed rather than cut: all that it refers to, as the cutter calls them."""


class Outline(NamedTuple):
    """Unless it says otherwise, a name here is the one in object files."""

    parts: list[PartOutline]
    stubs: list[str]
    """The function behind each."""
    definitions: dict[str, Definition]
    imports: dict[str, Import]
    internals: frozenset[str]
    """The locals, as the user knows them."""
    constructors: list[str]
    has_structors: bool
    may_use: list[str]
    """By the resident part: what assembly text may name, and its own helpers, which may lose to another module's."""
    sections: frozenset[str]
    comdats: list[str]
    """Of the parts that wait."""
    needs_loader: bool
    """The resident part holds more than plain data, and so takes the system's linker and loader."""
    reads_files: bool
    kept_whole: str
    """Why the cutter has tied all of its symbols together."""
    plain_names: dict[str, str]
    """For each import that `.symver` gives a version: its name in the IR."""


class Intake(NamedTuple):
    """What is done to a module as it comes in."""

    joins_process: bool
    """It goes into a running process, as a unit of `rabbet.JIT`, and not into a program of its own."""
    expose: Sequence[str] = ()
    optimize: Level | None = None
    march: str | None = None
    processor: object = None
    """What `native` is here, for cache keys."""


class Instance(NamedTuple):
    """A place for a module in one process."""

    number: int
    stubs_owner: int
    """Its stubs may outlive it."""
    home: int


class Adaptation(NamedTuple):
    """What is done to a part before it is compiled."""

    far: Sequence[str]
    """Symbols that may be at any distance. If the part defines one, that definition has lost to another."""
    is_lazy: bool = False
    is_for_library: bool = False


def is_linkers_own(name: str) -> bool:
    """Whether only a static link can supply it: no shared library exports it, or each has its own."""
    return name in _LINKERS_OWN or name.startswith(SECTION_BOUNDS)


def object_name(name: str) -> str:
    return name.removeprefix("\1")
