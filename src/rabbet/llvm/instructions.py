"""Blocks and instructions, for the passes that rewrite function bodies."""

from collections.abc import Container, Iterable, Mapping

from rabbet.llvm import enums
from rabbet.llvm.enums import FUNCTION_INDEX, LLVMOpcode
from rabbet.llvm.hacks import c_api_gaps
from rabbet.llvm.library import Field, counted_string, encode, lib, linked_list, sized_string
from rabbet.llvm.types import Type, TypeKind
from rabbet.llvm.values import Function, Kind, Value, attribute_kind, enum_attribute

MONOTONIC, SEQUENTIALLY_CONSISTENT = enums.MONOTONIC, enums.SEQUENTIALLY_CONSISTENT


class Op(LLVMOpcode):
    """The opcodes of instructions and constant expressions."""

    CALLS = frozenset((LLVMOpcode.CALL, LLVMOpcode.INVOKE, LLVMOpcode.CALL_BRANCH))


class Instruction(Value):
    """An IR instruction. Most properties apply to some opcodes only, as in the C API."""

    __slots__ = ()

    opcode = Field[int]("LLVMGetInstructionOpcode")
    """Zero for any other value."""
    line = Field[int]("LLVMGetDebugLocLine")
    is_volatile = Field[bool]("LLVMGetVolatile", "LLVMSetVolatile")
    predicate = Field[int]("LLVMGetICmpPredicate")
    is_marked_tail = Field[bool]("LLVMIsTailCall", "LLVMSetTailCall")
    argument_count = Field[int]("LLVMGetNumArgOperands")

    @property
    def ordering(self) -> int:
        """The atomic ordering of a memory access. Zero unless it is atomic."""
        is_exchange = self.opcode == Op.COMPARE_EXCHANGE
        return int(lib.LLVMGetCmpXchgSuccessOrdering(self) if is_exchange else lib.LLVMGetOrdering(self))

    def has_scope(self, name: str) -> bool:
        """Whether an atomic instruction has this `syncscope`."""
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
        return counted_string(lib.LLVMGetDebugLocFilename, self)

    @property
    def callee(self) -> Value:
        return Value(lib.LLVMGetCalledValue(self))

    @property
    def called_type(self) -> Type:
        return Type(lib.LLVMGetCalledFunctionType(self))

    @property
    def callee_name(self) -> str:
        """Empty for anything but a direct call."""
        is_direct = self.opcode in Op.CALLS and self.callee.kind in Kind.GLOBALS
        return self.callee.name if is_direct else ""

    @property
    def is_real_call(self) -> bool:
        """Whether it is a call of neither an intrinsic nor inline assembly."""
        if self.opcode not in Op.CALLS:
            return False
        return self.callee.kind != Kind.ASSEMBLY and not self.callee_name.startswith("llvm.")

    @property
    def is_tail_call(self) -> bool:
        return self.opcode == Op.CALL and lib.LLVMGetTailCallKind(self) in (enums.TAIL, enums.MUST_TAIL)

    @property
    def must_be_last(self) -> bool:
        """Whether a call is `musttail`."""
        return bool(lib.LLVMGetTailCallKind(self) == enums.MUST_TAIL)

    @property
    def is_static_alloca(self) -> bool:
        """Whether it is an `alloca` of constant size. Ask only in the entry block."""
        return self.opcode == Op.ALLOCA and self.operand(0).kind == Kind.INTEGER

    @property
    def allocated_type(self) -> Type:
        return Type(lib.LLVMGetAllocatedType(self))

    def indexed_types(self) -> list[Type]:
        """For each index of a `getelementptr`, the type that it steps over or chooses."""
        types = [Type(lib.LLVMGetGEPSourceElementType(self))]
        for index in list(self.operands())[2:]:
            is_structure = types[-1].kind == TypeKind.STRUCTURE
            types.append(types[-1].members()[index.integer] if is_structure else types[-1].element)
        return types

    def arguments(self) -> list[Value]:
        return [self.operand(index) for index in range(self.argument_count)]

    def successors(self) -> list["Block"]:
        return [Block(lib.LLVMGetSuccessor(self, index)) for index in range(lib.LLVMGetNumSuccessors(self))]

    def add_destination(self, block: "Block") -> None:
        """To an `indirectbr`."""
        lib.LLVMAddDestination(self, block)

    def incoming(self) -> list[tuple[Value, "Block"]]:
        """A phi's values, each with its predecessor."""
        indices = range(lib.LLVMCountIncoming(self))
        return [(self.operand(index), Block(lib.LLVMGetIncomingBlock(self, index))) for index in indices]

    def incoming_block(self, index: int) -> "Block":
        return Block(lib.LLVMGetIncomingBlock(self, index))

    def has_attribute(self, name: str) -> bool:
        return bool(lib.LLVMGetCallSiteEnumAttribute(self, FUNCTION_INDEX, attribute_kind(name)))

    def add_attribute(self, name: str) -> None:
        lib.LLVMAddCallSiteAttribute(self, FUNCTION_INDEX, enum_attribute(self, name))

    def remove_attributes(self, names: Iterable[str]) -> None:
        for name in names if lib.LLVMGetCallSiteAttributeCount(self, FUNCTION_INDEX) else ():
            lib.LLVMRemoveCallSiteEnumAttribute(self, FUNCTION_INDEX, attribute_kind(name))

    def erase(self) -> None:
        lib.LLVMInstructionEraseFromParent(self)


class Block(Value):
    """A basic block."""

    __slots__ = ()

    @property
    def terminator(self) -> Instruction:
        return Instruction(lib.LLVMGetBasicBlockTerminator(self))

    @property
    def first(self) -> Instruction:
        return Instruction(lib.LLVMGetFirstInstruction(self))

    @property
    def last(self) -> Instruction:
        return Instruction(lib.LLVMGetLastInstruction(self))

    @property
    def start(self) -> Instruction:
        """The first insertion point: behind the phis and the `landingpad`."""
        instruction = Instruction(lib.LLVMGetFirstInstruction(self))
        while instruction.opcode in (Op.PHI, Op.LANDING_PAD):
            instruction = instruction.following
        return instruction

    @property
    def address(self) -> Value:
        return Value(lib.LLVMBlockAddress(lib.LLVMGetBasicBlockParent(self), self))

    @property
    def is_address_taken(self) -> bool:
        return bool(c_api_gaps.address_finder()(self))

    def instructions(self) -> list[Instruction]:
        return list(map(Instruction, linked_list(lib.LLVMGetFirstInstruction(self), lib.LLVMGetNextInstruction)))

    def successors(self) -> list["Block"]:
        return self.terminator.successors()

    def predecessors(self) -> list["Block"]:
        return [Instruction(user).block for user in self.users() if Instruction(user).opcode]

    def move_behind(self, other: "Block") -> None:
        lib.LLVMMoveBasicBlockAfter(self, other)

    def move_to_front(self) -> None:
        """It becomes the entry."""
        lib.LLVMMoveBasicBlockBefore(self, lib.LLVMGetFirstBasicBlock(lib.LLVMGetBasicBlockParent(self)))

    def erase(self) -> None:
        lib.LLVMDeleteBasicBlock(self)


def blocks_of(function: Function) -> list[Block]:
    return list(map(Block, linked_list(lib.LLVMGetFirstBasicBlock(function), lib.LLVMGetNextBasicBlock)))


def size_of(function: Function) -> int:
    """The number of its instructions."""
    first, following = lib.LLVMGetFirstInstruction, lib.LLVMGetNextInstruction
    return sum(len(linked_list(first(block), following)) for block in blocks_of(function))


def operation_of(value: Value) -> int:
    """The opcode of an instruction or a constant expression, and otherwise zero."""
    return int(lib.LLVMGetConstOpcode(value)) if value.kind == Kind.EXPRESSION else Instruction(value).opcode


def parent_of(parameter: Value) -> Function:
    return Function(lib.LLVMGetParamParent(parameter))


def instructions_in(function: Function) -> list[Instruction]:
    return [each for block in blocks_of(function) for each in block.instructions()]


def calls_in(function: Function) -> list[Instruction]:
    return with_opcodes(blocks_of(function), Op.CALLS)


def with_opcodes(blocks: Iterable[Block], opcodes: Container[int]) -> list[Instruction]:
    """The instructions with these opcodes. This visits every one, so the loop is inlined for speed."""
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
    """A constant with each `blockaddress` mapped through `blocks`. None if it has a constant expression."""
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
    """The text of a call of inline assembly."""
    return sized_string(lib.LLVMGetInlineAsmAsmString, call.callee)


def constraints_of(call: Instruction) -> str:
    return sized_string(lib.LLVMGetInlineAsmConstraintString, call.callee)
