"""Python functions that native code can call."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any

from rabbet.errors import UsageError
from rabbet.jit.calls import raised
from rabbet.jit.conversions import BadValue, conversions_of
from rabbet.jit.native import Runtime, address_of
from rabbet.llvm.shapes import Shape, Signature


class Callback:
    def __init__(self, runtime: Runtime, name: str, function: Callable[..., object]) -> None:
        self._runtime, self._name, self._function = runtime, name, function
        self._closures: dict[Signature, Any] = {}

    def address_for(self, declared: Shape | Signature | None) -> int:
        """Its signature is the one that its caller declares."""
        if not isinstance(declared, Signature):
            raise UsageError(f"'{self._name}' is defined as a Python function, but no module declares it as a function")
        if declared not in self._closures:
            self._closures[declared] = self._closure(declared)
        return address_of(self._closures[declared])

    def _closure(self, signature: Signature) -> Any:
        result, parameters = conversions_of(self._name, signature, "define it as a ctypes.CFUNCTYPE(...)(function)")
        readers, swap_entry = [parameter.to_python for parameter in parameters], self._runtime.swap_entry
        name, function = self._name, self._function

        def call(*arguments: Any) -> object:
            entry = swap_entry(0)
            # A call from within the callback must not take the error for its own.
            error = raised.pop(threading.get_ident(), None) if raised else None
            try:
                value = function(*(read(raw) if read else raw for read, raw in zip(readers, arguments, strict=True)))
                try:
                    native = result.to_native(value)
                except BadValue as reason:
                    raise BadValue(f"the result of the callback '{name}': {reason}") from None
                return address_of(native) if result.ctype is ctypes.c_void_p else native  # type: ignore[arg-type]
            except BaseException as failure:
                if not entry:
                    raise  # No call from Python is there to raise it, so ctypes prints it.
                error = error or failure
                return 0 if result.ctype else None
            finally:
                if error:
                    raised[threading.get_ident()] = error
                swap_entry(entry)

        return ctypes.CFUNCTYPE(result.ctype, *(parameter.ctype for parameter in parameters))(call)
