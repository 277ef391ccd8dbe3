"""The local cache with the shared one behind it, for the results that are worth a round trip.

A writer also sends what it finds locally, unless it has a receipt for that. Receipts hold for one *edition* of the
shared cache: a random word that is stored there. Its entry is the oldest, so it goes first when the store is emptied,
pruned or expired. The next writer then starts a new edition, and all send again what they still use.
"""

import os
from functools import cached_property

from rabbet.tasks.cache.keys import DIGEST_BYTES, digest
from rabbet.tasks.cache.sharing import SharedCache, SharedPlace
from rabbet.tasks.cache.store import Store, seal, unseal
from rabbet.tasks.flows import Flow, Promise

EDITION = digest("edition")

Fields = list[bytes]


class Tiers:
    """Without a store, nothing is ever found."""

    def __init__(self, store: Store | None, place: SharedPlace | None) -> None:
        self._store = store
        self.shared = SharedCache(place) if store and place else None
        self._sent: set[bytes] = set()

    def get(self, key: bytes) -> Promise[Fields | None]:
        """Only a miss in the local cache has to wait."""
        # The shared cache can name keys, but never one of the longer ones that are private to this machine.
        if not self._store or is_private(key):
            return Promise.of(None)
        edition = self._edition if self._writes else None
        if (fields := self._store.get(key)) is None and self.shared:
            return self.shared.get(key).map(lambda sealed: self._take(key, sealed))
        if fields is not None and edition:
            edition.then(lambda _: self._send(key, fields) if self._lacks_receipt(key) else None)
        return Promise.of(fields)

    def put(self, key: bytes, fields: Fields) -> None:
        if self._store:
            self._store.put(key, fields)
            self._send(key, fields)

    def is_only_local(self, key: bytes) -> Flow[bool]:
        """Whether it is still to be sent."""
        if not self._store or not self._writes or not self._store.get(key):
            return False
        yield from self._edition
        return self._lacks_receipt(key)

    def close(self, *, finishes_uploads: bool = True) -> None:
        if self._store and self.shared:
            has_begun = finishes_uploads and "_edition" in vars(self)
            while has_begun and not self._edition.is_settled:
                self.shared.collect()
            self.shared.close(finishes_uploads=finishes_uploads)
            while has_begun and self.shared.stored:
                self._store.put(self._receipt(self.shared.stored.pop()), [b""])
        if self._store:
            self._store.evict_if_full()

    @property
    def _writes(self) -> bool:
        return bool(self.shared and self.shared.is_writable)

    @cached_property
    def _edition(self) -> Promise[bytes]:
        def found_or_started(sealed: bytes) -> bytes:
            if not (fields := unseal(EDITION, sealed)):
                self._send(EDITION, fields := [os.urandom(16)])
            return fields[0]

        assert self.shared
        return self.shared.get(EDITION).map(found_or_started)

    def _take(self, key: bytes, sealed: bytes) -> Fields | None:
        assert self._store and self.shared
        if (fields := unseal(key, sealed)) is not None:
            self._store.put(key, fields)
            self.shared.stored.append(key)
            self._sent.add(key)
        return fields

    def _send(self, key: bytes, fields: Fields) -> None:
        if self.shared and self._writes:
            self._sent.add(key)
            self.shared.put(key, b"".join(seal(key, fields)))

    def _lacks_receipt(self, key: bytes) -> bool:
        assert self._store
        return self._writes and key not in self._sent and not self._store.get(self._receipt(key))

    def _receipt(self, key: bytes) -> bytes:
        return private(digest("receipt", self._edition.result(), key))


def private(key: bytes) -> bytes:
    """The key of an entry that no other machine can supply, such as a pickle, or code that Rabbet itself runs."""
    return key and key + b"\0"


def is_private(key: bytes) -> bool:
    return len(key) != DIGEST_BYTES
