"""Handing out the addresses of one JIT. All lie within 2 GiB, so that any of its code can reach any other directly."""

import bisect
import mmap
from operator import attrgetter

from rabbet.system.errors import RabbetError

_START = attrgetter("start")


class Arena:
    """Allocates pages of a range of addresses, and frees them by owner. It maps nothing."""

    def __init__(self, addresses: range) -> None:
        self._addresses = addresses
        self._taken = [range(addresses.stop, addresses.stop)]
        self._owned: dict[int, list[range]] = {}
        # Freed pages are reused last, so that a stale pointer faults, and since a forked child may still map them.
        self._next = addresses.start

    def allocate(self, owner: int, size: int) -> int:
        size += -size % mmap.PAGESIZE
        for start in (self._next, self._addresses.start):
            for position in range(bisect.bisect_left(self._taken, start, key=_START), len(self._taken)):
                if start + size <= self._taken[position].start:
                    self._taken.insert(position, taken := range(start, start + size))
                    self._owned.setdefault(owner, []).append(taken)
                    self._next = taken.stop
                    return start
                start = self._taken[position].stop
        raise RabbetError(f"the JIT has no room for {size:,} more bytes: its code and data must fit in 2 GiB")

    def release(self, owner: int) -> None:
        for taken in self._owned.pop(owner, ()):
            del self._taken[bisect.bisect_left(self._taken, taken.start, key=_START)]
