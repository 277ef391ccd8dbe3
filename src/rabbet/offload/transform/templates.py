"""A kernel's template: the copy that is analyzed, and from which its versions are made.

In it every value that the launch supplies is a parameter of its own. A small structure is passed as its fields, and an
OpenMP region gets by value the variables that it only reads.
"""

from collections.abc import Iterable, Sequence

from rabbet.llvm.attributes import passed_alignment, passed_type, replace_argument
from rabbet.llvm.copying import copy_symbols, reshape
from rabbet.llvm.instructions import Instruction, Op
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.memory import is_plain_access, place_of, uses_of_memory
from rabbet.llvm.module import Module
from rabbet.llvm.types import Type, TypeKind
from rabbet.llvm.values import Function, Global, Linkage, Value
from rabbet.offload.abi.call_tree import callback_of, forks_in, outlined_tree, passed_on
from rabbet.offload.abi.kernels import fields_of
from rabbet.offload.abi.runtime_calls import Fork
from rabbet.offload.transform.host_simplification import TIDY


def copy_kernels(device: Module, kernels: Sequence[Function]) -> list[Function]:
    """Copy them, and the regions that OpenMP has outlined from them."""
    names: dict[Global, str] = {each: f"{each.name}.copy" for kernel in kernels for each in outlined_tree(kernel)}
    copies = copy_symbols(device, names, use_each_other=True) if names else {}
    return [Function(copies[kernel]) for kernel in kernels]


def make_templates(device: Module, kernels: Sequence[Function]) -> list[Function]:
    templates = [_with_fields(device, copy) for copy in copy_kernels(device, kernels)]
    for template in templates:
        _pass_captures_by_value(device, template)
    return templates


def own_forks(function: Function) -> list[tuple[Instruction, Function]]:
    """The function's OpenMP forks whose callbacks have no other use, and so may be changed."""
    return [(call, f) for call, f in forks_in(function) if f.linkage in Linkage.LOCAL and len(f.users()) == 1]


def _with_fields(device: Module, kernel: Function) -> Function:
    """Replace the kernel with one that takes each small structure as its fields, and rebuilds it in a local."""
    old = kernel.parameters()
    fields = [fields_of(device, kernel, index) for index in range(len(old))]
    if all(each is None for each in fields):
        return kernel
    shape: list[Value | Type] = []
    for parameter, each in zip(old, fields, strict=True):
        shape += [parameter] if each is None else [field.type for field in each]
    reshaped = reshape(device, kernel, shape)
    new = iter(reshaped.parameters())
    with Builder(device) as builder:
        for index, (parameter, each) in enumerate(zip(old, fields, strict=True)):
            if each is None or not (structure := passed_type(kernel, index)):
                next(new)
                continue
            whole = builder.local(reshaped, structure, passed_alignment(kernel, index))
            for field in each:
                builder.store(next(new), builder.offset(whole, field.offset), 1)
            _redirect(builder, parameter, whole)
    kernel.delete()
    device.run_passes_on(reshaped, TIDY)
    return reshaped


def _redirect(builder: Builder, parameter: Value, local: Value) -> None:
    """Have the parameter's users use the local. If the address spaces differ, the users are all loads."""
    if parameter.type == local.type:
        parameter.replace_uses_with(local)
        return
    for load, pointer in list(uses_of_memory(parameter)):
        load.set_operand(0, builder.offset(local, place_of(builder.module, pointer).offset or 0))
    parameter.replace_uses_with(builder.from_bits(0, parameter.type))


def _pass_captures_by_value(device: Module, function: Function) -> None:
    """Nested directives capture by reference, and a pointer that is loaded from memory could be any."""
    for fork, callback in own_forks(function):
        captures = {
            index: Instruction(argument)
            for index, argument in enumerate(fork.arguments()[Fork.FIRST_ARGUMENT :], Fork.FIRST_PARAMETER)
            if _is_unchanging_word(argument)
        }
        if captures:
            _pass_by_value(device, fork, callback, captures)
    device.run_passes_on(function, TIDY)
    for _, callback in own_forks(function):
        _pass_captures_by_value(device, callback)


def _pass_by_value(device: Module, fork: Instruction, callback: Function, captures: dict[int, Instruction]) -> None:
    with Builder(device) as builder:
        old = callback.parameters()
        words = {
            index: local.allocated_type if local.allocated_type.kind == TypeKind.POINTER else builder.type("i64")
            for index, local in captures.items()
        }
        reshaped = reshape(device, callback, [words.get(index) or each for index, each in enumerate(old)])
        for index, local in captures.items():
            type_, word = local.allocated_type, words[index]
            value = builder.as_word(builder.before(fork).load(type_, local), word)
            replace_argument(fork, index - Fork.FIRST_PARAMETER + Fork.FIRST_ARGUMENT, value)
            copy = builder.local(reshaped, word, 16)
            builder.store(reshaped.parameters()[index], copy)
            old[index].replace_uses_with(copy)
    callback.delete()


def _is_unchanging_word(value: Value) -> bool:
    """Whether this is a scalar local that cannot change while a region runs. The forking function waits meanwhile."""
    local = Instruction(value)
    if local.opcode != Op.ALLOCA or not local.is_static_alloca or local.operand(0).integer != 1:
        return False
    is_word = local.allocated_type.spelling in ("ptr", "i8", "i16", "i32", "i64", "float", "double")
    return is_word and _is_only_read_by_regions(uses_of_memory(local), may_store=True)


def _is_only_read_by_regions(uses: Iterable[tuple[Value, Value]], *, may_store: bool) -> bool:
    for user, pointer in uses:
        use = Instruction(user)
        if is_plain_access(use, pointer):
            if not may_store and (use.opcode == Op.STORE or use.ordering):
                return False
        elif use.opcode in Op.CALLS and (callback := callback_of(use)) and callback != use.function:
            inner = (parameter for argument, parameter in passed_on(use, callback) if argument == pointer)
            if not all(_is_only_read_by_regions(uses_of_memory(each), may_store=False) for each in inner):
                return False
        else:
            return False
    return True
