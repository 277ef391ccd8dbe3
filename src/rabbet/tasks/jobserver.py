"""Sharing the slots of `make -j`, or of cargo.

A jobserver is a pipe that holds one byte for each free slot. A command has one slot of its own, reads a byte for each
further process that it keeps busy, and writes the byte back when it is done.
"""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from rabbet.tasks.workers.channel import above_standard_streams

# In the order of the `jobserver` crate, so that we count against the same slots as rustc.
_VARIABLES = ("CARGO_MAKEFLAGS", "MAKEFLAGS")
_OWNERS = ("make", "cargo")
_ADDRESS = r"(?:^| )--jobserver-(?:auth|fds)=(?:fifo:((?:\\.|\S)+)|(-?\d+),(-?\d+))"


class Jobserver:
    """Our end of the pipe, and the slots that we have taken from it."""

    def __init__(self, descriptor: int | None) -> None:
        self.descriptor = descriptor
        """Readable when a slot may be free. None if there will never be one."""
        self._tokens = bytearray()

    @classmethod
    def from_environment(cls) -> Self | None:
        """None if neither make nor cargo sets a limit."""
        is_limited = False
        for variable in _VARIABLES:
            flags = os.environ.get(variable, "").partition(" -- ")[0]
            addresses = re.findall(_ADDRESS, flags) if flags else []
            if addresses and (descriptor := _open_pipe(*addresses[-1])) is not None:
                return cls(descriptor)
            is_limited = is_limited or bool(addresses) or "-j1" in flags.split()
        return cls(None) if is_limited else None

    def hold(self, wanted: int) -> int:
        """Take slots or give them back, without waiting. Returns how many we have, our own among them."""
        extra = max(wanted - 1, 0)
        if self.descriptor is not None and extra > len(self._tokens):
            with suppress(BlockingIOError):
                self._tokens += os.read(self.descriptor, extra - len(self._tokens))
        elif self.descriptor is not None and extra < len(self._tokens):
            os.write(self.descriptor, self._tokens[extra:])
            del self._tokens[extra:]
        return len(self._tokens) + 1

    def close(self) -> None:
        self.hold(0)
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None


def _open_pipe(fifo: str, reader: str, writer: str) -> int | None:
    for path in [re.sub(r"\\(.)", r"\1", fifo)] if fifo else _pipe_paths(int(reader), int(writer)):
        with suppress(OSError):
            if stat.S_ISFIFO(os.stat(path).st_mode):
                # Opened anew, since other processes share the inherited descriptor's blocking mode.
                return above_standard_streams(os.open(path, os.O_RDWR | os.O_NONBLOCK))
    return None


def _pipe_paths(reader: int, writer: int) -> Iterator[str]:
    """Make before 4.4 closes the pipe for most recipes, and rustc may for its linker. Its owner still has it open."""
    with suppress(OSError):
        # A pipe that this program made for itself may have the same numbers, but would not be inheritable.
        if os.get_inheritable(reader) and os.path.sameopenfile(reader, writer):
            yield f"/proc/self/fd/{reader}"
    process = os.getppid()
    with suppress(OSError):
        while process:
            with open(f"/proc/{process}/stat", errors="replace") as file:
                head, _, fields = file.read().rpartition(")")
            ends = [f"/proc/{process}/fd/{number}" for number in (reader, writer)]
            if head.endswith(_OWNERS) and all(map(os.path.exists, ends)) and os.path.samefile(*ends):
                yield ends[0]
            process = int(fields.split()[1])
