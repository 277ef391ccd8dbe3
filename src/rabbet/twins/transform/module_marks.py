"""The marks of one module: preparing it for a tracing JIT, and recording what its traces need beside blocks."""

from collections.abc import Collection, Container, Sequence
from typing import NamedTuple

from rabbet.llvm.instructions import Instruction, Op, calls_in, size_of
from rabbet.llvm.module import Module
from rabbet.llvm.rebuilding import Rebuilder
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Function, Global, Kind, Value
from rabbet.system.errors import warn
from rabbet.twins import records
from rabbet.twins.marks.calls import (
    LOCATED_MARKER,
    PROMOTIONS,
    call_numbers,
    can_follow,
    is_programs_own,
    located_points,
)
from rabbet.twins.transform.function_kinds import (
    IN_THE_FRAME,
    OPAQUE,
    PURE,
    can_be_inlined,
    marked_as,
    obstacle_to_moving,
    using_unlinkable_symbols,
)
from rabbet.twins.transform.fused_bodies import hoist_slots, sink_addresses
from rabbet.twins.transform.hooks import Hooks
from rabbet.twins.transform.hot_points import number_labels

_LARGEST_INLINED = 40


class Marks(NamedTuple):
    """The marked functions, by name. A module without any marks gets nothing from this file."""

    are_there: bool
    pure: Sequence[str]
    opaque: Sequence[str]
    folded: Sequence[str]
    """The pure functions whose results are recorded."""
    with_points: Sequence[str] = ()
    followed: Collection[str] = ()
    """The functions that compiled code may inline."""

    def among(self, names: Container[str]) -> "Marks":
        lists = self.pure, self.opaque, self.folded, self.with_points, self.followed
        return Marks(self.are_there, *([name for name in each if name in names] for each in lists))


def find_marks(module: Module) -> Marks:
    pure, opaque = marked_as(PURE, module), marked_as(OPAQUE, module)
    # A structure that is passed by value has the same address, whatever is in it.
    folded = [function for function in pure if not any(map(function.has_parameter_attribute, IN_THE_FRAME))]
    are_there = bool(pure or opaque or any(mark.calls() for mark in _declared_marks(module)))
    return Marks(are_there, *([function.name for function in each] for each in (pure, opaque, folded)))


def prepare_for_compiled_code(marks: Marks, functions: Collection[Function], builder: Rebuilder) -> Marks:
    """Before the table describes these functions. Returns the marks, with `with_points` and `followed`."""
    if not marks.are_there:
        return marks
    unlinkable, with_points, followed = using_unlinkable_symbols(builder.module), [], []
    for function in functions:
        if not located_points(function):
            followed += [function.name] if can_be_inlined(function, unlinkable) else []
        elif reason := obstacle_to_moving(function, unlinkable):
            warn(f"the control points of '{function.name}' will never enter compiled code: {reason}")
        else:
            with_points.append(function.name)
            _prepare_for_reentry(function, builder)
    return marks._replace(with_points=with_points, followed=dict.fromkeys(followed))


def add_records(
    original: Function, traced: Function, index: int, marks: Marks, builder: Rebuilder, hooks: Hooks
) -> list[Instruction]:
    """`traced` is the function itself, or its copy. Returns the new instructions, each before its operands."""
    if not marks.are_there:
        return []
    added, numbers = list[Instruction](), call_numbers(original, index)
    for model, call in zip(calls_in(original), calls_in(traced), strict=True):
        callee, name = Function(call.callee), call.callee_name
        if name in PROMOTIONS:
            added += _record(records.Kind.PROMOTED, call.operand(0), builder, call, hooks)
        elif is_programs_own(call) and callee.kind in Kind.GLOBALS and not can_follow(call, callee, marks.followed):
            added.append(hooks.pause(builder.before(call), always=name in marks.pure or name in marks.opaque))
        if model in numbers:
            following = call.following
            if name in marks.folded and is_recordable(call):
                added += _record(records.Kind.RESULT, call, builder, following, hooks)
            added.append(hooks.note(builder.before(following), records.Kind.RETURNED, numbers[model]))
    return added


def remove_marks(marks: Marks, module: Module) -> None:
    """What is left of the marks costs nothing, and a small pure function is inlined after all."""
    for mark in _declared_marks(module):
        for call in (Instruction(call) for call in mark.calls() if Instruction(call).opcode == Op.CALL):
            if mark.name in PROMOTIONS:
                call.replace_uses_with(call.operand(0))
            call.erase()
    pure = map(Function, module.find_all(marks.pure))
    small = [each for each in pure if size_of(each) <= _LARGEST_INLINED and not each.has_attribute("optnone")]
    for function in small:
        function.remove_attributes(["noinline"])
        function.add_attribute("alwaysinline")
    if small:
        module.run_passes("always-inline")


def _declared_marks(module: Module) -> list[Global]:
    return [mark for mark in module.find_all([LOCATED_MARKER, *PROMOTIONS]) if mark.is_declaration]


def _prepare_for_reentry(function: Function, builder: Rebuilder) -> None:
    hoist_slots(function, builder)
    number_labels(function, builder)
    sink_addresses(function, builder)  # Each would be one more live value at every guard.
    # Compiled code may leave at a point where other slots are in use than where it came in.
    for call in (call for call in calls_in(function) if call.callee_name.startswith("llvm.lifetime.")):
        call.erase()


def _record(
    kind: records.Kind, value: Value, builder: Rebuilder, anchor: Instruction, hooks: Hooks
) -> list[Instruction]:
    last, is_pointer = anchor.preceding, value.type.kind == TypeKind.POINTER
    builder.before(anchor)
    hooks.note(builder, kind, builder.as_integer(value) if is_pointer else builder.as_word(value, builder.type("i64")))
    added = [anchor.preceding]
    while added[-1].preceding != last:
        added.append(added[-1].preceding)
    return added


def is_recordable(value: Value) -> bool:
    kind = value.type.kind
    return kind in (TypeKind.POINTER, TypeKind.FLOAT, TypeKind.DOUBLE) or (
        kind == TypeKind.INTEGER and value.type.bits <= 64
    )
