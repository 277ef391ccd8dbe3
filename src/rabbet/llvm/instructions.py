"""Blocks and instructions, for the passes that rewrite function bodies."""

from collections.abc import Container, Iterable, Mapping
from typing import Final

from rabbet.llvm.library import Field, decode, encode, ffi, lib, linked_list
from rabbet.llvm.types import Type
from rabbet.llvm.values import Function, Kind, Value, attribute_kind


class Op:
    RETURN: Final = 1
    BRANCH: Final = 2
    SWITCH: Final = 3
    INDIRECT_BRANCH: Final = 4
    INVOKE: Final = 5
    UNREACHABLE: Final = 7
    AND: Final = 23
    ALLOCA: Final = 26
    LOAD: Final = 27
    STORE: Final = 28
    ELEMENT_POINTER: Final = 29
    TRUNCATE: Final = 30
    ZERO_EXTEND: Final = 31
    POINTER_TO_INTEGER: Final = 39
    INTEGER_TO_POINTER: Final = 40
    BIT_CAST: Final = 41
    COMPARE: Final = 42
    PHI: Final = 44
    CALL: Final = 45
    SELECT: Final = 46
    FENCE: Final = 55
    COMPARE_EXCHANGE: Final = 56
    READ_MODIFY_WRITE: Final = 57
    RESUME: Final = 58
    LANDING_PAD: Final = 59
    ADDRESS_SPACE_CAST: Final = 60
    CALL_BRANCH: Final = 67
    FREEZE: Final = 68
    CALLS: Final = frozenset((CALL, INVOKE, CALL_BRANCH))


MUST_TAIL, _TAIL = 2, 1
MONOTONIC = 2
_FUNCTION_ATTRIBUTES = -1


class Instruction(Value):
    __slots__ = ()

    opcode = Field[int]("LLVMGetInstructionOpcode")
    """Zero for any other value."""
    line = Field[int]("LLVMGetDebugLocLine")
    is_volatile = Field[bool]("LLVMGetVolatile", "LLVMSetVolatile")
    argument_count = Field[int]("LLVMGetNumArgOperands")

    @property
    def ordering(self) -> int:
        """Of an access to memory. Zero unless it is atomic."""
        is_exchange = self.opcode == Op.COMPARE_EXCHANGE
        return int(lib.LLVMGetCmpXchgSuccessOrdering(self) if is_exchange else lib.LLVMGetOrdering(self))

    def has_scope(self, name: str) -> bool:
        """Of an atomic instruction."""
        scope = lib.LLVMGetSyncScopeID(lib.LLVMGetValueContext(self), encode(name), len(name))
        return bool(lib.LLVMGetAtomicSyncScopeID(self) == scope)

    @property
    def block(self) -> "Block":
        return Block(lib.LLVMGetInstructionParent(self))

    @property
    def following(self) -> "Instruction":
        return Instruction(lib.LLVMGetNextInstruction(self))

    @property
    def preceding(self) -> "Instruction":
        return Instruction(lib.LLVMGetPreviousInstruction(self))

    @property
    def file(self) -> str:
        length = ffi.new("unsigned *")
        pointer = lib.LLVMGetDebugLocFilename(self, length)
        return decode(ffi.unpack(pointer, length[0])) if length[0] else ""

    @property
    def callee(self) -> Value:
        return Value(lib.LLVMGetCalledValue(self))

    @property
    def callee_name(self) -> str:
        """Empty for anything but a direct call."""
        is_direct = self.opcode in Op.CALLS and self.callee.kind in Kind.GLOBALS
        return self.callee.name if is_direct else ""

    @property
    def is_real_call(self) -> bool:
        """Neither of an intrinsic nor of assembly text."""
        if self.opcode not in Op.CALLS:
            return False
        return self.callee.kind != Kind.ASSEMBLY and not self.callee_name.startswith("llvm.")

    @property
    def is_tail_call(self) -> bool:
        return self.opcode == Op.CALL and lib.LLVMGetTailCallKind(self) in (_TAIL, MUST_TAIL)

    @property
    def must_be_last(self) -> bool:
        """Of a call."""
        return bool(lib.LLVMGetTailCallKind(self) == MUST_TAIL)

    @property
    def is_static_alloca(self) -> bool:
        """Of an instruction in the entry block."""
        return self.opcode == Op.ALLOCA and self.operand(0).kind == Kind.INTEGER

    @property
    def allocated_type(self) -> Type:
        return Type(lib.LLVMGetAllocatedType(self))

    def arguments(self) -> list[Value]:
        return [self.operand(index) for index in range(self.argument_count)]

    def successors(self) -> list["Block"]:
        return [Block(lib.LLVMGetSuccessor(self, index)) for index in range(lib.LLVMGetNumSuccessors(self))]

    def incoming(self) -> list[tuple[Value, "Block"]]:
        """Of a phi."""
        indices = range(lib.LLVMCountIncoming(self))
        return [(self.operand(index), Block(lib.LLVMGetIncomingBlock(self, index))) for index in indices]

    def has_attribute(self, name: str) -> bool:
        return bool(lib.LLVMGetCallSiteEnumAttribute(self, _FUNCTION_ATTRIBUTES, attribute_kind(name)))

    def add_attribute(self, name: str) -> None:
        attribute = lib.LLVMCreateEnumAttribute(lib.LLVMGetValueContext(self), attribute_kind(name), 0)
        lib.LLVMAddCallSiteAttribute(self, _FUNCTION_ATTRIBUTES, attribute)

    def remove_attributes(self, names: Iterable[str]) -> None:
        for name in names if lib.LLVMGetCallSiteAttributeCount(self, _FUNCTION_ATTRIBUTES) else ():
            lib.LLVMRemoveCallSiteEnumAttribute(self, _FUNCTION_ATTRIBUTES, attribute_kind(name))

    def erase(self) -> None:
        lib.LLVMInstructionEraseFromParent(self)


class Block(Value):
    __slots__ = ()

    @property
    def terminator(self) -> Instruction:
        return Instruction(lib.LLVMGetBasicBlockTerminator(self))

    @property
    def start(self) -> Instruction:
        """The first instruction that another may precede."""
        instruction = Instruction(lib.LLVMGetFirstInstruction(self))
        while instruction.opcode in (Op.PHI, Op.LANDING_PAD):
            instruction = instruction.following
        return instruction

    @property
    def address(self) -> Value:
        return Value(lib.LLVMBlockAddress(lib.LLVMGetBasicBlockParent(self), self))

    def instructions(self) -> list[Instruction]:
        return list(map(Instruction, linked_list(lib.LLVMGetFirstInstruction(self), lib.LLVMGetNextInstruction)))

    def successors(self) -> list["Block"]:
        return self.terminator.successors()

    def predecessors(self) -> list["Block"]:
        return [Instruction(user).block for user in self.users() if Instruction(user).opcode]

    def erase(self) -> None:
        lib.LLVMDeleteBasicBlock(self)


def blocks_of(function: Function) -> list[Block]:
    return list(map(Block, linked_list(lib.LLVMGetFirstBasicBlock(function), lib.LLVMGetNextBasicBlock)))


def instructions_of(function: Function) -> list[Instruction]:
    return [instruction for block in blocks_of(function) for instruction in block.instructions()]


def size_of(function: Function) -> int:
    """In instructions."""
    first, following = lib.LLVMGetFirstInstruction, lib.LLVMGetNextInstruction
    return sum(len(linked_list(first(block), following)) for block in blocks_of(function))


def operation_of(value: Value) -> int:
    """The opcode of an instruction or a constant expression, and otherwise zero."""
    return int(lib.LLVMGetConstOpcode(value)) if value.kind == Kind.EXPRESSION else Instruction(value).opcode


def parent_of(parameter: Value) -> Function:
    return Function(lib.LLVMGetParamParent(parameter))


def calls_in(function: Function) -> list[Instruction]:
    return with_opcodes(blocks_of(function), Op.CALLS)


def with_opcodes(blocks: Iterable[Block], opcodes: Container[int]) -> list[Instruction]:
    """This visits every instruction, so it is spelled out for speed."""
    found, following, opcode = [], lib.LLVMGetNextInstruction, lib.LLVMGetInstructionOpcode
    for block in blocks:
        instruction = lib.LLVMGetFirstInstruction(block)
        while instruction:
            if opcode(instruction) in opcodes:
                found.append(Instruction(instruction))
            instruction = following(instruction)
    return found


def append_block(function: Function, name: str = "") -> Block:
    return Block(lib.LLVMAppendBasicBlockInContext(lib.LLVMGetValueContext(function), function, encode(name)))


def with_labels(constant: Value, blocks: Mapping[int, int]) -> Value | None:
    """The same table, with the addresses of other blocks. None if it computes with them."""
    kind = constant.kind
    if kind == Kind.BLOCK_ADDRESS:
        block = lib.LLVMGetBlockAddressBasicBlock(constant)
        return Block(blocks.get(block, block)).address
    if kind not in (Kind.ARRAY, Kind.STRUCTURE):
        return None if kind == Kind.EXPRESSION else constant
    members = [with_labels(member, blocks) for member in constant.operands()]
    if None in members:
        return None
    if kind == Kind.ARRAY:
        return Value(lib.LLVMConstArray2(lib.LLVMGetElementType(constant.type), members, len(members)))
    return Value(lib.LLVMConstNamedStruct(constant.type, members, len(members)))


def assembly_of(call: Instruction) -> str:
    length = ffi.new("size_t *")
    pointer = lib.LLVMGetInlineAsmAsmString(call.callee, length)
    return decode(ffi.unpack(pointer, length[0])) if length[0] else ""
