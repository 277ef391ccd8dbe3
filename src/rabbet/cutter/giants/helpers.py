"""What a helper does to memory, once the optimizer has inlined it into a giant function."""

from typing import NamedTuple

from rabbet.llvm.instructions import Instruction, Op, calls_in, operation_of
from rabbet.llvm.listing import flow_graph
from rabbet.llvm.values import Function, Global, Kind, Value

_BULK_WRITES = ("llvm.memcpy", "llvm.memmove", "llvm.memset")


class Effects(NamedTuple):
    """Of a helper, with all that may be inlined into it."""

    variables: set[Global]
    writes: bool
    """To anything but its own variables."""
    writes_constant: bool
    """Even if it is given none. Zeros do not count."""


def inlinable_from(helper: Function) -> list[Function]:
    """The helper and the definitions that it reaches, as far as no `noinline` stands in the way."""
    reached = {} if helper.has_attribute("noinline") else {helper: None}
    for function in (pending := list(reached)):
        for callee in (Function(call.callee) for call in calls_in(function) if call.callee.kind == Kind.FUNCTION):
            if not callee.is_declaration and not callee.has_attribute("noinline") and callee not in reached:
                reached[callee] = None
                pending.append(callee)
    return list(reached)


def effects_of(helper: Function) -> Effects:
    variables, written = set[Global](), list[bool]()
    for function in inlinable_from(helper):
        # The helper itself may pass constants on.
        known = set[Value]([] if function == helper else function.parameters())
        for instruction in (Instruction(each) for block in flow_graph(function).instructions for each in block):
            operands = list(instruction.operands())
            constants = [operand for operand in operands if operand.is_constant]
            variables.update(s for each in constants for s in each.globals_within() if s.kind == Kind.VARIABLE)
            known.update(constants)
            written += _follow(instruction, operands, known)
    return Effects(variables, bool(written), any(written))


def _follow(instruction: Instruction, operands: list[Value], known: set[Value]) -> list[bool]:
    """Adds to `known` what may be constant, or hold a constant. For a write that callers see, says if it is of one."""
    opcode = instruction.opcode
    if opcode == Op.STORE:
        value, place = operands
    elif opcode in Op.CALLS and instruction.callee_name.startswith(_BULK_WRITES):
        place, value = operands[:2]
    else:
        choices = operands[1:] if opcode == Op.SELECT else operands
        is_known = any if opcode in (Op.PHI, Op.SELECT) else all
        if opcode != Op.ALLOCA and is_known(each in known for each in choices):
            known.add(instruction)
        return []
    while operation_of(place) == Op.ELEMENT_POINTER:
        place = place.operand(0)
    if operation_of(place) != Op.ALLOCA:
        return [value in known and not value.is_null]
    if value in known:
        known.add(place)
    return []
