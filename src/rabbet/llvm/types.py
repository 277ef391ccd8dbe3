"""Types. Each is its own handle, and belongs to its context."""

from typing import Final

from rabbet.llvm.library import Field, borrowed_string, ffi, lib, owned_string


class TypeKind:
    VOID: Final = 0
    FLOAT: Final = 2
    DOUBLE: Final = 3
    INTEGER: Final = 8
    FUNCTION: Final = 9
    STRUCTURE: Final = 10
    ARRAY: Final = 11
    POINTER: Final = 12
    VECTOR: Final = 13
    METADATA: Final = 14
    TOKEN: Final = 16


class Type(int):
    __slots__ = ()

    kind = Field[int]("LLVMGetTypeKind")
    bits = Field[int]("LLVMGetIntTypeWidth")
    is_sized = Field[bool]("LLVMTypeIsSized")
    length = Field[int]("LLVMGetArrayLength2")

    @property
    def name(self) -> str:
        """Empty for all but a named structure."""
        return borrowed_string(lib.LLVMGetStructName(self)) if self.kind == TypeKind.STRUCTURE else ""

    @property
    def spelling(self) -> str:
        return owned_string(lib.LLVMPrintTypeToString(self))

    @property
    def element(self) -> "Type":
        return Type(lib.LLVMGetElementType(self))

    def members(self) -> list["Type"]:
        return [Type(lib.LLVMStructGetTypeAtIndex(self, at)) for at in range(lib.LLVMCountStructElementTypes(self))]

    @property
    def is_function(self) -> bool:
        return self.kind == TypeKind.FUNCTION

    @property
    def is_variadic(self) -> bool:
        return bool(lib.LLVMIsFunctionVarArg(self))

    @property
    def takes_metadata(self) -> bool:
        """Of a function's type."""
        parameters = ffi.new("uintptr_t[]", lib.LLVMCountParamTypes(self))
        lib.LLVMGetParamTypes(self, parameters)
        return TypeKind.METADATA in map(lib.LLVMGetTypeKind, parameters)

    @property
    def address_space(self) -> int:
        return int(lib.LLVMGetPointerAddressSpace(self))
