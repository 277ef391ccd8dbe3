"""Lending a function's body to a module of its own, for as long as it takes to write that out.

Extraction pays for every symbol of the module that it starts from, which is more than a small function's code
generation costs. Here the blocks move to a new function in an empty module, all that they refer to is replaced with
declarations there, and afterwards both steps are undone. The module may be lazy, but must have no debug info.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rabbet.llvm.copying import attachments, move_body
from rabbet.llvm.library import encode, ffi, lib, linked_list
from rabbet.llvm.metadata import Node
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Global, Kind
from rabbet.system.errors import ModuleError

_FLAGS = "llvm.module.flags"
_RETURN_STATUS = 2


class Lender:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._count = ffi.new("size_t *")
        self._named_by: dict[int, list[Global]] = {}
        self._plain: set[Node] = {Node(0)}
        """Nodes that lead to no global."""
        self._flags = [flag for flag in module.named_metadata(_FLAGS) if not self._globals_in(flag)]

    @contextmanager
    def lent(
        self, function: Function, used: Iterable[Global], declare: Callable[[Module, Global], Global]
    ) -> Iterator[tuple[Module, Function]]:
        """`used` is all that its instructions refer to, and `declare` makes the stand-in for each, or for itself.

        The copy has the function's attributes, but no name, linkage or comdat. Its recursive calls are of itself.
        """
        self._module.materialize([function])
        borrower = self._module.context.empty_module()
        borrower.triple, borrower.data_layout = self._module.triple, self._module.data_layout
        for flag in self._flags:
            lib.LLVMAddNamedMetadataOperand(borrower.handle, encode(_FLAGS), flag)
        copy = self._bodiless_copy(function, borrower)
        originals = dict.fromkeys([*used, *self._named_in_metadata(function)])
        move_body(function, copy)
        recursion = [call for call in function.calls() if call.function == copy] if function in originals else []
        stand_ins = {original: declare(borrower, original) for original in originals}
        for original, stand_in in stand_ins.items():
            original.replace_uses_with(stand_in)
        for call in recursion:
            call.set_callee(copy)
        try:
            # The writer would not notice a reference into another module.
            if lib.LLVMVerifyFunction(copy, _RETURN_STATUS):
                raise ModuleError(f"invalid IR: {borrower.problems()[:1000]}")
            yield borrower, copy
        finally:
            for original, stand_in in (*stand_ins.items(), (function, copy)):
                stand_in.replace_uses_with(original)
            move_body(copy, function)
            lib.LLVMDisposeModule(borrower.handle)

    def _bodiless_copy(self, function: Function, borrower: Module) -> Function:
        copy = Function(borrower.declare_like(function))
        copy.alignment, copy.section = function.alignment, function.section
        if lib.LLVMHasPersonalityFn(function):
            lib.LLVMSetPersonalityFn(copy, lib.LLVMGetPersonalityFn(function))
        for kind, node in attachments(function):
            lib.LLVMGlobalSetMetadata(copy, kind, node)
        return copy

    def _named_in_metadata(self, function: Function) -> list[Global]:
        """As `!callees` names them. No list of uses shows these."""
        nodes = {node: None for _, node in attachments(function)}
        # This visits every instruction, so it is spelled out for speed.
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
        for node in nodes.keys() - self._named_by.keys():
            self._named_by[node] = self._globals_in(Node(lib.LLVMMetadataAsValue(self._module.context.handle, node)))
        return [symbol for node in nodes for symbol in self._named_by[node]]

    def _globals_in(self, root: Node) -> list[Global]:
        found, nodes, seen = [], [root], {root}
        for node in nodes:
            if node.kind != Kind.METADATA:
                found += node.globals_within()
            elif lib.LLVMIsAMDNode(node):
                fresh = [
                    member
                    for member in dict.fromkeys(node.members())
                    if member not in self._plain and member not in seen
                ]
                seen.update(fresh)
                nodes += fresh
        if not found:
            self._plain |= seen
        return found
