"""Lowering `rabbet_control_point_at`: a count in line, and the ways into compiled code and out of it.

    point:   is this the traced body, or has the location counted down?       no: on
    ask:     does the runtime have code for it?                               no: on
    enter:   store the live values in a frame, and call that code
             it names a point: load the values that are live there, and go to that point
             or it says that the function has returned: return what is in the frame

Compiled code finishes whatever a failed guard has interrupted (`compiling/ways_back.py`). So the program is entered
only at its points, and elsewhere its code stays as good as it was.
"""

from collections.abc import Sequence

from rabbet.llvm.instructions import Block, Instruction, Op, append_block, blocks_of, with_opcodes
from rabbet.llvm.rebuilding import Rebuilder, result_type
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Function, Value, function_of
from rabbet.twins.marks.liveness import ALIGNMENT, Liveness, load_from_frame, offsets_of, store_in_frame
from rabbet.twins.marks.reentry import demote, split_before
from rabbet.twins.transform.hooks import Hooks


def number_labels(function: Function, builder: Rebuilder) -> None:
    """Make a small number of each label's address, and a `switch` of each computed goto.

    The program may store a label anywhere, and compiled code must then know where its own copy of that block is.
    """
    taken = [block for block in blocks_of(function) if block.is_address_taken]
    numbers = {block: number for number, block in enumerate(taken, 1)}
    for jump in with_opcodes(blocks_of(function), [Op.INDIRECT_BRANCH]):
        builder.at_end(nowhere := append_block(function)).unreachable()
        cases, spare = dict[int, Block](), len(numbers)
        for target in jump.successors():
            # A target that is listed twice has two entries in its phis, and so needs two cases.
            spare += 1
            cases[numbers[target] if numbers.get(target, 0) not in (0, *cases) else spare] = target
        builder.before(jump).switch_on(builder.as_integer(jump.operand(0)), cases, nowhere)
        jump.erase()
    for block, number in numbers.items():
        block.address.replace_uses_with(builder.as_pointer(builder.integer(number, 64), 0))


def lower_points(points: Sequence[Instruction], first: int, builder: Rebuilder, hooks: Hooks) -> list[Instruction]:
    """`points` are all of one function, and the module has `first` before them.

    Returns the calls behind which a frame may change its version.
    """
    function, liveness = points[0].function, Liveness(points[0].function)
    live = [liveness.before(point) for point in points]
    result = [] if result_type(function).kind == TypeKind.VOID else [result_type(function)]
    size = max(offsets_of(types, builder.module)[-1] for types in [result, *([v.type for v in each] for each in live)])
    frame = builder.local(function, builder.array_type("i8", size), ALIGNMENT)
    heads = [split_before(point, builder) for point in points]
    returns, *reentries = (append_block(function) for _ in range(len(points) + 1))
    builder.at_end(returns).give_back(next(iter(load_from_frame(result, frame, builder)), None))

    # All points share one way out of compiled code, so that the edges do not grow with their square.
    back, entering, markers = append_block(function), [], []
    for number, (point, values) in enumerate(zip(points, live, strict=True)):
        onward, location = split_before(point.following, builder), point.operand(0)
        point.block.terminator.erase()
        ask, enter = _count_down(location, point.block, onward, builder, hooks), append_block(function)
        markers.append(code := hooks.ask_for_code(builder.at_end(ask), location, first + number))
        builder.branch(builder.equal(code, builder.null()), onward, enter)
        store_in_frame(values, frame, builder.at_end(enter))
        builder.jump(back)
        entering.append((Value(code), enter))
        point.erase()
    reached = builder.call_through(builder.at_end(back).phi(builder.type("ptr"), entering), builder.type("i32"), frame)
    builder.switch_on(reached, dict(enumerate(reentries)), returns)

    types = [[value.type for value in values] for values in live]
    for reentry, head in zip(reentries, heads, strict=True):
        builder.at_end(reentry).jump(head)
    slots = demote((v for values in live for v in values if Instruction(v).opcode != Op.ALLOCA), function, builder)
    for reentry, values, of_values in zip(reentries, live, types, strict=True):
        for value, loaded in zip(
            values, load_from_frame(of_values, frame, builder.before(reentry.terminator)), strict=True
        ):
            if value in slots:
                builder.store(loaded, slots[value])
    builder.module.run_passes_on(function, "mem2reg")
    return markers


def _count_down(location: Value, block: Block, onward: Block, builder: Rebuilder, hooks: Hooks) -> Block:
    """End the block. Returns an empty one, for when the runtime must be asked."""
    untraced, counting, ask = (append_block(function_of(block)) for _ in range(3))
    builder.at_end(block).branch(hooks.is_traced_body(), ask, untraced)
    builder.at_end(untraced).branch(builder.equal(location, builder.null()), onward, counting)
    left = builder.at_end(counting).load(builder.type("i32"), location)
    builder.store(less := builder.add(left, left.with_integer(-1 % (1 << 32))), location)
    builder.branch(builder.is_negative(less), ask, onward)
    return ask
