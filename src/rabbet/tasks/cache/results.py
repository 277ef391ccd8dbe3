"""The results of tasks in the cache, under keys that also cover the exact builds of LLVM and Rabbet."""

from functools import cached_property, partial
from typing import Any, NamedTuple, Self

from rabbet.tasks.cache.keys import digest, software_digest
from rabbet.tasks.cache.store import Store
from rabbet.toolchain.tools import Toolchain


class Entry(NamedTuple):
    """A task's value, and the warnings that it gave, which a hit gives again."""

    value: bytes
    warnings: list[str]

    @classmethod
    def of_fields(cls, fields: list[bytes] | None) -> Self | None:
        return cls(fields[0], [text.decode("utf-8", "surrogateescape") for text in fields[1:]]) if fields else None

    @property
    def fields(self) -> list[bytes]:
        return [self.value, *(text.encode("utf-8", "surrogateescape") for text in self.warnings)]


class ResultCache:
    """The local cache. Without a store, nothing is found. It pickles, so that a worker here can use it too."""

    def __init__(self, toolchain: Toolchain, store: Store | None) -> None:
        self.store = store
        self._toolchain = toolchain

    def key(self, *fields: object) -> bytes:
        return digest(self.software, *fields) if self.store else b""

    def key_of_call(self, call: "partial[Any]", *also_depends_on: object) -> bytes:
        """For a `partial` of plain data. The key is made of the call, and so cannot miss an argument."""
        function = f"{call.func.__module__}.{call.func.__qualname__}"
        return self.key(function, *call.args, call.keywords, *also_depends_on)

    def find(self, key: bytes) -> Entry | None:
        return Entry.of_fields(self.store.get(key)) if self.store else None

    def keep(self, key: bytes, entry: Entry) -> None:
        if self.store:
            self.store.put(key, entry.fields)

    def evict_if_full(self) -> None:
        if self.store:
            self.store.evict_if_full()

    @cached_property
    def software(self) -> bytes:
        return software_digest(self._toolchain)
