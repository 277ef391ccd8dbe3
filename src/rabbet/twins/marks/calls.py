"""The marks that an interpreter gives its code for a tracing JIT, and what a trace records of each call."""

from collections.abc import Collection

from rabbet.llvm.instructions import Instruction, Op, calls_in
from rabbet.llvm.values import Function, Kind
from rabbet.twins.records import NUMBER_BITS

MARKER = "rabbet_control_point"
LOCATED_MARKER = "rabbet_control_point_at"
PROMOTIONS = ("rabbet_promote", "rabbet_promote_pointer")
HAS_RETURNED = -1
"""What compiled code returns in the place of a control point's number, if the interpreter's function has returned."""

_CALLS_APART = 4099


def located_points(function: Function) -> list[Instruction]:
    """A point's number counts these within its function."""
    return [call for call in calls_in(function) if call.callee_name == LOCATED_MARKER]


def call_numbers(function: Function, index: int) -> dict[Instruction, int]:
    """For the calls whose return is recorded. A record behind a tail call would make it none."""
    calls = (call for call in calls_in(function) if call.opcode == Op.CALL and is_programs_own(call))
    recorded = (call for call in calls if not (call.is_tail_call and call.following.opcode == Op.RETURN))
    return {call: call_number(index, at) for at, call in enumerate(recorded)}


def call_number(index: int, position: int) -> int:
    return (index * _CALLS_APART + position) % (1 << NUMBER_BITS)


def is_programs_own(call: Instruction) -> bool:
    return call.is_real_call and call.callee_name not in (MARKER, LOCATED_MARKER, *PROMOTIONS)


def can_follow(call: Instruction, callee: Function, followed: Collection[str]) -> bool:
    """Whether a trace goes on within the callee. `followed` is the table's list."""
    return callee.kind == Kind.FUNCTION and callee.name in followed and callee.value_type == call.called_type
