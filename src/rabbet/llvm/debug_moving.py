"""Debug info for code that moves to another function. Metadata is held by its own handles here, and not as values."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rabbet.llvm import enums
from rabbet.llvm.library import counted_string, encode, lib, linked_list
from rabbet.llvm.loop_hints import loop_node
from rabbet.llvm.metadata import Node
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function
from rabbet.toolchain.version import Operand

_PLUS_CONSTANT, _DEREFERENCE, _FRAGMENT = 0x23, 0x06, 0x1000
_ALL_CALLS_DESCRIBED = 1 << 29


class Record(NamedTuple):
    """A debug record: from here on, the variable has this value, or lives at this address for good."""

    variable: int
    expression: int
    location: int
    value: int
    """Zero if it is not known."""
    is_address: bool


def subprogram_of(function: Function) -> int:
    return int(lib.LLVMGetSubprogram(function))


def set_location(instruction: int, location: int) -> None:
    lib.LLVMInstructionSetDebugLoc(instruction, location)


class DebugBuilder:
    """A `DIBuilder`. It must be closed."""

    def __init__(self, module: Module) -> None:
        self.handle, self.context = lib.LLVMCreateDIBuilder(module.handle), module.context.handle
        self._printed: dict[int, str] = {}

    def close(self) -> None:
        lib.LLVMDisposeDIBuilder(self.handle)

    def node(self, metadata: int) -> Node:
        return Node(lib.LLVMMetadataAsValue(self.context, metadata))

    def member(self, metadata: int, index: int) -> int:
        member = self.node(metadata).member(index)
        return int(member and lib.LLVMValueAsMetadata(member))

    def records_before(self, instructions: Sequence[int]) -> Iterator[tuple[int, Record]]:
        """Each with the index of its instruction. Labels are left out."""
        for index, first in enumerate(map(lib.LLVMGetFirstDbgRecord, instructions)):
            for record in linked_list(first, lib.LLVMGetNextDbgRecord) if first else ():
                if (kind := lib.LLVMDbgRecordGetKind(record)) != enums.RECORD_LABEL:
                    yield index, self._read(record, kind)

    def _read(self, record: int, kind: int) -> Record:
        variable, location = lib.LLVMDbgVariableRecordGetVariable(record), lib.LLVMDbgRecordGetDebugLoc(record)
        expression = lib.LLVMDbgVariableRecordGetExpression(record)
        # The C API can make neither a record of several values nor one that tracks an assignment.
        if kind in (enums.RECORD_DECLARE, enums.RECORD_VALUE) and "LLVM_arg" not in self._text(expression):
            value = lib.LLVMDbgVariableRecordGetValue(record, 0)
            return Record(variable, expression, location, value, kind == enums.RECORD_DECLARE)
        fragment = re.search(r"LLVM_fragment, (\d+), (\d+)", self._text(expression))
        operations = [_FRAGMENT, *map(int, fragment.groups())] if fragment else []
        return Record(variable, self._expression(operations), location, 0, is_address=False)

    def is_plain(self, expression: int) -> bool:
        return expression == self._expression([])

    def expression(self, *, stored_at: int | None = None, fragment: range | None = None) -> int:
        """For a value in memory at an offset from the record's, and for only these bytes of a variable."""
        operations = [] if stored_at is None else [_PLUS_CONSTANT, stored_at, _DEREFERENCE]
        return self._expression(operations + ([_FRAGMENT, 8 * fragment.start, 8 * len(fragment)] if fragment else []))

    def _expression(self, operations: list[int]) -> int:
        return int(lib.LLVMDIBuilderCreateExpression(self.handle, operations, len(operations)))

    def _text(self, expression: int) -> str:
        if expression not in self._printed:
            self._printed[expression] = self.node(expression).printed
        return self._printed[expression]


class DebugScope:
    """The debug info of one function that takes in code of another, or keeps its own."""

    def __init__(self, builder: DebugBuilder, function: Function, original: Function) -> None:
        self._builder, self._original, self._is_original = builder, subprogram_of(original), function == original
        if not self._is_original:
            lib.LLVMSetSubprogram(function, self._new_subprogram(function.name, original.name))
        self._scopes = {self._original: subprogram_of(function)}
        self._locations, self._variables, self._loops = {0: 0}, dict[int, int](), dict[int, int]()
        self._loop, self._assignment = (
            lib.LLVMGetMDKindIDInContext(builder.context, name, len(name)) for name in (b"llvm.loop", b"DIAssignID")
        )

    def adopt(self, instructions: Sequence[int], branches: Sequence[int], *, tracks_assignments: bool) -> None:
        """`branches` are those of the instructions that may end a loop."""
        for instruction in instructions if tracks_assignments else ():
            lib.LLVMSetMetadata(instruction, self._assignment, 0)
        if self._is_original:
            return
        locate, moved = lib.LLVMInstructionSetDebugLoc, self._location
        for instruction, location in zip(instructions, map(lib.LLVMInstructionGetDebugLoc, instructions), strict=True):
            locate(instruction, moved(location))
        for branch in branches:
            if loop := lib.LLVMGetMetadata(branch, self._loop):
                lib.LLVMSetMetadata(branch, self._loop, self._loop_properties(loop))

    def add(self, record: Record, before: int) -> None:
        builder = self._builder
        value = record.value or lib.LLVMGetPoison(lib.LLVMInt1TypeInContext(builder.context))
        is_kept = self._is_original or lib.LLVMDILocationGetInlinedAt(record.location)
        variable = record.variable if is_kept else self._variable(record.variable)
        insert = lib.LLVMDIBuilderInsertDbgValueRecordBefore
        if record.is_address:
            insert = lib.LLVMDIBuilderInsertDeclareRecordBefore
        insert(builder.handle, value, variable, record.expression, self._location(record.location), before)

    def location_for_call(self, among: Sequence[int]) -> int:
        """The original function's own line, in the scope of the first of these instructions that has one."""
        scope = self._original
        location = next(filter(None, map(lib.LLVMInstructionGetDebugLoc, among)), 0)
        while location:
            scope, location = lib.LLVMDILocationGetScope(location), lib.LLVMDILocationGetInlinedAt(location)
        if lib.LLVMDIScopeGetFile(scope) != lib.LLVMDIScopeGetFile(self._original):
            scope = self._original
        line = lib.LLVMDISubprogramGetLine(self._original)
        return int(lib.LLVMDIBuilderCreateDebugLocation(self._builder.context, line, 0, scope, 0))

    def _new_subprogram(self, symbol: str, original_symbol: str) -> int:
        builder, original = self._builder, self._original
        spelled = builder.node(original).member(Operand.SUBPROGRAM_NAME).string
        name = encode(spelled + symbol.removeprefix(original_symbol) if spelled else symbol)
        file, line = lib.LLVMDIScopeGetFile(original), lib.LLVMDISubprogramGetLine(original)
        scope = builder.member(original, Operand.BLOCK_SCOPE)
        if not scope or lib.LLVMGetMetadataKind(scope) != enums.DI_NAMESPACE:
            scope = file
        signature = lib.LLVMDIBuilderCreateSubroutineType(builder.handle, file, [0], 1, 0)
        subprogram: int = lib.LLVMDIBuilderCreateFunction(
            builder.handle, scope, name, len(name), b"", 0, file, line, signature, True, True, line,
            _ALL_CALLS_DESCRIBED, True,
        )  # fmt: skip
        unit = builder.node(original).member(Operand.SUBPROGRAM_UNIT)
        builder.node(subprogram).set_member(Operand.SUBPROGRAM_UNIT, unit)
        return subprogram

    def _location(self, location: int) -> int:
        if self._is_original:
            return location
        if (moved := self._locations.get(location)) is None:
            scope, call = lib.LLVMDILocationGetScope(location), lib.LLVMDILocationGetInlinedAt(location)
            line, column = lib.LLVMDILocationGetLine(location), lib.LLVMDILocationGetColumn(location)
            scope, call = (scope, self._location(call)) if call else (self._scope(scope), 0)
            moved = lib.LLVMDIBuilderCreateDebugLocation(self._builder.context, line, column, scope, call)
            self._locations[location] = moved
        return int(moved)

    def _scope(self, scope: int) -> int:
        # A chain of `else if` nests deeper than Python recurses.
        inner, outer = [], scope
        while outer not in self._scopes:
            inner.append(outer)
            outer = self._builder.member(outer, Operand.BLOCK_SCOPE)
        parent, handle = self._scopes[outer], self._builder.handle
        for block in reversed(inner):
            file = lib.LLVMDIScopeGetFile(block)
            if lib.LLVMGetMetadataKind(block) == enums.DI_LEXICAL_BLOCK:
                parent = lib.LLVMDIBuilderCreateLexicalBlock(handle, parent, file, 0, 0)  # DWARF has no line for it.
            else:
                parent = lib.LLVMDIBuilderCreateLexicalBlockFile(handle, parent, file, 0)
            self._scopes[block] = parent
        return parent

    def _variable(self, variable: int) -> int:
        if variable not in self._variables:
            builder = self._builder
            spelled = builder.node(variable).member(Operand.VARIABLE_NAME)
            name = encode(counted_string(lib.LLVMGetMDString, spelled) if spelled else "")
            self._variables[variable] = lib.LLVMDIBuilderCreateAutoVariable(
                builder.handle, self._scope(lib.LLVMDIVariableGetScope(variable)), name, len(name),
                lib.LLVMDIVariableGetFile(variable), lib.LLVMDIVariableGetLine(variable),
                builder.member(variable, Operand.VARIABLE_TYPE), False, 0, 0,
            )  # fmt: skip
        return self._variables[variable]

    def _loop_properties(self, loop: int) -> int:
        """A copy of a loop's node, which begins with itself and may hold the locations of the loop's ends."""
        if loop not in self._loops:
            members = [lib.LLVMValueAsMetadata(member) for member in Node(loop).members()[1:] if member]
            members = [self._location(m) if lib.LLVMGetMetadataKind(m) == enums.DI_LOCATION else m for m in members]
            self._loops[loop] = loop_node(self._builder.context, members)
        return self._loops[loop]
