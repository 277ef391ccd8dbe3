"""What a build reports."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

Progress = Callable[[int, int], object]
"""Called with the number of parts that are done, and the number known so far."""

LARGE_BITCODE = 128 << 10
"""In bytes: about a second's work. Below that, cutting costs as much as it saves."""


class Fallback(NamedTuple):
    """Work that a stock tool did, or that was not cut, because Rabbet could not be sure of the same result."""

    subject: str
    reason: str


def link_notice(reason: str) -> str:
    return f"the linker has compiled all of the bitcode itself, without parts or cache: {reason}"


class BuildResult:
    """What `rabbet.build` did."""

    def __init__(
        self, output: str, parts: int, recompiled: Sequence[tuple[str, ...]], fallbacks: Sequence[Fallback] = ()
    ) -> None:
        self.output = output
        self.parts = parts
        self.recompiled = tuple(recompiled)
        """For each part that was compiled, the symbols that it defines."""
        self.compiled = len(recompiled)
        self.cached = parts - self.compiled
        self.fallbacks = tuple(fallbacks)

    def __repr__(self) -> str:
        counts = f"parts={self.parts}, compiled={self.compiled}, cached={self.cached}"
        return f"BuildResult(output={self.output!r}, {counts})"
