"""Which allocations a host's pointers come from.

An origin is the instruction that allocates. Two pointers are distinct if they have no origin in common, or if they
only trade places, as the buffers of a stencil do:

    loop:
      %in  = phi [%a, %entry], [%out, %loop]
      %out = phi [%b, %entry], [%in, %loop]

Both may be either. But they are distinct on entry, and if they are in one round, they are in the next.
"""

from collections.abc import Callable
from typing import NamedTuple

from rabbet.llvm.attributes import passed_type
from rabbet.llvm.instructions import Instruction, Op, parent_of
from rabbet.llvm.memory import is_plain_access, is_private_memory, place_of, uses_of_memory
from rabbet.llvm.module import Module
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Global, Kind, Linkage, Value
from rabbet.offload.reach import body_called_by, returned_by

_NOTHING = (Kind.NULL, Kind.UNDEFINED, Kind.POISON)
_POINTER_SIZE = 8


class Origins(NamedTuple):
    sites: frozenset[Value]
    is_offset: bool


class Tracer:
    def __init__(self, host: Module, allocates: Callable[[Value], bool]) -> None:
        self._host, self._allocates = host, allocates
        self._found: dict[Value, Origins | None] = {}

    def origins_of(self, pointer: Value) -> Origins | None:
        """None if it may come from anywhere."""
        if pointer not in self._found:
            self._found[pointer] = self._trace(pointer)
        return self._found[pointer]

    def are_distinct(self, first: Value, second: Value) -> bool:
        pending, assumed = [(first, second)], set()
        while pending:
            first, second = (place_of(self._host, pointer).base for pointer in pending.pop())
            ours, theirs = self.origins_of(first), self.origins_of(second)
            if ours is None or theirs is None:
                return False
            if ours.sites & theirs.sites and (first, second) not in assumed:
                assumed.add((first, second))
                if (pairs := self._chosen_together(first, second)) is None:
                    return False
                pending += pairs
        return True

    def _trace(self, pointer: Value) -> Origins | None:
        sites, is_offset, pending, seen = set(), False, [pointer], set()
        while pending:
            value, offset = place_of(self._host, pending.pop())
            is_offset |= offset != 0
            if value in seen or value.kind in _NOTHING:
                continue
            seen.add(value)
            if self._allocates(value):
                sites.add(value)
            elif (sources := self._sources_of(value)) is None:
                return None
            else:
                pending += sources
        return Origins(frozenset(sites), is_offset)

    def _sources_of(self, value: Value) -> list[Value] | None:
        instruction = Instruction(value)
        if value.kind == Kind.ARGUMENT:
            return _passed_as(value)
        if instruction.opcode in (Op.PHI, Op.SELECT, Op.FREEZE):
            return list(value.operands())[instruction.opcode == Op.SELECT :]
        if instruction.opcode == Op.LOAD and not instruction.is_volatile:
            return self._stored_at(value.operand(0))
        if instruction.opcode in Op.CALLS and (callee := body_called_by(instruction)):
            return returned_by(callee)
        return None

    def _stored_at(self, address: Value) -> list[Value] | None:
        """All that is ever there, if the variable is only loaded and stored."""
        variable, offset = place_of(self._host, address)
        if not is_private_memory(variable):
            return None
        if variable.kind == Kind.VARIABLE and not Global(variable).initializer.is_null:
            return None
        stored = []
        for user, pointer in uses_of_memory(variable):
            if not is_plain_access(user, pointer):
                return None
            if Instruction(user).opcode == Op.STORE:
                value, start = user.operand(0), place_of(self._host, pointer).offset
                size = self._host.size_of(value.type)
                if offset is not None and start is not None and not -size < start - offset < _POINTER_SIZE:
                    continue
                if value.type.kind != TypeKind.POINTER and not value.is_null:
                    return None
                stored += [] if value.is_null else [value]
        return stored

    def _chosen_together(self, first: Value, second: Value) -> list[tuple[Value, Value]] | None:
        """The pairs that two values may be, if one event decides both."""
        ours, theirs = Instruction(first), Instruction(second)
        if first == second:
            return None
        if ours.opcode == theirs.opcode == Op.PHI and ours.block == theirs.block:
            by_block = {block: value for value, block in theirs.incoming()}
            return [(value, by_block[block]) for value, block in ours.incoming()]
        if ours.opcode == theirs.opcode == Op.SELECT and first.operand(0) == second.operand(0):
            return [(first.operand(index), second.operand(index)) for index in (1, 2)]
        if first.kind == second.kind == Kind.ARGUMENT and parent_of(first) == parent_of(second):
            return list(zip(_passed_as(first) or [], _passed_as(second) or [], strict=True))
        return None


def _passed_as(parameter: Value) -> list[Value] | None:
    function = parent_of(parameter)
    index, calls = function.parameters().index(parameter), function.calls()
    is_closed = function.linkage in Linkage.LOCAL and function.is_only_called and not passed_type(function, index)
    if not is_closed or not all(body_called_by(Instruction(call)) for call in calls):
        return None
    return [call.operand(index) for call in calls]
