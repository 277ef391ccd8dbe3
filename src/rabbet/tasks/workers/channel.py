"""Messages over a pipe between processes of the same Rabbet."""

import fcntl
import os
import pickle
from contextlib import suppress
from typing import Any

# With an explicit buffer size, `open` skips a system call that asks whether the file is a terminal.
_BUFFER_BYTES = 1 << 14


def send(descriptor: int, message: object) -> None:
    # Pickling into a file writes large bytes straight through, without another copy.
    with open(descriptor, "wb", _BUFFER_BYTES, closefd=False) as pipe:
        pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)


def receive(descriptor: int) -> Any:
    """The one message in flight, or EOFError if the sender died first."""
    with open(descriptor, "rb", _BUFFER_BYTES, closefd=False) as pipe:
        try:
            return pickle.load(pipe)
        except pickle.UnpicklingError:
            raise EOFError from None


def new_pipe() -> tuple[int, int]:
    reader, writer = map(above_standard_streams, os.pipe())
    with suppress(OSError):  # The default size only means more context switches.
        fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 1 << 20)
    return reader, writer


def above_standard_streams(descriptor: int) -> int:
    """Renumber a descriptor out of the range that a worker's own are put in."""
    moved: int = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 10)
    os.close(descriptor)
    return moved
