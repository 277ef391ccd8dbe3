"""Finding a host's launches, and what is known at each."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from rabbet.llvm.instructions import Instruction, Op, calls_in, operation_of
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import Module
from rabbet.llvm.values import Global, Kind, Value
from rabbet.offload.abi.kernels import Argument, ArgumentKind
from rabbet.offload.abi.registration import Registered
from rabbet.offload.abi.runtime_calls import (
    LAUNCHES,
    OPENMP_LAUNCH,
    Grid,
    OmpCall,
    arguments_operand,
    calls_of,
    handle_operand,
)
from rabbet.offload.analysis.plan import Fact, FactKind
from rabbet.offload.analysis.probes import ask, integers_in, openmp_list

_LARGEST_SIZES = {FactKind.GRID: ((1 << 31) - 1, 65535, 65535), FactKind.BLOCK: (1024, 1024, 64)}
MOST_THREADS = 1024


class Launch(NamedTuple):
    """A call that launches a kernel, and what the host's IR shows of its arguments."""

    call: Instruction
    handle: Value
    arguments: Value
    """The call's operands as it came: what it launches, and its list of arguments."""
    values: list[Value]
    """One for each argument: a pointer, or an integer of its size."""
    dimensions: list[Fact]
    map_types: list[int]
    """OpenMP's, for each entry of its lists. Empty for CUDA and HIP."""
    obstacle: str = ""
    """Why it must go on launching the general version."""

    @classmethod
    def of(
        cls, call: Instruction, values: list[Value], dimensions: list[Fact], map_types: list[int], obstacle: str = ""
    ) -> Self:
        operands = call.operand(handle_operand(call)), call.operand(arguments_operand(call))
        return cls(call, *operands, values, dimensions, map_types, obstacle)

    @property
    def parameter_entries(self) -> list[int]:
        """For each parameter of an OpenMP kernel, its index in the launch's lists."""
        return _parameter_entries(self.map_types)

    def is_mapped(self, argument: Argument) -> bool:
        """Whether OpenMP's runtime translates the argument to a device address."""
        return bool(self.map_types) and not self.map_types[self.parameter_entries[argument.position]] & OmpCall.LITERAL


def _launches_in(host: Module, kernels: Sequence[Registered]) -> list[Instruction]:
    """In the module's order. The launch inside a stub does not count: it counts where the stub is inlined."""
    launches = set(calls_of(host, LAUNCHES))
    functions = {call.function for call in launches} - {kernel.stub for kernel in kernels}
    calls = (call for function in host.defined_functions() if function in functions for call in calls_in(function))
    return [call for call in calls if call in launches]


def read_launches(
    host: Module, kernels: Sequence[Registered], signatures: Mapping[str, list[Argument]]
) -> list[Launch]:
    """`signatures` has the arguments of each kernel that may be specialized, by its name."""
    arguments = {kernel.handle: signatures[kernel.name] for kernel in kernels if kernel.name in signatures}

    def arguments_at(call: Instruction) -> list[Argument] | None:
        fits = call.callee_name == OPENMP_LAUNCH or Grid.of(call)
        return arguments.get(Global(call.operand(handle_operand(call)))) if fits else None

    offloads = calls_of(host, [OPENMP_LAUNCH])
    tables = ask(host, offloads, lambda builder, call: [openmp_list(builder, call, OmpCall.MAP_TYPES_AT)])
    map_types = {call: integers_in(table) for call, (table,) in tables.items()}

    def question(builder: Builder, call: Instruction) -> list[Value]:
        if (wanted := arguments_at(call)) is None:
            return []
        if call.callee_name == OPENMP_LAUNCH:
            return _ask_openmp(builder, call, wanted, map_types.get(call, []))
        return _ask_grid(builder, call, wanted)

    answers = ask(host, _launches_in(host, kernels), question)
    launches = []
    for call in _launches_in(host, kernels):
        wanted, found = arguments_at(call), answers.get(call, [])
        if wanted is None or (wanted and not found):
            launches.append(Launch.of(call, [], [], [], "its arguments cannot be read"))
        elif call.callee_name == OPENMP_LAUNCH:
            launches.append(_openmp_launch(call, found, map_types.get(call, [])))
        else:
            launches.append(_grid_launch(call, found))
    return launches


def _load(builder: Builder, argument: Argument, address: Value) -> Value:
    spelling = "ptr" if argument.sort is ArgumentKind.POINTER else f"i{8 * argument.size}"
    return builder.load(builder.type(spelling), address, 1) if argument.size else address


def _ask_grid(builder: Builder, call: Instruction, arguments: Sequence[Argument]) -> list[Value]:
    """Asks for the six sizes of the grid and the block, and then for each argument."""
    values, grid = [], Grid.of(call)
    assert grid
    for xy, z in grid.dimensions(builder):
        values += [builder.truncate(xy, "i32"), builder.truncate(builder.shift_right(xy, 32), "i32"), z]
    listed = call.operand(arguments_operand(call))
    return values + [_load(builder, argument, address_of(builder, listed, argument)) for argument in arguments]


def address_of(builder: Builder, listed: Value, argument: Argument) -> Value:
    """Where the host has put an argument of a CUDA or HIP launch that has this list."""
    slot = builder.offset(listed, 8 * argument.position)
    return builder.offset(builder.load(builder.type("ptr"), slot), argument.offset or 0)


def _grid_launch(call: Instruction, answers: list[Value]) -> Launch:
    axes = [(about, axis) for about in (FactKind.GRID, FactKind.BLOCK) for axis in range(3)]
    sizes = zip(axes, answers, strict=False)
    facts = [Fact(about, axis, size.integer) for (about, axis), size in sizes if size.kind == Kind.INTEGER]
    is_valid = all(0 < size <= _LARGEST_SIZES[about][axis] for about, axis, size in facts)
    if not is_valid or math.prod(size for about, _, size in facts if about is FactKind.BLOCK) > MOST_THREADS:
        return Launch.of(call, [], [], [], "its dimensions are out of range")
    return Launch.of(call, answers[len(axes) :], facts, [])


def _parameter_entries(map_types: Sequence[int]) -> list[int]:
    return [entry for entry, bits in enumerate(map_types) if bits & OmpCall.PARAMETER]


def _ask_openmp(
    builder: Builder, call: Instruction, arguments: Sequence[Argument], map_types: list[int]
) -> list[Value]:
    """Asks for each argument's base, which the kernel gets, and its pointer, which selects the mapping."""
    if len(entries := _parameter_entries(map_types)) != len(arguments):
        return []
    lists = [openmp_list(builder, call, offset) for offset in (OmpCall.BASES_AT, OmpCall.POINTERS_AT)]
    pairs = zip(arguments, entries, strict=True)
    return [_load(builder, argument, builder.offset(each, 8 * entry)) for argument, entry in pairs for each in lists]


def _openmp_launch(call: Instruction, answers: list[Value], map_types: list[int]) -> Launch:
    """A base that may lie outside its pointer's object is replaced by the call itself, as an unknown value."""
    values = []
    for entry, base, pointer in zip(_parameter_entries(map_types), answers[::2], answers[1::2], strict=False):
        is_plain = not map_types[entry] & OmpCall.POINTER_AND_OBJECT and _start_of(base) == _start_of(pointer)
        values.append(base if is_plain or map_types[entry] & OmpCall.LITERAL else call)
    return Launch.of(call, values, [], map_types)


def _start_of(pointer: Value) -> Value:
    return _start_of(pointer.operand(0)) if operation_of(pointer) == Op.ELEMENT_POINTER else pointer
