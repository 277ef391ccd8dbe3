"""Python functions that native code can call."""

import ctypes
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, Protocol

import _cffi_backend

from rabbet.jit.client.ffi.calls import raised
from rabbet.jit.client.ffi.conversions import BadValue, Conversion, conversions_of
from rabbet.jit.client.ffi.runtime import Runtime, address_of
from rabbet.llvm.shapes import Shape, Signature
from rabbet.system.errors import UsageError

_cffi: Any = _cffi_backend
_TYPES = {
    ctypes.c_int64: "int64_t",
    ctypes.c_void_p: "uintptr_t",
    ctypes.c_float: "float",
    ctypes.c_double: "double",
    ctypes.c_longdouble: "long double",
}


class Host(Protocol):
    """What a callback needs of its JIT."""

    @property
    def runtime(self) -> Runtime: ...

    def keep(self, value: object) -> None: ...

    def gate_to(self, closure: int) -> int: ...


class Callback:
    """A Python function from `JIT.define`, with a closure for each signature that modules declare it with."""

    def __init__(self, name: str, function: Callable[..., object], host: Host) -> None:
        self.function, self._name, self._host = function, name, host
        self._closures: dict[Signature, tuple[Any, int]] = {}

    def address_for(self, declared: Shape | Signature | None) -> int:
        """`declared` is its type in the module that calls it."""
        if not isinstance(declared, Signature):
            raise UsageError(f"'{self._name}' is defined as a Python function, but no module declares it as a function")
        if declared not in self._closures:
            closure = self._closure(declared)
            self._closures[declared] = closure, self._host.gate_to(int(_cffi.cast(_type_of(ctypes.c_void_p), closure)))
        return self._closures[declared][1]

    def _closure(self, signature: Signature) -> Any:
        result, parameters = conversions_of(self._name, signature, "define it as a ctypes.CFUNCTYPE(...)(function)")
        readers = list(map(_reader_of, parameters))

        def call(*arguments: Any) -> object:
            # Set an earlier callback's error aside, or a native call from within this one would raise it.
            earlier = raised.pop(threading.get_ident(), None) if raised else None
            try:
                values = [read(raw) if read else raw for read, raw in zip(readers, arguments, strict=True)]
                return self._as_result(result, self.function(*values))
            finally:
                if earlier:
                    raised[threading.get_ident()] = earlier

        # Unlike ctypes, cffi also hands over a KeyboardInterrupt that comes before the first line of `call`.
        def on_error(_: object, failure: BaseException, traceback: Any) -> None:
            self._note(failure.with_traceback(traceback), sys._getframe().f_back)

        types = tuple(_type_of(parameter.ctype) for parameter in parameters)
        return _cffi.callback(_cffi.new_function_type(types, _type_of(result.ctype), False), call, None, on_error)

    def _note(self, failure: BaseException, caller: FrameType | None) -> None:
        runtime = self._host.runtime
        if not runtime.is_our_call(caller):
            sys.excepthook(type(failure), failure, failure.__traceback__)
        elif isinstance(failure, Exception):
            raised.setdefault(threading.get_ident(), failure)
        else:
            raised[threading.get_ident()] = failure
            runtime.set_interrupted(True)

    def _as_result(self, result: Conversion, value: object) -> object:
        try:
            native: Any = result.to_native(value)
        except BadValue as reason:
            raise BadValue(f"the result of the callback '{self._name}': {reason}") from None
        if result.ctype is ctypes.c_void_p:
            self._host.keep(value)
            return address_of(native)
        return ctypes.c_int64(native).value if result.ctype is ctypes.c_int64 else native


def _type_of(ctype: Any) -> Any:
    return _cffi.new_primitive_type(_TYPES[ctype]) if ctype else _cffi.new_void_type()


def _reader_of(parameter: Conversion) -> Callable[[Any], object] | None:
    if parameter.ctype is ctypes.c_void_p:
        return lambda address: address or None
    return float if parameter.ctype is ctypes.c_longdouble else parameter.to_python
