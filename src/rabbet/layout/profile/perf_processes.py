"""The address spaces of the processes in a recording.

An address means nothing without its process: with no PIE, or no ASLR, every program lies at the same place.
"""

from collections.abc import Callable, Collection, Iterable
from functools import cache, partial
from typing import NamedTuple

View = Callable[[str], int]
"""From an address as perf spells it to the binary's own, or to zero for one outside the binary."""


class FileMapping(NamedTuple):
    """An executable `mmap` of a file, from this offset in it."""

    span: range
    offset: int
    file: str


class Processes:
    """Follows perf's events of `mmap`, `fork` and `exec`, to translate each process's addresses."""

    def __init__(self, files: Collection[str], address_of_offset: Callable[[int], int]) -> None:
        """`files` are the paths that the binary was recorded under."""
        self.has_guessed = False
        """A record without a known process lay where both the binary and another file were mapped."""
        self._files, self._address_of_offset = files, address_of_offset
        self._all: list[FileMapping] = []
        self._spaces: dict[int, list[FileMapping]] = {}
        self._process_of_thread: dict[int, int] = {}
        self._views: dict[int | None, View] = {}
        self._own_view: View | None = None

    def map(self, process: int, thread: int, mapping: FileMapping) -> None:
        self._process_of_thread[thread] = process
        self._all.append(mapping)
        self._change(process, [*self._spaces.get(process, ()), mapping])
        self._views.pop(None, None)
        if mapping.file in self._files:
            self._own_view = None

    def fork(self, process: int, thread: int, parent: int) -> None:
        self._process_of_thread[thread] = process
        if process != parent and parent in self._spaces:
            self._change(process, self._spaces[parent])

    def exec(self, process: int) -> None:
        self._change(process, [])

    def view_of(self, task: int | None, file: str | None = None) -> View:
        """For a process or a thread. `file` is where perf itself has found the address, if it says so."""
        if not self._all:
            return partial(int, base=16)
        if file is not None and file not in self._files:
            return lambda _: 0
        process = None if task is None else self._process_of_thread.get(task, task)
        if process not in self._spaces:
            if file is not None:
                return self._view_of_binary()
            process = None
        if process not in self._views:
            find = self._guess if process is None else partial(self._find, self._spaces[process])
            self._views[process] = cache(find)
        return self._views[process]

    def _view_of_binary(self) -> View:
        if self._own_view is None:
            self._own_view = cache(partial(self._find, [each for each in self._all if each.file in self._files]))
        return self._own_view

    def _change(self, process: int, space: list[FileMapping]) -> None:
        self._spaces[process] = space
        self._views.pop(process, None)

    def _find(self, space: list[FileMapping], spelled: str) -> int:
        address = int(spelled, 16)
        newest = next(iter(_covering(space, address)), None)
        if newest is None or newest.file not in self._files:
            return 0
        return self._address_of_offset(address - newest.span.start + newest.offset)

    def _guess(self, spelled: str) -> int:
        """Take the process that was the last to map the address, which is right if they ran one after the other."""
        if len({mapping.file in self._files for mapping in _covering(self._all, int(spelled, 16))}) > 1:
            self.has_guessed = True
        return self._find(self._all, spelled)


def _covering(space: list[FileMapping], address: int) -> Iterable[FileMapping]:
    """The newest first."""
    return (mapping for mapping in reversed(space) if address in mapping.span)
