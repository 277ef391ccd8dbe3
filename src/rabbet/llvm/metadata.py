"""Metadata nodes, and their attachment to globals."""

from collections.abc import Iterable, Iterator, Sequence

from rabbet.llvm import enums
from rabbet.llvm.library import counted_string, encode, ffi, lib
from rabbet.llvm.values import Global, Value
from rabbet.toolchain.version import Operand


class Node(Value):
    """Metadata, held as a value because the C API reads operands only so. `Node(0)` is null."""

    __slots__ = ()

    def members(self) -> list["Node"]:
        """A member that wraps a constant comes back as that constant."""
        if not self:
            return []
        members = ffi.new("uintptr_t[]", lib.LLVMGetMDNodeNumOperands(self))
        lib.LLVMGetMDNodeOperands(self, members)
        return [Node(member) for member in members]

    def member(self, index: int) -> "Node":
        return Node(lib.LLVMGetOperand(self, index))

    def set_member(self, index: int, member: Value) -> None:
        lib.LLVMReplaceMDNodeOperandWith(self, index, member and lib.LLVMValueAsMetadata(member))

    def set_list(self, index: int, members: Sequence["Node"]) -> None:
        """Make one member a list of nodes, or null if there are none."""
        handles = [member and lib.LLVMValueAsMetadata(member) for member in members]
        listed = lib.LLVMMDNodeInContext2(lib.LLVMGetValueContext(self), handles, len(handles)) if handles else 0
        lib.LLVMReplaceMDNodeOperandWith(self, index, listed)

    @property
    def string(self) -> str:
        return counted_string(lib.LLVMGetMDString, self) if self else ""

    @property
    def dwarf_tag(self) -> int:
        return int(lib.LLVMGetDINodeTag(lib.LLVMValueAsMetadata(self)))

    @property
    def is_subprogram(self) -> bool:
        return self._has_kind(enums.DI_SUBPROGRAM)

    @property
    def is_lexical_block(self) -> bool:
        return self._has_kind(enums.DI_LEXICAL_BLOCK, enums.DI_LEXICAL_BLOCK_FILE)

    def _has_kind(self, *kinds: int) -> bool:
        return bool(self) and lib.LLVMGetMetadataKind(lib.LLVMValueAsMetadata(self)) in kinds


def inlined_frames(instruction: Value) -> Iterator[tuple[str, str, int]]:
    """The function, file and line of an instruction, and of each call that it was inlined through."""
    location = lib.LLVMInstructionGetDebugLoc(instruction)
    while location:
        scope = lib.LLVMDILocationGetScope(location)
        path = counted_string(lib.LLVMDIFileGetFilename, file) if (file := lib.LLVMDIScopeGetFile(scope)) else ""
        node = Node(lib.LLVMMetadataAsValue(lib.LLVMGetValueContext(instruction), scope))
        while node.is_lexical_block:
            node = node.member(Operand.BLOCK_SCOPE)
        names = (node.member(at).string for at in (Operand.SUBPROGRAM_LINKAGE_NAME, Operand.SUBPROGRAM_NAME))
        yield next(filter(None, names), ""), path, lib.LLVMDILocationGetLine(location)
        location = lib.LLVMDILocationGetInlinedAt(location)


def attached_to(instruction: Value, kind: str) -> Node:
    number = lib.LLVMGetMDKindIDInContext(lib.LLVMGetValueContext(instruction), encode(kind), len(kind))
    return Node(lib.LLVMGetMetadata(instruction, number))


def erase_from(instructions: Iterable[Value], kind: str) -> None:
    for instruction in instructions:
        number = lib.LLVMGetMDKindIDInContext(lib.LLVMGetValueContext(instruction), encode(kind), len(kind))
        lib.LLVMSetMetadata(instruction, number, 0)


class Attachment:
    """Reads and erases some kinds of metadata on functions and variables, such as `!dbg`."""

    def __init__(self, context: int, names: Sequence[str]) -> None:
        self._context = context
        self._kinds = [lib.LLVMGetMDKindIDInContext(context, encode(name), len(name)) for name in names]
        self._count = ffi.new("size_t *")

    def on(self, holder: Global) -> list[Node]:
        entries = lib.LLVMGlobalCopyAllMetadata(holder, self._count)
        nodes = [
            Node(lib.LLVMMetadataAsValue(self._context, lib.LLVMValueMetadataEntriesGetMetadata(entries, index)))
            for index in range(self._count[0])
            if lib.LLVMValueMetadataEntriesGetKind(entries, index) in self._kinds
        ]
        lib.LLVMDisposeValueMetadataEntries(entries)
        return nodes

    def erase_from(self, holder: Global) -> None:
        for kind in self._kinds:
            lib.LLVMGlobalEraseMetadata(holder, kind)
