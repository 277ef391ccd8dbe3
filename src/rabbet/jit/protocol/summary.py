"""The summary of a module: all that is known of it before any of it is compiled.

A module is cut into parts. Each function that can wait behind a stub for its first call is a lazy part. All else is the
module's one eager part.
"""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from rabbet.codegen.levels import Level
from rabbet.llvm.shapes import Shape, Signature

EAGER = 0
"""The number of the part that is compiled before anything runs: the variables, and the functions that cannot wait."""

ITSELF = ".rabbet.itself"
"""The suffix of the symbol through which a function takes its own address, so that it gets its stub's."""

_LINKERS_OWN = {
    *("atexit", "at_quick_exit", "pthread_atfork", "__stack_chk_fail_local", "__dso_handle", "__ehdr_start"),
    *("__cpu_model", "__cpu_features2", "__cpu_indicator_init", "_GLOBAL_OFFSET_TABLE_", "_DYNAMIC"),
}
SECTION_BOUNDS = ("__start_", "__stop_")


class Binding(enum.IntEnum):
    """A definition's linkage, as far as symbol resolution cares."""

    LOCAL = enum.auto()
    EQUIVALENT = enum.auto()
    """`linkonce_odr` or `weak_odr`: as good as any other definition of the name."""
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
    """A symbol that a module defines. The fields from `type` on are filled in only for a unit of `rabbet.JIT`."""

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


class Declaration(NamedTuple):
    """A symbol that a module uses and does not define."""

    is_weak: bool
    visibility: int = 0
    is_thread_local: bool = False
    type: Shape | Signature | None = None


class PartSummary(NamedTuple):
    """What one part defines and uses, and how a worker is to cut it out."""

    content: list[str]
    """Its definitions, by their names in the cut IR."""
    uses: list[str]
    user_count: int
    """How many parts use it."""
    stubs: range
    shard: int | None
    """The group of parts that it is cut from, or None if it comes straight from the module."""
    operands: list[str] | None
    """For a function whose body can be moved into a new module without a cut: the IR names of all that it uses."""


class ModuleSummary(NamedTuple):
    """A module's parts and symbols. Unless a field says otherwise, a name is spelled as in object files."""

    parts: list[PartSummary]
    stubs: list[str]
    """The function behind each stub."""
    definitions: dict[str, Definition]
    imports: dict[str, Declaration]
    internals: frozenset[str]
    """The symbols with local linkage, by their names in the user's IR."""
    constructors: list[str]
    has_structors: bool
    may_use: list[str]
    """What else the eager part may use: names in assembly text, and its weak libcalls, which others may override."""
    sections: frozenset[str]
    comdats: list[str]
    """Those of the lazy parts."""
    needs_loader: bool
    """The eager part is more than plain data, and so needs lld and the dynamic loader."""
    reads_files: bool
    """Its assembly includes files, which no cache key covers."""
    kept_whole: str
    """Why the cutter could not cut it, if that is so."""
    plain_names: dict[str, str]
    """For each import that `.symver` gives a version: its name in the IR."""
    escaping: frozenset[str] | None = None
    """For a small unit: the symbols whose addresses it may pass on."""
    is_native: bool = False
    """It is an object file."""


class ReadOptions(NamedTuple):
    """What is done to a module when it is read, before it is summarized."""

    is_unit: bool
    """It goes into a running process, as a unit of `rabbet.JIT`, and not into a program of its own."""
    expose: Sequence[str] = ()
    optimize: Level | None = None
    march: str | None = None
    processor: object = None
    """What `march` resolves to, so that `native` has another cache key on another machine."""


class Instance(NamedTuple):
    """One placement of a module in a process. A forked child that loads the module makes its own."""

    number: int
    stubs_owner: int
    """The number by which its stubs are released. It is not the instance's own, since they may outlive it."""
    home: int
    """The address of its block of stubs."""


class Adaptation(NamedTuple):
    """How a part's IR is changed before code generation, to fit where it will be linked."""

    far: Sequence[str]
    """Symbols that must not be `dso_local`. If the part defines one, that definition has been overridden."""
    is_lazy: bool = False
    is_for_library: bool = False
    is_final: bool = False
    """Its stubs will never lead to another definition, as they may in a `rabbet.JIT`."""


def is_linkers_own(name: str) -> bool:
    """Whether only a static link can supply it: no shared library exports it, or each has its own."""
    return name in _LINKERS_OWN or name.startswith(SECTION_BOUNDS)


def object_name(name: str) -> str:
    """An IR name as object files spell it. A leading 0x01 only tells LLVM not to mangle it."""
    return name.removeprefix("\1")
