"""How long a build waits for a Dask cluster. A task itself may take any time."""

from typing import NamedTuple


class Timeouts(NamedTuple):
    """In seconds."""

    connect: float = 4
    check_workers: float = 60
    without_workers: float | None = 30
    """Long enough for a worker that was killed to come back. None waits for ever."""
    silence: float = 30
    """Of the scheduler, or of a worker's heartbeat."""
    fetch: float = 40
    """For each attempt to fetch a result."""
