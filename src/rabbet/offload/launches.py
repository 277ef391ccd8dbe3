"""Finding a host's launches, and what is known at each."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rabbet.llvm.instructions import Instruction, Op, calls_in, operation_of
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import Module
from rabbet.llvm.values import Global, Kind, Linkage, Value
from rabbet.offload import interfaces
from rabbet.offload.exposing import DEVICE_MARK, HOST_MARK
from rabbet.offload.interfaces import Grid, OpenMP, calls_of, handle_operand
from rabbet.offload.names import readable
from rabbet.offload.origins import Tracer
from rabbet.offload.plan import About, Argument, Fact, Sort
from rabbet.offload.probes import ask, integers_in, openmp_list
from rabbet.offload.registry import Registered, entries_for
from rabbet.offload.report import listed

_LARGEST = {About.GRID: ((1 << 31) - 1, 65535, 65535), About.BLOCK: (1024, 1024, 64)}
MOST_THREADS = 1024


class Launch(NamedTuple):
    call: Instruction
    values: list[Value]
    """One for each argument: a pointer, or an integer of its size."""
    dimensions: list[Fact]
    map_types: list[int]
    """OpenMP's."""
    obstacle: str = ""
    """Why it must go on launching the general version."""

    @property
    def handle(self) -> Value:
        return self.call.operand(handle_operand(self.call))

    @property
    def parameter_entries(self) -> list[int]:
        return _parameter_entries(self.map_types)

    def is_mapped(self, argument: Argument) -> bool:
        return bool(self.map_types) and not self.map_types[self.parameter_entries[argument.position]] & OpenMP.LITERAL


def launches_in(host: Module, kernels: Sequence[Registered]) -> list[Instruction]:
    """In the module's order. A stub's own launch is only its callers' way to the runtime."""
    launches = set(calls_of(host, interfaces.LAUNCHES))
    functions = {call.function for call in launches} - {kernel.stub for kernel in kernels}
    return [
        call for each in host.defined_functions() if each in functions for call in calls_in(each) if call in launches
    ]


def read_launches(
    host: Module, kernels: Sequence[Registered], signatures: Mapping[str, list[Argument]]
) -> list[Launch]:
    arguments = {kernel.handle: signatures[kernel.name] for kernel in kernels if kernel.name in signatures}

    def arguments_at(call: Instruction) -> list[Argument] | None:
        fits = call.callee_name == interfaces.OPENMP_LAUNCH or call.argument_count == Grid.COUNT
        return arguments.get(Global(call.operand(handle_operand(call)))) if fits else None

    offloads = calls_of(host, [interfaces.OPENMP_LAUNCH])
    map_types = {call: integers_in(answer) for call, (answer,) in ask(host, offloads, _ask_map_types).items()}

    def question(builder: Builder, call: Instruction) -> list[Value]:
        if (wanted := arguments_at(call)) is None:
            return []
        if call.callee_name == interfaces.OPENMP_LAUNCH:
            return _ask_openmp(builder, call, wanted, map_types.get(call, []))
        return _ask_grid(builder, call, wanted)

    answers = ask(host, launches_in(host, kernels), question)
    launches = []
    for call in launches_in(host, kernels):
        wanted, found = arguments_at(call), answers.get(call, [])
        if wanted is None or (wanted and not found):
            launches.append(Launch(call, [], [], [], "its arguments cannot be read"))
        elif call.callee_name == interfaces.OPENMP_LAUNCH:
            launches.append(_openmp_launch(call, found, map_types.get(call, [])))
        else:
            launches.append(_grid_launch(call, found))
    return launches


def other_use_of(kernel: Registered) -> str:
    """What, beside the launches that we see, may launch it."""
    stub, handle = kernel.stub, kernel.handle
    if any(symbol and symbol.linkage not in Linkage.LOCAL for symbol in (handle, stub)):
        return "it is exported to code that may launch it"
    users = kernel.users() + ([user for user in stub.users() if user != handle] if stub and stub != handle else [])
    for user in map(Instruction, users):
        is_launch = user.callee_name in interfaces.LAUNCHES and user.operand(handle_operand(user)) == handle
        if is_launch and list(user.operands()).count(handle) == 1:
            continue
        where = f" in {readable(user.function.name)}" if user.opcode else ""
        if user.opcode in Op.CALLS and user.callee == stub:
            return f"its stub cannot be inlined{where}"
        return f"its handle escapes{where}" + (f", to {readable(user.callee_name)}" if user.callee_name else "")
    return ""


class Allocations:
    """Judges a launch's pointers."""

    def __init__(self, host: Module, why_mappings_may_alias: str) -> None:
        self._why_mappings_may_alias = why_mappings_may_alias
        self._on_device = Tracer(host, _allocates_on_device)
        self._anywhere = Tracer(host, lambda value: _allocates_on_device(value) or _allocates_on_host(value))

    def why_not_alone(self, launch: Launch, arguments: Sequence[Argument], index: int, rivals: Sequence[int]) -> str:
        """Empty if this argument is a whole allocation, which none of the others is in."""
        tracer = self._anywhere if launch.map_types else self._on_device
        if (origins := tracer.origins_of(launch.values[index])) is None:
            return "it is not known to come from an allocation"
        if origins.is_offset:
            return "it is offset into its allocation"
        for rival in rivals:
            if tracer.origins_of(launch.values[rival]) is None:
                return f"{listed([arguments[rival].label])} may point anywhere"
            if not tracer.are_distinct(launch.values[index], launch.values[rival]):
                return f"it may be in the same allocation as {listed([arguments[rival].label])}"
        return self._why_mappings_may_alias if any(launch.is_mapped(arguments[at]) for at in (index, *rivals)) else ""


def _allocates_on_device(value: Value) -> bool:
    call = Instruction(value)
    return call.callee_name in (DEVICE_MARK, interfaces.OPENMP_ALLOCATOR) and Global(call.callee).is_declaration


def _allocates_on_host(value: Value) -> bool:
    """OpenMP gives distinct objects of the host distinct memory on the device."""
    if value.kind == Kind.VARIABLE:
        # A kernel may use a variable that is `declare target` by its name too.
        variable = Global(value)
        is_sole = variable.linkage in (Linkage.EXTERNAL, *Linkage.LOCAL) and not variable.is_declaration
        return is_sole and not variable.is_constant_variable and not _is_declared_for_target(variable)
    call = Instruction(value)
    is_allocator = call.callee_name in (HOST_MARK, *interfaces.HOST_ALLOCATORS) and Global(call.callee).is_declaration
    return is_allocator or call.opcode == Op.ALLOCA


def _is_declared_for_target(variable: Global) -> bool:
    return bool(entries_for(variable)) or any(user.name.endswith("_decl_tgt_ref_ptr") for user in variable.users())


def _load(builder: Builder, argument: Argument, address: Value) -> Value:
    spelling = "ptr" if argument.sort is Sort.POINTER else f"i{8 * argument.size}"
    return builder.load(builder.type(spelling), address, 1) if argument.size else address


def _ask_grid(builder: Builder, call: Instruction, arguments: Sequence[Argument]) -> list[Value]:
    values = []
    for operand in (Grid.GRID, Grid.BLOCK):
        xy, z = call.operand(operand), call.operand(operand + 1)
        values += [builder.truncate(xy, "i32"), builder.truncate(builder.shift_right(xy, 32), "i32"), z]
    return values + [_load(builder, argument, address_of(builder, call, argument)) for argument in arguments]


def address_of(builder: Builder, launch: Instruction, argument: Argument) -> Value:
    """Where the host has put an argument of a CUDA or HIP launch."""
    slot = builder.offset(launch.operand(Grid.ARGUMENTS), 8 * argument.position)
    return builder.offset(builder.load(builder.type("ptr"), slot), argument.offset or 0)


def _grid_launch(call: Instruction, answers: list[Value]) -> Launch:
    axes = [(about, axis) for about in (About.GRID, About.BLOCK) for axis in range(3)]
    sizes = zip(axes, answers, strict=False)
    facts = [Fact(about, axis, size.integer) for (about, axis), size in sizes if size.kind == Kind.INTEGER]
    is_valid = all(0 < size <= _LARGEST[about][axis] for about, axis, size in facts)
    if not is_valid or math.prod(size for about, _, size in facts if about is About.BLOCK) > MOST_THREADS:
        return Launch(call, [], [], [], "its dimensions are out of range")
    return Launch(call, answers[len(axes) :], facts, [])


def _ask_map_types(builder: Builder, call: Instruction) -> list[Value]:
    return [openmp_list(builder, call, OpenMP.MAP_TYPES_AT)]


def _parameter_entries(map_types: Sequence[int]) -> list[int]:
    return [entry for entry, bits in enumerate(map_types) if bits & OpenMP.PARAMETER]


def _ask_openmp(
    builder: Builder, call: Instruction, arguments: Sequence[Argument], map_types: list[int]
) -> list[Value]:
    """The kernel gets the base. For what is mapped, the pointer decides into which mapping that is translated."""
    if len(entries := _parameter_entries(map_types)) != len(arguments):
        return []
    lists = [openmp_list(builder, call, offset) for offset in (OpenMP.BASES_AT, OpenMP.POINTERS_AT)]
    pairs = zip(arguments, entries, strict=True)
    return [_load(builder, argument, builder.offset(each, 8 * entry)) for argument, entry in pairs for each in lists]


def _openmp_launch(call: Instruction, answers: list[Value], map_types: list[int]) -> Launch:
    """The call stands in for a value of which nothing is known."""
    values = []
    for entry, base, pointer in zip(_parameter_entries(map_types), answers[::2], answers[1::2], strict=False):
        is_plain = not map_types[entry] & OpenMP.POINTER_AND_OBJECT and _start_of(base) == _start_of(pointer)
        values.append(base if is_plain or map_types[entry] & OpenMP.LITERAL else call)
    return Launch(call, values, [], map_types)


def _start_of(pointer: Value) -> Value:
    return _start_of(pointer.operand(0)) if operation_of(pointer) == Op.ELEMENT_POINTER else pointer
