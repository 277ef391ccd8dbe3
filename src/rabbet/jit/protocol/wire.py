"""The server's socket, and the first calls that pass over it. `runtimes/first_call.h` has the same layouts in C."""

import enum
import mmap
import os
import socket
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from rabbet.system.errors import warn
from rabbet.tasks.task import Outcome
from rabbet.tasks.workers import channel

REQUEST = struct.Struct("<16sQ2IQ")
"""What opens each connection: the password, the instance, the stub's offset, the `Want`, and the next table's size."""
CONVERSATION = 0
"""In the place of an instance: the connection stays open, and carries the pickled records of `requests.py`."""

GATE = 2**64 - 1
"""In the place of a home's instance: its stub leads to no server, but to the callback whose address is the password."""

LISTENER, LIFELINE = 3, 4
"""The descriptors that the server of a `rabbet.JIT` starts with. It ends when the lifeline, a pipe, is closed."""

_UNIX_FAMILY = b"\1\0"
_CHUNK = struct.Struct("<176x16s12Q2I")


HOOK = ".rabbet.hook"
"""The symbol of the constant through which quick code reaches the runtime."""


class Want(enum.IntEnum):
    """What the runtime asks for. Only the first two wait for a compiler."""

    ANY_CODE = 0
    OPTIMIZED = 1
    UPGRADE = 2
    """The function has become hot. This and the next two are answered with any optimized code that is ready."""
    NEWS = 3
    EXIT = 4
    """Plus the number of an exit: a frame has been in that loop for long."""


class Address(NamedTuple):
    """How to reach a server. Any process can find its socket, so each side proves itself with a secret."""

    name: bytes
    password: bytes
    countersign: bytes

    @classmethod
    def new(cls) -> Self:
        return cls(b"\0rabbet-" + os.urandom(7).hex().encode(), os.urandom(16), os.urandom(16))

    def home_data(self, instance: int) -> bytes:
        """The end of `struct home`, which a block of stubs starts with."""
        return _UNIX_FAMILY + self.name + REQUEST.pack(self.password, instance, 0, 0, 0) + self.countersign


class FirstCall(NamedTuple):
    """The runtime's request for the code behind a stub. The reply is a `Chunk`."""

    instance: int
    stub: int
    """The stub's offset in its block."""
    table: bytes
    """For `rabbet run`: the executable's table of addresses."""
    process: int
    want: int = Want.ANY_CODE


class Chunk(NamedTuple):
    """Linked code or data, for the runtime to map."""

    owner: int
    """The number by which it is unmapped."""
    pages: range
    content: bytes
    writable: range = range(0)
    frames: int = 0
    """The address of its `.eh_frame`."""
    debug_object: bytes = b""
    jumps: Sequence[tuple[int, int]] = ()
    """The offset of each stub that is now to jump into it, and the target."""
    hook: int = 0
    """For quick code: the address of `HOOK`."""
    exit: int = 0
    """For a continuation, which no stub is to jump into: the number of its exit."""
    is_pack: bool = False
    """It has many functions, and all their stubs are to jump into it, wherever they lead now."""

    @classmethod
    def of_error(cls, error: object) -> Self:
        return cls(0, range(0), str(error).encode("utf-8", "backslashreplace").replace(b"\0", b" ") + b"\0")

    def message(self, countersign: bytes = b"") -> bytes:
        tail = [*(struct.pack("<2Q", *jump) for jump in self.jumps), self.debug_object, self.content]
        places = (self.pages.start, len(self.pages), self.writable.start, len(self.writable), self.frames)
        size = _CHUNK.size + sum(map(len, tail))
        counts = (self.hook, len(self.jumps), len(self.debug_object), len(self.content), self.exit, self.is_pack)
        return b"".join([_CHUNK.pack(countersign, size, self.owner, mmap.PAGESIZE, *places, *counts), *tail])


def listen(address: Address) -> socket.socket:
    listener = new_socket()
    listener.bind(address.name)
    listener.listen(socket.SOMAXCONN)
    return listener


def new_socket() -> socket.socket:
    created = socket.socket(fileno=channel.above_standard_streams(socket.socket(socket.AF_UNIX).detach()))
    created.setblocking(True)  # Whatever default timeout the application has set.
    return created


def value_of(outcome: Outcome) -> Any:
    """Gives the warnings of a server's outcome in this process, and raises its error."""
    for message in outcome.warnings:
        warn(message)
    if outcome.error:
        raise outcome.error
    return outcome.value
