"""Moving a delicate operation up to its doubtful operand, so that the code between them can be cut.

    x = c ? 1.7 : y;   ...a thousand statements...   z = x * 0.3 + 0.1;

LLVM moves the second line into both arms of the first, at any distance, and folds one of them. No cut may part the two,
and a function with many such pairs could not be cut at all. But the operation has no effect and needs nothing but `x`,
so we can make the same move first.
"""

from rabbet.cutter.giants.code import SPINE, Code
from rabbet.cutter.giants.constants import Constants, is_pure_intrinsic
from rabbet.llvm.instructions import Instruction, Op
from rabbet.llvm.rebuilding import Rebuilder
from rabbet.llvm.values import Value

_HARMLESS = frozenset((
    Op.FLOAT_NEGATE, Op.FLOAT_ADD, Op.FLOAT_SUBTRACT, Op.FLOAT_MULTIPLY, Op.FLOAT_DIVIDE, Op.FLOAT_TRUNCATE,
    Op.FLOAT_EXTEND, Op.SIGNED_TO_FLOAT, Op.UNSIGNED_TO_FLOAT,
))  # fmt: skip
_LONGEST_CHAIN = 16


def hoist_delicate_operations(code: Code, constants: Constants, distance: int, builder: Rebuilder) -> bool:
    """Those that are further than this from their origins. If any has moved, the listing is out of date."""
    hoister = _Hoister(code, constants, builder)
    moves = []
    for origin, position in constants.inseparable:
        if position - origin > distance and (found := hoister.twin_of(code.values[position], _LONGEST_CHAIN)):
            moves.append((Value(code.values[position]), found[0]))
    moves = [(old, twin) for old, twin in moves if old != twin]
    for old, twin in moves:
        old.replace_uses_with(twin)
    for old, _ in moves:
        Instruction(old).erase()
    return hoister.has_changed


class _Hoister:
    """Makes the copies."""

    def __init__(self, code: Code, constants: Constants, builder: Rebuilder) -> None:
        self._code, self._constants, self._builder = code, constants, builder
        self._twins: dict[int, tuple[Value, int] | None] = {}
        self.has_changed = False

    def twin_of(self, value: int, depth: int) -> tuple[Value, int] | None:
        """The same value as early as we can have it, and a position on the spine before which it is there."""
        if value not in self._twins:
            self._twins[value] = self._make_twin(value, depth) if depth and value in self._code.positions else None
        return self._twins[value]

    def _make_twin(self, value: int, depth: int) -> tuple[Value, int] | None:
        code, constants = self._code, self._constants
        if value in constants.tested:
            return None
        position = code.positions[value]
        opcode, operands = code.opcodes[position], code.operands[position]
        if (stored := constants.copies.get(value)) is not None:
            return self.twin_of(stored, depth - 1)
        if (store := constants.last_stores.get(value)) is not None:
            place = self._next_place(store)
            is_reachable = code.positions[operands[0]] < place <= position
            return (self._copy(value, place, {}), place) if is_reachable else None
        if opcode in _HARMLESS or (opcode == Op.CALL and is_pure_intrinsic(code.callees.get(operands[-1], ""))):
            known = {each: constants.substitutes[each] for each in operands if each in constants.substitutes}
            unknown = {each for each in operands if each in code.positions and each not in known}
            if len(unknown) == 1 and (found := self.twin_of(operand := unknown.pop(), depth - 1)):
                return self._copy(value, found[1], {**known, operand: found[0]}), found[1]
        is_anchor = code.places[position] == SPINE and opcode != Op.INVOKE
        return (Value(value), self._next_place(position)) if is_anchor and self._next_place(position) >= 0 else None

    def _next_place(self, position: int) -> int:
        code = self._code
        while (position := code.places.find(SPINE, position + 1)) >= 0:
            if code.opcodes[position] not in (Op.PHI, Op.LANDING_PAD):
                break
        return position

    def _copy(self, value: int, place: int, operands: dict[int, int]) -> Value:
        twin = self._builder.before(Instruction(self._code.values[place])).copy(Instruction(value))
        for old, new in operands.items():
            twin.replace_operand(Value(old), Value(new))
        self.has_changed = True
        return twin
