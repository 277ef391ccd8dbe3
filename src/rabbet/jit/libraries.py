"""The symbols that a JIT's code finds outside it: in the libraries that it was given, and then in the process."""

import ctypes
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

from rabbet.errors import RabbetError
from rabbet.llvm.library_calls import all_library_calls

# A static link adds these when they are needed.
_IMPLIED = ("libm.so.6", "libgcc_s.so.1", "libstdc++.so.6", "libatomic.so.1")
_LINK_MAP = 2

_process = ctypes.CDLL(None)
_WORD, _TEXT = ctypes.c_uint64, ctypes.c_char_p
_dlsym = ctypes.CFUNCTYPE(_WORD, _WORD, _TEXT)(("dlsym", _process))
_dlvsym = ctypes.CFUNCTYPE(_WORD, _WORD, _TEXT, _TEXT)(("dlvsym", _process))
_dlinfo = ctypes.CFUNCTYPE(ctypes.c_int, _WORD, ctypes.c_int, ctypes.c_void_p)(("dlinfo", _process))
_dlclose = ctypes.CFUNCTYPE(ctypes.c_int, _WORD)(("dlclose", _process))


class _LinkMap(ctypes.Structure):
    _fields_ = (("shift", _WORD), ("path", _TEXT), ("dynamic_section", _WORD))


class Library:
    def __init__(self, path: str) -> None:
        """Raises OSError."""
        self._handle = ctypes.CDLL(path)._handle
        found = ctypes.POINTER(_LinkMap)()
        _dlinfo(self._handle, _LINK_MAP, ctypes.byref(found))
        self.path, self.dynamic_section = os.fsdecode(found[0].path), int(found[0].dynamic_section)

    def find(self, name: str) -> int:
        """Zero if it is not there. A thread-local's address is the calling thread's."""
        return _find(self._handle, name)

    def close(self) -> None:
        _dlclose(self._handle)


class Libraries:
    def __init__(self, names: Sequence[str], directories: Sequence[str]) -> None:
        self._given = [_open(name, directories) for name in names]

    @property
    def paths(self) -> list[str]:
        return [library.path for library in self._given]

    def find(self, name: str) -> int:
        for library in self._given:
            # A look-up also searches libc, whose variables the process may have moved, as it does `stdout`.
            if (address := library.find(name)) and address != _implied(_IMPLIED[0]).find(name):
                return address
        return _find_in_process(name)


@cache
def library_calls() -> dict[str, int]:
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


def _open(name: str, directories: Sequence[str]) -> Library:
    complaints = []
    for path in _candidates(name, directories):
        try:
            return Library(path)
        except OSError as error:
            complaints.append(str(error))
    raise RabbetError(f"cannot load the shared library '{name}' ({complaints[0]}); name its directory in library_dirs")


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
