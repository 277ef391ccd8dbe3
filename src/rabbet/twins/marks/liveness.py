"""Which values a function still needs at an instruction, and their places in a frame of memory."""

import itertools
from collections.abc import Sequence

from rabbet.llvm.instructions import Block, Instruction, Op, blocks_of
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import Module
from rabbet.llvm.types import Type, TypeKind
from rabbet.llvm.values import Function, Value

ALIGNMENT = 8
"""Of a frame, and of each value in it."""


class Liveness:
    """Of a function as it is now. Ask before changing it."""

    def __init__(self, function: Function) -> None:
        blocks = blocks_of(function)
        defined = (each for block in blocks for each in block.instructions() if each.type.kind != TypeKind.VOID)
        self._ranks = {value: rank for rank, value in enumerate([*function.parameters(), *defined])}
        self._live_out: dict[Block, set[Value]] = {block: set() for block in blocks}
        self._before: dict[Instruction, set[Value]] = {}
        predecessors = {block: block.predecessors() for block in blocks}
        uses: list[tuple[Value, Block]] = []
        for block in blocks:
            for instruction in block.instructions():
                if instruction.opcode == Op.PHI:
                    uses += instruction.incoming()
                else:
                    outside = (v for v in instruction.operands() if v in self._ranks and not _is_defined_in(v, block))
                    uses += ((value, source) for value in outside for source in predecessors[block])
        while uses:
            value, block = uses.pop()
            if value in self._ranks and value not in self._live_out[block]:
                self._live_out[block].add(value)
                uses += () if _is_defined_in(value, block) else ((value, source) for source in predecessors[block])

    def before(self, anchor: Instruction) -> list[Value]:
        """In the order of their definitions. The anchor is no phi."""
        if anchor not in self._before:
            live = self._live_out[anchor.block]
            for instruction in reversed(anchor.block.instructions()):
                live = live - {instruction} | {value for value in instruction.operands() if value in self._ranks}
                self._before[instruction] = live
        return sorted(self._before[anchor], key=self._ranks.__getitem__)


def offsets_of(types: Sequence[Type], module: Module) -> list[int]:
    """Where values of these types lie in a frame, and then where it ends."""
    return list(itertools.accumulate((-(-module.size_of(each) // ALIGNMENT) * ALIGNMENT for each in types), initial=0))


def store_in_frame(values: Sequence[Value], frame: Value, builder: Builder) -> None:
    for value, offset in zip(values, offsets_of([value.type for value in values], builder.module), strict=False):
        builder.store(value, builder.offset(frame, offset), ALIGNMENT)


def load_from_frame(types: Sequence[Type], frame: Value, builder: Builder) -> list[Value]:
    places = zip(types, offsets_of(types, builder.module), strict=False)
    return [builder.load(type_, builder.offset(frame, offset), ALIGNMENT) for type_, offset in places]


def _is_defined_in(value: Value, block: Block) -> bool:
    return bool(Instruction(value).opcode) and Instruction(value).block == block
