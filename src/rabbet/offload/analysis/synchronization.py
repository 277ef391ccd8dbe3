"""Which of a kernel's pointers may carry data from one thread to another.

That takes an access, then a barrier or an atomic operation, and then another access. If all of a pointer's accesses
come before any of those, or all come after, no thread can count on seeing another's, and LLVM may move them as it
likes. So it is with the result of a tiled product, and with the arrays of a loop that ends in a reduction.

The two halves may lie on different paths, since threads may meet at different barriers.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from rabbet.llvm.instructions import Block, Instruction, blocks_of
from rabbet.llvm.values import Function
from rabbet.offload.abi.call_tree import CallTree, body_called_by, callback_of


class Step(NamedTuple):
    """What an instruction or a whole function does."""

    parameters: frozenset[int] = frozenset()
    """The kernel's, through which it reads or writes."""
    synchronizes: bool = False
    reaches_other_teams: bool = False
    """What else an OpenMP region does to synchronize is over when its fork returns."""

    def __or__(self, other: "Step") -> "Step":
        return Step(
            self.parameters | other.parameters,
            self.synchronizes or other.synchronizes,
            self.reaches_other_teams or other.reaches_other_teams,
        )


def shared_among_threads(tree: CallTree, own: Mapping[Instruction, Step], *, publishes: bool) -> set[int]:
    """`own` has a step for each access and each call, which leaves out what a callee's body does.

    If the kernel `publishes`, the second half may be the host's or another kernel's.
    """
    if not any(step.synchronizes for step in own.values()):
        return set()
    steps = _with_callees(tree, own)
    # An atomic operation is both halves by itself.
    before = {number for step in own.values() if step.synchronizes for number in step.parameters}
    after = set(before)
    for function in tree.functions:
        in_order = {b: [steps[each] for each in b.instructions() if each in steps] for b in blocks_of(function)}
        after |= _behind_synchronization(in_order, Block.successors)
        before |= _behind_synchronization({block: each[::-1] for block, each in in_order.items()}, Block.predecessors)
    return before if publishes else before & after


def _with_callees(tree: CallTree, own: Mapping[Instruction, Step]) -> dict[Instruction, Step]:
    steps, wholes, has_changed = dict(own), dict.fromkeys(tree.functions, Step()), True
    while has_changed:
        has_changed = False
        for instruction, step in own.items():
            steps[instruction] = step = step | _of_callee(instruction, wholes)
            whole = wholes[function := instruction.function] | step
            has_changed, wholes[function] = has_changed or whole != wholes[function], whole
    return steps


def _of_callee(instruction: Instruction, wholes: Mapping[Function, Step]) -> Step:
    if callback := callback_of(instruction):
        return wholes[callback]._replace(synchronizes=wholes[callback].reaches_other_teams)
    callee = instruction.is_real_call and body_called_by(instruction)
    return wholes[callee] if callee else Step()


def _behind_synchronization(
    steps: Mapping[Block, Sequence[Step]], following: Callable[[Block], list[Block]]
) -> set[int]:
    """The parameters of the steps that can be reached from one that synchronizes."""
    found, pending, reached = set[int](), list[Block](), set[Block]()
    for block, own in steps.items():
        if (first := next((at for at, step in enumerate(own) if step.synchronizes), None)) is not None:
            found.update(*(step.parameters for step in own[first + 1 :]))
            pending += following(block)
    while pending:
        if (block := pending.pop()) not in reached:
            reached.add(block)
            found.update(*(step.parameters for step in steps[block]))
            pending += following(block)
    return found
