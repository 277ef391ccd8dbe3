"""Keeping the executable of `rabbet run`, so that a warm run neither reads a module nor starts a linker."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from rabbet.inputs.sources import NamedModule
from rabbet.jit import addresses
from rabbet.jit.protocol.settings import JitSettings
from rabbet.jit.protocol.wire import Address
from rabbet.linker.line import LinkLine
from rabbet.system import elf
from rabbet.tasks.cache.keys import digest
from rabbet.tasks.cache.results import Entry
from rabbet.tasks.session import Session

BASE = addresses.executable_base()

STAND_IN = Address(b"\0rabbet-has-no-server-", b"rabbet password.", b"rabbet response.")
"""Stands in a kept executable for the address of each run's server."""

STUB_SECTION = "rabbet_stubs"


class Executable(NamedTuple):
    """An executable with stubs, how many parts its modules have, and how many of those are linked in."""

    image: bytes
    parts: int
    linked_in: int

    def served_at(self, address: Address) -> bytes:
        """The image, with this run's server in the place of `STAND_IN`."""
        stubs = elf.find_section(self.image, STUB_SECTION) or slice(0, 0)
        content = self.image[stubs]
        for stand_in, real in zip(STAND_IN, address, strict=True):
            content = content.replace(stand_in, real)
        return self.image[: stubs.start] + content + self.image[stubs.stop :]


class ExecutableCache:
    """One program's entries in the cache: its executable, and a mark that says whether that is out of date."""

    def __init__(self, session: Session, line: LinkLine, module_keys: Sequence[bytes], settings: JitSettings) -> None:
        self._session, self._cache, self._line = session, session.cache, line
        described = line.with_modules(NamedModule("", key) for key in module_keys)
        self._key = self._cache.key(
            "program", described.items, settings.level, settings.tiers, BASE, os.environ.get("LIBRARY_PATH")
        )
        self._growth_key = self._cache.key("growth", self._key)
        self._is_marked = False

    def find(self) -> Executable | None:
        """None also if more functions have been compiled since it was linked."""
        growth = self._cache.find(self._growth_key)
        if not growth or growth.value or not (entry := self._cache.find(self._key)):
            return None
        head, _, image = entry.value.partition(b"\n")
        files, state, *counts = json.loads(head)
        return Executable(image, *counts) if self._state_of(files) == state else None

    def keep(self, program: Executable, files: list[str]) -> None:
        if self._cache.store:
            head = json.dumps([files, self._state_of(files), program.parts, program.linked_in])
            self._session.keep(self._key, Entry(head.encode() + b"\n" + program.image, []))
            self._session.keep(self._growth_key, Entry(b"", []))

    def note_growth(self) -> None:
        """A function is being compiled, so the next run should link again, with its object."""
        if not self._is_marked:
            self._is_marked = True
            self._session.keep(self._growth_key, Entry(b"grown", []))

    def _state_of(self, files: Sequence[str]) -> str:
        """A digest of the files that the linker read, which also changes if a new one would be found ahead of them."""
        directories = self._line.library_dirs
        directories += [*os.environ.get("LIBRARY_PATH", "").split(":"), *dict.fromkeys(map(os.path.dirname, files))]
        names = [library[1:] for library in self._line.libraries if library.startswith(":")]
        names += [f"lib{library}{end}" for library in self._line.libraries for end in (".so", ".a")]
        names += map(os.path.basename, files)
        present = [os.path.exists(os.path.join(directory, name)) for directory in directories for name in names]
        return digest(present, *map(_content_of, files)).hex()


def _content_of(path: str) -> bytes | None:
    with suppress(OSError), open(path, "rb") as file:
        return file.read()
    return None
