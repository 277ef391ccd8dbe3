"""What a build reports."""

from collections.abc import Callable, Sequence

Progress = Callable[[int, int], object]
"""Called with the number of parts that are done, and the number known so far."""


class BuildResult:
    """What `rabbet.build` did."""

    def __init__(self, output: str, parts: int, recompiled: Sequence[tuple[str, ...]]) -> None:
        self.output = output
        self.parts = parts
        self.recompiled = tuple(recompiled)
        """For each part that was compiled, the symbols that it defines."""
        self.compiled = len(recompiled)
        self.cached = parts - self.compiled

    def __repr__(self) -> str:
        counts = f"parts={self.parts}, compiled={self.compiled}, cached={self.cached}"
        return f"BuildResult(output={self.output!r}, {counts})"
