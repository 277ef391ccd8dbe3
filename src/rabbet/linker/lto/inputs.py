"""LTO's inputs, once their symbols are resolved: by lld, or by rustc's rules."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

from rabbet.codegen.backend import Backend
from rabbet.llvm.hacks.linker_symbols import LinkerSymbols


class Verdicts(NamedTuple):
    """What a linker tells LTO about the symbols of one bitcode file (`SymbolResolution` in LLVM's `LTO.h`)."""

    prevailing: set[str]
    """The link takes their definitions from this file."""
    final: set[str]
    """Their definitions in this link, wherever those are, cannot be preempted."""
    visible: set[str]
    """Native code uses them, or the output exports them."""
    redefined: set[str]
    """By `--wrap` or `--defsym`."""


class LtoBackend(Backend, Protocol):
    def in_pipeline(self, pipeline: str) -> Self:
        """LLVM's name for it, without the level."""


class LtoInputs(NamedTuple):
    """The first four have an item for each file."""

    names: list[str]
    contents: list[bytes]
    verdicts: list[Verdicts]
    symbols: list[LinkerSymbols]
    backend: LtoBackend
    makes_library: bool
    collects_sections: bool
    are_crates: bool = False
    """Rust's crates mean the same with LTO and without, so nothing that a join would do to them has to be repeated."""
    has_known_order: bool = True
    """Otherwise rustc would put them in another order, and would spread the first over several modules."""
    optimized: Sequence[bool] = ()
    """Whether each was optimized when it was compiled, where its bitcode does not tell."""
    drops_debug_info: bool = False
    """The link would, so no part need carry it."""
