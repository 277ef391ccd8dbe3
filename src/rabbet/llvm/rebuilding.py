"""Building new functions out of the instructions of an old one."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import repeat

from rabbet.llvm.enums import FUNCTION_INDEX
from rabbet.llvm.instructions import Block, Instruction, blocks_of
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.library import encode, lib
from rabbet.llvm.types import Type
from rabbet.llvm.values import Function, Linkage, Value, attribute_kind


class Rebuilder(Builder):
    """A builder that also moves code in bulk."""

    def function_like(
        self, model: Function, name: str, result: Type, parameters: Sequence[int], attributes: Collection[str]
    ) -> Function:
        """A local function with the model's personality, its string attributes, and these of its others."""
        signature = lib.LLVMFunctionType(result, parameters, len(parameters), False)
        function = Function(lib.LLVMAddFunction(self.module.handle, encode(name), signature))
        function.linkage, function.section = Linkage.INTERNAL, model.section
        kinds = set(map(attribute_kind, attributes))
        for attribute in model.attributes_at(FUNCTION_INDEX):
            if lib.LLVMIsStringAttribute(attribute) or lib.LLVMGetEnumAttributeKind(attribute) in kinds:
                lib.LLVMAddAttributeAtIndex(function, FUNCTION_INDEX, attribute)
        if personality := personality_of(model):
            lib.LLVMSetPersonalityFn(function, personality)
        return function

    def set_body_aside(self, function: Function) -> Function:
        """Move its blocks to a new function, which the caller deletes with all that it has left in them.

        Each block gets a further end. Debug records slide down to it as their instructions are taken out, and so go
        with the block: the C API has no other way to delete one.
        """
        aside = self.function_like(function, "", self.type("void"), [], ())
        for block in blocks_of(function):
            lib.LLVMRemoveBasicBlockFromParent(block)
            lib.LLVMAppendExistingBasicBlock(aside, block)
            self.at_end(block).unreachable()
        return aside

    def take_out(self, instructions: Sequence[int]) -> None:
        """They must be in their order. Going backwards, each debug record slides only once."""
        deque(map(lib.LLVMInstructionRemoveFromParent, reversed(instructions)), maxlen=0)

    def put_in(self, instructions: Iterable[int]) -> None:
        deque(map(lib.LLVMInsertIntoBuilder, repeat(self._handle), instructions), maxlen=0)

    def forget_location(self, instruction: Value) -> None:
        lib.LLVMInstructionSetDebugLoc(instruction, 0)

    def jump(self, target: Block) -> Instruction:
        return Instruction(lib.LLVMBuildBr(self._handle, target))

    def switch(self, number: Value, targets: Sequence[Block]) -> None:
        """Go to the target of this number."""
        self.switch_on(number, dict(enumerate(targets[1:], 1)), targets[0])

    def switch_on(self, number: Value, cases: Mapping[int, Block], default: Block) -> None:
        switch = lib.LLVMBuildSwitch(self._handle, number, default, len(cases))
        for case, target in cases.items():
            lib.LLVMAddCase(switch, number.with_integer(case), target)

    def unreachable(self) -> Instruction:
        return Instruction(lib.LLVMBuildUnreachable(self._handle))

    def member(self, aggregate: Value, index: int) -> Instruction:
        return Instruction(lib.LLVMBuildExtractValue(self._handle, aggregate, index, b""))

    def with_member(self, aggregate: Value, index: int, member: Value) -> Instruction:
        return Instruction(lib.LLVMBuildInsertValue(self._handle, aggregate, member, index, b""))


def poison(type_: int) -> Value:
    return Value(lib.LLVMGetPoison(type_))


def personality_of(function: Function) -> Value:
    return Value(lib.LLVMHasPersonalityFn(function) and lib.LLVMGetPersonalityFn(function))


def result_type(function: Function) -> Type:
    return Type(lib.LLVMGetReturnType(function.value_type))


def has_only_attributes(function: Function, names: Iterable[str]) -> bool:
    """String attributes do not count."""
    kinds = set(map(attribute_kind, names))
    attributes = function.attributes_at(FUNCTION_INDEX)
    return all(lib.LLVMIsStringAttribute(each) or lib.LLVMGetEnumAttributeKind(each) in kinds for each in attributes)


def parameter_has_attribute(function: Function, parameter: int, name: str) -> bool:
    return bool(lib.LLVMGetEnumAttributeAtIndex(function, parameter + 1, attribute_kind(name)))


def set_successor(terminator: int, index: int, target: Block) -> None:
    lib.LLVMSetSuccessor(terminator, index, target)


def alignment_in(instruction: int) -> int:
    """Of an `alloca`, a load or a store."""
    return int(lib.LLVMGetAlignment(instruction))


def set_alignments(instructions: Iterable[int], alignment: int) -> None:
    deque(map(lib.LLVMSetAlignment, instructions, repeat(alignment)), maxlen=0)
