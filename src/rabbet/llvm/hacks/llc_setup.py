"""Making a target machine from llc's flags, with the C++ functions that llc itself uses.

The C API can set few of a machine's options. libLLVM also exports the code that turns flags into all of them
(`CodeGen/CommandFlags.h`), which we call by its mangled names. That relies on the Itanium C++ ABI: a `StringRef` is
passed as a pointer and a length, and an `Expected` is returned through memory.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import _cffi_backend

from rabbet.llvm.library import cxx_function, encode, error_message, ffi
from rabbet.system.errors import ModuleError

_cffi: Any = _cffi_backend

_REGISTER_FLAGS = "_ZN4llvm7codegen20RegisterCodeGenFlagsC1Ev"
_CREATE_MACHINE = "_ZN4llvm7codegen28createTargetMachineForTripleENS_9StringRefENS_15CodeGenOptLevelE"
# The C API's function does not say whether it has understood the flags.
_PARSE = "_ZN4llvm2cl23ParseCommandLineOptionsEiPKPKcNS_9StringRefEPNS_11raw_ostreamEPNS_3vfs10FileSystemES2_b"
_RESET = "_ZN4llvm2cl25ResetAllOptionOccurrencesEv"
_NULL_STREAM = "_ZN4llvm5nullsEv"


class FlagsRefused(Exception):
    """This library lacks the functions, or does not understand a flag. Nothing has been done to the module."""


class _Functions(NamedTuple):
    """The C++ functions, ready to call."""

    parse: Any
    reset: Any
    null_stream: Any
    create_machine: Any


@contextmanager
def flags_in_force(flags: Sequence[str]) -> Iterator[None]:
    """Flags hold for the whole process, and passes read them as they run. Afterwards all have their defaults again."""
    functions = _functions()
    if functions is None:
        raise FlagsRefused
    words = [ffi.new("char[]", encode(word)) for word in ("rabbet", *flags)]
    try:
        if not functions.parse(len(words), words, b"", 0, functions.null_stream(), 0, 0, False):
            raise FlagsRefused
        yield
    finally:
        functions.reset()


def create_machine(triple: str, level: int) -> int:
    """An `LLVMTargetMachineRef`, from the flags that are in force."""
    functions, name = _functions(), encode(triple)
    assert functions
    expected = functions.create_machine(name, len(name), level)
    if expected.has_error & 1:
        raise ModuleError(error_message(expected.value))
    return int(expected.value)


@cache
def _functions() -> _Functions | None:
    word = ffi.typeof("uintptr_t")
    # It has two words. With a third, C too returns it through memory.
    expected = _cffi.new_struct_type("struct Expected")
    _cffi.complete_struct_or_union(expected, [(name, word, -1) for name in ("value", "has_error", "padding")])
    creating = _cffi.new_function_type((ffi.typeof("char *"), word, ffi.typeof("int")), expected)
    parsing = ffi.typeof("_Bool(*)(int, char **, char *, size_t, uintptr_t, uintptr_t, uintptr_t, _Bool)")
    try:
        register_flags = cxx_function(_REGISTER_FLAGS, ffi.typeof("void(*)(char *)"))
        functions = _Functions(
            parse=cxx_function(_PARSE, parsing),
            reset=cxx_function(_RESET, ffi.typeof("void(*)(void)")),
            null_stream=cxx_function(_NULL_STREAM, ffi.typeof("uintptr_t(*)(void)")),
            create_machine=cxx_function(_CREATE_MACHINE, creating),
        )
    except AttributeError:
        return None
    register_flags(ffi.new("char *"))  # A constructor, of an object without fields.
    return functions
