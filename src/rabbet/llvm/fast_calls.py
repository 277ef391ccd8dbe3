"""Calling the C API's simplest functions without libffi, which takes five times as long as they do.

A walk over a function makes several such calls for each instruction. So LLVM compiles one thunk for us, as a builtin
function of CPython's stable ABI, in a few milliseconds. A C helper would have to wait for clang.

Unlike cffi, it holds the GIL, gives 0 for `void`, and wraps an integer that is out of range.
"""

import ctypes
import mmap
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from rabbet.llvm.context import Context
from rabbet.llvm.library import ffi, lib
from rabbet.llvm.target import TargetMachine
from rabbet.system import elf
from rabbet.system.linux import memory_file

# `self` is a bytes object: the callee's address, how many arguments it takes, and its result's row of `_RESULTS`.
# Unused arguments are harmless in registers. With the addresses written in, the code needs no linking.
_THUNK = """
define ptr @thunk(ptr %self, ptr %objects, i64 %count) nounwind {{
  %words = alloca [3 x i64]
  %record = call ptr {PyBytes_AsString}(ptr %self)
  %fields = load {{ptr, i64, i64, i64}}, ptr %record, align 1
  %callee = extractvalue {{ptr, i64, i64, i64}} %fields, 0
  %wanted = extractvalue {{ptr, i64, i64, i64}} %fields, 1
  %sign_bits = extractvalue {{ptr, i64, i64, i64}} %fields, 2
  %mask = extractvalue {{ptr, i64, i64, i64}} %fields, 3
  store [3 x i64] zeroinitializer, ptr %words
  %fits = icmp eq i64 %count, %wanted
  br i1 %fits, label %convert, label %miscounted
miscounted:
  call i32 {PyErr_BadArgument}()
  ret ptr null
convert:
  %at = phi i64 [0, %0], [%next, %convert]
  %from = getelementptr ptr, ptr %objects, i64 %at
  %object = load ptr, ptr %from
  %word = call i64 {PyLong_AsUnsignedLongMask}(ptr %object)
  %to = getelementptr i64, ptr %words, i64 %at
  store i64 %word, ptr %to
  %next = add i64 %at, 1
  %is_last = icmp eq i64 %next, %count
  br i1 %is_last, label %check, label %convert
check:
  %error = call ptr {PyErr_Occurred}()
  %is_fine = icmp eq ptr %error, null
  br i1 %is_fine, label %call, label %failed
failed:
  ret ptr null
call:
  %all = load [3 x i64], ptr %words
  %first = extractvalue [3 x i64] %all, 0
  %second = extractvalue [3 x i64] %all, 1
  %third = extractvalue [3 x i64] %all, 2
  %raw = call i64 %callee(i64 %first, i64 %second, i64 %third)
  %raised = shl i64 %raw, %sign_bits
  %signed = ashr i64 %raised, %sign_bits
  %masked = and i64 %signed, %mask
  %result = call ptr {PyLong_FromLong}(i64 %masked)
  ret ptr %result
}}"""
_PYTHON_API = (
    "PyBytes_AsString",
    "PyErr_BadArgument",
    "PyErr_Occurred",
    "PyLong_AsUnsignedLongMask",
    "PyLong_FromLong",
)
_NAME, _MOST_ARGUMENTS, _METH_FASTCALL = b"LLVM", 3, 0x80
_INTEGERS = {"uintptr_t", "int", "unsigned int"}
# For each type of result, the bits above its sign, and then a mask. A handle is an address, and so is below 2**63.
_RESULTS = {"uintptr_t": (0, -1), "int": (32, -1), "unsigned int": (0, 2**32 - 1), "void": (0, 0)}


@cache
def speed_up_calls() -> None:
    """For a process that will read many instructions, and its forks. It stays with libffi if it may map no code."""
    if lib.handle is None:
        return
    with suppress(OSError):
        definition = ffi.new("uintptr_t[]", [_address_of(_NAME), _address_of(_mapped_thunk()), _METH_FASTCALL, 0])
        lib.wrap_functions(partial(_through_thunk, definition))


def _through_thunk(definition: Any, function: Any) -> Callable[..., Any]:
    """`definition` is a `PyMethodDef`. Returns the function itself if it takes or gives anything but integers."""
    type_ = ffi.typeof(function)
    arguments, result = [each.cname for each in type_.args], _RESULTS.get(type_.result.cname)
    if not result or not 0 < len(arguments) <= _MOST_ARGUMENTS or not _INTEGERS.issuperset(arguments):
        return function  # type: ignore[no-any-return]
    record = struct.pack("4q", int(ffi.cast("uintptr_t", function)), len(arguments), *result)
    word, anything = ctypes.c_size_t, ctypes.py_object
    new_builtin = ctypes.PYFUNCTYPE(anything, word, anything, word)(("PyCFunction_NewEx", ctypes.pythonapi))
    builtin: Callable[..., Any] = new_builtin(int(ffi.cast("uintptr_t", definition)), record, 0)
    return builtin


@cache  # It must stay mapped.
def _mapped_thunk() -> mmap.mmap:
    addresses = {name: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in _PYTHON_API}
    text = _THUNK.format_map({name: f"inttoptr (i64 {address} to ptr)" for name, address in addresses.items()})
    with Context() as context:
        machine = TargetMachine.shared(context.read_text(text.encode()), level=2)
        machine.adopt_module()
        code = machine.emit_object()
    instructions = elf.find_section(code, ".text")
    assert instructions and not elf.find_section(code, ".rela.text"), "the thunk would have to be linked"
    with open(memory_file("rabbet-thunk"), "wb", buffering=0) as file:
        file.write(code[instructions])
        return mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC)


def _address_of(buffer: bytes | mmap.mmap) -> int:
    return int(ffi.cast("uintptr_t", ffi.from_buffer(buffer)))
