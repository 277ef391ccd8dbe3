"""The training command's times with each build, and what can be concluded from them. Plain data.

The builds take turns, so a round's ratio is free of the machine's slow spells. Looking at the result after each round
would sooner or later find a difference in noise. So there are five looks, each at 99%, which makes 95% in all.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

# For each number of rounds at which we look: the 99.5th percentile of Student's t.
LOOKS = {3: 9.925, 5: 4.604, 10: 3.250, 20: 2.861, 40: 2.708}
_TOO_SMALL_TO_MATTER = 0.005


class Change(NamedTuple):
    """In time, as a share of the time before, with its confidence interval."""

    estimate: float
    low: float
    high: float

    @classmethod
    def between(cls, before: Sequence[float], after: Sequence[float]) -> Self:
        ratios = [math.log(later / earlier) for earlier, later in zip(before, after, strict=True)]
        mean, factors = statistics.fmean(ratios), [factor for look, factor in LOOKS.items() if look <= len(ratios)]
        if not factors:
            return cls(math.expm1(mean), -1, math.inf)
        margin = factors[-1] * statistics.stdev(ratios) / math.sqrt(len(ratios))
        return cls(*map(math.expm1, (mean, mean - margin, mean + margin)))

    @property
    def is_significant(self) -> bool:
        return self.high < 0 or self.low > 0

    @property
    def is_settled(self) -> bool:
        """Whether more rounds would add little."""
        return (self.high - self.low) / 2 <= max(abs(self.estimate) / 2, _TOO_SMALL_TO_MATTER)

    def __str__(self) -> str:
        if math.isinf(self.high):
            return "too few runs to tell"
        interval = f"{self.low:+.1%} to {self.high:+.1%}"
        return f"{self.estimate:+.1%} ({interval})" if self.is_significant else f"not significant ({interval})"


class Times(NamedTuple):
    """Seconds, round by round."""

    plain: list[float]
    optimized: list[float]
    """With the optimizer's counts and the compiler's layout. Empty if the program was only laid out."""
    tuned: list[float]

    @classmethod
    def from_json(cls, found: dict[str, Any]) -> Self:
        times = cls(*([float(each) for each in found[name]] for name in cls._fields))
        is_whole = (
            times.plain and len(times.tuned) == len(times.plain) and len(times.optimized) in (0, len(times.plain))
        )
        if not is_whole or not all(1e-9 < each < 1e9 for column in times for each in column):
            raise ValueError
        return times

    @property
    def change(self) -> Change:
        return Change.between(self.plain, self.tuned)

    @property
    def medians(self) -> tuple[float, float]:
        return statistics.median(self.plain), statistics.median(self.tuned)

    def rows(self) -> list[tuple[str, str, str]]:
        """For each build its median time, and for each step its change."""
        steps = [("with PGO", self.plain, self.optimized), ("and then the layout", self.optimized, self.tuned)]
        steps = [*(steps if self.optimized else ()), ("tuned, in all", self.plain, self.tuned)]
        rounds = f"{len(self.plain)} run{'s' * (len(self.plain) > 1)}"
        return [
            (f"training command, {rounds} each", "seconds", "change (95% confidence)"),
            ("plain build", f"{statistics.median(self.plain):.3f}", ""),
            *((name, f"{statistics.median(new):.3f}", str(Change.between(old, new))) for name, old, new in steps),
        ]
