"""Giving a function a second, traced body, and the edges by which a running frame crosses between the two.

Both bodies stay in one function, so a crossing is a plain branch: addresses, variadic arguments, `setjmp` and
unwinding need no care. With every value in a stack slot (`reg2mem`), the bodies share all their state, and `mem2reg`
then works out the phis. Each control point becomes:

    untraced:  is any thread tracing?    no: on, untraced     yes: ask
    traced:    is this one still?        yes: on, traced      no: ask
    ask:       is this one tracing?      yes: on, traced      no: on, untraced

The entry is such a point too. That is how indirect calls, and calls from code that we never see, come to be traced.
"""

from collections.abc import Mapping, Sequence

from rabbet.llvm.instructions import Block, Instruction, Op, blocks_of, with_opcodes
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.metadata import erase_from
from rabbet.llvm.values import Function, Kind, Value
from rabbet.twins.transform.computed_goto import GotoTranslator
from rabbet.twins.transform.control_points import Mode, Point, find_points
from rabbet.twins.transform.dispatch_tables import dispatching_blocks, divert
from rabbet.twins.transform.hooks import Hooks, ways_from
from rabbet.twins.transform.stack_maps import FunctionMaps, StackMaps


class FusedFunction:
    """Turns one function into one that has both bodies."""

    def __init__(self, function: Function, builder: Builder, hooks: Hooks, maps: StackMaps | None) -> None:
        self._function, self._builder, self._hooks, self._maps = function, builder, hooks, maps
        self._blocks = blocks_of(function)

    def fuse(self, index: int, markers: Sequence[Instruction], mode: Mode, notes: Sequence[Instruction]) -> None:
        """`index` is the function's in the table, and `markers` are its calls that mark control points.

        `notes` are instructions that only the traced body is to keep.
        """
        run_passes = self._builder.module.run_passes_on
        if self._maps:
            self._maps.name_values(self._function, index)
        slots, first = hoist_slots(self._function, self._builder)
        run_passes(self._function, "break-crit-edges")
        blocks = blocks_of(self._function)
        dispatching = [] if self._maps else dispatching_blocks(self._function, blocks)
        points = find_points(blocks, markers, mode, dispatching)
        starts = [first, *(block.start for block in self._blocks[1:])]
        sites = FunctionMaps(self._maps, self._function, points) if self._maps else None

        # These uses keep `mem2reg` from promoting the program's own allocas.
        pins = [self._builder.before(first).freeze(slot) for slot in slots]
        self._still_on = self._builder.before(first).alloca(self._builder.type("i1"))
        entry = self._hooks.poll(first)
        polls = {}
        for anchor, point in points.items():
            if sites:
                sites.add_patchpoint(anchor, point)
            polls[self._hooks.poll(anchor)] = point
        records = [self._record(start, index, number) for number, start in enumerate(starts)]
        only_traced = [instruction for pair in records for instruction in pair] + (sites.add_maps() if sites else [])

        run_passes(self._function, "lower-guard-intrinsic")
        if points:
            sink_addresses(self._function, self._builder)
        run_passes(self._function, "reg2mem")
        copies = self._duplicate({entry: Point.ENTRY} | polls)
        if sites:
            sites.number_copies(copies)
        for instruction in (*only_traced, *notes):
            instruction.erase()
        run_passes(self._function, "mem2reg,sccp" if self._hooks.settle_bodies(copies) else "mem2reg")
        for pin in pins:
            pin.erase()

    def _record(self, start: Instruction, function: int, block: int) -> tuple[Instruction, Instruction]:
        """Call the tracer, and keep its answer. Returns both instructions, the user first."""
        builder = self._builder.before(start)
        call = self._hooks.record(function, block)
        return builder.store(call, self._still_on), call

    def _duplicate(self, polls: Mapping[Value, Point]) -> dict[int, int]:
        """Copy the body, and join the two at each poll. Returns the copy of each block and instruction."""
        builder, ways = self._builder, {poll: ways_from(poll) for poll in polls}
        asking = {ask for _, ask in ways.values()}
        entry, *body = (block for block in blocks_of(self._function) if block not in asking)
        copies = builder.duplicate(body, self._function, ".traced")
        for poll, (onward, ask) in ways.items():
            builder.at_end(ask).store(is_on := self._hooks.is_on(), self._still_on)
            builder.branch(is_on, Block(copies[onward]), onward)
            if polls[poll] is not Point.ENTRY:
                self._poll_own_thread(Instruction(copies[poll]), polls[poll])
        translator = GotoTranslator(builder, copies)
        for block in body:
            if block.terminator.opcode == Op.INDIRECT_BRANCH:
                translator.translate(block.terminator)
        for poll, (onward, _) in ways.items():
            if polls[poll] is Point.DISPATCH:
                divert(poll, onward, Block(copies[onward]), builder, self._hooks)
        for instruction in entry.instructions():
            if instruction.name == "reg2mem alloca point":
                instruction.erase()
        return copies

    def _poll_own_thread(self, poll: Instruction, point: Point) -> None:
        """In the traced body, a poll asks whether this thread is still tracing.

        Except at a marker or a patchpoint, it takes the tracer's last result, which costs nothing. If a call has
        stopped tracing since, the tracer records nothing for the next block, and returns false then.
        """
        count, builder = Instruction(poll.operand(0)), self._builder.before(poll)
        # With the guard's weights, the traced body would seem to run as long as the other, and compete for registers.
        erase_from(poll.users(), "prof")
        is_exact = point is Point.MARKED or self._maps is not None
        poll.replace_uses_with(self._hooks.is_on() if is_exact else builder.load(poll.type, self._still_on))
        poll.erase()
        count.erase()


def hoist_slots(function: Function, builder: Builder) -> tuple[list[Instruction], Instruction]:
    """Move the entry block's static allocas to its start, where splitting it leaves them in the entry block.

    Returns them, and the first other instruction.
    """
    instructions = blocks_of(function)[0].instructions()
    slots = [instruction for instruction in instructions if instruction.is_static_alloca]
    first = next(instruction for instruction in instructions if not instruction.is_static_alloca)
    for slot in slots[instructions.index(first) :]:
        builder.before(first).move(slot)
    return slots, first


def sink_addresses(function: Function, builder: Builder) -> None:
    """Copy each constant getelementptr to its users in other blocks.

    The code generator folds a field's address into its users, but could not once it has passed through a phi.
    """
    for address in reversed(with_opcodes(blocks_of(function), (Op.ELEMENT_POINTER,))):
        users = [user for user in map(Instruction, address.users()) if user.block != address.block]
        if users and all(index.kind == Kind.INTEGER for index in list(address.operands())[1:]):
            for user in (user for user in dict.fromkeys(users) if user.opcode != Op.PHI):
                user.replace_operand(address, builder.before(user).copy(address))
