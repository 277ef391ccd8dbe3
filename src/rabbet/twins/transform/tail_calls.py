"""Keeping tail calls, since a program may recurse through them without end.

Optimized IR sends them through one shared block that returns, and the code generator gives each its own `ret` again. It
could not, once that block calls the tracer, so we do it first.
"""

from rabbet.llvm.instructions import Block, Instruction, Op, blocks_of
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.values import Function


def return_after_tail_calls(function: Function, builder: Builder) -> None:
    # A block that only passes the result on may stand between. It gets a `ret` in one round, and is folded in the next.
    while sum(_fold_into_predecessors(block, builder) for block in blocks_of(function)[1:]):
        pass


def _fold_into_predecessors(block: Block, builder: Builder) -> bool:
    """If the block only returns, copy its `ret` behind each tail call that leads to it. True if there was one."""
    if block.terminator.opcode != Op.RETURN or not _only_passes_on(block):
        return False
    users = [Instruction(user) for user in block.users()]
    jumps = [user for user in users if user.opcode == Op.BRANCH and len(user.successors()) == 1 and _ends_a_call(user)]
    if not jumps:
        return False
    result = next(block.terminator.operands(), None)
    phis = [instruction for instruction in block.instructions() if instruction.opcode == Op.PHI]
    incoming = {source: value for phi in phis if phi == result for value, source in phi.incoming()}
    folded = {jump.block for jump in jumps}
    for jump in jumps:
        builder.before(jump).give_back(incoming.get(jump.block, result))
        jump.erase()
    if len(jumps) == len(users) and not block.is_address_taken:
        block.erase()
        return True
    for phi in phis:
        remaining = [(value, source) for value, source in phi.incoming() if source not in folded]
        phi.replace_uses_with(smaller := builder.before(phi).phi(phi.type, remaining))
        name = phi.name
        phi.erase()
        smaller.name = name
    return True


def _only_passes_on(block: Block) -> bool:
    return all(each.opcode == Op.PHI or _ends_a_lifetime(each) for each in block.instructions()[:-1])


def _ends_a_call(jump: Instruction, depth: int = 4) -> bool:
    """Whether a tail call leads to this branch, with only phis, branches and ends of lifetimes between."""
    last = jump.preceding
    while last and _ends_a_lifetime(last):
        last = last.preceding
    if last and last.opcode != Op.PHI:
        return last.is_tail_call and last.is_real_call
    arriving = map(Instruction, jump.block.users())
    return depth > 0 and any(user.opcode == Op.BRANCH and _ends_a_call(user, depth - 1) for user in arriving)


def _ends_a_lifetime(instruction: Instruction) -> bool:
    return instruction.callee_name.startswith("llvm.lifetime.end")
