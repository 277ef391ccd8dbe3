"""Python functions that native code can call."""

import ctypes
import sys
import threading
from collections.abc import Callable
from typing import Any

from rabbet.jit.client.ffi.calls import raised
from rabbet.jit.client.ffi.conversions import BadValue, Conversion, conversions_of
from rabbet.jit.client.ffi.runtime import address_of, is_in_our_call
from rabbet.llvm.shapes import Shape, Signature
from rabbet.system.errors import UsageError


class Callback:
    """A Python function from `JIT.define`, with a ctypes closure for each signature that modules declare it with."""

    def __init__(self, name: str, function: Callable[..., object], keep: Callable[[object], None]) -> None:
        self._name, self._function, self._keep = name, function, keep
        self._closures: dict[Signature, Any] = {}

    def address_for(self, declared: Shape | Signature | None) -> int:
        """`declared` is its type in the module that calls it."""
        if not isinstance(declared, Signature):
            raise UsageError(f"'{self._name}' is defined as a Python function, but no module declares it as a function")
        if declared not in self._closures:
            self._closures[declared] = self._closure(declared)
        return address_of(self._closures[declared])

    def _closure(self, signature: Signature) -> Any:
        result, parameters = conversions_of(self._name, signature, "define it as a ctypes.CFUNCTYPE(...)(function)")
        readers = [parameter.to_python for parameter in parameters]

        def call(*arguments: Any) -> object:
            # Set an earlier callback's error aside, or a native call from within this one would raise it.
            error = raised.pop(threading.get_ident(), None) if raised else None
            try:
                values = [read(raw) if read else raw for read, raw in zip(readers, arguments, strict=True)]
                return self._as_result(result, self._function(*values))
            except BaseException as failure:
                if is_in_our_call():
                    error = error or failure
                else:
                    sys.excepthook(type(failure), failure, failure.__traceback__)
                return 0 if result.ctype else None
            finally:
                if error:
                    raised[threading.get_ident()] = error

        return ctypes.CFUNCTYPE(result.ctype, *(parameter.ctype for parameter in parameters))(call)

    def _as_result(self, result: Conversion, value: object) -> object:
        try:
            native: Any = result.to_native(value)
        except BadValue as reason:
            raise BadValue(f"the result of the callback '{self._name}': {reason}") from None
        if result.ctype is not ctypes.c_void_p:
            return native
        self._keep(value)
        return address_of(native)
