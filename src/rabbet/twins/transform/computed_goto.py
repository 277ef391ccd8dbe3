"""Computed goto. The address of a label belongs to one copy of a function, and must not be jumped to from another."""

from collections.abc import Mapping

from rabbet.llvm.instructions import Block, Instruction, Op, with_labels
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.values import Function, Global, Kind, Linkage, Value
from rabbet.twins.table import PREFIX

_HARMLESS_CALLS = ("llvm.lifetime.", "llvm.assume")
_WRITES = (Op.RETURN, Op.COMPARE_EXCHANGE, Op.READ_MODIFY_WRITE, *Op.CALLS)


def private_tables(function: Function) -> list[Global] | None:
    """The variables that hold the addresses of the function's labels. None if such an address may leave it."""
    tainted = function.block_addresses()
    seen = set(tainted)
    for value in tainted:
        for user in value.users():
            carriers = _carriers(function, value, user)
            if carriers is None:
                return None
            tainted += (carrier for carrier in carriers if carrier not in seen)
            seen.update(carriers)
    return [Global(value) for value in tainted if value.kind == Kind.VARIABLE]


def _carriers(function: Function, value: Value, user: Value) -> list[Value] | None:
    """The values that hold a label's address, or point to one, after this use. None if the use may let it escape."""
    if user.kind in Kind.GLOBALS:
        is_own = user.kind == Kind.VARIABLE and Global(user).linkage in Linkage.LOCAL
        return [user] if is_own and not Global(user).is_thread_local else None
    if user.kind != Kind.INSTRUCTION:
        return [user]
    instruction = Instruction(user)
    if user.function != function:
        return None
    if instruction.opcode == Op.COMPARE or instruction.callee_name.startswith(_HARMLESS_CALLS):
        return []
    if instruction.opcode == Op.STORE or instruction.callee_name.startswith("llvm.memcpy."):
        target = Instruction(user.operand(1 if instruction.opcode == Op.STORE else 0))
        while target.opcode == Op.ELEMENT_POINTER:
            target = Instruction(target.operand(0))
        return [target] if target.opcode == Op.ALLOCA else None
    return None if instruction.opcode in _WRITES else [user]


class GotoTranslator:
    """Keeps the indirect branches of a fused function's traced body within that body.

    The program only ever holds the addresses of untraced labels, so each jump translates its target: by loading it from
    a copy of its table, or else by comparing it with each label.
    """

    def __init__(self, builder: Builder, copies: Mapping[int, int]) -> None:
        self._builder, self._copies = builder, copies
        self._tables: dict[Value, Value | None] = {}
        self._filled: set[Block] = set()

    def translate(self, original: Instruction) -> None:
        jump = Instruction(self._copies[original])
        builder, address = self._builder.before(jump), jump.operand(0)
        if (target := self._from_own_table(Instruction(address))) is None:
            target = address
            for block in dict.fromkeys(original.successors()):
                self._give_own_address(block)
                is_this = builder.before(jump).equal(address, block.address)
                target = builder.select(is_this, Block(self._copies[block]).address, target)
        jump.set_operand(0, target)

    def _give_own_address(self, block: Block) -> None:
        """A block that compiles to nothing would have the next one's address, so give it a `nop`."""
        has_code = any(each.is_real_call and not each.callee_name.startswith(PREFIX) for each in block.instructions())
        if not has_code and len(block.successors()) == 1 and block not in self._filled:
            self._builder.before(block.terminator).assembly("nop")
            self._filled.add(block)

    def _from_own_table(self, load: Instruction) -> Value | None:
        """If this loads from a constant table of labels, the same load from the traced copy of that table."""
        element = Instruction(load.operand(0) if load.opcode == Op.LOAD else load)
        if element == load or element.opcode != Op.ELEMENT_POINTER or not (table := self._table(element.operand(0))):
            return None
        (own := self._builder.copy(element)).set_operand(0, table)
        return self._builder.load(load.type, own)

    def _table(self, original: Value) -> Value | None:
        if original not in self._tables:
            table = Global(original)
            is_fixed = original.kind == Kind.VARIABLE and table.is_constant_variable and table.linkage in Linkage.LOCAL
            content = with_labels(table.initializer, self._copies) if is_fixed else None
            self._tables[original] = copy = self._builder.constant(f"{table.name}.traced", content) if content else None
            if copy:
                copy.comdat = table.comdat
        return self._tables[original]
