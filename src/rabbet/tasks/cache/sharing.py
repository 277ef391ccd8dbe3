"""The shared cache, seen from a command: a directory or a bucket behind the local cache.

All traffic goes through another process, the courier (`courier.py`). So look-ups run side by side although a command
has no threads, and a store that hangs, as a network file system can, is left behind by killing that process.
"""

import os
import re
import signal
import struct
import sys
from contextlib import suppress
from typing import NamedTuple, Self

from rabbet.system import PACKAGE_DIRECTORY
from rabbet.system.errors import RabbetError
from rabbet.tasks.flows import Promise
from rabbet.tasks.task import Outcome
from rabbet.tasks.workers import channel

LOCATION, MODE = "RABBET_SHARED_CACHE", "RABBET_SHARED_CACHE_MODE"
S3 = "s3://"

GET, PUT, FINISH = b"g", b"p", b"f"
"""Requests."""
FOUND, MISSING, STORED, READ_ONLY, FAILED = b"y", b"n", b"s", b"r", b"x"
"""Replies. The last two give the reason why nothing more is written, or read either."""
HEADER = struct.Struct("<c32sQ")
"""Of either: the kind, the key, and the size of what follows."""

_COURIER = "import sys; sys.path += sys.argv[3:]; import rabbet.tasks.cache.courier as c; c.serve(*sys.argv[1:3])"


class SharedPlace(NamedTuple):
    """Where the shared cache is, and whether we add to it."""

    location: str
    writes: bool

    @classmethod
    def from_environment(cls) -> Self | None:
        location, mode = os.environ.get(LOCATION, ""), os.environ.get(MODE, "").strip().lower() or "write"
        if not location:
            return None
        if mode not in ("read", "write"):
            raise RabbetError(f"{MODE} must be `read` or `write`")
        if not re.match(r"(?i)\s*([\w+.-]+://|s3:)", location):
            return cls(os.path.abspath(os.path.expanduser(location)), mode == "write")
        # The value is not repeated, since a password may be in it.
        if not re.fullmatch(rf"{S3}[\w.-]+(/[^@?#]*)?", location := location.strip()):
            raise RabbetError(
                f"{LOCATION} must be a directory or s3://BUCKET/PREFIX; the server goes into AWS_ENDPOINT_URL, "
                "and the credentials into AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
        return cls(location.rstrip("/"), mode == "write")


class SharedCache:
    """Sealed entries by their keys. It never raises: after a failure, and one warning, everything is a miss."""

    def __init__(self, place: SharedPlace) -> None:
        self.place = place
        self.is_readable, self.is_writable = True, place.writes
        self.stored: list[bytes] = []
        """The keys of what is known to be there."""
        self.warnings: list[str] = []
        """What the user has yet to be told. The caller empties both."""
        self._awaited: dict[bytes, Promise[bytes]] = {}
        self._has_warned = False
        self._pid = self._requests = self._replies = self._uploads = 0

    @property
    def is_awaited(self) -> bool:
        return bool(self._awaited)

    @property
    def descriptor(self) -> int | None:
        """Call `collect` when it is readable."""
        return self._replies if self._pid else None

    def get(self, key: bytes) -> Promise[bytes]:
        """Empty for a miss."""
        if not self.is_readable:
            return Promise.of(b"")
        if key not in self._awaited:
            self._awaited[key] = Promise()
            self._send(GET, key)
        return self._awaited.get(key) or Promise.of(b"")

    def put(self, key: bytes, sealed: bytes) -> None:
        if self.is_writable:
            self._uploads += 1
            self._send(PUT, key, sealed)

    def collect(self) -> None:
        """Wait for one reply, and act on it."""
        try:
            kind, key, content = read_message(self._replies)
        except EOFError:
            kind, key, content = FAILED, b"", b"its client has died"
        if kind in (FOUND, MISSING):
            if promise := self._awaited.pop(key, None):
                promise.settle(Outcome(content, None, []))
        elif kind == STORED:
            self._uploads -= 1
            self.stored.append(key)
        elif kind == READ_ONLY:
            self.is_writable = False
            self._warn(f"cannot write to the shared cache '{self.place.location}': {content.decode()}")
        else:
            self._fail(content.decode())

    def close(self, *, finishes_uploads: bool = True) -> None:
        self._awaited.clear()
        if finishes_uploads and self.is_writable and self._uploads:
            self._send(FINISH, b"")
            while self.is_writable and self._uploads:
                self.collect()
        self._stop_courier()

    def _send(self, kind: bytes, key: bytes, content: bytes = b"") -> None:
        try:
            if not self._pid:
                self._start_courier()
        except OSError as error:
            self._fail(f"its client does not start: {error.strerror}")
            return
        with suppress(BrokenPipeError):  # `collect` finds out.
            write_message(self._requests, kind, key, content)

    def _start_courier(self) -> None:
        (their_requests, self._requests), (self._replies, their_replies) = channel.new_pipe(), channel.new_pipe()
        # The S3 client is wherever the caller would find it.
        path = [*filter(os.path.isabs, sys.path), os.path.dirname(PACKAGE_DIRECTORY)]
        command = [sys.executable, "-I", "-S", "-c", _COURIER, self.place.location, "w" * self.place.writes, *path]
        streams = [(os.POSIX_SPAWN_DUP2, their_requests, 0), (os.POSIX_SPAWN_DUP2, their_replies, 1)]
        # A library's own messages may quote a request, with its credentials.
        silence = (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)
        try:
            self._pid = os.posix_spawn(command[0], command, os.environ, file_actions=[*streams, silence], setpgroup=0)
        finally:
            for descriptor in (their_requests, their_replies, *([] if self._pid else [self._requests, self._replies])):
                os.close(descriptor)

    def _stop_courier(self) -> None:
        pid, self._pid, self._uploads = self._pid, 0, 0
        if pid:
            os.close(self._requests)
            os.close(self._replies)
            with suppress(ProcessLookupError, ChildProcessError):
                os.killpg(pid, signal.SIGKILL)
                # A process that waits for a dead file server may not even die.
                os.waitpid(pid, 0 if self.place.location.startswith(S3) or self.is_readable else os.WNOHANG)

    def _fail(self, reason: str) -> None:
        self.is_readable = self.is_writable = False
        self._stop_courier()
        self._warn(f"cannot use the shared cache '{self.place.location}': {reason}")
        while self._awaited:
            self._awaited.pop(next(iter(self._awaited))).settle(Outcome(b"", None, []))

    def _warn(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self.warnings.append(f"{message}; going on without it")


def write_message(descriptor: int, kind: bytes, key: bytes, content: bytes = b"") -> None:
    for piece in (HEADER.pack(kind, key, len(content)), content):
        rest = memoryview(piece)
        while rest:
            rest = rest[os.write(descriptor, rest) :]


def read_message(descriptor: int) -> tuple[bytes, bytes, bytes]:
    """Raises EOFError. It reads nothing ahead, so that the descriptor tells whether there is more."""
    kind, key, size = HEADER.unpack(_read_exactly(descriptor, HEADER.size))
    return kind, key, _read_exactly(descriptor, size)


def _read_exactly(descriptor: int, size: int) -> bytes:
    pieces = []
    while size:
        pieces.append(piece := os.read(descriptor, min(size, 1 << 20)))
        if not piece:
            raise EOFError
        size -= len(piece)
    return b"".join(pieces)
