"""What the C API has no function for: read from printed IR, done through a side effect, or asked of the C++ API."""

import re
from collections.abc import Callable, Iterable
from functools import cache

from rabbet.llvm.enums import LLVMVisibility
from rabbet.llvm.library import cxx_function, ffi, lib

_FIND_ADDRESS = "_ZN4llvm12BlockAddress6lookupEPKNS_10BasicBlockE"
_DSO_LOCAL = r'(?am)^(?:define dso_local [^@\n]*@("[^"]*"|[-\w$.]+)|@("[^"]*"|[-\w$.]+) = dso_local )'


def is_dso_local(printed_symbol: str) -> bool:
    return " dso_local " in re.sub(r'"[^"]*"|(?m:^;.*)', "", printed_symbol).lstrip().partition("\n")[0]


def dso_local_definitions(printed_module: str) -> list[str]:
    """The names, as IR spells them, of the definitions that are `dso_local` and have external linkage."""
    found = re.findall(_DSO_LOCAL, printed_module) if "dso_local" in printed_module else []
    return [function or variable for function, variable in found]


def mark_dso_local(symbol: int) -> None:
    """Making a symbol hidden sets the mark, and restoring its visibility does not clear it."""
    visibility = lib.LLVMGetVisibility(symbol)
    lib.LLVMSetVisibility(symbol, LLVMVisibility.HIDDEN)
    lib.LLVMSetVisibility(symbol, visibility)


@cache
def address_finder() -> Callable[[int], int]:
    """Gives a block's `blockaddress`, if it has one. That need not be among its users, and the C API would make one."""
    finder: Callable[[int], int] = cxx_function(_FIND_ADDRESS, ffi.typeof("uintptr_t(*)(uintptr_t)"))
    return finder


def materialize(module: int, functions: Iterable[int]) -> None:
    """The legacy pass manager materializes each function that it runs on, even if it has no passes."""
    manager = lib.LLVMCreateFunctionPassManagerForModule(module)
    for function in functions:
        lib.LLVMRunFunctionPassManager(manager, function)
    lib.LLVMDisposePassManager(manager)
