"""Telling a GPU kernel the dimensions that it is launched with."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rabbet.llvm.attributes import bound_result
from rabbet.llvm.instructions import Instruction, Op, calls_in
from rabbet.llvm.memory import place_of, uses_of_memory
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function
from rabbet.offload.launches import MOST_THREADS
from rabbet.offload.plan import About, Fact

_REGISTER = re.compile(r"llvm\.(?:nvvm\.read\.ptx\.sreg\.(n?)(ctaid|tid)|amdgcn\.(workgroup|workitem)\.id)\.([xyz])")
_AMD_IMPLICIT_ARGUMENTS = {
    **{(4 * axis, "i32"): (About.GRID, axis) for axis in range(3)},
    **{(12 + 2 * axis, "i16"): (About.BLOCK, axis) for axis in range(3)},
}
_FIRST_AMD_VERSION_WITH_THOSE = 500
_NVIDIA_BOUNDS = ("nvvm.maxntid", "nvvm.reqntid", "nvvm.maxnreg")
_AMD_BOUNDS = "amdgpu-flat-work-group-size"


class Reading(NamedTuple):
    instruction: Instruction
    about: About
    axis: int
    is_size: bool
    """Otherwise it reads an index."""


def readings_in(device: Module, kernel: Function) -> Iterator[Reading]:
    version = device.flag("amdhsa_code_object_version")
    for call in calls_in(kernel):
        if found := _REGISTER.fullmatch(call.callee_name):
            about = About.GRID if found[2] == "ctaid" or found[3] == "workgroup" else About.BLOCK
            yield Reading(call, about, "xyz".index(found[4]), bool(found[1]))
        elif call.callee_name == "llvm.amdgcn.implicitarg.ptr" and version:
            for user, pointer in uses_of_memory(call) if version.integer >= _FIRST_AMD_VERSION_WITH_THOSE else ():
                subject = _AMD_IMPLICIT_ARGUMENTS.get((place_of(device, pointer).offset or 0, user.type.spelling))
                if subject and Instruction(user).opcode == Op.LOAD and place_of(device, pointer).offset is not None:
                    yield Reading(Instruction(user), *subject, True)


def fix_dimensions(device: Module, kernel: Function, facts: Iterable[Fact]) -> None:
    sizes = {(about, axis): size for about, axis, size in facts}
    for instruction, about, axis, is_size in list(readings_in(device, kernel)):
        size = sizes.get((about, axis))
        if size and (is_size or size == 1):
            instruction.replace_uses_with(instruction.with_integer(size if is_size else 0))
        elif size:
            bound_result(instruction, size)
    block = [sizes.get((About.BLOCK, axis), 0) for axis in range(3)]
    if device.triple.startswith("nvptx") and not any(map(kernel.string_attribute, _NVIDIA_BOUNDS)):
        # Unrolled, a kernel may take more registers than the general one, and too many for its block to start.
        kernel.set_string_attribute("nvvm.maxntid", str(math.prod(block) or MOST_THREADS))
    elif (bounds := kernel.string_attribute(_AMD_BOUNDS)) and (threads := math.prod(block)):
        fewest, most = map(int, bounds.split(","))
        kernel.set_string_attribute(_AMD_BOUNDS, f"{threads},{threads}" if fewest <= threads <= most else bounds)
