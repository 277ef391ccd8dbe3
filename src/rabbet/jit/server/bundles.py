"""A module's compiled functions in the shared cache. One is quicker compiled than fetched, so they travel together."""

from collections.abc import Sequence

from rabbet.jit.worker.part_codegen import find_object
from rabbet.tasks.cache.results import Entry
from rabbet.tasks.session import Session

# The server outlives its program, and may be killed with it. So it writes as it goes, at a cost that stays linear.
_GROWTH_WORTH_WRITING = 0.25


class Bundle:
    """One entry, with a field for each part. That of a part which has not been compiled is empty."""

    def __init__(self, key: bytes, shortcuts: Sequence[bytes], session: Session) -> None:
        self._key, self._shortcuts, self._session = key, shortcuts, session
        self._written = self._unwritten = 0
        session.at_exit(self._write)

    def unpack(self, codes: Sequence[bytes]) -> None:
        """Into the local cache."""
        for shortcut, code in zip(self._shortcuts, codes, strict=False):
            if code:
                self._written += 1
                self._session.cache.keep(key := self._session.cache.key("bundled", code), Entry(code, []))
                self._session.cache.keep(shortcut, Entry(key, []))

    def note_growth(self) -> None:
        self._unwritten += 1
        if self._unwritten > self._written * _GROWTH_WORTH_WRITING:
            self._write()

    def _write(self) -> None:
        shared = self._session.tiers.shared
        if self._unwritten and shared and shared.is_writable:
            codes = [find_object(self._session.cache, shortcut) or b"" for shortcut in self._shortcuts]
            self._written, self._unwritten = sum(map(bool, codes)), 0
            self._session.tiers.put(self._key, codes)
