"""Addresses for functions that Python calls, ahead of their code. Numba asks for one as soon as it has made the IR."""

import ctypes
from collections.abc import Callable
from typing import Any

from llvmlite import binding

_AT_ONCE = 64
# A wrapper is a `PyCFunctionWithKeywords`, so its caller holds the GIL, and takes null for an exception. The stub's
# number rides along as a fourth argument.
_BLOCK = """
    @format = private constant [2 x i8] c"n\\00"
    declare ptr @PyObject_CallFunction(ptr, ptr, ...)
    declare void @Py_DecRef(ptr)

    define ptr @{prefix}.first(ptr %self, ptr %arguments, ptr %keywords, i64 %number) {{
      %block = inttoptr i64 {loader} to ptr
      %done = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %block, ptr @format, i64 %number)
      %has_failed = icmp eq ptr %done, null
      br i1 %has_failed, label %fail, label %call
    fail:
      ret ptr null
    call:
      call void @Py_DecRef(ptr %done)
      %entry = getelementptr ptr, ptr inttoptr (i64 {table} to ptr), i64 %number
      %target = load ptr, ptr %entry
      %result = tail call ptr %target(ptr %self, ptr %arguments, ptr %keywords)
      ret ptr %result
    }}
"""
_STUB = """
    define ptr @{prefix}.{number}(ptr %self, ptr %arguments, ptr %keywords) nounwind {{
      %target = load ptr, ptr inttoptr (i64 {entry} to ptr)
      %result = tail call ptr %target(ptr %self, ptr %arguments, ptr %keywords, i64 {number})
      ret ptr %result
    }}
"""


class Stubs:
    """Hands out stubs, which last as long as the process, like all of Numba's code."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self._blocks: list[_Block] = []

    def new(self, find_code: Callable[[], int]) -> int:
        """`find_code` is called at the stub's first call, and may raise."""
        if not self._blocks or len(self._blocks[-1].finders) == _AT_ONCE:
            self._blocks.append(_Block(self._engine, f"rabbet.stubs.{len(self._blocks)}"))
        block = self._blocks[-1]
        block.finders.append(find_code)
        return int(self._engine.get_function_address(f"{block.prefix}.{len(block.finders) - 1}"))


class _Block:
    """Stubs that jump through a table."""

    def __init__(self, engine: Any, prefix: str) -> None:
        self.prefix, self.finders = prefix, list[Callable[[], int]]()
        self._table = (ctypes.c_void_p * _AT_ONCE)()
        table = ctypes.addressof(self._table)
        stubs = (_STUB.format(prefix=prefix, number=number, entry=table + 8 * number) for number in range(_AT_ONCE))
        engine.add_module(
            binding.parse_assembly(_BLOCK.format(prefix=prefix, loader=id(self), table=table) + "".join(stubs))
        )
        engine.finalize_object()
        self._table[:] = [engine.get_function_address(f"{prefix}.first")] * _AT_ONCE
        # Compiled functions may be called as the interpreter clears its modules.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def __call__(self, number: int) -> None:
        self._table[number] = self.finders[number]()
