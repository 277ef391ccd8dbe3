"""Making a version of a kernel from a copy of its template."""

import math
from collections.abc import Collection, Iterable

from rabbet.llvm.attributes import bound_result, mark_parameter, replace_argument
from rabbet.llvm.copying import reshape
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import Module
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Function, Value
from rabbet.offload.abi.call_tree import CallTree, outlined_tree, passed_on
from rabbet.offload.abi.kernels import is_gpu
from rabbet.offload.abi.runtime_calls import Fork
from rabbet.offload.analysis.launch_facts import dimension_reads
from rabbet.offload.analysis.launches import MOST_THREADS
from rabbet.offload.analysis.plan import Fact, FactKind, Facts
from rabbet.offload.transform.host_simplification import TIDY
from rabbet.offload.transform.interleaved_sums import interleave_sums
from rabbet.offload.transform.templates import own_forks

_FOLD = f"sccp,{TIDY},adce"
_NVIDIA_BOUNDS = ("nvvm.maxntid", "nvvm.reqntid", "nvvm.maxnreg")
_AMD_BOUNDS = "amdgpu-flat-work-group-size"


def specialize(device: Module, kernel: Function, first: int, facts: Facts) -> None:
    """Change the kernel so that it assumes the facts. `first` is the number of the parameter that takes argument 0."""
    parameters = kernel.parameters()[first:]
    with Builder(device) as builder:
        for about, index, bits in sorted(facts):
            if about is FactKind.CONSTANT:
                parameters[index].replace_uses_with(builder.from_bits(bits, parameters[index].type))
    if facts:
        _fix_dimensions(device, kernel, facts)
    _fold(device, kernel)
    tree = CallTree(kernel)
    for number in (marked := {first + index for about, index, _ in facts if about is FactKind.NOALIAS}):
        _mark_noalias(tree, kernel, kernel.parameters()[number], number)
    for function in outlined_tree(kernel) if marked and not is_gpu(device) else ():
        interleave_sums(device, function)


def without_parameters(device: Module, kernel: Function, numbers: Collection[int]) -> Function:
    if not numbers:
        return kernel
    reshaped = reshape(device, kernel, [each for at, each in enumerate(kernel.parameters()) if at not in numbers])
    kernel.delete()
    return reshaped


def _fold(device: Module, function: Function) -> None:
    """Fold constants. LLVM's passes do not look through OpenMP's forks, so this does it for them.

    It puts constant arguments into each callback, and passes zero for the integers that a callback no longer uses.
    """
    device.run_passes_on(function, _FOLD)
    forks = own_forks(function)
    for fork, callback in forks:
        pairs = list(enumerate(callback.parameters()[Fork.FIRST_PARAMETER :], Fork.FIRST_ARGUMENT))
        for operand, parameter in pairs:
            if fork.operand(operand).is_constant:
                parameter.replace_uses_with(fork.operand(operand))
        _fold(device, callback)
        for operand, parameter in pairs:
            if not parameter.is_used and parameter.type.kind == TypeKind.INTEGER:
                replace_argument(fork, operand, parameter.with_integer(0))
    if forks:
        device.run_passes_on(function, _FOLD)


def _mark_noalias(tree: CallTree, function: Function, parameter: Value, root: int) -> None:
    """Mark it here, and in each outlined region that gets this pointer and no other into the same allocation."""
    mark_parameter(function, function.parameters().index(parameter), "noalias")
    for fork, callback in own_forks(function):
        passed = passed_on(fork, callback)
        pointers = [(argument, inner) for argument, inner in passed if argument.type.kind == TypeKind.POINTER]
        related = [(argument, inner) for argument, inner in pointers if root in tree.roots_of(argument).parameters]
        if len(related) == 1 and related[0][0] == parameter:
            _mark_noalias(tree, callback, related[0][1], root)


def _fix_dimensions(device: Module, kernel: Function, facts: Iterable[Fact]) -> None:
    """Replace the known sizes with constants, give the indices their ranges, and set the launch bounds."""
    sizes = {(about, axis): size for about, axis, size in facts}
    for instruction, about, axis, is_size in list(dimension_reads(device, kernel)):
        size = sizes.get((about, axis))
        if size and (is_size or size == 1):
            instruction.replace_uses_with(instruction.with_integer(size if is_size else 0))
        elif size:
            bound_result(instruction, size)
    block = [sizes.get((FactKind.BLOCK, axis), 0) for axis in range(3)]
    if device.triple.startswith("nvptx") and not any(map(kernel.string_attribute, _NVIDIA_BOUNDS)):
        # Unrolled, a kernel may take more registers than the general one, and too many for its block to start.
        kernel.set_string_attribute("nvvm.maxntid", str(math.prod(block) or MOST_THREADS))
    elif (bounds := kernel.string_attribute(_AMD_BOUNDS)) and (threads := math.prod(block)):
        fewest, most = map(int, bounds.split(","))
        kernel.set_string_attribute(_AMD_BOUNDS, f"{threads},{threads}" if fewest <= threads <= most else bounds)
