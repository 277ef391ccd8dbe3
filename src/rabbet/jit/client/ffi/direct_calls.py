"""Calls of functions that take and return only numbers. `runtimes/calls.c` makes them, without a Python frame."""

import ctypes
import enum
import struct
from collections.abc import Callable
from typing import Any

from rabbet.jit.client.ffi.calls import raised
from rabbet.jit.client.ffi.runtime import Runtime
from rabbet.llvm.shapes import Form, Parameter, Signature

_MOST_INTEGERS, _MOST_REALS = 6, 8
_RECORD = struct.Struct(f"<9Q{2 * (1 + _MOST_INTEGERS + _MOST_REALS)}i")
_EPOCH_OFFSET = 48


class _Kind(enum.IntEnum):
    """As in C."""

    VOID = 0
    SIGNED = 1
    UNSIGNED = 2
    BOOL = 3
    FLOAT = 4
    DOUBLE = 5


class DirectCall:
    """`call` is a builtin function. It borrows all that it is given here."""

    def __init__(self, runtime: Runtime, types: list[int], owners: tuple[object, object, object], epoch: Any) -> None:
        """`owners` are the function object, and its engine's calls and removals."""
        padded = types + [0] * (2 * (1 + _MOST_INTEGERS + _MOST_REALS) - len(types))
        objects = map(id, (*owners, raised, None))
        self._record = bytearray(_RECORD.pack(*objects, ctypes.addressof(epoch), 0, 0, len(types) // 2 - 1, *padded))
        self.call: Callable[..., Any] = runtime.new_direct_call(self._record)

    def aim(self, address: int, epoch: int) -> None:
        struct.pack_into("<2Q", self._record, _EPOCH_OFFSET, epoch, address)


def types_of(signature: Signature) -> list[int] | None:
    """The kind and the bits of its result and of each parameter. None if it cannot be called directly."""
    kinds = [_kind_of(signature.result, is_result=True), *map(_kind_of, signature.parameters)]
    reals = sum(kind in (_Kind.FLOAT, _Kind.DOUBLE) for kind in kinds[1:])
    if None in kinds or reals > _MOST_REALS or len(signature.parameters) - reals > _MOST_INTEGERS:
        return None
    listed = zip(kinds, (signature.result, *signature.parameters), strict=True)
    return [number for kind, parameter in listed for number in (kind or 0, parameter.shape.length)]


def _kind_of(parameter: Parameter, *, is_result: bool = False) -> _Kind | None:
    form, attribute = parameter.shape.form, parameter.attribute
    if form is not Form.INTEGER:
        return {Form.VOID: _Kind.VOID, Form.FLOAT: _Kind.FLOAT, Form.DOUBLE: _Kind.DOUBLE}.get(form)
    if is_result:
        return _Kind.BOOL if parameter.shape.length == 1 else _Kind.UNSIGNED if attribute == "zeroext" else _Kind.SIGNED
    return _Kind.SIGNED if attribute == "signext" else _Kind.UNSIGNED
