"""What a failed guard goes on in: a copy of a function's untraced body, which can be entered at given instructions.

That of an inlined function runs until it returns. The interpreter's own runs until its next control point, so only the
rest of one instruction of the bytecode is left in it, and there it hands its live values to the program's frame.
"""

from collections.abc import Collection

from rabbet.llvm.copying import move_body
from rabbet.llvm.instructions import Instruction, Op, append_block, blocks_of, calls_in, instructions_in, with_opcodes
from rabbet.llvm.rebuilding import Rebuilder, poison, result_type
from rabbet.llvm.values import Function, Linkage, Value
from rabbet.twins.marks.calls import HAS_RETURNED, MARKER, PROMOTIONS, located_points
from rabbet.twins.marks.liveness import Liveness, load_from_frame, store_in_frame
from rabbet.twins.marks.reentry import demote, split_before

KEPT_ATTRIBUTES = ("uwtable", "null_pointer_is_valid", "ssp", "sspstrong", "sspreq", "noimplicitfloat")


def make_way_back(original: Function, positions: Collection[int], name: str, builder: Rebuilder) -> None:
    """It takes a position, the values that are live there, and the program's frame. The original loses its body."""
    instructions, points, liveness = instructions_in(original), located_points(original), Liveness(original)
    live = {anchor: liveness.before(anchor) for anchor in (*(instructions[at] for at in positions), *points)}
    types = {anchor: [value.type for value in values] for anchor, values in live.items()}
    result, parameters = builder.type("i32") if points else result_type(original), ("i32", "ptr", "ptr")
    function = builder.function_like(original, name, result, list(map(builder.type, parameters)), KEPT_ATTRIBUTES)
    function.linkage, function.section = Linkage.EXTERNAL, ""
    position, values, frame = function.parameters()
    builder.at_end(entry := append_block(function)).unreachable()
    move_body(original, function, with_parameters=False)
    builder.at_end(append_block(original)).unreachable()  # It still stands for the program's definition.

    starts = {anchor: split_before(anchor, builder) for anchor in live}
    if points:
        _leave_for_the_program(function, {point: live[point] for point in points}, frame, builder)
    entries = {at: append_block(function) for at in sorted(positions)}
    for at, block in entries.items():
        builder.at_end(block).jump(starts[instructions[at]])
    slots = demote((value for at in positions for value in live[instructions[at]]), function, builder)
    for at, block in entries.items():
        anchor = instructions[at]
        loaded = load_from_frame(types[anchor], values, builder.before(block.terminator))
        for value, stored in zip(live[anchor], loaded, strict=True):
            builder.store(stored, slots[value])
    for parameter in original.parameters():
        parameter.replace_uses_with(poison(parameter.type))
    entry.terminator.erase()
    builder.at_end(entry).switch_on(position, entries, next(iter(entries.values())))
    _remove_marks(function)
    builder.module.run_passes_on(function, "unreachableblockelim,mem2reg,simplifycfg")


def _leave_for_the_program(
    function: Function, points: dict[Instruction, list[Value]], frame: Value, builder: Rebuilder
) -> None:
    for returning in with_opcodes(blocks_of(function), [Op.RETURN]):
        store_in_frame(list(returning.operands()), frame, builder.before(returning))
        builder.give_back(builder.integer(HAS_RETURNED))
        returning.erase()
    for number, (point, live) in enumerate(points.items()):
        split_before(point.following, builder)
        store_in_frame(live, frame, builder.before(jump := point.block.terminator))
        builder.give_back(builder.integer(number))
        jump.erase()
        point.erase()


def _remove_marks(function: Function) -> None:
    """The slots are in other frames now, so they have no lifetimes here."""
    for call in (call for call in calls_in(function) if call.opcode == Op.CALL):
        if call.callee_name in PROMOTIONS:
            call.replace_uses_with(call.operand(0))
        if call.callee_name in (MARKER, *PROMOTIONS) or call.callee_name.startswith("llvm.lifetime."):
            call.erase()
