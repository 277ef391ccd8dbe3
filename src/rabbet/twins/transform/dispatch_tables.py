"""A control point that costs nothing, for an interpreter that jumps through a table of labels.

The untraced body jumps through a copy of the table. While any thread is tracing, the runtime fills that copy with one
label, of a block that asks about this thread:

    dispatch:  goto *copy[op]
    diverted:  is this thread tracing?    yes: dispatch again, traced    no: goto *table[op]
"""

from collections.abc import Sequence

from rabbet.llvm.instructions import Block, Instruction, Op, append_block
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.values import Function, Global, Kind, Linkage, Value
from rabbet.twins.table import PREFIX
from rabbet.twins.transform.hooks import Hooks

# The block may run twice, so it must have no effect.
_WITHOUT_EFFECT = frozenset((
    Op.PHI, Op.LOAD, Op.ELEMENT_POINTER, Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.AND, Op.OR, Op.SHIFT_LEFT, Op.SHIFT_RIGHT,
    Op.TRUNCATE, Op.ZERO_EXTEND, Op.SIGN_EXTEND, Op.FREEZE,
))  # fmt: skip
_WORD = 8


def dispatching_blocks(function: Function, blocks: Sequence[Block]) -> list[Block]:
    """Those that only jump through a constant table, in a function that the linker cannot replace."""
    is_kept = not function.comdat and function.linkage in (Linkage.EXTERNAL, *Linkage.LOCAL)
    jumping = (block for block in blocks[1:] if is_kept and block.terminator.opcode == Op.INDIRECT_BRANCH)
    idle = (
        block for block in jumping if block not in block.successors() and all(map(_is_idle, block.instructions()[:-1]))
    )
    return [block for block in idle if _table_of(block.terminator)]


def divert(poll: Value, onward: Block, traced: Block, builder: Builder, hooks: Hooks) -> None:
    """Take the place of the untraced body's poll, which leads to `onward`. That ends with the jump."""
    jump, diverted, untraced = onward.terminator, append_block(poll.function), append_block(poll.function)
    load, table = Instruction(jump.operand(0)), _table_of(jump)
    assert table
    copy = builder.module.add_variable(f"{table.name}.diverted", table.initializer, Linkage.PRIVATE)
    element = Instruction(load.operand(0))

    builder.at_end(diverted).branch(hooks.is_on(), traced, untraced)
    target = builder.at_end(untraced).load(load.type, builder.copy(element))
    builder.copy(jump).set_operand(0, target)

    (own := builder.before(jump).copy(element)).set_operand(0, copy)
    target = builder.load(load.type, own)
    target.is_volatile = True
    jump.set_operand(0, target)
    jump.add_destination(diverted)
    branch, count = Instruction(poll.users()[0]), Instruction(poll.operand(0))
    builder.before(branch).jump(onward)
    for instruction in (branch, Instruction(poll), count):
        instruction.erase()

    size = builder.integer(builder.module.size_of(table.value_type) // _WORD, 64)
    fields = builder.structure([builder.null(), copy, table, diverted.address, size])
    hooks.dispatch_tables.append(builder.module.add_variable(f"{PREFIX}dispatch", fields, Linkage.INTERNAL))


def _table_of(jump: Instruction) -> Global | None:
    load = Instruction(jump.operand(0))
    element = Instruction(load.operand(0) if load.opcode == Op.LOAD else load)
    if element == load or element.opcode != Op.ELEMENT_POINTER or not load.block == element.block == jump.block:
        return None
    if len(load.users()) > 1 or len(element.users()) > 1:
        return None
    table = Global(element.operand(0))
    if not (table.kind == Kind.VARIABLE and table.is_constant_variable and table.linkage in Linkage.LOCAL):
        return None
    labels = [] if table.is_thread_local else table.initializer.elements()
    return table if labels and all(label.kind in (Kind.BLOCK_ADDRESS, Kind.NULL) for label in labels) else None


def _is_idle(instruction: Instruction) -> bool:
    return instruction.opcode in _WITHOUT_EFFECT and not (instruction.opcode == Op.LOAD and instruction.is_volatile)
