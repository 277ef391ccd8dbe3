"""How an address in a loop depends on the loop's counter, and so whether a later turn's can be worked out now.

a[i * n]      strided: the arithmetic is repeated with a later `i`
a[h(b[i])]    indirect: a later `b[i]` is loaded too
p->next       neither
"""

from typing import NamedTuple

from rabbet.cutter.giants.chain import immediate_dominators
from rabbet.layout.stale.graph import forward_order
from rabbet.llvm.instructions import Block, Instruction, Op, blocks_of
from rabbet.llvm.module import Module
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Function, Kind, Value

_CASTS = (Op.ZERO_EXTEND, Op.SIGN_EXTEND, Op.TRUNCATE, Op.POINTER_TO_INTEGER, Op.INTEGER_TO_POINTER, Op.FREEZE)
_SHIFTS = (Op.SHIFT_LEFT, Op.SHIFT_RIGHT, Op.SIGNED_SHIFT_RIGHT)
# None of these can trap.
_ARITHMETIC = (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.AND, Op.OR, Op.XOR, Op.ELEMENT_POINTER, Op.SELECT, Op.COMPARE)
_INTRINSICS = tuple(f"llvm.{name}." for name in ("fshl", "fshr", "bswap", "umin", "umax", "smin", "smax", "abs"))
_MOST_INSTRUCTIONS = 32
# The processor follows shorter strides by itself.
_SHORTEST_STRIDE = 512


class Lookahead(NamedTuple):
    """How to work out an access's address in a later turn."""

    counters: dict[Instruction, Instruction]
    """The loop's phis, each with the addition or `getelementptr` that steps it."""
    steps: list[Instruction]
    """What depends on those, in order. The last is the address. A phi stands for its value on entry to its loop."""

    @property
    def header(self) -> Block:
        return next(iter(self.counters)).block

    @property
    def loads(self) -> list[Instruction]:
        return [step for step in self.steps if step.opcode == Op.LOAD]


class Loops:
    """Of one function. A block that dominates another has a lower rank. A cycle with two entries is no loop."""

    def __init__(self, function: Function, module: Module) -> None:
        blocks, self._module = blocks_of(function), module
        numbers = {block: number for number, block in enumerate(blocks)}
        successors = [[numbers[target] for target in block.successors()] for block in blocks]
        order = forward_order(successors)
        dominators = immediate_dominators(successors, order[order.index(0) :])
        self._above = {blocks[number]: blocks[above] for number, above in dominators.items() if number}
        self._ranks = {blocks[number]: rank for rank, number in enumerate(order)}

    def lookahead_for(self, address: Value) -> Lookahead | None:
        sources = self._sources_of(address)
        phis = [each for each in sources if each.opcode == Op.PHI and not self._is_seen_through(each)]
        if not phis:
            return None
        header = max((phi.block for phi in phis), key=self._ranks.__getitem__)
        counters = {phi: step for phi in phis if phi.block == header and (step := self._step_of(phi))}
        # How many loads lie between a counter and each value that depends on one.
        depths: dict[Value, int] = dict.fromkeys(counters, 0)
        for each in (each for each in sources if each not in counters and self._rank_of(each) >= self._ranks[header]):
            inputs = [depths[value] for value in self._inputs_of(each) if value in depths]
            if not self._can_repeat(each, depths, header):
                return None
            if inputs:
                depths[each] = max(inputs) + (each.opcode == Op.LOAD)
        if address not in depths or depths[address] > 1:
            return None
        stride = None if depths[address] else self._stride_of(address, counters, depths)
        if stride is not None and abs(stride) < _SHORTEST_STRIDE:
            return None
        return Lookahead(counters, [each for each in sources if each in depths])

    def entering_value(self, phi: Instruction) -> Value | None:
        """For the phi of a loop with one way in."""
        entering = [value for value, source in phi.incoming() if not self._closes_a_loop(source, phi.block)]
        return entering[0] if len(entering) == 1 < len(phi.incoming()) else None

    def _sources_of(self, address: Value) -> list[Instruction]:
        """The instructions that it is made of, each behind its operands. Empty if they are too many."""
        found: dict[Instruction, None] = {}
        seen = set[Value]()

        def visit(value: Value) -> None:
            if value not in seen and len(seen) <= _MOST_INSTRUCTIONS and (instruction := Instruction(value)).opcode:
                seen.add(value)
                for operand in self._inputs_of(instruction):
                    visit(operand)
                found[instruction] = None

        visit(address)
        return list(found) if len(seen) <= _MOST_INSTRUCTIONS else []

    def _inputs_of(self, instruction: Instruction) -> list[Value]:
        if instruction.opcode != Op.PHI:
            return [] if instruction.is_real_call else list(instruction.operands())
        return [self.entering_value(instruction) or instruction] if self._is_seen_through(instruction) else []

    def _is_seen_through(self, phi: Instruction) -> bool:
        """An inner loop that probes a table or walks a list. Its first access is the one that can be foreseen."""
        return bool(self.entering_value(phi)) and not self._step_of(phi)

    def _step_of(self, phi: Instruction) -> Instruction | None:
        stepped = {Instruction(value) for value, source in phi.incoming() if self._closes_a_loop(source, phi.block)}
        if len(stepped) != 1 or (step := stepped.pop()).opcode not in (Op.ADD, Op.SUBTRACT, Op.ELEMENT_POINTER):
            return None
        others = [operand for operand in step.operands() if operand != phi]
        is_simple = len(others) == 1 and others[0].type.kind == TypeKind.INTEGER
        is_simple = is_simple and (step.opcode == Op.ADD or step.operand(0) == phi)
        return step if is_simple and self._rank_of(others[0]) < self._ranks[phi.block] else None

    def _can_repeat(self, instruction: Instruction, varying: dict[Value, int], header: Block) -> bool:
        """With other values for the varying operands."""
        if instruction.type.kind not in (TypeKind.INTEGER, TypeKind.POINTER):
            return False
        if (opcode := instruction.opcode) == Op.LOAD:
            return not (instruction.is_volatile or instruction.ordering or instruction.operand(0).type.address_space)
        if opcode in (Op.UNSIGNED_DIVIDE, Op.UNSIGNED_REMAINDER):
            return instruction.operand(1) not in varying
        if opcode in (Op.SIGNED_DIVIDE, Op.SIGNED_REMAINDER):
            return (_constant(instruction.operand(1)) or 0) > 0
        if opcode == Op.PHI:
            # A phi of the counters' own loop has long left its first value behind.
            return self._is_seen_through(instruction) and instruction.block != header
        return opcode in (*_CASTS, *_SHIFTS, *_ARITHMETIC) or instruction.callee_name.startswith(_INTRINSICS)

    def _stride_of(
        self, value: Value, counters: dict[Instruction, Instruction], varying: dict[Value, int]
    ) -> int | None:
        """By how much it grows in each turn. None if that is no constant."""
        if value not in varying:
            return 0
        if step := counters.get(Instruction(value)):
            at = int(step.operand(0) == value)
            by, factor = _constant(step.operand(at)), self._factors_of(step)[at]
            return None if by is None or factor is None else by * factor
        total = 0
        for operand, factor in zip(value.operands(), self._factors_of(Instruction(value)), strict=True):
            if operand in varying:
                if factor is None or (stride := self._stride_of(operand, counters, varying)) is None:
                    return None
                total += stride * factor
        return total

    def _factors_of(self, instruction: Instruction) -> list[int | None]:
        """For each operand, what it is multiplied by."""
        opcode, operands = instruction.opcode, list(instruction.operands())
        if opcode == Op.ELEMENT_POINTER:
            return [1, *map(self._module.size_of, instruction.indexed_types())]
        if opcode == Op.MULTIPLY:
            return list(map(_constant, reversed(operands)))
        if opcode == Op.SHIFT_LEFT and (bits := _constant(operands[1])) is not None and 0 <= bits < 64:
            return [1 << bits, None]
        if opcode == Op.SUBTRACT:
            return [1, -1]
        # These leave a stride about as it is, or shorten it.
        return [1 if opcode in (*_CASTS, Op.ADD, Op.OR, Op.AND, *_SHIFTS[1:]) else None] * len(operands)

    def _closes_a_loop(self, source: Block, target: Block) -> bool:
        while source in self._above and self._ranks[source] > self._ranks[target]:
            source = self._above[source]
        return source == target

    def _rank_of(self, value: Value) -> int:
        return self._ranks[Instruction(value).block] if Instruction(value).opcode else -1


def _constant(value: Value) -> int | None:
    if value.kind != Kind.INTEGER or (bits := value.type.bits) > 64:
        return None
    return value.integer - (value.integer >> bits - 1 << bits)
