"""Making instructions, constants and declarations."""

from collections.abc import Sequence
from typing import Self

from rabbet.llvm import enums
from rabbet.llvm.instructions import Block, Instruction, Op, append_block, with_opcodes
from rabbet.llvm.library import encode, lib
from rabbet.llvm.module import Module
from rabbet.llvm.types import Type, TypeKind
from rabbet.llvm.values import Function, Global, Linkage, Value


class Builder:
    """An `IRBuilder`, which also makes constants. Types are spelled as in IR: `void`, `ptr` or `iN`."""

    def __init__(self, module: Module) -> None:
        self.module, self._context = module, module.context.handle
        self._handle = lib.LLVMCreateBuilderInContext(self._context)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        lib.LLVMDisposeBuilder(self._handle)

    def type(self, spelled: str) -> Type:
        if spelled == "void":
            return Type(lib.LLVMVoidTypeInContext(self._context))
        if spelled == "ptr":
            return Type(lib.LLVMPointerTypeInContext(self._context, 0))
        return Type(lib.LLVMIntTypeInContext(self._context, int(spelled[1:])))

    def integer(self, value: int, bits: int = 32) -> Value:
        return Value(lib.LLVMConstInt(lib.LLVMIntTypeInContext(self._context, bits), value % (1 << 64), False))

    def null(self) -> Value:
        return Value(lib.LLVMConstNull(self.type("ptr")))

    def from_bits(self, bits: int, type_: Type) -> Value:
        """The integer or floating-point constant with these bits. Zero also serves for a pointer."""
        if not bits:
            return Value(lib.LLVMConstNull(type_))
        width = type_.bits if type_.kind == TypeKind.INTEGER else 8 * self.module.size_of(type_)
        return Value(lib.LLVMConstBitCast(self.integer(bits % (1 << width), width), type_))

    def array_type(self, spelled: str, length: int) -> Type:
        return Type(lib.LLVMArrayType2(self.type(spelled), length))

    def string(self, content: bytes) -> Value:
        return Value(lib.LLVMConstStringInContext2(self._context, content, len(content), True))

    def structure(self, members: Sequence[Value], type_: Type | None = None) -> Value:
        if type_:
            return Value(lib.LLVMConstNamedStruct(type_, list(members), len(members)))
        return Value(lib.LLVMConstStructInContext(self._context, list(members), len(members), False))

    def array(self, members: Sequence[Value]) -> Value:
        return Value(lib.LLVMConstArray2(members[0].type, list(members), len(members)))

    def constant(self, name: str, content: Value) -> Global:
        variable = self.module.add_variable(name, content, Linkage.PRIVATE)
        variable.mark_constant()
        return variable

    def declare(self, name: str, result: str, *parameters: str) -> Function:
        """The last parameter may be `...`. If the module has a global of that name, that is returned unchanged."""
        return self.declare_returning(name, self.type(result), *parameters)

    def declare_returning(self, name: str, result: Type, *parameters: str) -> Function:
        if found := self.module.find_all([name]):
            return Function(found[0])
        types = [self.type(each) for each in parameters if each != "..."]
        signature = lib.LLVMFunctionType(result, types, len(types), "..." in parameters)
        return Function(lib.LLVMAddFunction(self.module.handle, encode(name), signature))

    def declare_variable(self, name: str, spelled: str) -> Global:
        return Global(lib.LLVMAddGlobal(self.module.handle, self.type(spelled), encode(name)))

    def add_constructor(self, name: str, priority: int, list_name: str = "llvm.global_ctors") -> Instruction:
        """Add an empty constructor or destructor, first in its list. Returns its `ret`."""
        function = self.declare(name, "void")
        function.linkage = Linkage.INTERNAL
        rows = [self.structure([self.integer(priority), function, self.null()])]
        if table := self.module.variable(list_name):
            rows += table.initializer.elements()
            table.delete_variable()
        self.module.add_variable(list_name, self.array(rows), Linkage.APPENDING)
        return self.at_end(append_block(function)).give_back(None)

    @property
    def block(self) -> Block:
        return Block(lib.LLVMGetInsertBlock(self._handle))

    def before(self, instruction: Instruction) -> Self:
        """Insert before an instruction, with its debug location."""
        lib.LLVMPositionBuilderBefore(self._handle, instruction)
        return self

    def after(self, call: Instruction) -> Self:
        """Insert behind a call. For an `invoke`, this splits the edge to its normal destination."""
        if call.opcode == Op.INVOKE:
            origin, target, between = call.block, call.successors()[0], append_block(call.function)
            call.replace_operand(target, between)
            self.at_end(between)
            lib.LLVMBuildBr(self._handle, target)
            for phi in with_opcodes([target], [Op.PHI]):
                incoming = [(value, between if block == origin else block) for value, block in phi.incoming()]
                phi.replace_uses_with(self.before(phi).phi(phi.type, incoming))
                phi.erase()
            return self.before(between.terminator)
        return self.before(call.following)

    def at_location_of(self, function: Function) -> Self:
        """Use line 0 of this function as the debug location. A call that could be inlined must have one."""
        if scope := lib.LLVMGetSubprogram(function):
            location = lib.LLVMDIBuilderCreateDebugLocation(self._context, 0, 0, scope, 0)
            lib.LLVMSetCurrentDebugLocation2(self._handle, location)
        return self

    def at_end(self, block: Block) -> Self:
        lib.LLVMPositionBuilderAtEnd(self._handle, block)
        lib.LLVMSetCurrentDebugLocation2(self._handle, 0)
        return self

    def call(self, callee: Function, *arguments: Value, bundle: str = "") -> Instruction:
        bundles = [lib.LLVMCreateOperandBundle(encode(bundle), len(bundle), [], 0)] if bundle else []
        call = lib.LLVMBuildCallWithOperandBundles(
            self._handle, callee.value_type, callee, arguments, len(arguments), bundles, len(bundles), b""
        )
        lib.LLVMSetInstructionCallConv(call, callee.calling_convention)
        for each in bundles:
            lib.LLVMDisposeOperandBundle(each)
        return Instruction(call)

    def call_through(self, pointer: Value, result: Type, *arguments: Value) -> Instruction:
        signature = lib.LLVMFunctionType(result, [each.type for each in arguments], len(arguments), False)
        return Instruction(lib.LLVMBuildCall2(self._handle, signature, pointer, arguments, len(arguments), b""))

    def assembly(self, text: str) -> None:
        """Call inline assembly without operands. It is marked `sideeffect`, so that it stays."""
        signature, raw = lib.LLVMFunctionType(self.type("void"), [], 0, False), encode(text)
        code = lib.LLVMGetInlineAsm(signature, raw, len(raw), b"", 0, True, False, 0, False)
        lib.LLVMBuildCall2(self._handle, signature, code, [], 0, b"")

    def opaque(self, value: Value, float_constraint: str) -> Instruction:
        """The same number or pointer, passed through empty inline assembly to hide it from the optimizer."""
        signature = lib.LLVMFunctionType(value.type, [value.type], 1, False)
        register = float_constraint if value.type.kind in (TypeKind.FLOAT, TypeKind.DOUBLE) else "r"
        constraints = encode(f"={register},0")
        code = lib.LLVMGetInlineAsm(signature, b"", 0, constraints, len(constraints), False, False, 0, False)
        return Instruction(lib.LLVMBuildCall2(self._handle, signature, code, [value], 1, b""))

    def alloca(self, type_: Type, alignment: int = 0) -> Instruction:
        """Here and below, the alignment is the type's own unless it is given."""
        return _aligned(lib.LLVMBuildAlloca(self._handle, type_, b""), alignment)

    def local(self, function: Function, type_: Type, alignment: int = 0) -> Instruction:
        """An `alloca` at the function's entry, which is where this leaves the builder."""
        return self.before(Block(function.entry).start).alloca(type_, alignment)

    def load(self, type_: Type, pointer: Value, alignment: int = 0) -> Instruction:
        return _aligned(lib.LLVMBuildLoad2(self._handle, type_, pointer, b""), alignment)

    def store(self, value: Value, pointer: Value, alignment: int = 0) -> Instruction:
        return _aligned(lib.LLVMBuildStore(self._handle, value, pointer), alignment)

    def equal(self, first: Value, second: Value) -> Value:
        return Value(lib.LLVMBuildICmp(self._handle, enums.INT_EQ, first, second, b""))

    def offset(self, pointer: Value, size: int) -> Value:
        return self.advanced(pointer, self.integer(size, 64))

    def advanced(self, pointer: Value, size: Value) -> Value:
        return Value(lib.LLVMBuildGEP2(self._handle, self.type("i8"), pointer, [size], 1, b""))

    def member(self, aggregate: Value, index: int) -> Value:
        return Value(lib.LLVMBuildExtractValue(self._handle, aggregate, index, b""))

    def shift_right(self, value: Value, bits: int) -> Value:
        return Value(lib.LLVMBuildLShr(self._handle, value, value.with_integer(bits), b""))

    def cast_pointer(self, pointer: Value, type_: Type) -> Value:
        return Value(lib.LLVMBuildPointerCast(self._handle, pointer, type_, b""))

    def as_word(self, value: Value, word: Type) -> Value:
        """A number's bits in a wider integer. A value that has that type already stays as it is."""
        if value.type == word:
            return value
        width = value.type.bits if value.type.kind == TypeKind.INTEGER else 8 * self.module.size_of(value.type)
        bits = lib.LLVMBuildBitCast(self._handle, value, self.type(f"i{width}"), b"")
        return Value(lib.LLVMBuildZExt(self._handle, bits, word, b""))

    def truncate(self, value: Value, spelled: str) -> Value:
        return Value(lib.LLVMBuildTrunc(self._handle, value, self.type(spelled), b""))

    def bitwise_and(self, first: Value, second: Value) -> Value:
        return Value(lib.LLVMBuildAnd(self._handle, first, second, b""))

    def bitwise_or(self, first: Value, second: Value) -> Value:
        return Value(lib.LLVMBuildOr(self._handle, first, second, b""))

    def add(self, first: Value, second: Value) -> Value:
        return Value(lib.LLVMBuildAdd(self._handle, first, second, b""))

    def multiply_then_add(self, first: Value, second: Value, third: Value) -> Value:
        """Of floating-point numbers, with two roundings."""
        return Value(lib.LLVMBuildFAdd(self._handle, lib.LLVMBuildFMul(self._handle, first, second, b""), third, b""))

    def is_negative(self, value: Value) -> Value:
        return Value(lib.LLVMBuildICmp(self._handle, enums.INT_SLT, value, value.with_integer(0), b""))

    def multiply(self, first: Value, second: Value) -> Value:
        return Value(lib.LLVMBuildMul(self._handle, first, second, b""))

    def as_integer(self, pointer: Value) -> Value:
        return Value(lib.LLVMBuildPtrToInt(self._handle, pointer, self.type("i64"), b""))

    def bitwise_xor(self, first: Value, second: Value) -> Value:
        return Value(lib.LLVMBuildXor(self._handle, first, second, b""))

    def as_pointer(self, address: Value, space: int) -> Value:
        pointer = lib.LLVMPointerTypeInContext(self._context, space)
        return Value(lib.LLVMBuildIntToPtr(self._handle, address, pointer, b""))

    def forward(self, caller: Function, callee: Function) -> None:
        """End the block with a `musttail` call of the callee, with the caller's own arguments."""
        call = self.at_location_of(caller).call(callee, *caller.parameters())
        for index in range(lib.LLVMCountParams(callee) + 1):
            for attribute in callee.attributes_at(index):
                lib.LLVMAddCallSiteAttribute(call, index, attribute)
        lib.LLVMSetTailCallKind(call, enums.MUST_TAIL)
        self.give_back(None if call.type.kind == TypeKind.VOID else call)

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return Value(lib.LLVMBuildSelect(self._handle, condition, if_true, if_false, b""))

    def freeze(self, value: Value) -> Instruction:
        return Instruction(lib.LLVMBuildFreeze(self._handle, value, b""))

    def branch(self, condition: Value, if_true: Block, if_false: Block) -> Instruction:
        return Instruction(lib.LLVMBuildCondBr(self._handle, condition, if_true, if_false))

    def jump(self, target: Block) -> Instruction:
        return Instruction(lib.LLVMBuildBr(self._handle, target))

    def give_back(self, value: Value | None) -> Instruction:
        """A `ret`."""
        return Instruction(lib.LLVMBuildRet(self._handle, value) if value else lib.LLVMBuildRetVoid(self._handle))

    def phi(self, type_: Type, incoming: Sequence[tuple[Value, Block]]) -> Instruction:
        phi = lib.LLVMBuildPhi(self._handle, type_, b"")
        lib.LLVMAddIncoming(phi, [value for value, _ in incoming], [block for _, block in incoming], len(incoming))
        return Instruction(phi)

    def copy(self, instruction: Instruction) -> Instruction:
        copy = lib.LLVMInstructionClone(instruction)
        lib.LLVMInsertIntoBuilder(self._handle, copy)
        return Instruction(copy)

    def move(self, instruction: Instruction) -> None:
        name = encode(instruction.name)
        lib.LLVMInstructionRemoveFromParent(instruction)
        lib.LLVMInsertIntoBuilderWithName(self._handle, instruction, name)

    def duplicate(self, blocks: Sequence[Block], function: Function, suffix: str) -> dict[int, int]:
        """Append copies of blocks that have no phis, and use none of each other's values. Maps old handles to new."""
        copies: dict[int, int] = {block: append_block(function, block.name and block.name + suffix) for block in blocks}
        # This visits every operand, so the loop is inlined for speed.
        clone, insert, following = lib.LLVMInstructionClone, lib.LLVMInsertIntoBuilder, lib.LLVMGetNextInstruction
        count, operand, set_operand = lib.LLVMGetNumOperands, lib.LLVMGetOperand, lib.LLVMSetOperand
        for block in blocks:
            self.at_end(Block(copies[block]))
            instruction = lib.LLVMGetFirstInstruction(block)
            while instruction:
                copies[instruction] = copy = clone(instruction)
                insert(self._handle, copy)
                for index in range(count(copy)):
                    if replacement := copies.get(operand(copy, index)):
                        set_operand(copy, index, replacement)
                instruction = following(instruction)
        return copies


def _aligned(instruction: int, alignment: int) -> Instruction:
    if alignment:
        lib.LLVMSetAlignment(instruction, alignment)
    return Instruction(instruction)
