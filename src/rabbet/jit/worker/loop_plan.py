"""Where a running frame may leave a function's quick code, and which values it must take along.

Every cycle of the function has an exit: the head of a loop, or an interpreter's computed goto. A value can be live at
an exit only if its block dominates that. So the quick code saves just those values, each once, where it is defined.
"""

from typing import NamedTuple

from rabbet.cutter.giants.chain import immediate_dominators
from rabbet.llvm.instructions import Block, Instruction, Op, with_opcodes
from rabbet.llvm.listing import FlowGraph, is_storable, used_elsewhere
from rabbet.llvm.values import Function, Value

_MOST_EXITS = 60_000  # The runtime has 16 bits for the number.


class CannotTier(Exception):
    """The function must be optimized from the start."""


class LoopPlan(NamedTuple):
    """The same for both tiers, since they read the same bitcode."""

    exits: list[Block]
    above: list[set[Block]]
    """For each exit, the blocks that strictly dominate it."""
    saved: list[Value]


def plan_loops(function: Function, graph: FlowGraph) -> LoopPlan:
    blocks = graph.blocks
    if all(target > source for source, targets in enumerate(graph.successors) for target in targets):
        return LoopPlan([], [], [])
    order, back_edges = _walk(graph.successors)
    dispatches = [at for at in order if blocks[at].terminator.opcode == Op.INDIRECT_BRANCH]
    if dispatches:
        # All cycles through a dispatch have an exit there. Walk again, for the others.
        rest = [[] if at in dispatches else targets for at, targets in enumerate(graph.successors)]
        back_edges = _walk(rest, order)[1]
    if any(blocks[at].is_address_taken for at in dispatches):
        raise CannotTier
    exits = list(dict.fromkeys([*dispatches, *(_exit_for(blocks, *edge) for edge in back_edges)]))
    if len(exits) > _MOST_EXITS:
        raise CannotTier
    dominators, above = immediate_dominators(graph.successors, order), []
    for block in exits:
        above.append(chain := set[int]())
        while block:
            chain.add(block := dominators[block])

    saved = [parameter for parameter in function.parameters() if parameter.is_used]
    for at in sorted(set().union(*above)):
        used = map(Instruction, used_elsewhere(blocks[at], graph.instructions[at]))
        saved += (value for value in used if _may_be_saved(value))
    saved = list(dict.fromkeys([*saved, *(phi for at in exits for phi in phis_of(blocks[at]))]))
    if not all(is_storable(value.type) for value in saved):
        raise CannotTier
    return LoopPlan([blocks[at] for at in exits], [{blocks[at] for at in chain} for chain in above], saved)


def phis_of(block: Block) -> list[Instruction]:
    return with_opcodes([block], [Op.PHI]) if block.first.opcode == Op.PHI else []


def _walk(successors: list[list[int]], roots: list[int] | None = None) -> tuple[list[int], list[tuple[int, int]]]:
    """The blocks in reverse postorder, and the edges that close a cycle."""
    finished, back_edges, is_open = [], [], dict[int, bool]()
    for root in roots or [0]:
        path = [] if root in is_open else [(root, iter(successors[root]))]
        is_open.setdefault(root, True)
        while path:
            source, targets = path[-1]
            for target in targets:
                if target not in is_open:
                    is_open[target] = True
                    path.append((target, iter(successors[target])))
                    break
                if is_open[target]:
                    back_edges.append((source, target))
            else:
                is_open[source] = False
                finished.append(path.pop()[0])
    return finished[::-1], back_edges


def _exit_for(blocks: list[Block], latch: int, header: int) -> int:
    """A block must go ahead of the exit, which cannot be done for a label or a landing pad."""
    for candidate in (header, latch):
        block = blocks[candidate]
        if not block.is_address_taken and not with_opcodes([block], [Op.LANDING_PAD]):
            return candidate
    raise CannotTier


def _may_be_saved(value: Instruction) -> bool:
    """An `invoke`'s result exists only on its edge, and so is saved in the block that this leads to."""
    if value.opcode != Op.INVOKE or len(value.successors()[0].predecessors()) == 1:
        return True
    users = map(Instruction, value.users())
    if all(user.opcode == Op.PHI and user.block == value.successors()[0] for user in users):
        return False
    raise CannotTier
