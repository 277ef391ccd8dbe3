"""Copying functions within a module.

The C API can only copy a whole module. Its copy lives in the same context, so the wanted bodies move over from there,
and what they refer to is replaced with the originals.
"""

from collections.abc import Mapping, Sequence

from rabbet.llvm.enums import FUNCTION_INDEX, RETURN_INDEX
from rabbet.llvm.library import encode, ffi, lib, linked_list
from rabbet.llvm.module import Module
from rabbet.llvm.types import Type
from rabbet.llvm.values import Function, Global, Kind, Linkage, Value, holders_of
from rabbet.toolchain.version import Operand

_UNITS = "llvm.dbg.cu"


def copy_symbols(module: Module, names: Mapping[Global, str], *, use_each_other: bool) -> dict[Global, Global]:
    """Copy functions and variables under new names. The copies have debug info of their own.

    With `use_each_other`, a copy refers to the other copies, and otherwise to their originals.
    """
    hidden = _hide_foreign_block_addresses(module)
    clone = Module(module.context, lib.LLVMCloneModule(module.handle))
    cloned = dict(zip(module.globals(), clone.globals(), strict=True))
    copies = {}
    for original, name in names.items():
        if original.kind == Kind.FUNCTION:
            copy: Global = Function(module.declare_like(original))
            move_definition(Function(cloned[original]), Function(copy))
        else:
            copy = module.add_variable("", cloned[original].initializer, Linkage.PRIVATE)
            lib.LLVMSetGlobalConstant(copy, original.is_constant_variable)
            copy.alignment = original.alignment
        copy.name, copy.linkage, copy.visibility = name, original.linkage, original.visibility
        copies[original] = copy
    for original, in_clone in cloned.items():
        in_clone.replace_uses_with(copies.get(original, original) if use_each_other else original)
    _adopt_debug_info(module, clone, list(copies.values()))
    lib.LLVMDisposeModule(clone.handle)
    for stand_in, label in hidden.items():
        stand_in.replace_uses_with(label)
        stand_in.delete_variable()
    return copies


def _hide_foreign_block_addresses(module: Module) -> dict[Global, Value]:
    """Replace them with placeholders: `CloneModule` crashes on a `blockaddress` that is of a later function."""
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
    indices = {FUNCTION_INDEX: FUNCTION_INDEX, RETURN_INDEX: RETURN_INDEX}
    for index, (each, new) in enumerate(zip(parameters, reshaped.parameters(), strict=True), 1):
        if not isinstance(each, Type):
            indices[index], new.name = old.index(each) + 1, each.name
            each.replace_uses_with(new)
    for index, old_index in indices.items():
        for attribute in function.attributes_at(old_index):
            lib.LLVMAddAttributeAtIndex(reshaped, index, attribute)
    move_definition(function, reshaped, with_parameters=False)
    name, function.name = function.name, ""
    reshaped.name = name
    function.replace_uses_with(reshaped)
    return reshaped


def move_definition(source: Function, target: Function, *, with_parameters: bool = True) -> None:
    """Move the body, and copy what belongs to a definition: alignment, section, personality, metadata and so on."""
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
    move_body(source, target, with_parameters=with_parameters)


def move_body(source: Function, target: Function, *, with_parameters: bool = True) -> None:
    """`with_parameters` also moves the uses of each parameter to the target's."""
    for index in range(lib.LLVMCountParams(source) if with_parameters else 0):
        lib.LLVMReplaceAllUsesWith(lib.LLVMGetParam(source, index), lib.LLVMGetParam(target, index))
    for block in linked_list(lib.LLVMGetFirstBasicBlock(source), lib.LLVMGetNextBasicBlock):
        lib.LLVMRemoveBasicBlockFromParent(block)
        lib.LLVMAppendExistingBasicBlock(target, block)


def attachments(symbol: Global) -> list[tuple[int, int]]:
    """Its metadata, as pairs of a kind and a node."""
    count = ffi.new("size_t *")
    entries = lib.LLVMGlobalCopyAllMetadata(symbol, count)
    kind, node = lib.LLVMValueMetadataEntriesGetKind, lib.LLVMValueMetadataEntriesGetMetadata
    found = [(kind(entries, index), node(entries, index)) for index in range(count[0])]
    lib.LLVMDisposeValueMetadataEntries(entries)
    return found


def _adopt_debug_info(module: Module, clone: Module, copies: Sequence[Global]) -> None:
    debug = module.attachment("dbg")
    for copy in copies:
        for subprogram in debug.on(copy):
            subprogram.set_member(Operand.SUBPROGRAM_LINKAGE_NAME, module.metadata_string(copy.name))
    for unit in clone.named_metadata(_UNITS):
        unit.set_list(Operand.UNIT_GLOBALS, [])  # The original unit goes on describing the variables.
        lib.LLVMAddNamedMetadataOperand(module.handle, encode(_UNITS), unit)
