"""Values and globals. Each is its own handle, so it hashes and compares at the speed of an integer.

A value belongs to its module, and must not be used once it is deleted or the context is closed.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Final

from rabbet.llvm import enums, library
from rabbet.llvm.enums import FUNCTION_INDEX, LLVMLinkage, LLVMOpcode, LLVMValueKind
from rabbet.llvm.hacks import c_api_gaps
from rabbet.llvm.library import Field, borrowed_string, counted_string, encode, ffi, lib, linked_list, sized_string
from rabbet.llvm.types import Type

Visibility = enums.LLVMVisibility

# Two bits for each kind of memory, by `IRMemLocation` in LLVM's `ModRef.h`.
_INACCESSIBLE_MEMORY = 0b11 << 2


class Kind(LLVMValueKind):
    """The kinds of values."""

    GLOBALS = frozenset((LLVMValueKind.FUNCTION, LLVMValueKind.ALIAS, LLVMValueKind.IFUNC, LLVMValueKind.VARIABLE))


class Linkage(LLVMLinkage):
    """The linkages, and the groups that LLVM's rules go by."""

    LOCAL = frozenset((LLVMLinkage.INTERNAL, LLVMLinkage.PRIVATE))
    DROPPABLE = LOCAL | {LLVMLinkage.LINKONCE, LLVMLinkage.LINKONCE_ODR, LLVMLinkage.AVAILABLE_EXTERNALLY}
    """LLVM deletes such a definition when its own module does not use it."""
    INTERPOSABLE = frozenset((LLVMLinkage.LINKONCE, LLVMLinkage.WEAK, LLVMLinkage.COMMON))
    """The linker may choose another definition, which need not be equivalent."""
    UNDROPPABLE: Final = {LLVMLinkage.LINKONCE: LLVMLinkage.WEAK, LLVMLinkage.LINKONCE_ODR: LLVMLinkage.WEAK_ODR}
    """For each `linkonce` linkage, the one that means the same to a linker, but that LLVM keeps."""


class Value(int):
    """Any LLVM value. `Value(0)` is null."""

    __slots__ = ()

    kind = Field[int]("LLVMGetValueKind")
    is_null = Field[bool]("LLVMIsNull")
    is_constant = Field[bool]("LLVMIsConstant")
    is_used = Field[bool]("LLVMGetFirstUse")

    @property
    def name(self) -> str:
        return sized_string(lib.LLVMGetValueName2, self)

    @name.setter
    def name(self, name: str) -> None:
        raw = encode(name)
        lib.LLVMSetValueName2(self, raw, len(raw))

    @property
    def type(self) -> Type:
        return Type(lib.LLVMTypeOf(self))

    @property
    def printed(self) -> str:
        return library.owned_string(lib.LLVMPrintValueToString(self))

    @property
    def is_subtraction(self) -> bool:
        return self.kind == Kind.EXPRESSION and lib.LLVMGetConstOpcode(self) == LLVMOpcode.SUBTRACT

    @property
    def integer(self) -> int:
        """The value of an integer constant, cut to 64 bits."""
        return int(lib.LLVMConstIntGetZExtValue(self))

    def with_integer(self, integer: int) -> "Value":
        """Another constant of this one's integer type."""
        return Value(lib.LLVMConstInt(self.type, integer, False))

    @property
    def data(self) -> bytes:
        """The bytes of a data array or data vector."""
        return library.sized_bytes(lib.LLVMGetRawDataValues, self)

    @property
    def is_c_string(self) -> bool:
        """An array of bytes whose only zero is its last."""
        if self.kind == Kind.ZERO:
            byte = lib.LLVMInt8TypeInContext(lib.LLVMGetValueContext(self))
            return bool(self.type == lib.LLVMArrayType2(byte, 1))
        if self.kind != Kind.DATA_ARRAY or not lib.LLVMIsConstantString(self):
            return False
        data = self.data
        return data.find(0) == len(data) - 1

    def operand(self, index: int) -> "Value":
        return Value(lib.LLVMGetOperand(self, index))

    def set_operand(self, index: int, operand: "Value") -> None:
        lib.LLVMSetOperand(self, index, operand)

    def replace_operand(self, old: "Value", new: "Value") -> None:
        for index, operand in enumerate(self.operands()):
            if operand == old:
                self.set_operand(index, new)

    @property
    def function(self) -> "Function":
        """The function that contains this instruction."""
        return function_of(lib.LLVMGetInstructionParent(self))

    def set_callee(self, callee: "Value") -> None:
        self.set_operand(lib.LLVMGetNumOperands(self) - 1, callee)

    def operands(self) -> Iterator["Value"]:
        return map(self.operand, range(lib.LLVMGetNumOperands(self)))

    def elements(self) -> list["Value"]:
        """The members of a constant array or structure, also when it is all zeros."""
        elements: list[Value] = []
        while element := lib.LLVMGetAggregateElement(self, len(elements)):
            elements.append(Value(element))
        return elements

    def users(self) -> list["Value"]:
        """Users in function bodies appear only once those are materialized."""
        return [Value(lib.LLVMGetUser(use)) for use in linked_list(lib.LLVMGetFirstUse(self), lib.LLVMGetNextUse)]

    def expression_users(self) -> list["Value"]:
        """The constant expressions among the users. Every global is asked this, so the loop is inlined for speed."""
        found = []
        use = lib.LLVMGetFirstUse(self)
        while use:
            if expression := lib.LLVMIsAConstantExpr(lib.LLVMGetUser(use)):
                found.append(Value(expression))
            use = lib.LLVMGetNextUse(use)
        return found

    def globals_within(self) -> list["Global"]:
        """The globals that a constant is made of."""
        kind = self.kind
        if kind in Kind.GLOBALS:
            return [Global(self)]
        if kind == Kind.BLOCK_ADDRESS:
            return [Global(lib.LLVMGetBlockAddressFunction(self))]
        return [found for operand in self.operands() for found in operand.globals_within()]

    def replace_uses_with(self, other: "Value") -> None:
        lib.LLVMReplaceAllUsesWith(self, other)


class Global(Value):
    """A function, variable, alias or ifunc."""

    __slots__ = ()

    linkage = Field[int]("LLVMGetLinkage", "LLVMSetLinkage")
    visibility = Field[int]("LLVMGetVisibility", "LLVMSetVisibility")
    is_declaration = Field[bool]("LLVMIsDeclaration")
    is_externally_initialized = Field[bool]("LLVMIsExternallyInitialized", "LLVMSetExternallyInitialized")
    is_thread_local = Field[bool]("LLVMIsThreadLocal")
    thread_local_mode = Field[int]("LLVMGetThreadLocalMode", "LLVMSetThreadLocalMode")
    alignment = Field[int]("LLVMGetAlignment", "LLVMSetAlignment")

    @property
    def comdat(self) -> int:
        """An opaque handle, or 0. An alias has none of its own."""
        return 0 if self.kind == Kind.ALIAS else int(lib.LLVMGetComdat(self))

    @comdat.setter
    def comdat(self, comdat: int) -> None:
        lib.LLVMSetComdat(self, comdat)

    @property
    def may_be_deduplicated(self) -> bool:
        return bool(comdat := self.comdat) and lib.LLVMGetComdatSelectionKind(comdat) != enums.NO_DEDUPLICATE

    @property
    def section(self) -> str:
        return borrowed_string(lib.LLVMGetSection(self))

    @section.setter
    def section(self, section: str) -> None:
        lib.LLVMSetSection(self, encode(section))

    @property
    def has_unnamed_addr(self) -> bool:
        return bool(lib.LLVMGetUnnamedAddress(self) == enums.GLOBAL_UNNAMED_ADDR)

    @property
    def is_constant_variable(self) -> bool:
        return self.kind == Kind.VARIABLE and bool(lib.LLVMIsGlobalConstant(self))

    @property
    def value_type(self) -> Type:
        return Type(lib.LLVMGlobalGetValueType(self))

    @property
    def initializer(self) -> Value:
        """A variable's initializer, an alias's aliasee or an ifunc's resolver."""
        return Value(lib.LLVMGetOperand(self, 0))

    @initializer.setter
    def initializer(self, initializer: Value) -> None:
        lib.LLVMSetInitializer(self, initializer)

    @property
    def base(self) -> "Global":
        """The object at the end of a chain of aliases."""
        targets = self.initializer.globals_within() if self.kind == Kind.ALIAS else []
        return targets[0].base if targets else self

    def attributes_at(self, index: int) -> list[int]:
        """A function's own are at -1, its result's at 0, and its parameters' from 1."""
        count = lib.LLVMGetAttributeCountAtIndex(self, index)
        if not count:
            return []
        attributes = ffi.new("uintptr_t[]", count)
        lib.LLVMGetAttributesAtIndex(self, index, attributes)
        return list(attributes)

    def calls(self) -> list[Value]:
        """The instructions that call it, one for each use as a callee."""
        found = []
        for use in linked_list(lib.LLVMGetFirstUse(self), lib.LLVMGetNextUse):
            user = lib.LLVMGetUser(use)
            is_call = lib.LLVMIsACallInst(user) or lib.LLVMIsAInvokeInst(user)
            if is_call and use == lib.LLVMGetOperandUse(user, lib.LLVMGetNumOperands(user) - 1):
                found.append(Value(user))
        return found

    @property
    def is_only_called(self) -> bool:
        return len(self.calls()) == len(self.users())

    def using_blocks(self) -> list[int]:
        return [lib.LLVMGetInstructionParent(user) for user in self.users() if lib.LLVMIsAInstruction(user)]

    def define_with_unknown_content(self) -> None:
        self.initializer = Value(lib.LLVMGetUndef(self.value_type))
        self.is_externally_initialized = True

    def mark_constant(self) -> None:
        lib.LLVMSetGlobalConstant(self, True)

    @property
    def is_dso_local(self) -> bool:
        """This prints the symbol, which walks the whole module: ask it of few."""
        return c_api_gaps.is_dso_local(self.printed)

    def mark_dso_local(self) -> None:
        c_api_gaps.mark_dso_local(self)

    def mark_unnamed_addr(self) -> None:
        lib.LLVMSetUnnamedAddress(self, enums.GLOBAL_UNNAMED_ADDR)

    def make_internal(self) -> None:
        self.linkage, self.comdat = Linkage.INTERNAL, 0

    def delete_variable(self) -> None:
        lib.LLVMDeleteGlobal(self)


class Function(Global):
    """A function, defined or declared."""

    __slots__ = ()

    is_materialized = Field[bool]("LLVMGetFirstBasicBlock")
    entry = Field[int]("LLVMGetFirstBasicBlock")
    has_prefix_data = Field[bool]("LLVMHasPrefixData")
    has_prologue_data = Field[bool]("LLVMHasPrologueData")
    has_collector = Field[bool]("LLVMGetGC")
    calling_convention = Field[int]("LLVMGetFunctionCallConv", "LLVMSetFunctionCallConv")

    def parameters(self) -> list[Value]:
        return [Value(lib.LLVMGetParam(self, index)) for index in range(lib.LLVMCountParams(self))]

    def successors(self) -> dict[int, list[int]]:
        """Each block's successors, less unwind edges. Blocks that end in `unreachable` are left out, but the entry."""
        following: dict[int, list[int]] = {}
        for block in linked_list(lib.LLVMGetFirstBasicBlock(self), lib.LLVMGetNextBasicBlock):
            terminator = lib.LLVMGetBasicBlockTerminator(block)
            opcode = lib.LLVMGetInstructionOpcode(terminator)
            if opcode != LLVMOpcode.UNREACHABLE or not following:
                count = 1 if opcode == LLVMOpcode.INVOKE else lib.LLVMGetNumSuccessors(terminator)
                following[block] = [lib.LLVMGetSuccessor(terminator, index) for index in range(count)]
        return following

    def string_attribute_names(self) -> set[str]:
        attributes = filter(lib.LLVMIsStringAttribute, self.attributes_at(FUNCTION_INDEX))
        return {counted_string(lib.LLVMGetStringAttributeKind, attribute) for attribute in attributes}

    def block_addresses(self) -> list[Value]:
        blocks = linked_list(lib.LLVMGetFirstBasicBlock(self), lib.LLVMGetNextBasicBlock)
        return list(map(Value, filter(None, map(c_api_gaps.address_finder(), blocks))))

    def string_attribute(self, key: str) -> str:
        attribute = lib.LLVMGetStringAttributeAtIndex(self, FUNCTION_INDEX, encode(key), len(key))
        return counted_string(lib.LLVMGetStringAttributeValue, attribute) if attribute else ""

    def set_string_attribute(self, key: str, value: str) -> None:
        """An empty value removes the attribute."""
        lib.LLVMRemoveStringAttributeAtIndex(self, FUNCTION_INDEX, encode(key), len(key))
        if value:
            lib.LLVMAddTargetDependentFunctionAttr(self, encode(key), encode(value))

    def has_attribute(self, name: str) -> bool:
        return bool(lib.LLVMGetEnumAttributeAtIndex(self, FUNCTION_INDEX, attribute_kind(name)))

    def has_parameter_attribute(self, name: str) -> bool:
        indices = range(1, lib.LLVMCountParams(self) + 1)
        return any(lib.LLVMGetEnumAttributeAtIndex(self, index, attribute_kind(name)) for index in indices)

    def add_attribute(self, name: str) -> None:
        lib.LLVMAddAttributeAtIndex(self, FUNCTION_INDEX, enum_attribute(self, name))

    def remove_attributes(self, names: Iterable[str]) -> None:
        for name in names:
            lib.LLVMRemoveEnumAttributeAtIndex(self, FUNCTION_INDEX, attribute_kind(name))

    def touch_only_inaccessible_memory(self) -> None:
        """As `memory(inaccessiblemem: readwrite)`: its calls stay where they are, but hinder no load or store."""
        lib.LLVMAddAttributeAtIndex(self, FUNCTION_INDEX, enum_attribute(self, "memory", _INACCESSIBLE_MEMORY))
        self.add_attribute("willreturn")

    def delete(self) -> None:
        lib.LLVMDeleteFunction(self)


def function_of(block: int) -> Function:
    return Function(lib.LLVMGetBasicBlockParent(block))


def holders_of(values: Iterable[Value]) -> set[Global]:
    """The globals whose body, initializer or aliasee uses any of these values."""
    return set(map(Global, holder_of_each_use(values)))


def holder_of_each_use(values: Iterable[int]) -> list[int]:
    """Like `holders_of`, with repeats. Every global may be asked this, so the loop is inlined for speed."""
    holders, pending, seen = [], list(values), set()
    while pending:
        use = lib.LLVMGetFirstUse(pending.pop())
        while use:
            user = lib.LLVMGetUser(use)
            # Not by its kind: the C API calls `no_cfi` and `dso_local_equivalent` instructions too.
            if lib.LLVMIsAInstruction(user):
                holders.append(lib.LLVMGetBasicBlockParent(lib.LLVMGetInstructionParent(user)))
            elif lib.LLVMGetValueKind(user) in Kind.GLOBALS:
                holders.append(user)
            elif user not in seen:
                seen.add(user)
                pending.append(user)
            use = lib.LLVMGetNextUse(use)
    return holders


def enum_attribute(holder: Value, name: str, value: int = 0) -> int:
    """A new attribute, such as `noinline`, in the holder's context."""
    return int(lib.LLVMCreateEnumAttribute(lib.LLVMGetValueContext(holder), attribute_kind(name), value))


@cache
def attribute_kind(name: str) -> int:
    return int(lib.LLVMGetEnumAttributeKindForName(encode(name), len(name)))
