"""Letting control come into the middle of a function: its block is split there, and what is live goes into slots."""

from collections.abc import Iterable

from rabbet.llvm.instructions import Block, Instruction, Op, append_block
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.values import Function, Value


def split_before(instruction: Instruction, builder: Builder) -> Block:
    """Returns the new block, which starts with the instruction. The old one jumps to it."""
    head = instruction.block
    tail, aside = append_block(instruction.function), append_block(instruction.function)
    instructions, terminator = head.instructions(), head.terminator
    # The C API cannot change a phi's block. But replacing a block does, in the successors of the one that is replaced.
    # So if it is its own successor, its phis wait in another meanwhile.
    phis = [each for each in instructions if each.opcode == Op.PHI] if head in terminator.successors() else []
    for phi in phis:
        builder.at_end(aside).move(phi)
    terminator.replace_operand(head, aside)
    head.replace_uses_with(tail)
    tail.replace_uses_with(head)
    terminator.replace_operand(aside, head)
    for phi in phis:
        builder.before(instructions[len(phis)]).move(phi)
    aside.erase()
    for moved in instructions[instructions.index(instruction) :]:
        builder.at_end(tail).move(moved)
    builder.at_end(head).jump(tail)
    tail.move_behind(head)
    return tail


def demote(values: Iterable[Value], function: Function, builder: Builder) -> dict[Value, Instruction]:
    """Give each value a slot, which all its uses load from. `mem2reg` undoes it, with whatever else is stored there."""
    slots = {}
    for value in dict.fromkeys(values):
        slot = slots[value] = builder.local(function, value.type)
        if not (definition := Instruction(value)).opcode:
            builder.before(slot.following)
        elif definition.opcode in (Op.PHI, Op.LANDING_PAD):
            builder.before(definition.block.start)
        else:
            builder.after(definition)
        store = builder.store(value, slot)
        for user in (Instruction(user) for user in dict.fromkeys(value.users()) if user != store):
            if user.opcode != Op.PHI:
                user.replace_operand(value, builder.before(user).load(value.type, slot))
                continue
            loads: dict[Block, Value] = {}
            for at, (incoming, source) in enumerate(user.incoming()):
                if incoming == value:
                    loads[source] = loads.get(source) or builder.before(source.terminator).load(value.type, slot)
                    user.set_operand(at, loads[source])
    return slots
