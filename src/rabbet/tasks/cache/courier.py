"""The process that talks to the shared cache: requests on standard input, and replies on standard output.

It also decides when the store is too slow to be of use. A build asks in several rounds, so a limit for each request
would add up. Instead there is one allowance for all the time in which something is asked and nothing comes back.
"""

import os
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

from rabbet.tasks.cache import sharing
from rabbet.tasks.cache.shared_stores import Fault, SharedStore, open_store

_LOOK_UPS_AT_ONCE, _UPLOADS_AT_ONCE = 64, 16
# In seconds. A pause between two replies counts against the allowance as far as it is longer than usual.
_USUAL_PAUSE, _ALLOWANCE = 0.3, 2.5
_TO_FINISH_UPLOADS = 4
_TICK = 0.05


def serve(location: str, writes: str) -> NoReturn:
    try:
        _Courier(location, bool(writes)).run()
    finally:
        os._exit(0)  # Without waiting for a thread that the store has left hanging.


class _Patience:
    """Measures how long the store has kept some requests waiting."""

    def __init__(self) -> None:
        self._open, self._since, self._lost = 0, 0.0, 0.0
        self._lock = threading.Lock()

    def note(self, change: int) -> None:
        """Plus one for a request, and minus one for a reply."""
        with self._lock:
            if change < 0 or not self._open:
                self._lost, self._since = self.lost, time.monotonic()
            self._open += change

    @property
    def lost(self) -> float:
        return self._lost + (max(time.monotonic() - self._since - _USUAL_PAUSE, 0) if self._open else 0)


class _Courier:
    def __init__(self, location: str, writes: bool) -> None:
        self._getters, self._putters = ThreadPoolExecutor(_LOOK_UPS_AT_ONCE), ThreadPoolExecutor(_UPLOADS_AT_ONCE)
        self._store = self._getters.submit(open_store, location, writes)
        self._replies: queue.SimpleQueue[tuple[bytes, bytes, bytes]] = queue.SimpleQueue()
        self._patience, self._deadline = _Patience(), float("inf")

    def run(self) -> None:
        """The caller never waits for us to read, and no transfer waits for the caller."""
        for loop in (self._reply, self._watch):
            threading.Thread(target=loop).start()
        while True:
            kind, key, content = sharing.read_message(0)
            if kind == sharing.GET:
                self._patience.note(+1)
                self._getters.submit(self._get, key)
            elif kind == sharing.PUT:
                self._putters.submit(self._put, key, content)
            else:
                self._deadline = time.monotonic() + _TO_FINISH_UPLOADS

    def _get(self, key: bytes) -> None:
        try:
            content = self._opened().get(key)
            self._replies.put((sharing.FOUND if content else sharing.MISSING, key, content))
        except BaseException as error:  # A panic of the client's is no `Exception`.
            self._give_up(sharing.FAILED, error)
        self._patience.note(-1)

    def _put(self, key: bytes, content: bytes) -> None:
        try:
            self._opened().put(key, content)
            self._replies.put((sharing.STORED, key, b""))
        except BaseException as error:
            self._give_up(sharing.READ_ONLY, error)

    def _opened(self) -> SharedStore:
        return self._store.result()

    def _give_up(self, verdict: bytes, error: BaseException) -> None:
        # Only our own words leave this process: a library's may quote the credentials.
        reason = str(error) if isinstance(error, Fault) else f"its client has failed with {type(error).__name__}"
        self._replies.put((verdict, b"", reason.encode()))

    def _reply(self) -> None:
        while True:
            sharing.write_message(1, *self._replies.get())

    def _watch(self) -> None:
        while self._patience.lost < _ALLOWANCE and time.monotonic() < self._deadline:
            time.sleep(_TICK)
        is_stalled = self._patience.lost >= _ALLOWANCE
        self._give_up(sharing.FAILED if is_stalled else sharing.READ_ONLY, Fault("it is too slow"))
