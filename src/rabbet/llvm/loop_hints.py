"""The `!llvm.loop` of the branch that ends a loop."""

from rabbet.llvm.instructions import Instruction
from rabbet.llvm.library import lib
from rabbet.llvm.metadata import Node
from rabbet.llvm.module import Module
from rabbet.llvm.values import Value

_KIND = b"llvm.loop"


def hints_of(module: Module, branch: Instruction) -> list[Node]:
    loop = lib.LLVMGetMetadata(branch, lib.LLVMGetMDKindIDInContext(module.context.handle, _KIND, len(_KIND)))
    return [member for member in Node(loop).members()[1:] if member] if loop else []


def hint(module: Module, name: str, value: Value) -> Node:
    members = [lib.LLVMValueAsMetadata(each) for each in (module.metadata_string(name), value)]
    return Node(
        lib.LLVMMetadataAsValue(module.context.handle, lib.LLVMMDNodeInContext2(module.context.handle, members, 2))
    )


def set_hints(module: Module, branch: Instruction, hints: list[Node]) -> None:
    context = module.context.handle
    itself = lib.LLVMTemporaryMDNode(context, [0], 0)  # A loop's node begins with itself.
    loop = lib.LLVMMDNodeInContext2(context, [itself, *map(lib.LLVMValueAsMetadata, hints)], len(hints) + 1)
    lib.LLVMMetadataReplaceAllUsesWith(itself, loop)
    lib.LLVMSetMetadata(
        branch, lib.LLVMGetMDKindIDInContext(context, _KIND, len(_KIND)), lib.LLVMMetadataAsValue(context, loop)
    )
