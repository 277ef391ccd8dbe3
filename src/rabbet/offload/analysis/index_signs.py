"""Whether a kernel only goes forward from a pointer.

Allocations may lie back to back, so the start of one is also the end of another. A kernel that is given such a pointer,
and goes backward from it, is in the first. The runtime would say that it is in the second.
"""

from collections.abc import Iterable

from rabbet.llvm.instructions import Instruction, Op, operation_of, parent_of
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Kind, Value
from rabbet.offload.abi.call_tree import CallTree, alternatives_of

# Their results are not negative unless an operand is, or they overflow.
_KEEPING_THE_SIGN = (
    Op.ADD, Op.MULTIPLY, Op.SHIFT_LEFT, Op.SHIFT_RIGHT, Op.SIGNED_SHIFT_RIGHT, Op.AND, Op.OR, Op.SIGN_EXTEND,
    Op.UNSIGNED_DIVIDE, Op.SIGNED_DIVIDE, Op.UNSIGNED_REMAINDER, Op.SIGNED_REMAINDER,
)  # fmt: skip
_POSITIONS = tuple(f"llvm.nvvm.read.ptx.sreg.{name}." for name in ("tid", "ntid", "ctaid", "nctaid"))
_CHOICES = ("llvm.smax.", "llvm.smin.", "llvm.umin.")


def signs_that_decide(tree: CallTree, steps: Iterable[Value]) -> set[int] | None:
    """The kernel's parameters that must not be negative, for these steps from a pointer to go forward.

    None if that is not enough.
    """
    parameters, pending, seen = set(), list[Value](), set[Value]()
    for step in steps:
        if operation_of(step) != Op.ELEMENT_POINTER:
            return None
        pending += list(step.operands())[1:]
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        if value.kind == Kind.ARGUMENT and parent_of(value) == tree.kernel:
            parameters.add(tree.kernel.parameters().index(value))
        elif (sources := _sources_of_sign(tree, value)) is None:
            return None
        else:
            pending += sources
    return parameters


def _sources_of_sign(tree: CallTree, value: Value) -> list[Value] | None:
    instruction = Instruction(value)
    if value.kind == Kind.INTEGER:
        return None if value.type.bits > 64 or value.integer >> (value.type.bits - 1) else []
    if value.kind == Kind.ARGUMENT:
        return tree.passed_as(value) if value.type.kind == TypeKind.INTEGER and value.type.bits >= 32 else None
    if instruction.opcode == Op.ZERO_EXTEND or instruction.callee_name.startswith(_POSITIONS):
        return []
    if instruction.opcode in (Op.PHI, Op.SELECT, Op.FREEZE):
        return alternatives_of(value)
    if instruction.opcode in _KEEPING_THE_SIGN and not _makes_a_sign(instruction):
        return list(value.operands())
    return instruction.arguments() if instruction.callee_name.startswith(_CHOICES) else None


def _makes_a_sign(instruction: Instruction) -> bool:
    """As `-(long)is_last` and `(signed char)code` do, with no overflow."""
    source = Instruction(instruction.operand(0))
    if instruction.opcode == Op.SIGN_EXTEND:
        return source.type.kind != TypeKind.INTEGER or source.type.bits < (8 if source.kind == Kind.ARGUMENT else 32)
    return instruction.opcode == Op.SIGNED_SHIFT_RIGHT and source.opcode == Op.SHIFT_LEFT
