"""Where things lie in memory, by a module's data layout."""

from collections.abc import Iterator
from typing import NamedTuple

from rabbet.llvm.instructions import Instruction, Op, operation_of
from rabbet.llvm.library import encode, lib
from rabbet.llvm.module import Module
from rabbet.llvm.types import Type, TypeKind
from rabbet.llvm.values import Global, Kind, Linkage, Value

_CASTS = (Op.BIT_CAST, Op.ADDRESS_SPACE_CAST)


class Place(NamedTuple):
    """A pointer, as a base and an offset in bytes."""

    base: Value
    offset: int | None
    """None if it is not constant."""


def members_at(module: Module, structure: Type) -> list[tuple[int, Type]]:
    """A structure's fields, each with its offset."""
    layout = lib.LLVMGetModuleDataLayout(module.handle)
    return [(lib.LLVMOffsetOfElement(layout, structure, at), member) for at, member in enumerate(structure.members())]


def structure_named(module: Module, name: str) -> Type:
    return Type(lib.LLVMGetTypeByName2(module.context.handle, encode(name)))


def indexed_type(element_pointer: Value) -> Type:
    return Type(lib.LLVMGetGEPSourceElementType(element_pointer))


def place_of(module: Module, pointer: Value) -> Place:
    """Looks through casts and `getelementptr`."""
    offset: int | None = 0
    seen = set()  # In a block that nothing reaches, an instruction may use itself.
    while (operation := operation_of(pointer)) in (Op.ELEMENT_POINTER, *_CASTS) and pointer not in seen:
        seen.add(pointer)
        step = _offset_of(module, pointer) if operation == Op.ELEMENT_POINTER else 0
        offset = None if offset is None or step is None else offset + step
        pointer = pointer.operand(0)
    return Place(pointer, offset)


def uses_of_memory(pointer: Value) -> Iterator[tuple[Value, Value]]:
    """Each final user of this pointer or of one computed from it, with the pointer that it uses."""
    for user in dict.fromkeys(pointer.users()):
        if operation_of(user) in (Op.ELEMENT_POINTER, *_CASTS):
            yield from uses_of_memory(user)
        elif not Instruction(user).callee_name.startswith("llvm.lifetime."):
            yield user, pointer


def is_private_memory(value: Value) -> bool:
    """Whether it is an `alloca`, or a variable that no other module can name."""
    if value.kind == Kind.VARIABLE:
        return Global(value).linkage in Linkage.LOCAL and not Global(value).section
    return Instruction(value).opcode == Op.ALLOCA


def is_plain_access(user: Value, pointer: Value) -> bool:
    """Whether it is a load or a store through the pointer that is not volatile, and does not let the pointer escape."""
    access = Instruction(user)
    is_access = access.opcode == Op.LOAD or (access.opcode == Op.STORE and access.operand(0) != pointer)
    return is_access and not access.is_volatile


def _offset_of(module: Module, element_pointer: Value) -> int | None:
    _, *operands = element_pointer.operands()
    if any(index.kind != Kind.INTEGER for index in operands):
        return None
    first, *indices = [lib.LLVMConstIntGetSExtValue(index) for index in operands] or [0]
    type_ = indexed_type(element_pointer)
    offset: int = first * module.size_of(type_)
    for index in indices:
        if type_.kind == TypeKind.STRUCTURE:
            step, type_ = members_at(module, type_)[index]
        else:
            type_ = type_.element
            step = index * module.size_of(type_)
        offset += step
    return offset
