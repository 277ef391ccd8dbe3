"""The local cache with the shared one behind it, for the results that are worth a round trip."""

import os
import time

from rabbet.tasks.cache.keys import DIGEST_BYTES, digest
from rabbet.tasks.cache.sharing import SharedCache, SharedPlace
from rabbet.tasks.cache.store import Store, seal, unseal
from rabbet.tasks.flows import Promise
from rabbet.tasks.task import Outcome

# An entry that is still in use is written again after this many seconds, so that a store may expire the old ones.
_REFRESH_AFTER = 7 * 24 * 3600

Fields = list[bytes]


class Tiers:
    """What is found locally is also sent to the shared cache, unless a receipt says that it is there."""

    def __init__(self, store: Store | None, place: SharedPlace | None) -> None:
        self._store = store
        self.shared = SharedCache(place) if store and place else None
        self._address = [place.location, os.environ.get("AWS_ENDPOINT_URL")] if place else []
        self._sent: set[bytes] = set()

    def get(self, key: bytes) -> Promise[Fields | None]:
        """Only a miss in the local cache has to wait."""
        # The shared cache can name keys, but never one of the longer ones that are private to this machine.
        if not self._store or is_private(key):
            return Promise.of(None)
        fields = self._store.get(key)
        if fields is not None and self.is_to_be_sent(key):
            self._send(key, fields)
        if fields is not None or not self.shared:
            return Promise.of(fields)
        fetched: Promise[Fields | None] = Promise()
        self.shared.get(key).then(lambda outcome: fetched.settle(Outcome(self._take(key, outcome.value), None, [])))
        return fetched

    def put(self, key: bytes, fields: Fields) -> None:
        if self._store:
            self._store.put(key, fields)
            self._send(key, fields)

    def is_to_be_sent(self, key: bytes) -> bool:
        if not self._store or not self.shared or not self.shared.is_writable or key in self._sent:
            return False
        receipt = self._store.get(self._receipt(key))
        return not receipt or time.time() - int(receipt[0]) > _REFRESH_AFTER

    def close(self, *, finishes_uploads: bool = True) -> None:
        if self.shared:
            self.shared.close(finishes_uploads=finishes_uploads)
            while self.shared.stored:
                self._keep_receipt(self.shared.stored.pop())
        if self._store:
            self._store.evict_if_full()

    def _take(self, key: bytes, sealed: bytes) -> Fields | None:
        assert self._store
        if (fields := unseal(key, sealed)) is not None:
            self._store.put(key, fields)
            self._keep_receipt(key)
        return fields

    def _send(self, key: bytes, fields: Fields) -> None:
        if self.shared and self.shared.is_writable:
            self._sent.add(key)
            self.shared.put(key, b"".join(seal(key, fields)))

    def _keep_receipt(self, key: bytes) -> None:
        if self._store and self.shared and self.shared.place.writes:
            self._store.put(self._receipt(key), [b"%d" % time.time()])

    def _receipt(self, key: bytes) -> bytes:
        return private(digest("receipt", self._address, key))


def private(key: bytes) -> bytes:
    """The key of an entry that no other machine can supply, such as a pickle, or code that Rabbet itself runs."""
    return key and key + b"\0"


def is_private(key: bytes) -> bool:
    return len(key) != DIGEST_BYTES
