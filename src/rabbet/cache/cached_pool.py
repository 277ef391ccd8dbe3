"""Running tasks through the cache."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Self

from rabbet.cache.keys import digest, software_digest
from rabbet.cache.store import Store
from rabbet.workers.pool import Pool
from rabbet.workers.task import Task


class Entry(NamedTuple):
    value: bytes
    warnings: list[str]


class CachedPool:
    """A pool, and a store of its tasks' results. With no store, nothing is ever found."""

    def __init__(self, pool: Pool, store: Store | None) -> None:
        self.pool = pool
        self.store = store

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.store:
            self.store.settle()

    def key(self, *fields: object) -> bytes:
        return digest(self.software, *fields) if self.store else b""

    def find(self, key: bytes) -> Entry | None:
        if self.store and (fields := self.store.get(key)):
            return Entry(fields[0], [warning.decode("utf-8", "surrogateescape") for warning in fields[1:]])
        return None

    def keep(self, key: bytes, entry: Entry) -> None:
        if self.store:
            self.store.put(key, [entry.value, *(w.encode("utf-8", "surrogateescape") for w in entry.warnings)])

    def submit(
        self, key: bytes, task: Task[bytes], then: Callable[[bytes], object], keep_if: Callable[[], bool] = lambda: True
    ) -> bool:
        """Call `then` with the task's value: at once if the cache has it, which the result tells."""
        if entry := self.find(key):
            self.pool.pass_on(task.subject, entry.warnings)
            then(entry.value)
            return True

        def finished(value: bytes, warnings: list[str]) -> None:
            if self.store and keep_if():
                self.keep(key, Entry(value, warnings))
            then(value)

        self.pool.submit(task, finished)
        return False

    @cached_property
    def software(self) -> bytes:
        return software_digest(self.pool.toolchain)
