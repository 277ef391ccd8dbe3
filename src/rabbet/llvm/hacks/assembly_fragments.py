"""Module-level assembly, where LLVM holds it as fragments that each have their own processor and features.

The C API's getter aborts on more than one fragment, and its setter drops the processor and the features. So we read
`Module::GlobalScopeAsm` itself, a `SmallVector` on the heap whose elements are three `std::string` of libstdc++. Its
place in a module is found by trial.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from rabbet.llvm.hacks.printed_ir import quoted
from rabbet.llvm.library import decode, encode, ffi, lib
from rabbet.system.errors import RabbetError

_VECTOR = struct.Struct("<QII")  # The elements, their number, and the capacity.
_STRING = struct.Struct("<QQ16x")  # The characters, and their number.
_SEARCHED_BYTES = 512


class Fragment(NamedTuple):
    """A `Module::GlobalAsmFragment`."""

    text: str
    features: str
    processor: str


def fragments_of(module: int) -> list[Fragment]:
    return _fragments_at(module + _offset())


def replace(module: int, text: str) -> None:
    """The new text may use all the features that any of the old could."""
    old = fragments_of(module)
    if not text or not any(each.features or each.processor for each in old):
        lib.LLVMSetModuleInlineAsm2(module, raw := encode(text), len(raw))
        return
    features = dict.fromkeys(feature for each in old for feature in each.features.split(",") if feature)
    # The last word on a feature counts.
    merged = ",".join(sorted(features, key=lambda feature: feature.startswith("+")))
    with _module_with(Fragment(text, merged, old[0].processor)) as donor:
        ours, theirs = (_memory(each + _offset(), _VECTOR.size) for each in (module, donor))
        ours[:], theirs[:] = theirs[:], ours[:]


@contextmanager
def _module_with(fragment: Fragment) -> Iterator[int]:
    # The parser ends each string with a newline.
    text, features, processor = map(quoted, fragment._replace(text=fragment.text.removesuffix("\n")))
    source = f"module asm(target_features: {features}, target_cpu: {processor}) {text}".encode()
    context, module, message = lib.LLVMContextCreate(), ffi.new("uintptr_t *"), ffi.new("char **")
    buffer = lib.LLVMCreateMemoryBufferWithMemoryRange(source, len(source), b"", True)
    failed = lib.LLVMParseIRInContext2(context, buffer, module, message)
    lib.LLVMDisposeMemoryBuffer(buffer)
    assert not failed
    try:
        yield module[0]
    finally:
        lib.LLVMContextDispose(context)


@cache
def _offset() -> int:
    known = Fragment("text\n", "+feature", "processor")
    with _module_with(known) as module:
        for offset in range(0, _SEARCHED_BYTES, 8):
            elements, count, capacity = _VECTOR.unpack(_memory(module + offset, _VECTOR.size))
            # No pointer and no string's length looks like these two numbers.
            if elements and count == 1 and 1 <= capacity <= 4 and _fragments_at(module + offset) == [known]:
                return offset
    raise RabbetError(f"'{lib.path}' holds module-level assembly in a way that Rabbet does not know")


def _fragments_at(vector: int) -> list[Fragment]:
    elements, count, _ = _VECTOR.unpack(_memory(vector, _VECTOR.size))
    listed = _STRING.iter_unpack(_memory(elements, count * len(Fragment._fields) * _STRING.size))
    strings = (decode(_memory(start, size)[:]) for start, size in listed)
    return [Fragment(text, next(strings), next(strings)) for text in strings]


def _memory(address: int, size: int) -> Any:
    return ffi.buffer(ffi.cast("char *", address), size)
