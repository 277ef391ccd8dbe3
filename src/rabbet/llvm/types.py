"""Types. Each is its own handle, and belongs to its context."""

from rabbet.llvm.enums import LLVMTypeKind
from rabbet.llvm.library import Field, borrowed_string, ffi, lib, owned_string

TypeKind = LLVMTypeKind


class Type(int):
    """An LLVM type. Most properties apply to one kind of type only, as in the C API."""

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
        return TypeKind.METADATA in map(lib.LLVMGetTypeKind, self.parameter_types())

    @property
    def result(self) -> "Type":
        return Type(lib.LLVMGetReturnType(self))

    def parameter_types(self) -> list[int]:
        parameters = ffi.new("uintptr_t[]", lib.LLVMCountParamTypes(self))
        lib.LLVMGetParamTypes(self, parameters)
        return list(parameters)

    @property
    def address_space(self) -> int:
        return int(lib.LLVMGetPointerAddressSpace(self))
