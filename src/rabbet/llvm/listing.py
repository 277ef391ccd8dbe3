"""A function's body as flat lists of handles, for passes over millions of instructions.

Each function here takes many values at once, and leaves the loop to `map` where it can.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import NamedTuple

from rabbet.llvm import enums
from rabbet.llvm.instructions import Block, Op, blocks_of
from rabbet.llvm.library import ffi, lib, linked_list
from rabbet.llvm.module import Module
from rabbet.llvm.types import Type, TypeKind
from rabbet.llvm.values import Function, Kind

ORDERED_ACCESS = 0
"""Stands for the opcode of a load or a store that is volatile or atomic."""
_SCALARS = frozenset((
    TypeKind.INTEGER, TypeKind.POINTER, TypeKind.HALF, TypeKind.BFLOAT, TypeKind.FLOAT, TypeKind.DOUBLE,
    TypeKind.X86_FP80, TypeKind.FP128, TypeKind.VECTOR,
))  # fmt: skip


class FlowGraph(NamedTuple):
    """A function's blocks, with the instructions of each, and its successors by number."""

    blocks: list[Block]
    instructions: list[list[int]]
    successors: list[list[int]]


def flow_graph(function: Function) -> FlowGraph:
    blocks = blocks_of(function)
    numbers = {block: number for number, block in enumerate(blocks)}
    first, following = lib.LLVMGetFirstInstruction, lib.LLVMGetNextInstruction
    count, successor = lib.LLVMGetNumSuccessors, lib.LLVMGetSuccessor
    instructions = [linked_list(first(block), following) for block in blocks]
    ends = (listed[-1] for listed in instructions)
    return FlowGraph(blocks, instructions, [[numbers[successor(end, at)] for at in range(count(end))] for end in ends])


def opcodes_of(instructions: Sequence[int]) -> list[int]:
    is_volatile, ordering, accesses = lib.LLVMGetVolatile, lib.LLVMGetOrdering, (Op.LOAD, Op.STORE)
    return [
        ORDERED_ACCESS if opcode in accesses and (is_volatile(instruction) or ordering(instruction)) else opcode
        for instruction, opcode in zip(instructions, map(lib.LLVMGetInstructionOpcode, instructions), strict=True)
    ]


def operands_of(instructions: Sequence[int]) -> list[tuple[int, ...]]:
    operand = lib.LLVMGetOperand
    return [
        (operand(each, 0),)
        if count == 1
        else (operand(each, 0), operand(each, 1))
        if count == 2
        else tuple(map(operand, repeat(each), range(count)))
        for each, count in zip(instructions, map(lib.LLVMGetNumOperands, instructions), strict=True)
    ]


def types_of(values: Iterable[int]) -> list[int]:
    return list(map(lib.LLVMTypeOf, values))


def set_operands(instructions: Iterable[int], indices: Iterable[int], operands: Iterable[int]) -> None:
    deque(map(lib.LLVMSetOperand, instructions, indices, operands), maxlen=0)


def used_elsewhere(block: int, instructions: Iterable[int]) -> list[int]:
    """Those of a block's instructions that a phi or another block uses."""
    found, first, following, user_of = [], lib.LLVMGetFirstUse, lib.LLVMGetNextUse, lib.LLVMGetUser
    parent, is_phi = lib.LLVMGetInstructionParent, lib.LLVMIsAPHINode
    for instruction in instructions:
        use = first(instruction)
        while use and parent(user := user_of(use)) == block and not is_phi(user):
            use = following(use)
        if use:
            found.append(instruction)
    return found


def has_loose_math(instructions: Iterable[int]) -> bool:
    """Whether any has a fast-math flag that lets the optimizer change a finite result."""
    flags = set(map(lib.LLVMGetFastMathFlags, filter(lib.LLVMCanValueUseFastMathFlags, instructions)))
    return any(each & ~(enums.NO_NANS | enums.NO_INFINITIES) for each in flags)


def has_bundles(call: int) -> bool:
    return bool(lib.LLVMGetNumOperandBundles(call))


def tests_equality(comparison: int) -> bool:
    if lib.LLVMGetInstructionOpcode(comparison) == Op.COMPARE:
        return lib.LLVMGetICmpPredicate(comparison) in (enums.INT_EQ, enums.INT_NE)
    return lib.LLVMGetFCmpPredicate(comparison) in (enums.REAL_EQ, enums.REAL_NE)


def real_value(constant: int) -> float:
    """The nearest double to a floating-point constant."""
    return float(lib.LLVMConstRealGetDouble(constant, ffi.new("int *")))


def alignment_of(module: Module, type_: int) -> int:
    return int(lib.LLVMABIAlignmentOfType(lib.LLVMGetModuleDataLayout(module.handle), type_))


def is_storable(type_: Type) -> bool:
    """Whether plain loads and stores can move it, and its size is known."""
    if type_.kind == TypeKind.STRUCTURE:
        return all(map(is_storable, type_.members()))
    return is_storable(type_.element) if type_.kind == TypeKind.ARRAY else type_.kind in _SCALARS


def has_fixed_size(type_: Type) -> bool:
    """In a structure, all members are scalable vectors or none is. So this is quick also for thousands of members."""
    while type_.kind in (TypeKind.STRUCTURE, TypeKind.ARRAY):
        if type_.kind == TypeKind.STRUCTURE and not lib.LLVMCountStructElementTypes(type_):
            return True
        type_ = type_.element if type_.kind == TypeKind.ARRAY else Type(lib.LLVMStructGetTypeAtIndex(type_, 0))
    return type_.kind in _SCALARS


def indexed_type(address: int) -> int:
    return int(lib.LLVMGetGEPSourceElementType(address))


def constant_offset(module: Module, indexed: int, indices: Sequence[int]) -> int | None:
    """The bytes that a `getelementptr` of this type and these indices adds, if they are constants."""
    layout, type_ = lib.LLVMGetModuleDataLayout(module.handle), Type(indexed)
    if any(lib.LLVMGetValueKind(index) != Kind.INTEGER for index in indices) or not has_fixed_size(type_):
        return None
    first, *others = [*map(lib.LLVMConstIntGetSExtValue, indices)] or [0]
    offset: int = first * lib.LLVMABISizeOfType(layout, type_)
    for index in others:
        if type_.kind == TypeKind.STRUCTURE:
            offset += lib.LLVMOffsetOfElement(layout, type_, index)
            type_ = Type(lib.LLVMStructGetTypeAtIndex(type_, index))
        else:
            type_ = type_.element
            offset += index * lib.LLVMABISizeOfType(layout, type_)
    return offset
