"""Debug info for functions that are only declared."""

from collections.abc import Mapping

from rabbet.llvm.library import encode, lib
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function


def lacks_debug_info(function: Function) -> bool:
    return not lib.LLVMGetSubprogram(function)


def declare_by_symbol(module: Module, symbols: Mapping[Function, str]) -> None:
    """Give each a subprogram that has only this linkage name: no place, and nothing about its type."""
    builder = lib.LLVMCreateDIBuilder(module.handle)
    signature = lib.LLVMDIBuilderCreateSubroutineType(builder, 0, [0], 1, 0)
    for function, symbol in symbols.items():
        name = encode(symbol)
        subprogram = lib.LLVMDIBuilderCreateFunction(
            builder, 0, b"", 0, name, len(name), 0, 0, signature, False, False, 0, 0, True
        )
        lib.LLVMSetSubprogram(function, subprogram)
    lib.LLVMDisposeDIBuilder(builder)
