"""Which allocations a host's pointers come from.

An origin is the instruction that allocates. Two pointers are distinct if they have no origin in common, or if they
only trade places, as the buffers of a stencil do:

    loop:
      %in  = phi [%a, %entry], [%out, %loop]
      %out = phi [%b, %entry], [%in, %loop]

Both may be either. But they are distinct on entry, and if they are in one round, they are in the next.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rabbet.llvm.attributes import passed_type
from rabbet.llvm.instructions import Instruction, Op, operation_of, parent_of
from rabbet.llvm.memory import is_plain_access, is_private_memory, place_of, uses_of_memory
from rabbet.llvm.module import Module
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Global, Kind, Linkage, Value
from rabbet.offload.abi.call_tree import alternatives_of, body_called_by, returned_by
from rabbet.offload.abi.kernels import Argument
from rabbet.offload.abi.registration import entries_for, shares_host_memory
from rabbet.offload.abi.runtime_calls import DEVICE_MARK, HOST_ALLOCATORS, HOST_MARK, OPENMP_ALLOCATOR, OmpCall
from rabbet.offload.analysis.external_uses import ExternalUses
from rabbet.offload.analysis.launches import Launch
from rabbet.offload.analysis.plan import CheckedPointer
from rabbet.offload.analysis.report import listed

_NOTHING = (Kind.NULL, Kind.UNDEFINED, Kind.POISON)
_POINTER_SIZE = 8


class Origins(NamedTuple):
    """The allocations that a pointer may point into, and the offsets that are added to it on its way from them."""

    sites: frozenset[Value]
    offsets: list[Value]


class OriginFinder:
    """Follows pointers back through phis, selects, calls and private variables, to values that `allocates` accepts."""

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

    def may_leave(self, origins: Origins) -> bool:
        """Whether an offset is computed from the allocation's own address, as in `a + (b - a)`.

        C leaves it undefined to get into another allocation like that, but it works.
        """
        pending, seen = list(origins.offsets), set[Value]()
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            if (operation := operation_of(value)) == Op.POINTER_TO_INTEGER:
                if (other := self.origins_of(value.operand(0))) and other.sites & origins.sites:
                    return True
            elif value.kind == Kind.ARGUMENT:
                pending += _passed_as(value) or []
            elif operation and operation != Op.LOAD and value.type.kind == TypeKind.INTEGER:
                pending += value.operands()
        return False

    def _trace(self, pointer: Value) -> Origins | None:
        sites, offsets, pending, seen = set(), list[Value](), [pointer], set()
        while pending:
            if (value := pending.pop()) in seen or value.kind in _NOTHING:
                continue
            seen.add(value)
            if operation_of(value) in (Op.ELEMENT_POINTER, Op.BIT_CAST, Op.ADDRESS_SPACE_CAST):
                base, *indices = value.operands()
                pending.append(base)
                offsets += indices
            elif self._allocates(value):
                sites.add(value)
            elif (sources := self._sources_of(value)) is None:
                return None
            else:
                pending += sources
        return Origins(frozenset(sites), offsets)

    def _sources_of(self, value: Value) -> list[Value] | None:
        """The values that a pointer may directly be. None if they are unknown."""
        instruction = Instruction(value)
        if value.kind == Kind.ARGUMENT:
            return _passed_as(value)
        if instruction.opcode in (Op.PHI, Op.SELECT, Op.FREEZE):
            return alternatives_of(value)
        if instruction.opcode == Op.LOAD and not instruction.is_volatile:
            return self._stored_at(value.operand(0))
        if instruction.opcode in Op.CALLS and (callee := body_called_by(instruction)):
            return returned_by(callee)
        return None

    def _stored_at(self, address: Value) -> list[Value] | None:
        """Every pointer that is ever stored there. None unless the variable is only loaded and stored."""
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
        """The pairs that two values may be, if the same edge, condition or call chooses both."""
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
    """The argument that each call passes for a parameter. None unless all calls are known."""
    function = parent_of(parameter)
    index, calls = function.parameters().index(parameter), function.calls()
    is_closed = function.linkage in Linkage.LOCAL and function.is_only_called and not passed_type(function, index)
    if not is_closed or not all(body_called_by(Instruction(call)) for call in calls):
        return None
    return [call.operand(index) for call in calls]


class Allocations:
    """Decides whether the pointers that a launch passes may alias."""

    def __init__(self, host: Module, external: ExternalUses) -> None:
        self._host, self._shares_host_memory = host, shares_host_memory(host)
        self._why_mappings_may_alias = _why_mappings_may_alias(host, external)
        self._on_device = OriginFinder(host, _allocates_on_device)
        self._anywhere = OriginFinder(host, lambda value: _allocates_on_device(value) or _allocates_on_host(value))

    def why_may_alias(self, launch: Launch, arguments: Sequence[Argument], index: int, rivals: Sequence[int]) -> str:
        """Empty if this argument is in an allocation into which none of its rivals points."""
        tracer = self._anywhere if launch.map_types else self._on_device
        if (origins := tracer.origins_of(launch.values[index])) is None:
            return "it is not known to come from an allocation"
        if tracer.may_leave(origins):
            return "its offset is a distance between pointers, and may lead into another allocation"
        for rival in rivals:
            if (theirs := tracer.origins_of(launch.values[rival])) is None or tracer.may_leave(theirs):
                return f"{listed([arguments[rival].label])} may point anywhere"
            if not tracer.are_distinct(launch.values[index], launch.values[rival]):
                return f"it may be in the same allocation as {listed([arguments[rival].label])}"
        return self._why_mappings_may_alias if any(launch.is_mapped(arguments[at]) for at in (index, *rivals)) else ""

    def can_be_checked(self, launch: Launch, arguments: Sequence[Argument], pointers: Sequence[CheckedPointer]) -> bool:
        """Whether the runtime can tell these apart, and it is not clear already that it would not.

        HIP's cannot: to ask it whether memory is mapped twice would change what `hipGetLastError` returns.
        """
        bases = [place_of(self._host, launch.values[pointer.argument]).base for pointer in pointers]
        if any(each.is_written and bases.count(base) > 1 for each, base in zip(pointers, bases, strict=True)):
            return False
        if not launch.map_types:
            return launch.call.callee_name.startswith("cuda")
        types = (launch.map_types[launch.parameter_entries[arguments[each.argument].position]] for each in pointers)
        return not self._shares_host_memory and not any(bits & ~OmpCall.PLAIN_MAPPING for bits in types)


def _allocates_on_device(value: Value) -> bool:
    call = Instruction(value)
    return call.callee_name in (DEVICE_MARK, OPENMP_ALLOCATOR) and Global(call.callee).is_declaration


def _allocates_on_host(value: Value) -> bool:
    """OpenMP gives distinct objects of the host distinct memory on the device."""
    if value.kind == Kind.VARIABLE:
        # A kernel may use a variable that is `declare target` by its name too.
        variable = Global(value)
        is_sole = variable.linkage in (Linkage.EXTERNAL, *Linkage.LOCAL) and not variable.is_declaration
        return is_sole and not variable.is_constant_variable and not _is_declared_for_target(variable)
    call = Instruction(value)
    is_allocator = call.callee_name in (HOST_MARK, *HOST_ALLOCATORS) and Global(call.callee).is_declaration
    return is_allocator or call.opcode == Op.ALLOCA


def _is_declared_for_target(variable: Global) -> bool:
    return bool(entries_for(variable)) or any(user.name.endswith("_decl_tgt_ref_ptr") for user in variable.users())


def _why_mappings_may_alias(host: Module, external: ExternalUses) -> str:
    associate = "omp_target_associate_ptr"
    if external.callee_containing(host, associate):
        return f"the program calls {associate}, so two mappings may be the same memory"
    return "" if external.whole_program else f"without --whole-program, other code may call {associate}"
