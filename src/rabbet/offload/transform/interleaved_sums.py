"""Making several sums at once, in a kernel that runs on a CPU.

    for j:  for k:  c[j] += a[k] * b[k][j]

With `noalias` the sum stays in a register, but each addition still waits for the last, and LLVM may not reorder those.
It may run eight rounds of `j` side by side, which adds up each sum in its old order. That is its unroll-and-jam, which
no standard pipeline runs. We ask for it only where it gains, and where we have seen for ourselves that the rounds are
independent, since LLVM's analysis of dependences has been wrong about overflows and about strides of zero.
"""

from collections.abc import Container
from typing import NamedTuple

from rabbet.llvm.instructions import Block, Instruction, Op, blocks_of, parent_of
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.loop_hints import hint, hints_of, set_hints
from rabbet.llvm.memory import indexed_type, place_of
from rabbet.llvm.module import Module
from rabbet.llvm.rebuilding import parameter_has_attribute
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Function, Kind, Value
from rabbet.offload.abi.call_tree import pointer_of

_ROUNDS, _LARGEST_BODY, _LARGEST_STRIDE = 8, 32, 1 << 24
_TIDY = "instcombine<no-verify-fixpoint>,simplifycfg"
_TO_REGISTERS = (
    f"loop-mssa(loop-rotate,licm,simple-loop-unswitch<nontrivial>),{_TIDY},gvn,dse,loop(indvars,loop-unroll-full),"
    f"simplifycfg,loop-mssa(licm),dse,{_TIDY},loop-simplify"
)
_ARITHMETIC_CALLS = ("llvm.fmuladd.", "llvm.fma.", "llvm.fabs.", "llvm.sqrt.")
_WITH_EFFECTS = (*Op.CALLS, Op.FENCE, Op.COMPARE_EXCHANGE, Op.READ_MODIFY_WRITE, Op.ALLOCA)


class _Nest(NamedTuple):
    """A loop without branches, but for an inner loop of one block."""

    blocks: list[Block]
    """From its header to its latch."""
    inner: Block


def interleave_sums(device: Module, function: Function) -> None:
    blocks = blocks_of(function)
    order = {block: at for at, block in enumerate(blocks)}
    if sum(order[target] <= order[block] for block in blocks for target in block.successors()) < 2:
        return
    device.run_passes_on(function, _TO_REGISTERS)
    nests = [nest for block in blocks_of(function) if _is_waiting_sum(block) and (nest := _nest_around(block))]
    with Builder(device) as builder:
        request = hint(device, "llvm.loop.unroll_and_jam.count", builder.integer(_ROUNDS))
    latches = [
        nest.blocks[-1].terminator
        for nest in nests
        if _has_independent_rounds(device, nest) and not _is_for_simd(device, nest)
    ]
    for latch in latches:
        set_hints(device, latch, [*hints_of(device, latch), request])
    if latches:
        device.run_passes_on(function, "loop(loop-unroll-and-jam)")
        # LLVM would warn of a request that it has not met.
        for latch in (block.terminator for block in blocks_of(function)):
            if request in (hints := hints_of(device, latch)):
                set_hints(device, latch, [each for each in hints if each != request])


def _is_waiting_sum(block: Block) -> bool:
    """Whether it is a small loop that only reads, and carries a floating-point number that LLVM cannot vectorize."""
    if block not in block.successors() or len(code := block.instructions()) > _LARGEST_BODY:
        return False
    carried = (each for each in code if each.opcode == Op.PHI and each.type.kind in (TypeKind.FLOAT, TypeKind.DOUBLE))
    updates = [value for phi in carried for value, source in phi.incoming() if source == block]
    is_strict = not any(flag in update.printed for update in updates for flag in (" reassoc ", " fast "))
    return bool(updates) and is_strict and all(each.opcode != Op.STORE for each in code)


def _is_for_simd(device: Module, nest: _Nest) -> bool:
    """A request to vectorize lets LLVM reorder the sum, and it would choose another order afterwards."""
    hints = (each for block in (nest.inner, nest.blocks[-1]) for each in hints_of(device, block.terminator))
    return any(word in each.printed for each in hints for word in ("vectorize", "interleave", "parallel_accesses"))


def _nest_around(inner: Block) -> _Nest | None:
    exits, entries = ([b for b in side(inner) if b != inner] for side in (Block.successors, Block.predecessors))
    if len(exits) != 1 or len(entries) != 1:
        return None
    latch, ahead = exits[0], entries
    while len(earlier := ahead[0].predecessors()) == 1 and earlier[0] not in ahead:
        ahead.insert(0, earlier[0])
    is_straight = all(len(block.successors()) == 1 for block in ahead) and latch.predecessors() == [inner]
    is_loop = ahead[0] in latch.successors() and len(ahead[0].predecessors()) == 2
    return _Nest([*ahead, inner, latch], inner) if is_straight and is_loop else None


def _has_independent_rounds(device: Module, nest: _Nest) -> bool:
    """Each round may write one element of its own in each `noalias` array, and must touch no other there."""
    code = [each for block in nest.blocks for each in block.instructions()]
    if any(each.opcode in _WITH_EFFECTS and not each.callee_name.startswith(_ARITHMETIC_CALLS) for each in code):
        return False
    accesses = [each for each in code if each.opcode in (Op.LOAD, Op.STORE)]
    bases = {each: place_of(device, pointer_of(each)).base for each in accesses}
    if any(
        each.is_volatile or each.ordering or base.kind not in (Kind.ARGUMENT, Kind.VARIABLE)
        for each, base in bases.items()
    ):
        return False
    in_nest = set(code)
    for store in (each for each in accesses if each.opcode == Op.STORE):
        base, pointer = bases[store], pointer_of(store)
        if not _is_noalias(base):
            return False
        stride = _stride_of(device, pointer, nest, in_nest) or 0
        for access in (each for each in accesses if bases[each] == base):
            size = device.size_of((access.operand(0) if access.opcode == Op.STORE else access).type)
            if pointer_of(access) != pointer or access.block == nest.inner or not size <= stride < _LARGEST_STRIDE:
                return False
    return True


def _is_noalias(base: Value) -> bool:
    function = parent_of(base) if base.kind == Kind.ARGUMENT else None
    return function is not None and parameter_has_attribute(function, function.parameters().index(base), "noalias")


def _stride_of(device: Module, value: Value, nest: _Nest, code: Container[Value]) -> int | None:
    """By how much it grows in each round of the outer loop. None unless that is a plain constant."""
    if value not in code:
        return 0
    instruction, operands = Instruction(value), list(value.operands())
    if value.type.kind == TypeKind.INTEGER and value.type.bits < 32:
        return None
    if instruction.opcode == Op.PHI:
        step = next((Instruction(each) for each, source in instruction.incoming() if source == nest.blocks[-1]), None)
        if instruction.block != nest.blocks[0] or not step or step.opcode != Op.ADD or step.operand(0) != value:
            return None
        return step.operand(1).integer if step.operand(1).kind == Kind.INTEGER else None
    if instruction.opcode in (Op.SIGN_EXTEND, Op.ZERO_EXTEND, Op.TRUNCATE, Op.ADD):
        factors = [1] * len(operands)
    elif instruction.opcode == Op.ELEMENT_POINTER and len(operands) == 2:
        factors = [1, device.size_of(indexed_type(value))]
    elif instruction.opcode == Op.ELEMENT_POINTER and all(each not in code for each in operands[:-1]):
        operands, factors = operands[-1:], [device.size_of(instruction.indexed_types()[-1])]
    else:
        return None
    strides = [_stride_of(device, operand, nest, code) for operand in operands]
    return (
        None
        if None in strides
        else sum(factor * (stride or 0) for factor, stride in zip(factors, strides, strict=True))
    )
