"""The options that every process of one JIT shares."""

from typing import NamedTuple, Self

from rabbet.codegen.levels import Level
from rabbet.tasks.pool import usable_cpus
from rabbet.tasks.session import SessionOptions


class JitSettings(NamedTuple):
    """The options of `rabbet.JIT` or `rabbet run` that the server needs."""

    session: SessionOptions
    level: Level
    perf_map: bool
    tiers: bool = False
    """Whether functions are first compiled quickly."""

    @classmethod
    def of(cls, session: SessionOptions, level: Level, *, perf_map: bool, tiers: bool) -> Self:
        """The number of jobs is fixed here, so that a server takes no slots from `make -j`."""
        return cls(
            session._replace(jobs=session.jobs or usable_cpus(), may_fork=True),
            level,
            perf_map,
            tiers and bool(level.code_generation),
        )
