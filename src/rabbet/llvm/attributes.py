"""The attributes of parameters and calls."""

from rabbet.llvm.instructions import Instruction
from rabbet.llvm.library import ffi, lib
from rabbet.llvm.types import Type
from rabbet.llvm.values import Function, Kind, Value, attribute_kind
from rabbet.toolchain.version import MemoryEffects

_OF_FUNCTION, _OF_RESULT = -1, 0


def passed_type(function: Function, parameter: int) -> Type | None:
    """What a parameter points to, if it is only the way to pass that by value."""
    for name in ("byval", "byref"):
        if attribute := lib.LLVMGetEnumAttributeAtIndex(function, parameter + 1, attribute_kind(name)):
            return Type(lib.LLVMGetTypeAttributeValue(attribute))
    return None


def passed_alignment(function: Function, parameter: int) -> int:
    attribute = lib.LLVMGetEnumAttributeAtIndex(function, parameter + 1, attribute_kind("align"))
    return int(attribute and lib.LLVMGetEnumAttributeValue(attribute))


def mark_parameter(function: Function, parameter: int, name: str) -> None:
    attribute = lib.LLVMCreateEnumAttribute(lib.LLVMGetValueContext(function), attribute_kind(name), 0)
    lib.LLVMAddAttributeAtIndex(function, parameter + 1, attribute)


def replace_argument(call: Instruction, index: int, argument: Value) -> None:
    """And withdraw what the call has promised of the old one."""
    call.set_operand(index, argument)
    attributes = ffi.new("uintptr_t[]", lib.LLVMGetCallSiteAttributeCount(call, index + 1))
    lib.LLVMGetCallSiteAttributes(call, index + 1, attributes)
    for attribute in (each for each in attributes if not lib.LLVMIsStringAttribute(each)):
        lib.LLVMRemoveCallSiteEnumAttribute(call, index + 1, lib.LLVMGetEnumAttributeKind(attribute))


def bound_result(call: Instruction, limit: int) -> None:
    """Promise that it is less than the limit."""
    context = lib.LLVMGetValueContext(call)
    attribute = lib.LLVMCreateConstantRangeAttribute(context, attribute_kind("range"), call.type.bits, [0], [limit])
    lib.LLVMAddCallSiteAttribute(call, _OF_RESULT, attribute)


def limit_effects(function: Function, effects: int) -> None:
    """The effects are bits of `MemoryEffects`."""
    attribute = lib.LLVMCreateEnumAttribute(lib.LLVMGetValueContext(function), attribute_kind("memory"), effects)
    lib.LLVMAddAttributeAtIndex(function, _OF_FUNCTION, attribute)


def effects_of(call: Instruction) -> int:
    """The bits of `MemoryEffects` that both the call and its callee allow."""
    attributes = [lib.LLVMGetCallSiteEnumAttribute(call, _OF_FUNCTION, attribute_kind("memory"))]
    if call.callee.kind == Kind.FUNCTION:
        attributes.append(lib.LLVMGetEnumAttributeAtIndex(call.callee, _OF_FUNCTION, attribute_kind("memory")))
    effects = MemoryEffects.ANY
    for attribute in filter(None, attributes):
        effects &= lib.LLVMGetEnumAttributeValue(attribute)
    return effects
