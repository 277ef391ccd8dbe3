"""The cache on disk.

An entry is a file named for its key, which holds a checksum and then length-prefixed fields. The checksum covers
the key too, so a damaged or misplaced entry reads as a miss. Entries appear by renaming and readers take no lock,
so any number of builds may share a cache, and an entry may be evicted at any moment.
"""

import fcntl
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple, Self

from rabbet.system.errors import RabbetError, UsageError, cannot, warn
from rabbet.tasks.cache.keys import digest

DEFAULT_LIMIT = 5 << 30

_FORMAT = "entries-v1"
_CHECKSUM_BYTES, _LENGTH_BYTES = 32, 8
# With an explicit buffer size, `open` skips a system call that asks whether the file is a terminal.
_BUFFER_BYTES = 1 << 14
# Evicting to well under the limit spares the next builds a scan.
_SHARE_KEPT = 0.8


class Usage(NamedTuple):
    """How much a cache holds, in entries and in bytes."""

    entries: int
    size: int


def parse_size(text: str) -> int:
    found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([KMGT])I?)?B?\s*", text.upper())
    if found is None:
        raise UsageError(f"'{text}' is not a size; write one such as 500M or 5G")
    return int(float(found[1]) * (1 << 10 * " KMGT".index(found[2] or " ")))


class Store:
    """A directory of entries, which evicts the least recently used beyond its limit."""

    def __init__(self, directory: str, limit: int = DEFAULT_LIMIT) -> None:
        self.directory = directory
        self.limit = limit
        # All of ours is in one folder, so that clearing the cache never touches a user's files beside it.
        self._entries = os.path.join(directory, _FORMAT)
        self._added = 0
        self._writable = True

    @classmethod
    def from_environment(cls) -> Self:
        directory = os.environ.get("RABBET_CACHE_DIR")
        if not directory:
            import platformdirs

            directory = platformdirs.user_cache_dir("rabbet")
        try:
            limit = parse_size(size) if (size := os.environ.get("RABBET_CACHE_SIZE")) else DEFAULT_LIMIT
        except UsageError as error:
            raise RabbetError(f"RABBET_CACHE_SIZE: {error}") from None
        return cls(os.path.abspath(directory), limit)

    def get(self, key: bytes) -> list[bytes] | None:
        path = self._path(key)
        try:
            with open(path, "rb") as file:
                checksum, body = file.read(_CHECKSUM_BYTES), file.read()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)  # Eviction takes the least recently used first.
        return _verified(key, checksum, body)

    def put(self, key: bytes, fields: Sequence[bytes]) -> None:
        """A cache that cannot be written costs time but not the build, so that is only a warning."""
        if not self._writable:
            return
        sealed = seal(key, fields)
        try:
            write_entry(self._path(key), sealed)
            self._added += sum(map(len, sealed))
        except FileNotFoundError:
            pass  # Someone cleared the cache just now.
        except OSError as error:
            self._writable = False
            warn(f"cannot write to the cache in '{self.directory}': {error.strerror}; going on without it")

    def evict_if_full(self) -> None:
        """Add what was written to the running total, and evict if that passes the limit."""
        added, self._added = self._added, 0
        if added:
            with suppress(OSError), self._tally() as tally:
                recorded = os.pread(tally, 32, 0).strip()
                size = int(recorded) + added if recorded.isdigit() else self.usage().size
                _record(tally, self._evict_to(self.limit * _SHARE_KEPT) if size > self.limit else size)

    def prune(self, limit: int) -> None:
        """Evict the least recently used entries until the cache is within a limit."""
        if os.path.isdir(self._entries):
            try:
                with self._tally() as tally:
                    _record(tally, self._evict_to(limit))
            except OSError as error:
                raise cannot(f"prune the cache in '{self.directory}'", error) from None

    def usage(self) -> Usage:
        sizes = [status.st_size for _, status in self._scan()]
        return Usage(len(sizes), sum(sizes))

    def _path(self, key: bytes) -> str:
        return f"{self.directory}/{entry_name(key)}"

    @contextmanager
    def _tally(self) -> Iterator[int]:
        """The locked file that holds the cache's size, so that a build need not scan for it."""
        descriptor = os.open(os.path.join(self._entries, "size"), os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield descriptor
        finally:
            os.close(descriptor)

    def _scan(self) -> Iterator[tuple[str, os.stat_result]]:
        for folder in "0123456789abcdef":
            with suppress(OSError), os.scandir(os.path.join(self._entries, folder)) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        if stat.S_ISREG((status := entry.stat()).st_mode):
                            yield entry.path, status

    def _evict_to(self, limit: float) -> int:
        oldest_first = sorted(self._scan(), key=lambda entry: entry[1].st_mtime_ns)
        size = sum(status.st_size for _, status in oldest_first)
        for path, status in oldest_first:
            if size <= limit and limit:
                break
            with suppress(FileNotFoundError):
                os.unlink(path)
            size -= status.st_size
        return size


def entry_name(key: bytes) -> str:
    name = key.hex()
    return f"{_FORMAT}/{name[0]}/{name}"


def seal(key: bytes, fields: Sequence[bytes]) -> tuple[bytes, bytes]:
    """An entry's checksum and its body."""
    body = b"".join(len(field).to_bytes(_LENGTH_BYTES, "little") + field for field in fields)
    return digest(key, body), body


def unseal(key: bytes, sealed: bytes) -> list[bytes] | None:
    return _verified(key, sealed[:_CHECKSUM_BYTES], sealed[_CHECKSUM_BYTES:])


def write_entry(path: str, pieces: Sequence[bytes]) -> None:
    staged = f"{path}.{os.urandom(6).hex()}.tmp"
    try:
        with _created(staged) as file:
            file.writelines(pieces)
        os.replace(staged, path)
        staged = ""
    finally:
        if staged:
            with suppress(OSError):
                os.unlink(staged)


def _verified(key: bytes, checksum: bytes, body: bytes) -> list[bytes] | None:
    return list(_fields(body)) if checksum == digest(key, body) else None


def _created(path: str) -> BinaryIO:
    try:
        return open(path, "xb", buffering=_BUFFER_BYTES)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return open(path, "xb", buffering=_BUFFER_BYTES)


def _record(tally: int, size: int) -> None:
    os.pwrite(tally, b"%-31d\n" % size, 0)


def _fields(body: bytes) -> Iterator[bytes]:
    position = 0
    while position < len(body):
        start = position + _LENGTH_BYTES
        position = start + int.from_bytes(body[position:start], "little")
        yield body[start:position]
