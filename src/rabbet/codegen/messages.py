"""Keeping what LLVM says from the user, as the messages of a tool that we run are."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rabbet.system.errors import RabbetWarning
from rabbet.tasks.workers.serving import take_standard_error


@contextmanager
def withheld_warnings() -> Iterator[list[str]]:
    """The list is filled at the end. Some warnings bypass LLVM's diagnostic handler, and are printed."""
    withheld: list[str] = []
    with warnings.catch_warnings(record=True, action="always", category=RabbetWarning) as caught:
        yield withheld
    withheld += (str(warning.message) for warning in caught)
    with suppress(OSError):  # Only a worker's can be read back.
        withheld += take_standard_error().splitlines()
