"""What a session has done: the counts behind progress, `BuildResult` and `--stats`."""

from typing import NamedTuple

from rabbet.tasks.timeline import Timeline


class Fallback(NamedTuple):
    """Work that a stock tool did, or that was not cut, because Rabbet could not be sure of the same result."""

    subject: str
    reason: str

    @classmethod
    def of_real_lines(cls, subject: str, cause: str) -> "Fallback":
        return cls(subject, f"an edit that moves lines recompiles more of it: {cause}")


class PartCounts:
    """How far the parts of one module have come."""

    def __init__(self) -> None:
        self.total = self.optimized = self.finished = 0
        self.recompiled: dict[int, tuple[str, ...]] = {}
        """The symbols of each part that the cache did not have, by the part's index."""


class Statistics:
    """The parts and the fallbacks of a build, and the times of its tasks."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.modules: list[PartCounts] = []
        self.fallbacks: list[Fallback] = []
        self.divided: list[tuple[str, int]] = []
        """Each giant function, with the number of its pieces."""
        self.joined_because = ""
        """Why LTO's inputs were joined into one module first, which makes an edit cost more."""

    def add_module(self) -> PartCounts:
        self.modules.append(PartCounts())
        return self.modules[-1]

    def start_over(self) -> None:
        """Forget the counts, which no longer describe the output. The time was spent all the same."""
        self.modules, self.fallbacks, self.divided = [], [], []

    def absorb(self, other: "Statistics") -> None:
        self.modules += other.modules
        self.fallbacks += other.fallbacks
        self.divided += other.divided
        self.joined_because = self.joined_because or other.joined_because
        self.timeline.spans += other.timeline.spans

    @property
    def parts(self) -> int:
        return sum(counts.total for counts in self.modules)

    @property
    def parts_done(self) -> int:
        """A part that is only optimized counts as half done."""
        return sum(max(counts.finished, (counts.optimized + counts.finished) // 2) for counts in self.modules)

    @property
    def recompiled(self) -> list[tuple[str, ...]]:
        return [names for counts in self.modules for _, names in sorted(counts.recompiled.items())]

    def report(self, **more: object) -> bytes:
        """The file of `--stats`. The fields in `more` come first, and replace ours of the same name."""
        import json

        recompiled = self.recompiled
        summary = {
            "parts": self.parts,
            "compiled": len(recompiled),
            "cached": self.parts - len(recompiled),
            **self.timeline.summary(),
            "recompiled": recompiled,
            "divided": [{"function": name, "pieces": count} for name, count in sorted(self.divided)],
            "fallbacks": [fallback._asdict() for fallback in dict.fromkeys(self.fallbacks)],
            **({"joined_because": self.joined_because} if self.joined_because else {}),
        }
        return json.dumps(more | summary | more, indent=2).encode() + b"\n"
