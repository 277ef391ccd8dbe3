"""Descriptors that a JIT holds in someone else's process."""

import os
from contextlib import suppress


class Descriptor:
    """The application may close it, as a daemon closes all, and its number may then come to mean another file."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._file: os.stat_result | None = os.fstat(number)

    @property
    def is_open(self) -> bool:
        try:
            return self._file is not None and os.path.samestat(self._file, os.fstat(self.number))
        except OSError:
            return False

    def close(self) -> None:
        was_open, self._file = self.is_open, None
        if was_open:
            with suppress(OSError):  # Linux frees the number whatever it reports.
                os.close(self.number)
