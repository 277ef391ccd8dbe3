"""What a launch knows that its kernel can use."""

from collections.abc import Sequence
from typing import NamedTuple

from rabbet.llvm.instructions import size_of
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Kind
from rabbet.offload.accesses import Accesses
from rabbet.offload.dimensions import readings_in
from rabbet.offload.kernels import is_gpu
from rabbet.offload.launches import Allocations, Launch
from rabbet.offload.plan import About, Argument, Fact, Facts, Sort
from rabbet.offload.reach import Reach, outlined_tree
from rabbet.offload.report import listed


class Finding(NamedTuple):
    facts: Facts
    obstacles: list[str]


class Study:
    """Of a kernel's templates, one on each device that defines it. Arguments are given by their indices."""

    def __init__(self, templates: Sequence[tuple[Module, Function]], arguments: Sequence[Argument], first: int) -> None:
        self._arguments, self._first = arguments, first
        self._accesses = [Accesses(Reach(template)) for _, template in templates]
        self._touched = sorted({n - first for accesses in self._accesses for n in accesses.touched if n >= first})
        self._used = {at for _, f in templates for at, each in enumerate(f.parameters()[first:]) if each.is_used}
        self._axes = {(reading.about, reading.axis) for each in templates for reading in readings_in(*each)}
        if any(is_gpu(device) for device, _ in templates):
            # The whole block's size decides how many registers a thread may take.
            self._axes |= {(About.BLOCK, axis) for axis in range(3)}
        self.size = max(sum(map(size_of, outlined_tree(template))) for _, template in templates)

    def judge(self, launch: Launch, allocations: Allocations) -> Finding:
        facts = {fact for fact in launch.dimensions if fact[:2] in self._axes}
        varying = []
        for index in sorted(self._used):
            argument, value = self._arguments[index], launch.values[index]
            if value.kind in (Kind.INTEGER, Kind.NULL) and not launch.is_mapped(argument):
                facts.add(Fact(About.CONSTANT, index, value.integer if value.kind == Kind.INTEGER else 0))
            elif argument.sort is not Sort.POINTER:
                varying.append(argument.label)
        obstacles = [f"not constant: {listed(varying)}"] if varying else []
        unknown = self._axes - {fact[:2] for fact in facts} if not launch.map_types else set()
        if unknown:
            axes = (f"{about.name.lower()} {'xyz'[axis]}" for about, axis in sorted(unknown))
            obstacles.append(f"not constant: {', '.join(axes)}")
        refused: dict[str, list[str]] = {}
        # Where a kernel's accesses cannot be followed, it may touch any pointer that it uses.
        is_opaque = any(accesses.obstacle for accesses in self._accesses)
        pointers = [index for index in sorted(self._used) if self._arguments[index].sort is Sort.POINTER]
        for index in pointers if is_opaque else self._touched:
            if Fact(About.CONSTANT, index) not in facts:
                if reason := self._why_not_alone(launch, index, allocations):
                    refused.setdefault(reason, []).append(self._arguments[index].label)
                else:
                    facts.add(Fact(About.NOALIAS, index))
        for reason, labels in refused.items():
            obstacles.append(f"no noalias for {listed(labels)}: {reason}")
        return Finding(frozenset(facts), obstacles)

    def _why_not_alone(self, launch: Launch, index: int, allocations: Allocations) -> str:
        reasons = (accesses.obstacle_for(self._first + index) for accesses in self._accesses)
        rivals = [rival for rival in self._touched if rival != index]
        return next(filter(None, reasons), "") or allocations.why_not_alone(launch, self._arguments, index, rivals)
