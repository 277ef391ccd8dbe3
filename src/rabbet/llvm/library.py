"""The raw C API. Handles are plain integers, which cffi passes faster than pointers."""

from collections.abc import Callable, Iterator
from typing import Any

from rabbet.errors import RabbetError
from rabbet.llvm._capi import ffi as _ffi
from rabbet.toolchain import version

ffi: Any = _ffi


class _Library:
    """libLLVM's functions, each looked up on first use."""

    handle: Any = None

    def __getattr__(self, name: str) -> Any:
        if self.handle is None:
            raise RuntimeError("libLLVM is loaded in worker processes only")
        function = getattr(self.handle, name)
        setattr(self, name, function)
        return function


lib = _Library()
_length = ffi.new("size_t *")


def load(path: str) -> None:
    try:
        lib.handle = ffi.dlopen(path, ffi.RTLD_LAZY)
    except OSError as error:
        raise RabbetError(f"cannot load LLVM: {error}") from None
    numbers = ffi.new("unsigned[3]")
    lib.LLVMGetVersion(numbers, numbers + 1, numbers + 2)
    if numbers[0] != version.MAJOR:
        raise RabbetError(f"'{path}' is LLVM {numbers[0]}, but Rabbet needs LLVM {version.MAJOR}")


def encode(text: str) -> bytes:
    """LLVM's strings are bytes; those that are not UTF-8 survive the round trip."""
    return text.encode("utf-8", "surrogateescape")


def decode(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def borrowed_string(pointer: Any) -> str:
    return decode(ffi.string(pointer)) if pointer else ""


def owned_string(pointer: Any) -> str:
    text = borrowed_string(pointer)
    lib.LLVMDisposeMessage(pointer)
    return text


def sized_bytes(getter: Callable[..., Any], handle: int) -> bytes:
    """Call a getter that returns a pointer, and the length through its last argument."""
    pointer = getter(handle, _length)
    return ffi.unpack(pointer, _length[0]) if _length[0] else b""


def owned_buffer(buffer: int) -> bytes:
    content: bytes = ffi.unpack(lib.LLVMGetBufferStart(buffer), lib.LLVMGetBufferSize(buffer))
    lib.LLVMDisposeMemoryBuffer(buffer)
    return content


def linked_list(first: int, following: Callable[[int], int]) -> Iterator[int]:
    while first:
        yield first
        first = following(first)
