"""The symbols that a JIT's code finds outside it: in the libraries that it was given, and then in the process."""

import ctypes
import itertools
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property

from rabbet.jit.client.dynamic_relocations import Reference, references_of
from rabbet.jit.elf_writer import write_dependent_library
from rabbet.jit.files import ImageFile, is_shared_library
from rabbet.llvm.library_calls import all_library_calls
from rabbet.system.errors import RabbetError

# A static link adds these when they are needed.
_IMPLIED = ("libm.so.6", "libgcc_s.so.1", "libstdc++.so.6", "libatomic.so.1")
_LINK_MAP = 2  # For `dlinfo` and `dladdr1` alike.

_process = ctypes.CDLL(None)
# These two are global, since loaded libraries outlive any JIT.
_abandoned: set[str] = set()
_scopes: dict[int, int] = {}
"""For the handle of a library that was loaded with others, the handle that searches them all."""
_WORD, _TEXT = ctypes.c_uint64, ctypes.c_char_p
_dlsym = ctypes.CFUNCTYPE(_WORD, _WORD, _TEXT)(("dlsym", _process))
_dlvsym = ctypes.CFUNCTYPE(_WORD, _WORD, _TEXT, _TEXT)(("dlvsym", _process))
_dlinfo = ctypes.CFUNCTYPE(ctypes.c_int, _WORD, ctypes.c_int, ctypes.c_void_p)(("dlinfo", _process))
_dladdr1 = ctypes.CFUNCTYPE(ctypes.c_int, _WORD, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)(("dladdr1", _process))
_dlclose = ctypes.CFUNCTYPE(ctypes.c_int, _WORD)(("dlclose", _process))


class _LinkMap(ctypes.Structure):
    """The start of glibc's `struct link_map`."""

    _fields_ = (("shift", _WORD), ("path", _TEXT), ("dynamic_section", _WORD))


class Library:
    """A shared library that has been opened with `dlopen`."""

    def __init__(self, path: str) -> None:
        """Raises OSError."""
        self._handle = ctypes.CDLL(path)._handle
        found = ctypes.POINTER(_LinkMap)()
        _dlinfo(self._handle, _LINK_MAP, ctypes.byref(found))
        self.path, self.dynamic_section = os.fsdecode(found[0].path), int(found[0].dynamic_section)
        self._shift = int(found[0].shift)

    def find(self, name: str) -> int:
        """Zero if it is not there. A thread-local's address is the calling thread's."""
        return _find(self._handle, name)

    def find_own(self, name: str) -> int:
        """As `find`, but not in the libraries that it depends on, and no thread-local."""
        holder, unused = ctypes.POINTER(_LinkMap)(), (_WORD * 4)()
        is_held = (address := self.find(name)) and _dladdr1(address, unused, ctypes.byref(holder), _LINK_MAP)
        return address if is_held and holder[0].dynamic_section == self.dynamic_section else 0

    @cached_property
    def references(self) -> dict[str, Reference]:
        return references_of(self.dynamic_section, self._shift)

    def binding_of(self, name: str) -> int:
        """The address that the loader has bound the library's reference to. It looks in the process first."""
        return _find(_process._handle, name) or _find(_scopes.get(self._handle, self._handle), name)

    def close(self) -> None:
        _dlclose(self._handle)


class Libraries:
    """The libraries that one JIT was given, in order."""

    def __init__(self, names: Sequence[str], directories: Sequence[str]) -> None:
        _load_together([path for name in names if (path := _file_of(name, directories))])
        self._given = [_open(name, directories) for name in names]
        self.shared: set[str] = set()
        """Names that units have left to the libraries, and that must resolve as they do in those libraries."""

    @property
    def paths(self) -> list[str]:
        return [library.path for library in self._given]

    def find(self, name: str) -> int:
        if name in self.shared and (users := self.users_of(name)):
            return users[0].binding_of(name)
        # As for the loader, what a library depends on comes after all that were named.
        indirect = (library.find(name) for library in self._given)
        for address in (self.find_given(name), *indirect):
            # `dlsym` also searches libc, whose variables, such as `stdout`, may have moved by a copy relocation.
            if address and address != _implied(_IMPLIED[0]).find(name):
                return address
        return _find_in_process(name)

    def find_given(self, name: str) -> int:
        return next(filter(None, (library.find_own(name) for library in self._given)), 0)

    def users_of(self, name: str) -> list[Library]:
        return [library for library in self._given if name in library.references]

    def library_calls(self) -> dict[str, int]:
        """The address of each function that code generation may call, where no unit defines it."""
        given = ((name, self.find_given(name)) for name in (all_library_calls() if self._given else ()))
        return _library_calls_in_process() | {name: address for name, address in given if address}

    def abandon(self, guards: Collection[str]) -> None:
        """Unload those whose static objects a unit may have destroyed, so that the next JIT finds them new."""
        for library in [library for library in self._given if not library.references.keys().isdisjoint(guards)]:
            self._given.remove(library)
            _abandoned.add(library.path)
            library.close()


@cache
def _library_calls_in_process() -> dict[str, int]:
    found = ((name, _find_in_process(name, skipped="libstdc++.so.6")) for name in all_library_calls())
    return {name: address for name, address in found if address}


def _find_in_process(name: str, skipped: str = "") -> int:
    if address := _find(_process._handle, name):
        return address
    for path in _IMPLIED:
        with suppress(OSError):
            if path != skipped and (address := _implied(path).find(name)):
                break
    return address


def _find(handle: int, name: str) -> int:
    plain, _, version = name.encode("utf-8", "surrogateescape").partition(b"@")
    if b"\0" in plain:
        return 0
    return int(_dlvsym(handle, plain, version.lstrip(b"@")) if version else _dlsym(handle, plain))


@cache
def _implied(path: str) -> Library:
    return Library(path)


def _load_together(paths: Sequence[str]) -> None:
    """Load them in one scope, as a program's are. One by one, each would keep its own copy of a singleton."""
    if len(paths) < 2 or not (fresh := [path for path in paths if not _loaded(path)]):
        return
    # The file stays open, since the loader knows a library by its path.
    file = ImageFile("rabbet-libraries", write_dependent_library(paths))
    try:
        scope = ctypes.CDLL(file.path)._handle
    except OSError:  # Each is about to be opened alone, which gives a better message.
        file.close()
    else:
        _scopes.update(dict.fromkeys(map(_loaded, fresh), scope))


def _file_of(name: str, directories: Sequence[str]) -> str | None:
    """The library's path, or None if the loader must search for it."""
    return next(filter(is_shared_library, itertools.takewhile(os.path.isabs, _candidates(name, directories))), None)


def _open(name: str, directories: Sequence[str]) -> Library:
    complaints = []
    for path in _candidates(name, directories):
        _check_not_abandoned(path)
        try:
            return Library(path)
        except OSError as error:
            complaints.append(str(error))
    raise RabbetError(f"cannot load the shared library '{name}' ({complaints[0]}); name its directory in library_dirs")


def _check_not_abandoned(path: str) -> None:
    """The loader keeps a library that others hold, or that has unique symbols, as those from GCC do."""
    for abandoned in list(_abandoned):
        if not (handle := _loaded(abandoned)):
            _abandoned.discard(abandoned)
        elif handle == _loaded(path):
            raise RabbetError(
                f"cannot use {abandoned} again in this process: it has stayed loaded, and a JIT that is now closed may "
                "have destroyed a static object that the two shared"
            )


def _loaded(path: str) -> int:
    """The library's handle, for comparing only. Zero if it is not loaded."""
    try:
        handle = ctypes.CDLL(path, os.RTLD_NOLOAD)._handle
    except OSError:
        return 0
    _dlclose(handle)
    return handle


def _candidates(name: str, directories: Sequence[str]) -> Iterator[str]:
    if os.sep in name:
        yield os.path.abspath(name)
        return
    file = name.removeprefix(":") if name.startswith(":") or ".so" in name else f"lib{name}.so"
    yield from filter(os.path.exists, (os.path.abspath(os.path.join(directory, file)) for directory in directories))
    yield file
    # That name may be a linker script's, or come only with the library's headers.
    from ctypes.util import find_library

    if versioned := find_library(name):
        yield versioned
