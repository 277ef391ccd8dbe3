"""The raw C API. Handles are plain integers, which cffi passes faster than pointers."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, Generic, TypeVar

import _cffi_backend

from rabbet import arch
from rabbet.llvm._capi import ffi as _ffi
from rabbet.llvm.allocator import open_with_mimalloc
from rabbet.system.errors import MissingTarget, RabbetError
from rabbet.toolchain import tuned, version

T = TypeVar("T")

ffi: Any = _ffi
_cffi: Any = _cffi_backend


class _Library:
    """libLLVM's functions, each looked up on first use."""

    handle: Any = None
    path = ""
    is_tuned = False
    release = version.RELEASES[version.OLDEST]

    _wrap: Callable[[Any], Any] | None = None

    def wrap_functions(self, wrap: Callable[[Any], Any]) -> None:
        """From now on, `wrap` turns each of cffi's functions into the one that is called."""
        self._wrap = wrap
        for name in [name for name in vars(self) if name.startswith("LLVM")]:
            delattr(self, name)

    def __getattr__(self, name: str) -> Any:
        if self.handle is None:
            raise RuntimeError("libLLVM is never loaded in the caller's process")
        function = getattr(self.handle, name)
        function = self._wrap(function) if self._wrap else function
        renumberings = {"LLVMGetValueKind": self.release.value_kinds, "LLVMGetInstructionOpcode": self.release.opcodes}
        setattr(self, name, function := _renumbered(function, renumberings.get(name)))
        return function


lib = _Library()
_length, _short_length = ffi.new("size_t *"), ffi.new("unsigned *")


class Field(Generic[T]):
    """A property that is a C getter, and perhaps a setter.

    The cutter reads these for every global. On first use each is replaced by a property over the C functions
    themselves, so that no Python frame stands between.
    """

    def __init__(self, getter: str, setter: str | None = None) -> None:
        self._getter, self._setter = getter, setter

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, handle: int, _: type) -> T:
        value: T = self._bind().__get__(handle)
        return value

    def __set__(self, handle: int, value: T) -> None:
        self._bind().__set__(handle, value)

    def _bind(self) -> property:
        direct = property(getattr(lib, self._getter), getattr(lib, self._setter) if self._setter else None)
        setattr(self._owner, self._name, direct)
        return direct


def load(path: str) -> None:
    if lib.handle is not None:
        return  # A worker that was forked from the JIT's server.
    lib.path, lib.is_tuned = path, tuned.is_ours(path)
    try:
        lib.handle = open_with_mimalloc(os.path.dirname(path)) if lib.is_tuned else ffi.dlopen(path, ffi.RTLD_LAZY)
    except OSError as error:
        cure = f"; delete '{os.path.dirname(path)}', and run `rabbet toolchain install --fast`" if lib.is_tuned else ""
        raise RabbetError(f"cannot load LLVM: {error}{cure}") from None
    numbers = ffi.new("unsigned[3]")
    lib.LLVMGetVersion(numbers, numbers + 1, numbers + 2)
    if numbers[0] not in version.RELEASES:
        raise RabbetError(f"'{path}' is LLVM {numbers[0]}, which Rabbet does not work with")
    lib.release = version.RELEASES[numbers[0]]


def _renumbered(function: Any, numbers: Mapping[int, int] | None) -> Any:
    """A getter of the C API that answers with the enumerators of `enums.py`."""
    if not numbers:
        return function
    table = [numbers.get(number, number) for number in range(256)]
    return lambda handle: table[function(handle)]


def loaded_release() -> version.Release:
    return lib.release


def cxx_function(mangled: str, signature: Any) -> Any:
    """One that libLLVM exports beside its C API. Raises AttributeError if it does not."""
    return _opened_again().load_function(signature, mangled)


@cache
def _opened_again() -> Any:
    return _cffi.load_library(lib.path, os.RTLD_LAZY | os.RTLD_NODELETE)


def enable_backend(triple: str) -> None:
    """Only when one is needed: each costs start-up time and memory."""
    if architecture := arch.of(triple):
        _initialize_backend(architecture.backend)
        return
    for backend in version.BACKENDS:
        _initialize_backend(backend)
    if lib.is_tuned and not find_target(triple):
        raise MissingTarget(f"the tuned libLLVM lacks the target '{triple}'")


def find_target(triple: str) -> int:
    """Among the backends that are enabled. 0 if none has it."""
    target, message = ffi.new("uintptr_t *"), ffi.new("char **")
    if lib.LLVMGetTargetFromTriple(encode(triple), target, message):
        owned_string(message[0])
        return 0
    return int(target[0])


@cache
def _initialize_backend(backend: str) -> None:
    for component in version.BACKEND_COMPONENTS:
        with suppress(ffi.error):  # A build of LLVM may leave out any backend.
            getattr(lib, f"LLVMInitialize{backend}{component}")()


def encode(text: str) -> bytes:
    """LLVM's strings are bytes; those that are not UTF-8 survive the round trip."""
    return text.encode("utf-8", "surrogateescape")


def decode(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def borrowed_string(pointer: Any) -> str:
    """A C string that stays LLVM's."""
    return decode(ffi.string(pointer)) if pointer else ""


def owned_string(pointer: Any) -> str:
    """A C string that the caller must free, which this does."""
    text = borrowed_string(pointer)
    lib.LLVMDisposeMessage(pointer)
    return text


def sized_bytes(getter: Callable[..., Any], handle: int) -> bytes:
    """Call a getter that returns a pointer, and the length through its last argument."""
    pointer = getter(handle, _length)
    return ffi.unpack(pointer, _length[0]) if _length[0] else b""


def sized_string(getter: Callable[..., Any], handle: int) -> str:
    pointer = getter(handle, _length)
    return ffi.unpack(pointer, _length[0]).decode("utf-8", "surrogateescape") if pointer else ""


def counted_string(getter: Callable[..., Any], handle: int) -> str:
    """Like `sized_string`, for the getters whose length is an `unsigned`."""
    pointer = getter(handle, _short_length)
    return ffi.unpack(pointer, _short_length[0]).decode("utf-8", "surrogateescape") if pointer else ""


def error_message(error: int) -> str:
    """The text of an `LLVMErrorRef`, which this consumes."""
    message = lib.LLVMGetErrorMessage(error)
    text = borrowed_string(message)
    lib.LLVMDisposeErrorMessage(message)
    return text


def owned_buffer(buffer: int) -> bytes:
    """The content of a memory buffer, which this frees."""
    content: bytes = ffi.unpack(lib.LLVMGetBufferStart(buffer), lib.LLVMGetBufferSize(buffer))
    lib.LLVMDisposeMemoryBuffer(buffer)
    return content


def linked_list(first: int, following: Callable[[int], int]) -> list[int]:
    """The handles of a list that the C API walks with `GetFirst` and `GetNext`."""
    handles = []
    while first:
        handles.append(first)
        first = following(first)
    return handles


def set_option(option: str) -> None:
    """Set one of `opt`'s flags, for this whole process."""
    words = [ffi.new("char[]", encode(word)) for word in ("rabbet", option)]
    lib.LLVMParseCommandLineOptions(len(words), words, ffi.NULL)
