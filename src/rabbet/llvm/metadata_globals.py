"""The globals that metadata names."""

from rabbet.llvm.copying import attachments
from rabbet.llvm.library import ffi, lib, linked_list
from rabbet.llvm.metadata import Node
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Global, Kind


class MetadataGlobals:
    """For a module without debug info. It remembers the nodes that it has searched."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._count = ffi.new("size_t *")
        self._globals_of: dict[int, list[Global]] = {}
        self._without_globals: set[Node] = {Node(0)}

    def of_function(self, function: Function) -> list[Global]:
        """The globals in its metadata, such as `!callees`. No use list shows these."""
        nodes = {node: None for _, node in attachments(function)}
        # This visits every instruction, so the loop is inlined for speed.
        following, has_metadata = lib.LLVMGetNextInstruction, lib.LLVMHasMetadata
        attached = lib.LLVMInstructionGetAllMetadataOtherThanDebugLoc
        for block in linked_list(lib.LLVMGetFirstBasicBlock(function), lib.LLVMGetNextBasicBlock):
            instruction = lib.LLVMGetFirstInstruction(block)
            while instruction:
                if has_metadata(instruction):
                    entries = attached(instruction, self._count)
                    for index in range(self._count[0]):
                        nodes[lib.LLVMValueMetadataEntriesGetMetadata(entries, index)] = None
                    lib.LLVMDisposeValueMetadataEntries(entries)
                instruction = following(instruction)
        for node in nodes.keys() - self._globals_of.keys():
            self._globals_of[node] = self.of_node(Node(lib.LLVMMetadataAsValue(self._module.context.handle, node)))
        return [symbol for node in nodes for symbol in self._globals_of[node]]

    def of_node(self, root: Node) -> list[Global]:
        found, nodes, seen = [], [root], {root}
        for node in nodes:
            if node.kind != Kind.METADATA:
                found += node.globals_within()
            elif lib.LLVMIsAMDNode(node):
                fresh = [m for m in dict.fromkeys(node.members()) if m not in self._without_globals and m not in seen]
                seen.update(fresh)
                nodes += fresh
        if not found:
            self._without_globals |= seen
        return found
