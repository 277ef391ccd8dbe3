"""How much of a profile still fits a program, and the warning that says so."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, Self

from rabbet.layout.stale.graph import Fit
from rabbet.system.demangling import printable


class Staleness(NamedTuple):
    """Of one kind of counts."""

    fit: Fit
    changed: list[str]
    """The functions that have run, and have changed or are gone since. The hottest comes first."""
    have_run: int

    @classmethod
    def of(cls, functions: Sequence[tuple[str, int, Fit | None]]) -> Self:
        """For each function that has run: its name, its weight, and its fit unless it is unchanged."""
        total = reduce(Fit.plus, (fit or Fit(matched=weight) for _, weight, fit in functions), Fit())
        return cls(total, [name for name, _, fit in sorted(functions, key=lambda f: -f[1]) if fit], len(functions))


def stale_warning(optimizers: Staleness | None, layouts: Staleness) -> str:
    """The optimizer's functions are nearer to the source: an edit of one may change the machine code of many."""
    first = optimizers if optimizers and optimizers.changed else layouts
    example = printable(first.changed[0].rpartition(";")[2])
    shares = [
        f"  for the {kind}: {each.fit}" for kind, each in (("optimizer", optimizers), ("layout", layouts)) if each
    ]
    head = (
        f"the profile is stale for {len(first.changed)} of the {first.have_run} functions that ran, such as '{example}'"
    )
    return "\n".join([f"{head}; its counts are", *shares])
