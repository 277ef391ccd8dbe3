"""Calling native code from Python, so that a first call that fails, or a callback that raises, becomes an exception."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from rabbet import arch
from rabbet.jit.client.ffi import conversions
from rabbet.jit.client.ffi.conversions import BadValue, Conversion, Conversions
from rabbet.jit.client.ffi.elements import checking, element_of
from rabbet.jit.client.ffi.runtime import Runtime, enters_native_code
from rabbet.llvm.shapes import Signature
from rabbet.system.errors import UsageError

PLAIN_CALL = 1

raised: dict[int, BaseException] = {}
"""For each thread, what a callback has raised during its call from Python."""


class _Entry(ctypes.Structure):
    """What `rabbet_enter` is to call."""

    _fields_ = tuple((name, ctypes.c_uint64) for name in ("target", "stack_bytes", "spare", "other_spare"))


class Caller:
    """Calls one address through `rabbet_enter`, converting the arguments and the result."""

    def __init__(self, runtime: Runtime, name: str, address: int, signature: Conversions, flags: int) -> None:
        result, parameters = signature
        types = tuple(parameter.ctype for parameter in parameters)
        self._runtime, self._name, self._failures = runtime, name, runtime.failures
        # An upper bound on the arguments' stack space: as if none went in a register.
        self._entry = _Entry(address, sum(ctypes.sizeof(ctype) + -ctypes.sizeof(ctype) % 16 for ctype in types))
        self._enter = _entry_point(runtime, result.ctype, types, flags)
        self._types = types
        self._converters = [parameter.to_native for parameter in parameters]
        self._to_python = result.to_python

    @enters_native_code
    def __call__(self, arguments: Sequence[object]) -> Any:
        try:
            converted = [convert(argument) for convert, argument in zip(self._converters, arguments, strict=True)]
            result = self._enter(self._entry, *converted)
        except (ValueError, BadValue, ctypes.ArgumentError) as error:
            raise self._complaint(arguments, error) from None
        if self._failures.value or raised:
            raise_what_went_wrong(self._runtime)
        return self._to_python(result) if self._to_python else result

    def _complaint(self, arguments: Sequence[object], error: Exception) -> Exception:
        """An error that names the argument at fault. It is worked out only now, to keep good calls fast."""
        if (count := len(self._converters)) != len(arguments):
            noun = "argument" if count == 1 else "arguments"
            return BadValue(f"'{self._name}' takes {count} {noun}, not {len(arguments)}")
        checks = zip(self._converters, self._types, arguments, strict=True)
        for number, (convert, ctype, argument) in enumerate(checks, 1):
            try:
                ctype.from_param(convert(argument))
            except (TypeError, ValueError) as reason:
                return BadValue(f"argument {number} of '{self._name}': {reason}")
        return error


def conversions_by_hand(name: str, signature: Any, declared: Signature | None) -> Conversions:
    """For a signature from `ctypes.CFUNCTYPE`. They are those of ctypes, except that a pointer may be a buffer."""
    if not (isinstance(signature, type) and issubclass(signature, ctypes._CFuncPtr)):  # type: ignore[attr-defined]
        raise UsageError(f"signature must come from ctypes.CFUNCTYPE(result, *parameters), not be {signature!r}")
    types: Any = signature
    if declared:
        conversions.check_convention(name, declared)
        _check_registers(name, (types._restype_, *types._argtypes_), declared)
    return Conversion(types._restype_, _as_it_is), [Conversion(t, _converter_for(t)) for t in types._argtypes_]


@enters_native_code
def call_void(runtime: Runtime, address: int, *words: int) -> None:
    _entry_point(runtime, None, (ctypes.c_uint64,) * len(words), PLAIN_CALL)(_Entry(address), *words)
    raise_what_went_wrong(runtime)


def raise_what_went_wrong(runtime: Runtime) -> None:
    error = raised.pop(threading.get_ident(), None)
    runtime.set_interrupted(False)
    runtime.raise_failure()
    if error:
        raise error


@cache
def _entry_point(runtime: Runtime, result: Any, parameters: tuple[Any, ...], flags: int) -> Any:
    """It takes an `_Entry`, and then the arguments.

    The flags say whether to keep the GIL and `errno`, as `PYFUNCTYPE` and `use_errno` do.
    """
    is_argument = arch.host_stubs().TAKES_ENTRY_AS_ARGUMENT
    fields = {"_restype_": result, "_argtypes_": (_Entry, *parameters) if is_argument else parameters, "_flags_": flags}
    enter = type("Entry", (ctypes._CFuncPtr,), fields)(runtime.enter)  # type: ignore[attr-defined]
    return enter if is_argument else partial(_enter_through_thread, runtime, enter)


@enters_native_code
def _enter_through_thread(runtime: Runtime, enter: Any, entry: _Entry, *arguments: object) -> Any:
    """A signal's handler may make a call of its own at any point in here, so each leaves the thread-local as it was."""
    place = runtime.entry_of_thread()
    outer = place[0]
    try:
        place[0] = ctypes.addressof(entry)
        return enter(*arguments)
    finally:
        place[0] = outer


def _check_registers(name: str, types: Sequence[Any], declared: Signature) -> None:
    """Refuse a signature that has a float for the IR's integer, or the reverse: they use different registers.

    With a structure in it, the IR's parameters do not line up with C's, and nothing is checked.
    """
    if all(ctype is None or not issubclass(ctype, ctypes.Structure | ctypes.Union) for ctype in types):
        for ctype, parameter in zip(types, (declared.result, *declared.parameters), strict=False):
            read = conversions.conversion_of(parameter)
            if ctype and read and read.ctype and _float_kind(ctype) != _float_kind(read.ctype):
                raise UsageError(f"'{name}' is `{declared}`, and signature has {ctype.__name__} for `{parameter}`")


def _float_kind(ctype: Any) -> str:
    return code if (code := getattr(ctype, "_type_", "")) in ("f", "d", "g") else ""


def _converter_for(ctype: Any) -> Callable[[Any], object]:
    def convert(value: Any) -> object:
        is_ctypes_own = isinstance(value, ctypes.Array | ctypes.Structure | ctypes._Pointer | ctypes._SimpleCData)
        if is_ctypes_own and ctype is not ctypes.c_void_p:
            return value
        pointer = conversions.as_pointer(value)
        return ctypes.cast(pointer, ctype) if isinstance(pointer, int) else pointer

    is_pointer = ctype in (ctypes.c_void_p, ctypes.c_char_p) or issubclass(ctype, ctypes._Pointer)
    if issubclass(ctype, ctypes._Pointer) and (element := element_of(ctype._type_)):
        return checking(convert, element, takes_bytes=True)
    return convert if is_pointer else _as_it_is


def _as_it_is(value: object) -> object:
    return value
