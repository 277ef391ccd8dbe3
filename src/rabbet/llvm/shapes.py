"""Types and signatures as plain data, for a process that has no LLVM."""

import enum
from typing import NamedTuple

from rabbet.llvm.library import ffi, lib, owned_string
from rabbet.llvm.module import Module
from rabbet.llvm.types import Type
from rabbet.llvm.values import Global, Kind, attribute_kind


class Form(enum.IntEnum):
    """Numbered as the C API numbers kinds of types."""

    OTHER = -1
    VOID = 0
    FLOAT = 2
    DOUBLE = 3
    LONG_DOUBLE = 4
    INTEGER = 8
    STRUCTURE = 10
    ARRAY = 11
    POINTER = 12


class Shape(NamedTuple):
    form: Form
    text: str
    length: int = 0
    """An integer's bits, or an array's elements."""
    members: tuple[tuple[int, "Shape"], ...] = ()
    """A structure's fields with their offsets, or an array's element with its stride."""


class Parameter(NamedTuple):
    shape: Shape
    attribute: str = ""
    """The one that changes how it is passed."""

    def __str__(self) -> str:
        return f"{self.shape.text} {self.attribute}".strip()


class Signature(NamedTuple):
    result: Parameter
    parameters: tuple[Parameter, ...]
    is_variadic: bool
    convention: int

    def __str__(self) -> str:
        return f"{self.result} ({', '.join([*map(str, self.parameters), *['...'] * self.is_variadic])})"


_PASSING = (
    *("zeroext", "signext", "byval", "sret", "inreg", "inalloca", "preallocated", "byref", "nest"),
    *("swiftself", "swifterror", "swiftasync"),
)
_FORMS = {form.value: form for form in Form}


class Describer:
    """Describes one module's globals. Equal descriptions are one object, which keeps them small in a pickle."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._shapes: dict[int, Shape] = {}
        self._signatures: dict[tuple[object, ...], Signature] = {}
        self._passing = {attribute_kind(name): name for name in _PASSING}

    def describe(self, symbol: Global) -> Shape | Signature:
        type_ = symbol.value_type
        if not type_.is_function:
            return self._shape(type_)
        base, count = symbol.base, lib.LLVMCountParamTypes(type_)
        is_function = base.kind == Kind.FUNCTION and base.value_type == type_
        attributes = tuple(self._attribute(base, index) if is_function else "" for index in range(count + 1))
        convention = lib.LLVMGetFunctionCallConv(base) if is_function else 0
        if (key := (type_, attributes, convention)) not in self._signatures:
            types = ffi.new("uintptr_t[]", count + 1)
            types[0] = lib.LLVMGetReturnType(type_)
            lib.LLVMGetParamTypes(type_, types + 1)
            result, *parameters = map(Parameter, map(self._shape, types), attributes)
            self._signatures[key] = Signature(result, tuple(parameters), type_.is_variadic, convention)
        return self._signatures[key]

    def _attribute(self, function: Global, index: int) -> str:
        for attribute in function.attributes_at(index):
            if not lib.LLVMIsStringAttribute(attribute) and (
                name := self._passing.get(lib.LLVMGetEnumAttributeKind(attribute))
            ):
                return name
        return ""

    def _shape(self, type_: int) -> Shape:
        if type_ not in self._shapes:
            form = _FORMS.get(lib.LLVMGetTypeKind(type_), Form.OTHER)
            if form is Form.POINTER and Type(type_).address_space:
                form = Form.OTHER
            text = owned_string(lib.LLVMPrintTypeToString(type_)).partition(" = type ")[0]
            self._shapes[type_] = self._with_members(Shape(form, text[:100]), type_)
        return self._shapes[type_]

    def _with_members(self, shape: Shape, type_: int) -> Shape:
        if shape.form is Form.INTEGER:
            return shape._replace(length=lib.LLVMGetIntTypeWidth(type_))
        if shape.form not in (Form.ARRAY, Form.STRUCTURE):
            return shape
        if not lib.LLVMTypeIsSized(type_):
            return shape._replace(form=Form.OTHER)
        if shape.form is Form.ARRAY:
            element = Type(lib.LLVMGetElementType(type_))
            stride = self._module.size_of(element)
            return shape._replace(length=lib.LLVMGetArrayLength2(type_), members=((stride, self._shape(element)),))
        layout = lib.LLVMGetModuleDataLayout(self._module.handle)
        fields = (
            (lib.LLVMOffsetOfElement(layout, type_, index), self._shape(lib.LLVMStructGetTypeAtIndex(type_, index)))
            for index in range(lib.LLVMCountStructElementTypes(type_))
        )
        return shape._replace(members=tuple(fields))
