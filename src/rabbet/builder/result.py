"""What a build reports."""

from collections.abc import Sequence

from rabbet.tasks.statistics import Fallback, Statistics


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
        self.fallbacks = tuple(dict.fromkeys(fallbacks))

    def __repr__(self) -> str:
        counts = f"parts={self.parts}, compiled={self.compiled}, cached={self.cached}"
        return f"BuildResult(output={self.output!r}, {counts})"


def result_of(output: str, statistics: Statistics) -> BuildResult:
    return BuildResult(output, statistics.parts, statistics.recompiled, statistics.fallbacks)
