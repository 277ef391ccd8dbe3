"""The `!llvm.loop` of the branch that ends a loop."""

from rabbet.llvm.instructions import Instruction
from rabbet.llvm.library import lib
from rabbet.llvm.metadata import Node
from rabbet.llvm.module import Module
from rabbet.llvm.values import Value

_KIND = b"llvm.loop"


def hints_of(module: Module, branch: Instruction) -> list[Node]:
    loop = lib.LLVMGetMetadata(branch, _loop_kind(module))
    return [member for member in Node(loop).members()[1:] if member] if loop else []


def hint(module: Module, name: str, value: Value) -> Node:
    members = [lib.LLVMValueAsMetadata(each) for each in (module.metadata_string(name), value)]
    return Node(
        lib.LLVMMetadataAsValue(module.context.handle, lib.LLVMMDNodeInContext2(module.context.handle, members, 2))
    )


def set_hints(module: Module, branch: Instruction, hints: list[Node]) -> None:
    loop = loop_node(module.context.handle, [lib.LLVMValueAsMetadata(each) for each in hints])
    lib.LLVMSetMetadata(branch, _loop_kind(module), loop)


def loop_node(context: int, members: list[int]) -> Value:
    """A new node that begins with itself, as a loop's must, and goes on with this metadata."""
    itself = lib.LLVMTemporaryMDNode(context, [0], 0)
    loop = lib.LLVMMDNodeInContext2(context, [itself, *members], len(members) + 1)
    lib.LLVMMetadataReplaceAllUsesWith(itself, loop)
    return Value(lib.LLVMMetadataAsValue(context, loop))


def _loop_kind(module: Module) -> int:
    return int(lib.LLVMGetMDKindIDInContext(module.context.handle, _KIND, len(_KIND)))
