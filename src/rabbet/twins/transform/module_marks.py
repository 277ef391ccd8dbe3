"""The marks of one module: preparing it for a tracing JIT, and recording what its traces need beside blocks."""

from collections.abc import Mapping

from rabbet.llvm.instructions import Instruction, Op, calls_in, size_of
from rabbet.llvm.rebuilding import Rebuilder
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Function, Kind, Value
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


class Marks:
    """A module without any gets nothing from this."""

    def __init__(self, builder: Rebuilder) -> None:
        self._builder, module = builder, builder.module
        self.pure, self.opaque = marked_as(PURE, module), marked_as(OPAQUE, module)
        # A structure that is passed by value has the same address, whatever is in it.
        self.folded = [
            function for function in self.pure if not any(map(function.has_parameter_attribute, IN_THE_FRAME))
        ]
        self._marks = [mark for mark in module.find_all([LOCATED_MARKER, *PROMOTIONS]) if mark.is_declaration]
        self.are_there = bool(self.pure or self.opaque or any(mark.calls() for mark in self._marks))
        self.points: dict[Function, list[Instruction]] = {}
        self.followed: set[str] = set()
        """The functions that compiled code may inline."""
        self._numbers: dict[Instruction, int] = {}

    def prepare(self, indices: Mapping[Function, int]) -> None:
        """Before the table describes these functions."""
        if not self.are_there:
            return
        unlinkable = using_unlinkable_symbols(self._builder.module)
        for function, index in indices.items():
            if not (points := located_points(function)):
                self.followed |= {function.name} if can_be_inlined(function, unlinkable) else set()
            elif reason := obstacle_to_moving(function, unlinkable):
                warn(f"the control points of '{function.name}' will never enter compiled code: {reason}")
            else:
                self.points[function] = points
                self._prepare_for_reentry(function)
            self._numbers |= call_numbers(function, index)

    def add_records(self, original: Function, traced: Function, hooks: Hooks) -> list[Instruction]:
        """`traced` is the function itself, or its copy. Returns the new instructions, each before its operands."""
        added: list[Instruction] = []
        for model, call in zip(calls_in(original), calls_in(traced), strict=True) if self.are_there else ():
            callee = Function(call.callee)
            if call.callee_name in PROMOTIONS:
                added += self._record(records.Kind.PROMOTED, call.operand(0), call, hooks)
            elif is_programs_own(call) and callee.kind in Kind.GLOBALS and not can_follow(call, callee, self.followed):
                added.append(hooks.pause(self._builder.before(call), always=callee in (*self.pure, *self.opaque)))
            if model in self._numbers:
                following = call.following
                if callee in self.folded and is_recordable(call):
                    added += self._record(records.Kind.RESULT, call, following, hooks)
                added.append(hooks.note(self._builder.before(following), records.Kind.RETURNED, self._numbers[model]))
        return added

    def remove(self) -> None:
        """What is left of the marks costs nothing, and a small pure function is inlined after all."""
        for mark in self._marks:
            for call in (Instruction(call) for call in mark.calls() if Instruction(call).opcode == Op.CALL):
                if mark.name in PROMOTIONS:
                    call.replace_uses_with(call.operand(0))
                call.erase()
        small = [each for each in self.pure if size_of(each) <= _LARGEST_INLINED and not each.has_attribute("optnone")]
        for function in small:
            function.remove_attributes(["noinline"])
            function.add_attribute("alwaysinline")
        if small:
            self._builder.module.run_passes("always-inline")

    def _prepare_for_reentry(self, function: Function) -> None:
        hoist_slots(function, self._builder)
        number_labels(function, self._builder)
        sink_addresses(function, self._builder)  # Each would be one more live value at every guard.
        # Compiled code may leave at a point where other slots are in use than where it came in.
        for call in (call for call in calls_in(function) if call.callee_name.startswith("llvm.lifetime.")):
            call.erase()

    def _record(self, kind: records.Kind, value: Value, anchor: Instruction, hooks: Hooks) -> list[Instruction]:
        builder, last = self._builder.before(anchor), anchor.preceding
        is_pointer = value.type.kind == TypeKind.POINTER
        hooks.note(
            builder, kind, builder.as_integer(value) if is_pointer else builder.as_word(value, builder.type("i64"))
        )
        added = [anchor.preceding]
        while added[-1].preceding != last:
            added.append(added[-1].preceding)
        return added


def is_recordable(value: Value) -> bool:
    kind = value.type.kind
    return kind in (TypeKind.POINTER, TypeKind.FLOAT, TypeKind.DOUBLE) or (
        kind == TypeKind.INTEGER and value.type.bits <= 64
    )
