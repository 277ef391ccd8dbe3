"""What a launch knows that its kernel can use."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rabbet.llvm.instructions import Instruction, Op, calls_in, size_of
from rabbet.llvm.memory import place_of, uses_of_memory
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Kind
from rabbet.offload.abi.call_tree import CallTree, outlined_tree
from rabbet.offload.abi.kernels import Argument, ArgumentKind, is_gpu
from rabbet.offload.analysis.allocations import Allocations
from rabbet.offload.analysis.launches import Launch
from rabbet.offload.analysis.memory_accesses import Accesses
from rabbet.offload.analysis.plan import Check, CheckedPointer, Fact, FactKind, Facts
from rabbet.offload.analysis.report import listed

_REGISTER = re.compile(r"llvm\.(?:nvvm\.read\.ptx\.sreg\.(n?)(ctaid|tid)|amdgcn\.(workgroup|workitem)\.id)\.([xyz])")
_AMD_IMPLICIT_ARGUMENTS: dict[tuple[int | None, str], tuple[FactKind, int]] = {
    **{(4 * axis, "i32"): (FactKind.GRID, axis) for axis in range(3)},
    **{(12 + 2 * axis, "i16"): (FactKind.BLOCK, axis) for axis in range(3)},
}
"""What AMDGPU keeps at each offset, with its type, since version 5 of its code objects."""
_AMD_CODE_OBJECT_5 = 500


class DimensionRead(NamedTuple):
    """An instruction by which a GPU kernel reads a size of its grid or block, or its own index in one."""

    instruction: Instruction
    about: FactKind
    axis: int
    is_size: bool
    """Otherwise it reads an index."""


class Finding(NamedTuple):
    """The facts of one launch that its kernel can use, and for the report, why there are no more."""

    facts: Facts
    obstacles: list[str]
    check: Check | None = None


class KernelSummary:
    """What a kernel uses of its arguments and dimensions, on all the devices that define it.

    It is read from the templates. `first` is the number of the parameter that takes argument 0.
    """

    def __init__(self, templates: Sequence[tuple[Module, Function]], arguments: Sequence[Argument], first: int) -> None:
        self._arguments, self._first = arguments, first
        self._accesses = [Accesses(CallTree(template)) for _, template in templates]
        self._touched = sorted({n - first for accesses in self._accesses for n in accesses.touched if n >= first})
        self._written = {n - first for accesses in self._accesses for n in accesses.written}
        self._used = {at for _, f in templates for at, each in enumerate(f.parameters()[first:]) if each.is_used}
        self._axes = {(read.about, read.axis) for each in templates for read in dimension_reads(*each)}
        if any(is_gpu(device) for device, _ in templates):
            # The whole block's size decides how many registers a thread may take.
            self._axes |= {(FactKind.BLOCK, axis) for axis in range(3)}
        self.size = max(sum(map(size_of, outlined_tree(template))) for _, template in templates)

    def facts_at(self, launch: Launch, allocations: Allocations) -> Finding:
        facts = {fact for fact in launch.dimensions if fact[:2] in self._axes}
        varying = []
        for index in sorted(self._used):
            argument, value = self._arguments[index], launch.values[index]
            if value.kind in (Kind.INTEGER, Kind.NULL) and not launch.is_mapped(argument):
                facts.add(Fact(FactKind.CONSTANT, index, value.integer if value.kind == Kind.INTEGER else 0))
            elif argument.sort is not ArgumentKind.POINTER:
                varying.append(argument.label)
        obstacles = [f"not constant: {listed(varying)}"] if varying else []
        if not launch.map_types and (unknown := self._axes - {fact[:2] for fact in facts}):
            axes = (f"{about.name.lower()} {'xyz'[axis]}" for about, axis in sorted(unknown))
            obstacles.append(f"not constant: {', '.join(axes)}")
        refused: dict[str, list[str]] = {}
        # Where a kernel's accesses cannot be followed, it may touch any pointer that it uses.
        is_opaque = any(accesses.obstacle for accesses in self._accesses)
        pointers = [index for index in sorted(self._used) if self._arguments[index].sort is ArgumentKind.POINTER]
        for index in pointers if is_opaque else self._touched:
            if Fact(FactKind.CONSTANT, index) not in facts:
                if reason := self._why_may_alias(launch, index, allocations):
                    refused.setdefault(reason, []).append(self._arguments[index].label)
                else:
                    facts.add(Fact(FactKind.NOALIAS, index))
        for reason, labels in refused.items():
            obstacles.append(f"no noalias for {listed(labels)}: {reason}")
        return Finding(frozenset(facts), obstacles, self._check_at(launch, frozenset(facts), allocations))

    def _check_at(self, launch: Launch, facts: Facts, allocations: Allocations) -> Check | None:
        """For the pointers of which only the host knows too little."""
        touched = [index for index in self._touched if Fact(FactKind.CONSTANT, index) not in facts]
        fit = (i for i in touched if not any(each.obstacle_for(self._first + i) for each in self._accesses))
        gained = frozenset(Fact(FactKind.NOALIAS, index) for index in fit) - facts
        if not gained or len(touched) < 2 or self._written.isdisjoint(touched):
            return None
        are_pointers = all(self._arguments[index].sort is ArgumentKind.POINTER for index in touched)
        if not are_pointers or any(accesses.uses_variables for accesses in self._accesses):
            return None
        pointers = tuple(CheckedPointer(index, index in self._written, self._signs_for(index)) for index in touched)
        return Check(pointers, gained) if allocations.can_be_checked(launch, self._arguments, pointers) else None

    def _signs_for(self, index: int) -> tuple[int, ...] | None:
        """Only CUDA's check needs them."""
        found = [None] if self._first else [accesses.signs_for(index) for accesses in self._accesses]
        numbers = sorted({number for each in found for number in each or ()})
        are_integers = all(self._arguments[number].sort is ArgumentKind.INTEGER for number in numbers)
        return tuple(numbers) if None not in found and are_integers else None

    def _why_may_alias(self, launch: Launch, index: int, allocations: Allocations) -> str:
        reasons = (accesses.obstacle_for(self._first + index) for accesses in self._accesses)
        # Pointers that are only read may be the same.
        rivals = [
            rival for rival in (self._touched if index in self._written else sorted(self._written)) if rival != index
        ]
        return next(filter(None, reasons), "") or allocations.why_may_alias(launch, self._arguments, index, rivals)


def dimension_reads(device: Module, kernel: Function) -> Iterator[DimensionRead]:
    version = device.flag("amdhsa_code_object_version")
    for call in calls_in(kernel):
        if found := _REGISTER.fullmatch(call.callee_name):
            about = FactKind.GRID if found[2] == "ctaid" or found[3] == "workgroup" else FactKind.BLOCK
            yield DimensionRead(call, about, "xyz".index(found[4]), is_size=bool(found[1]))
        elif call.callee_name == "llvm.amdgcn.implicitarg.ptr" and version and version.integer >= _AMD_CODE_OBJECT_5:
            for user, pointer in uses_of_memory(call):
                subject = _AMD_IMPLICIT_ARGUMENTS.get((place_of(device, pointer).offset, user.type.spelling))
                if subject and Instruction(user).opcode == Op.LOAD:
                    yield DimensionRead(Instruction(user), *subject, is_size=True)
