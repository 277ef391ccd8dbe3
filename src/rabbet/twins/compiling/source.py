"""The module that a table holds, while a trace is compiled from it."""

from functools import cache

from rabbet.llvm.context import Context
from rabbet.llvm.instructions import Block, Instruction, blocks_of, instructions_in
from rabbet.llvm.values import Function, Global, Kind, Linkage
from rabbet.twins.marks.calls import call_numbers
from rabbet.twins.marks.liveness import Liveness
from rabbet.twins.table import Table


class SourceModule:
    """It reads only the functions that are asked for."""

    def __init__(self, table: Table, context: Context) -> None:
        self.table, self.module = table, context.read_bitcode(table.module, lazily=True)
        self.followed, self.pure = set(table.followed), set(table.pure)
        self._own = self.module.globals()
        self._indices = {name: index for index, name in enumerate(table.symbols)}
        self._blocks = [(block.function_index, block.block_index) for blocks in table.functions for block in blocks]
        self.function, self.blocks_in = cache(self._function), cache(blocks_of)
        self.liveness_in = cache(Liveness)
        self.numbers_in = cache(lambda function: call_numbers(function, self.index_of(function)))
        self._positions_in = cache(lambda function: {each: at for at, each in enumerate(instructions_in(function))})

    def index_of(self, function: Function) -> int:
        return self._indices[function.name]

    def block(self, number: int) -> Block | None:
        """By its number in the table."""
        if not 0 <= number < len(self._blocks):
            return None
        index, position = self._blocks[number]
        return self.blocks_in(self.function(index))[position]

    def position_of(self, instruction: Instruction) -> int:
        """Within its function. It holds in another reading of the module too."""
        return self._positions_in(instruction.function)[instruction]

    def link_to_program(self) -> None:
        """All that the program defines becomes a declaration, under its link name. Constants can still be folded."""
        module, named = self.module, set(self.table.link_names)
        module.assembly = ""
        for symbol in self._own:
            name = symbol.name
            if symbol.linkage == Linkage.APPENDING:
                symbol.delete_variable()
            elif not symbol.is_declaration and not _can_be_copied(symbol, has_link_name=name in named):
                self._declare(symbol, self.table.link_prefix + name if name in named else name)
        module.run_passes("globaldce")

    def _declare(self, symbol: Global, name: str) -> None:
        symbol.name = ""
        declaration = self.module.declare_like(symbol)
        declaration.name = name
        is_folded = symbol.is_constant_variable and symbol.linkage not in Linkage.INTERPOSABLE
        if is_folded and not _has_labels(symbol) and not symbol.is_externally_initialized:
            declaration.initializer, declaration.linkage = symbol.initializer, Linkage.AVAILABLE_EXTERNALLY
        symbol.replace_uses_with(declaration)
        symbol.linkage = Linkage.INTERNAL
        if symbol.kind != Kind.ALIAS:
            symbol.comdat = 0

    def _function(self, index: int) -> Function:
        (function,) = self.module.find_all([self.table.symbols[index]])
        self.module.materialize([function])
        return Function(function)


def _can_be_copied(symbol: Global, *, has_link_name: bool) -> bool:
    """A string in a comdat, say, which has no link name."""
    return (
        not has_link_name
        and symbol.linkage in Linkage.LOCAL
        and symbol.is_constant_variable
        and symbol.has_unnamed_addr
    )


def _has_labels(variable: Global) -> bool:
    pending = [variable.initializer]
    for constant in pending:
        if constant.kind == Kind.BLOCK_ADDRESS:
            return True
        pending += constant.operands() if constant.kind in (Kind.ARRAY, Kind.STRUCTURE, Kind.EXPRESSION) else ()
    return False
