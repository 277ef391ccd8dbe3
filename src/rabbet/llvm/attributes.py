"""The attributes of parameters and calls."""

from rabbet.llvm.enums import FUNCTION_INDEX, RETURN_INDEX
from rabbet.llvm.instructions import Instruction
from rabbet.llvm.library import ffi, lib
from rabbet.llvm.types import Type
from rabbet.llvm.values import Function, Kind, Value, attribute_kind, enum_attribute
from rabbet.toolchain.version import MemoryEffects


def passed_type(function: Function, parameter: int) -> Type | None:
    """The type in a parameter's `byval` or `byref`, if it has either."""
    for name in ("byval", "byref"):
        if attribute := lib.LLVMGetEnumAttributeAtIndex(function, parameter + 1, attribute_kind(name)):
            return Type(lib.LLVMGetTypeAttributeValue(attribute))
    return None


def passed_alignment(function: Function, parameter: int) -> int:
    attribute = lib.LLVMGetEnumAttributeAtIndex(function, parameter + 1, attribute_kind("align"))
    return int(attribute and lib.LLVMGetEnumAttributeValue(attribute))


def mark_parameter(function: Function, parameter: int, name: str) -> None:
    lib.LLVMAddAttributeAtIndex(function, parameter + 1, enum_attribute(function, name))


def replace_argument(call: Instruction, index: int, argument: Value) -> None:
    """Also removes the call's attributes for that argument, which described the old one."""
    call.set_operand(index, argument)
    attributes = ffi.new("uintptr_t[]", lib.LLVMGetCallSiteAttributeCount(call, index + 1))
    lib.LLVMGetCallSiteAttributes(call, index + 1, attributes)
    for attribute in (each for each in attributes if not lib.LLVMIsStringAttribute(each)):
        lib.LLVMRemoveCallSiteEnumAttribute(call, index + 1, lib.LLVMGetEnumAttributeKind(attribute))


def bound_result(call: Instruction, limit: int) -> None:
    """Give a call's result the attribute `range(0, limit)`."""
    context = lib.LLVMGetValueContext(call)
    attribute = lib.LLVMCreateConstantRangeAttribute(context, attribute_kind("range"), call.type.bits, [0], [limit])
    lib.LLVMAddCallSiteAttribute(call, RETURN_INDEX, attribute)


def limit_effects(function: Function, effects: int) -> None:
    """Set the attribute `memory`. The effects are bits of `MemoryEffects`."""
    lib.LLVMAddAttributeAtIndex(function, FUNCTION_INDEX, enum_attribute(function, "memory", effects))


def effects_of(call: Instruction) -> int:
    """The bits of `MemoryEffects` that both the call and its callee allow."""
    attributes = [lib.LLVMGetCallSiteEnumAttribute(call, FUNCTION_INDEX, attribute_kind("memory"))]
    if call.callee.kind == Kind.FUNCTION:
        attributes.append(lib.LLVMGetEnumAttributeAtIndex(call.callee, FUNCTION_INDEX, attribute_kind("memory")))
    effects = MemoryEffects.ANY
    for attribute in filter(None, attributes):
        effects &= lib.LLVMGetEnumAttributeValue(attribute)
    return effects
