"""What a trace's function may take for constant, and keeping the optimizer from folding it to another result."""

from rabbet.arch.triples import feature_for_fusing
from rabbet.llvm.instructions import Instruction, Op, calls_in
from rabbet.llvm.rebuilding import Rebuilder
from rabbet.llvm.target import effective_triple
from rabbet.llvm.types import Type, TypeKind
from rabbet.llvm.values import Function, Global, Kind, Value

_ARITHMETIC = frozenset((
    Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.AND, Op.OR, Op.XOR, Op.SHIFT_LEFT, Op.SHIFT_RIGHT, Op.SIGNED_SHIFT_RIGHT,
    Op.UNSIGNED_DIVIDE, Op.SIGNED_DIVIDE, Op.UNSIGNED_REMAINDER, Op.SIGNED_REMAINDER, Op.ELEMENT_POINTER, Op.COMPARE,
    Op.SELECT, Op.TRUNCATE, Op.ZERO_EXTEND, Op.SIGN_EXTEND, Op.POINTER_TO_INTEGER, Op.INTEGER_TO_POINTER, Op.FREEZE,
))  # fmt: skip


class FixedValues:
    """Those that follow from constants and promoted values alone."""

    def __init__(self) -> None:
        self._fixed: set[Value] = set()

    def __contains__(self, value: Value) -> bool:
        return value in self._fixed or (value.is_constant and value.kind not in (Kind.UNDEFINED, Kind.POISON))

    def note(self, copy: Instruction) -> None:
        if (copy.opcode in _ARITHMETIC or _reads_a_constant(copy)) and all(each in self for each in copy.operands()):
            self._fixed.add(copy)


def constant_of(bits: int, type_: Type, builder: Rebuilder) -> Value:
    if type_.kind == TypeKind.POINTER:
        return builder.as_pointer(builder.integer(bits, 64), type_.address_space)
    return builder.from_bits(bits, type_)


def keep_roundings(function: Function, builder: Rebuilder) -> None:
    """The optimizer folds `llvm.fmuladd` with one rounding, also for a processor that has given the interpreter two."""
    can_fuse = feature_for_fusing(effective_triple(builder.module)) in function.string_attribute("target-features")
    for call in (call for call in calls_in(function) if call.callee_name.startswith("llvm.fmuladd.")):
        if not can_fuse or call.type.kind in (TypeKind.X86_FP80, TypeKind.FP128):
            call.replace_uses_with(builder.before(call).multiply_then_add(*call.arguments()))
            call.erase()


def _reads_a_constant(instruction: Instruction) -> bool:
    if instruction.opcode != Op.LOAD or instruction.is_volatile:
        return False
    base = instruction.operand(0)
    while Instruction(base).opcode == Op.ELEMENT_POINTER:
        base = base.operand(0)
    return base.kind == Kind.VARIABLE and Global(base).is_constant_variable
