"""Copying functions within a module.

The C API can only copy a whole module. Its copy lives in the same context, so the wanted bodies move over from there,
and what they refer to is replaced with the originals.
"""

from collections.abc import Mapping, Sequence

from rabbet.llvm.library import encode, ffi, lib, linked_list
from rabbet.llvm.module import Module
from rabbet.llvm.types import Type
from rabbet.llvm.values import Function, Global, Kind, Linkage, Value, holders_of
from rabbet.toolchain.version import Operand

_UNITS = "llvm.dbg.cu"


def copy_symbols(module: Module, names: Mapping[Global, str], *, use_each_other: bool) -> dict[Global, Global]:
    """Functions and variables, under new names. The copies have debug info of their own."""
    hidden = _hide_foreign_labels(module)
    spare = Module(module.context, lib.LLVMCloneModule(module.handle))
    doubles = dict(zip(module.globals(), spare.globals(), strict=True))
    copies = {}
    for original, name in names.items():
        if original.kind == Kind.FUNCTION:
            copy: Global = Function(module.declare_like(original))
            move_definition(Function(doubles[original]), Function(copy))
        else:
            copy = module.add_variable("", doubles[original].initializer, Linkage.PRIVATE)
            lib.LLVMSetGlobalConstant(copy, original.is_constant_variable)
            copy.alignment = original.alignment
        copy.name, copy.linkage, copy.visibility = name, original.linkage, original.visibility
        copies[original] = copy
    for original, double in doubles.items():
        double.replace_uses_with(copies.get(original, original) if use_each_other else original)
    _adopt_debug_info(module, spare, list(copies.values()))
    lib.LLVMDisposeModule(spare.handle)
    for stand_in, label in hidden.items():
        stand_in.replace_uses_with(label)
        stand_in.delete_variable()
    return copies


def _hide_foreign_labels(module: Module) -> dict[Global, Value]:
    """LLVM crashes on copying a function that has the address of a block in a later one."""
    hidden = {}
    for function in module.defined_functions():
        for label in function.block_addresses():
            if any(holder.kind == Kind.FUNCTION and holder != function for holder in holders_of([label])):
                label.replace_uses_with(stand_in := module.add_variable("", module.zero_byte(), Linkage.PRIVATE))
                hidden[stand_in] = label
    return hidden


def reshape(module: Module, function: Function, parameters: Sequence[Value | Type]) -> Function:
    """Move its body, name and uses to a function with these of its parameters, and new ones of these types.

    The caller deletes what is left of the old one, once it has replaced the parameters that were not kept.
    """
    types = [each if isinstance(each, Type) else each.type for each in parameters]
    signature = lib.LLVMFunctionType(lib.LLVMGetReturnType(function.value_type), types, len(types), False)
    reshaped, old = Function(lib.LLVMAddFunction(module.handle, b"", signature)), function.parameters()
    reshaped.linkage, reshaped.visibility, reshaped.comdat = function.linkage, function.visibility, function.comdat
    reshaped.calling_convention = function.calling_convention
    indices = {-1: -1, 0: 0}
    for index, (each, new) in enumerate(zip(parameters, reshaped.parameters(), strict=True), 1):
        if not isinstance(each, Type):
            indices[index], new.name = old.index(each) + 1, each.name
            each.replace_uses_with(new)
    for index, old_index in indices.items():
        for attribute in function.attributes_at(old_index):
            lib.LLVMAddAttributeAtIndex(reshaped, index, attribute)
    move_definition(function, reshaped, ())
    name, function.name = function.name, ""
    reshaped.name = name
    function.replace_uses_with(reshaped)
    return reshaped


def move_definition(source: Function, target: Function, parameters: Sequence[int] | None = None) -> None:
    """`parameters` are the numbers of those that the target has, if it lacks some."""
    target.alignment, target.section = source.alignment, source.section
    lib.LLVMSetUnnamedAddress(target, lib.LLVMGetUnnamedAddress(source))
    if lib.LLVMHasPersonalityFn(source):
        lib.LLVMSetPersonalityFn(target, lib.LLVMGetPersonalityFn(source))
    if source.has_collector:
        lib.LLVMSetGC(target, lib.LLVMGetGC(source))
    if source.has_prefix_data:
        lib.LLVMSetPrefixData(target, lib.LLVMGetPrefixData(source))
    if source.has_prologue_data:
        lib.LLVMSetPrologueData(target, lib.LLVMGetPrologueData(source))
    for kind, node in attachments(source):
        lib.LLVMGlobalSetMetadata(target, kind, node)
    move_body(source, target, parameters)


def move_body(source: Function, target: Function, parameters: Sequence[int] | None = None) -> None:
    for new, old in enumerate(range(lib.LLVMCountParams(source)) if parameters is None else parameters):
        Value(lib.LLVMGetParam(source, old)).replace_uses_with(Value(lib.LLVMGetParam(target, new)))
    for block in linked_list(lib.LLVMGetFirstBasicBlock(source), lib.LLVMGetNextBasicBlock):
        lib.LLVMRemoveBasicBlockFromParent(block)
        lib.LLVMAppendExistingBasicBlock(target, block)


def attachments(symbol: Global) -> list[tuple[int, int]]:
    count = ffi.new("size_t *")
    entries = lib.LLVMGlobalCopyAllMetadata(symbol, count)
    kind, node = lib.LLVMValueMetadataEntriesGetKind, lib.LLVMValueMetadataEntriesGetMetadata
    found = [(kind(entries, index), node(entries, index)) for index in range(count[0])]
    lib.LLVMDisposeValueMetadataEntries(entries)
    return found


def _adopt_debug_info(module: Module, spare: Module, copies: Sequence[Global]) -> None:
    debug = module.attachment("dbg")
    for copy in copies:
        for subprogram in debug.on(copy):
            subprogram.set_member(Operand.SUBPROGRAM_LINKAGE_NAME, module.metadata_string(copy.name))
    for unit in spare.named_metadata(_UNITS):
        unit.set_list(Operand.UNIT_GLOBALS, [])  # The variables stay single.
        lib.LLVMAddNamedMetadataOperand(module.handle, encode(_UNITS), unit)
