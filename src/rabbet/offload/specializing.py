"""Making a version of a kernel from a copy of its template."""

from collections.abc import Collection

from rabbet.llvm.attributes import mark_parameter, replace_argument
from rabbet.llvm.copying import reshape
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import Module
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Function, Value
from rabbet.offload.dimensions import fix_dimensions
from rabbet.offload.exposing import TIDY
from rabbet.offload.interfaces import Fork
from rabbet.offload.plan import About, Facts
from rabbet.offload.reach import Reach, passed_on
from rabbet.offload.templates import own_forks

_FOLD = f"sccp,{TIDY},adce"


def specialize(device: Module, kernel: Function, first: int, facts: Facts) -> None:
    """`first` is the number of the parameter that is the first argument."""
    parameters = kernel.parameters()[first:]
    with Builder(device) as builder:
        for about, index, bits in sorted(facts):
            if about is About.CONSTANT:
                parameters[index].replace_uses_with(builder.from_bits(bits, parameters[index].type))
    if facts:
        fix_dimensions(device, kernel, facts)
    _fold(device, kernel)
    alone = {first + index for about, index, _ in facts if about is About.NOALIAS}
    reach = Reach(kernel)
    for number in alone:
        _mark_noalias(reach, kernel, kernel.parameters()[number], number)


def without_parameters(device: Module, kernel: Function, numbers: Collection[int]) -> Function:
    if not numbers:
        return kernel
    reshaped = reshape(device, kernel, [each for at, each in enumerate(kernel.parameters()) if at not in numbers])
    kernel.delete()
    return reshaped


def _fold(device: Module, function: Function) -> None:
    """LLVM's passes do not look through OpenMP's forks, so constants go down by hand, and disuse comes back up."""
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


def _mark_noalias(reach: Reach, function: Function, parameter: Value, root: int) -> None:
    """Also in each region that gets this pointer, and no other way into its allocation."""
    mark_parameter(function, function.parameters().index(parameter), "noalias")
    for fork, callback in own_forks(function):
        passed = passed_on(fork, callback)
        pointers = [(argument, inner) for argument, inner in passed if argument.type.kind == TypeKind.POINTER]
        related = [(argument, inner) for argument, inner in pointers if root in reach.roots_of(argument).parameters]
        if len(related) == 1 and related[0][0] == parameter:
            _mark_noalias(reach, callback, related[0][1], root)
