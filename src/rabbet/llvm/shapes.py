"""Types and signatures as plain data, for a process that has no LLVM."""

import enum
from typing import NamedTuple

from rabbet.llvm.library import lib
from rabbet.llvm.module import Module
from rabbet.llvm.types import Type, TypeKind
from rabbet.llvm.values import Global, Kind, attribute_kind


class Form(enum.IntEnum):
    """The kinds of types that can be converted to and from Python."""

    OTHER = -1
    VOID = TypeKind.VOID
    FLOAT = TypeKind.FLOAT
    DOUBLE = TypeKind.DOUBLE
    X86_FP80 = TypeKind.X86_FP80
    FP128 = TypeKind.FP128
    INTEGER = TypeKind.INTEGER
    STRUCTURE = TypeKind.STRUCTURE
    ARRAY = TypeKind.ARRAY
    POINTER = TypeKind.POINTER


class Shape(NamedTuple):
    """A type, with its layout."""

    form: Form
    text: str
    length: int = 0
    """An integer's bits, or an array's elements."""
    members: tuple[tuple[int, "Shape"], ...] = ()
    """A structure's fields with their offsets, or an array's element with its stride."""

    def __str__(self) -> str:
        return self.text


class Parameter(NamedTuple):
    """A parameter or a result."""

    shape: Shape
    attribute: str = ""
    """The attribute, if any, that changes how it is passed, such as `byval`."""

    def __str__(self) -> str:
        return f"{self.shape.text} {self.attribute}".strip()


class Signature(NamedTuple):
    """A function's type, with all else that decides how it is called."""

    result: Parameter
    parameters: tuple[Parameter, ...]
    is_variadic: bool
    convention: int

    def __str__(self) -> str:
        parameters = (*self.parameters, "...") if self.is_variadic else self.parameters
        return f"{self.result} ({', '.join(map(str, parameters))})"


_PASSING = ("zeroext", "signext", "byval", "sret", "inreg", "inalloca", "preallocated", "byref", "nest")
_SWIFT_PASSING = ("swiftself", "swifterror", "swiftasync")
_FORMS = {form.value: form for form in Form}


class Describer:
    """Describes one module's globals. Equal descriptions are one object, which keeps them small in a pickle."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._shapes: dict[int, Shape] = {}
        self._signatures: dict[tuple[object, ...], Signature] = {}
        self._passing = {attribute_kind(name): name for name in _PASSING + _SWIFT_PASSING}

    def describe(self, symbol: Global) -> Shape | Signature:
        type_ = symbol.value_type
        if not type_.is_function:
            return self._shape(type_)
        base, count = symbol.base, lib.LLVMCountParamTypes(type_)
        is_function = base.kind == Kind.FUNCTION and base.value_type == type_
        attributes = tuple(self._attribute(base, index) if is_function else "" for index in range(count + 1))
        convention = lib.LLVMGetFunctionCallConv(base) if is_function else 0
        if (key := (type_, attributes, convention)) not in self._signatures:
            types = map(Type, (lib.LLVMGetReturnType(type_), *type_.parameter_types()))
            result, *parameters = map(Parameter, map(self._shape, types), attributes)
            self._signatures[key] = Signature(result, tuple(parameters), type_.is_variadic, convention)
        return self._signatures[key]

    def _attribute(self, function: Global, index: int) -> str:
        for attribute in function.attributes_at(index):
            kind = 0 if lib.LLVMIsStringAttribute(attribute) else lib.LLVMGetEnumAttributeKind(attribute)
            if kind in self._passing:
                return self._passing[kind]
        return ""

    def _shape(self, type_: Type) -> Shape:
        if type_ not in self._shapes:
            form = _FORMS.get(type_.kind, Form.OTHER)
            if form is Form.POINTER and type_.address_space:
                form = Form.OTHER
            self._shapes[type_] = self._with_members(Shape(form, type_.spelling.partition(" = type ")[0][:100]), type_)
        return self._shapes[type_]

    def _with_members(self, shape: Shape, type_: Type) -> Shape:
        if shape.form is Form.INTEGER:
            return shape._replace(length=type_.bits)
        if shape.form not in (Form.ARRAY, Form.STRUCTURE):
            return shape
        if not type_.is_sized:
            return shape._replace(form=Form.OTHER)
        if shape.form is Form.ARRAY:
            stride = self._module.size_of(type_.element)
            return shape._replace(length=type_.length, members=((stride, self._shape(type_.element)),))
        layout = lib.LLVMGetModuleDataLayout(self._module.handle)
        offsets = ((lib.LLVMOffsetOfElement(layout, type_, at), member) for at, member in enumerate(type_.members()))
        return shape._replace(members=tuple((offset, self._shape(member)) for offset, member in offsets))
