"""A device's kernels, and what they are passed."""

import enum
import re
from collections.abc import Iterator
from typing import NamedTuple

from rabbet.llvm.attributes import passed_type
from rabbet.llvm.enums import LLVMCallConv
from rabbet.llvm.instructions import Instruction, Op
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.memory import members_at, place_of, uses_of_memory
from rabbet.llvm.module import Module
from rabbet.llvm.target import TargetMachine
from rabbet.llvm.types import Type, TypeKind
from rabbet.llvm.values import Function, Value
from rabbet.offload.abi.call_tree import callback_of, passed_on
from rabbet.offload.abi.registration import address_in, entries_of
from rabbet.offload.abi.runtime_calls import OPENMP_KERNEL

CLONE_MARK = "_rabbet_"
"""In a clone's name, between its kernel's name and a hash."""
_KERNEL_CONVENTIONS = (LLVMCallConv.PTX_KERNEL, LLVMCallConv.SPIR_KERNEL, LLVMCallConv.AMDGPU_KERNEL)
_GPU_ARCHITECTURES = ("nvptx", "amdgcn", "spir")
_MOST_FIELDS, _MOST_PADDING = 24, 7


class ArgumentKind(enum.Enum):
    """The kind of an argument's type. Nothing is learnt about `OTHER` ones."""

    INTEGER = "integer"
    FLOAT = "float"
    POINTER = "pointer"
    OTHER = "other"


class Argument(NamedTuple):
    """A value that a launch passes: a parameter of the kernel, or one field of a structure that it takes by value."""

    position: int
    sort: ArgumentKind
    size: int
    offset: int | None = None
    """For a field, its place in the structure."""
    name: str = ""
    holds: str = ""
    """OpenMP passes every number as an i64. This is the type in its low bits."""
    is_padding: bool = False

    @property
    def label(self) -> str:
        """Its name in reports."""
        return (self.name or f"{self.position + 1}") + ("" if self.offset is None else f"+{self.offset}")


class StructField(NamedTuple):
    """A number or pointer in a structure, at any depth, or a stretch of its padding."""

    offset: int
    type: Type
    is_padding: bool = False


def is_device(module: Module) -> bool:
    return is_gpu(module) or module.flag("openmp-device") is not None


def general_name_of(version: str) -> str:
    return re.sub(CLONE_MARK + "[0-9a-f]{10}$", "", version)


def is_gpu(module: Module) -> bool:
    return module.triple.startswith(_GPU_ARCHITECTURES)


def is_openmp(kernel: str) -> bool:
    return kernel.startswith(OPENMP_KERNEL)


def processor_of(module: Module) -> tuple[str, str]:
    """The CPU and the features of a GPU module. Its code generator takes one of each for all functions."""
    functions = [*kernels_in(module).values(), *module.defined_functions()] if is_gpu(module) else []
    named = (function for function in functions if function.string_attribute("target-cpu"))
    return next(((f.string_attribute("target-cpu"), f.string_attribute("target-features")) for f in named), ("", ""))


def machine_for(module: Module, level: int = 2) -> TargetMachine:
    return TargetMachine(module, level, *processor_of(module))


def kernels_in(device: Module) -> dict[str, Function]:
    listed = {address_in(entry) for entry in entries_of(device)}
    return {
        function.name: function
        for function in device.defined_functions()
        if function.calling_convention in _KERNEL_CONVENTIONS or (function in listed and is_openmp(function.name))
    }


def first_parameter(kernel: str) -> int:
    """The number of the first parameter that the launch supplies. OpenMP's runtime puts its own ahead."""
    return 1 if is_openmp(kernel) else 0


def type_passed(kernel: Function, parameter: int) -> Type:
    """The parameter's type, or for a `byval` or `byref` one, the type that it points to."""
    return passed_type(kernel, parameter) or kernel.parameters()[parameter].type


def fields_of(device: Module, kernel: Function, parameter: int) -> list[StructField] | None:
    """The fields of a structure that is passed by value. None unless they can be passed one by one instead."""
    structure, pointer = passed_type(kernel, parameter), kernel.parameters()[parameter]
    # AMDGPU passes it in constant memory, and a local cannot be cast to that. Only loads can be redirected.
    if not structure or (pointer.type.address_space and not _is_only_loaded(device, pointer)):
        return None
    scalars = list(_scalars(device, structure, 0))
    if None in scalars or len(scalars) > _MOST_FIELDS:
        return None
    return list(_with_gaps(device, [field for field in scalars if field], device.size_of(structure)))


def arguments_of(device: Module, kernel: Function) -> list[Argument]:
    """What a launch supplies, with small structures taken apart."""
    arguments, first = [], first_parameter(kernel.name)
    for index, parameter in list(enumerate(kernel.parameters()))[first:]:
        position, name = index - first, parameter.name.removesuffix(".coerce")
        if (fields := fields_of(device, kernel, index)) is not None:
            for offset, type_, is_padding in fields:
                arguments.append(Argument(position, *_sort_of(device, type_), offset, name, is_padding=is_padding))
        elif passed_type(kernel, index):
            arguments.append(Argument(position, ArgumentKind.OTHER, 0, None, name))
        else:
            holds = (
                _type_within(parameter, _in_regions(device, kernel, name))
                if first and parameter.type.spelling == "i64"
                else ""
            )
            arguments.append(Argument(position, *_sort_of(device, parameter.type), None, name, holds))
    return arguments


def _in_regions(device: Module, kernel: Function, name: str) -> list[Value]:
    """On a GPU, a parallel region gets its arguments through memory, but they keep their names."""
    start = f"{kernel.name}_"
    regions = (each for each in device.defined_functions() if each.name.startswith(start)) if is_gpu(device) else ()
    return [parameter for region in regions for parameter in region.parameters() if name and parameter.name == name]


def _type_within(word: Value, namesakes: list[Value]) -> str:
    """Guess, for the report, what type an i64 holds, by its casts here and in outlined regions."""
    pending, types = [word, *namesakes], set()
    for value in pending:
        for user in map(Instruction, value.users()):
            if user.opcode in (Op.TRUNCATE, Op.BIT_CAST, Op.ZERO_EXTEND, Op.AND) and user not in pending:
                pending.append(user)
                types.add(user.type.spelling)
            elif callback := callback_of(user):
                pending += [inner for passed, inner in passed_on(user, callback) if passed == value]
    return next((each for each in ("float", "double", "i8", "i16", "i32") if each in types), "")


def _with_gaps(device: Module, fields: list[StructField], size: int) -> Iterator[StructField]:
    """Add the padding as fields. The kernel may read it: the linker may have given a union a structure's type."""
    position = 0
    with Builder(device) as builder:
        for field in (*fields, None):
            end = field.offset if field else size
            while position < end:
                width = next(width for width in (8, 4, 2, 1) if position % width == 0 and position + width <= end)
                yield StructField(position, builder.type(f"i{8 * width}"), is_padding=True)
                position += width
            if field:
                yield field
                position += device.size_of(field.type)


def _is_only_loaded(device: Module, pointer: Value) -> bool:
    uses = uses_of_memory(pointer)
    return all(Instruction(user).opcode == Op.LOAD and place_of(device, at).offset is not None for user, at in uses)


def _sort_of(device: Module, type_: Type) -> tuple[ArgumentKind, int]:
    kind, size = type_.kind, device.size_of(type_)
    if kind == TypeKind.POINTER and size == 8:
        return ArgumentKind.POINTER, size
    if kind == TypeKind.INTEGER and type_.bits in (1, 8, 16, 32, 64):
        return ArgumentKind.INTEGER, size
    return (ArgumentKind.FLOAT, size) if kind in (TypeKind.FLOAT, TypeKind.DOUBLE) else (ArgumentKind.OTHER, 0)


def _scalars(device: Module, type_: Type, offset: int) -> Iterator[StructField | None]:
    """None stands for what must stay whole: a union's type shows only one member, and an array may be indexed."""
    if type_.kind == TypeKind.STRUCTURE and not type_.name.startswith("union."):
        for start, member in members_at(device, type_):
            yield from _scalars(device, member, offset + start)
    elif type_.kind == TypeKind.ARRAY and type_.element.spelling == "i8" and type_.length <= _MOST_PADDING:
        return
    else:
        yield None if _sort_of(device, type_)[0] is ArgumentKind.OTHER else StructField(offset, type_)
