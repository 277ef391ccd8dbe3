"""A function's instructions in the order of its chain. Every later step names an instruction by its position here."""

from bisect import bisect_right
from functools import cache, cached_property, partial
from itertools import accumulate, chain, compress

from rabbet.cutter.giants.chain import Chain
from rabbet.llvm.instructions import Op
from rabbet.llvm.listing import FlowGraph, constant_offset, indexed_type, opcodes_of, operands_of
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Kind, Value

SPINE, SIDE, KNOT, SHARED = range(4)
"""Where an instruction stands. One on the spine, and in no knot, has run before any with a higher position does."""
ARITHMETIC = frozenset((
    Op.FLOAT_NEGATE, Op.FLOAT_ADD, Op.FLOAT_SUBTRACT, Op.FLOAT_MULTIPLY, Op.FLOAT_DIVIDE, Op.FLOAT_REMAINDER,
    Op.FLOAT_COMPARE, Op.FLOAT_TRUNCATE, Op.FLOAT_EXTEND, Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.UNSIGNED_DIVIDE,
    Op.SIGNED_DIVIDE, Op.UNSIGNED_REMAINDER, Op.SIGNED_REMAINDER, Op.SHIFT_LEFT, Op.SHIFT_RIGHT, Op.SIGNED_SHIFT_RIGHT,
    Op.AND, Op.OR, Op.XOR, Op.COMPARE, Op.TRUNCATE, Op.ZERO_EXTEND, Op.SIGN_EXTEND, Op.FLOAT_TO_UNSIGNED,
    Op.FLOAT_TO_SIGNED, Op.UNSIGNED_TO_FLOAT, Op.SIGNED_TO_FLOAT, Op.POINTER_TO_INTEGER, Op.INTEGER_TO_POINTER,
    Op.BIT_CAST, Op.ADDRESS_SPACE_CAST, Op.ELEMENT_POINTER, Op.SELECT, Op.FREEZE, Op.EXTRACT_ELEMENT, Op.INSERT_ELEMENT,
    Op.SHUFFLE, Op.EXTRACT_VALUE, Op.INSERT_VALUE,
))  # fmt: skip
"""These have no effect, and their results depend on their operands alone."""
LIFETIME_START, LIFETIME_END = "llvm.lifetime.start", "llvm.lifetime.end"


class Code:
    """The listing. It describes the function as it was when it was made."""

    def __init__(self, module: Module, function: Function, graph: FlowGraph, shape: Chain) -> None:
        self.module, self.function, self.graph, self.chain = module, function, graph, shape
        self.arguments = function.parameters()
        self.values = list(chain.from_iterable(graph.instructions[block] for block in shape.order))
        self.opcodes, self.operands = opcodes_of(self.values), operands_of(self.values)
        self.positions = dict(zip(self.values, range(len(self.values)), strict=True))
        stops = accumulate(len(graph.instructions[block]) for block in shape.order)
        self.spans = {
            b: range(stop - len(graph.instructions[b]), stop) for b, stop in zip(shape.order, stops, strict=True)
        }
        """Each block's positions."""
        self._block_starts = [span.start for span in self.spans.values()]
        self.restarts = sorted(self.spans[block].start for block in shape.restarts)
        self.places = self._places()
        self.leaves = {
            leaf: Value(leaf).kind for leaf in set(chain.from_iterable(self.operands)).difference(self.positions)
        }
        """The kind of each operand that is not an instruction."""
        self.calls = self.with_opcodes(*Op.CALLS)
        callees = {self.operands[position][-1] for position in self.calls}
        self.callees = {each: Value(each).name for each in callees if self.leaves.get(each) == Kind.FUNCTION}
        """The names of the functions that it calls directly."""
        self._offset = cache(partial(constant_offset, module))

    def offset_of(self, address: int, indices: tuple[int, ...]) -> int | None:
        """The bytes that a `getelementptr` adds, if they are known."""
        return self._offset(indexed_type(address), indices)

    def with_opcodes(self, *opcodes: int) -> list[int]:
        return list(compress(range(len(self.opcodes)), map(frozenset(opcodes).__contains__, self.opcodes)))

    def calls_of(self, *prefixes: str) -> list[int]:
        """The calls of functions whose names begin so."""
        wanted = {callee for callee, name in self.callees.items() if name.startswith(prefixes)}
        return [position for position in self.calls if self.operands[position][-1] in wanted] if wanted else []

    def block_at(self, position: int) -> int:
        return self.chain.order[bisect_right(self._block_starts, position) - 1]

    def dominates(self, earlier: int, later: int) -> bool:
        subtrees = self._subtrees
        return subtrees[self.block_at(later)].start in subtrees[self.block_at(earlier)]

    @cached_property
    def _subtrees(self) -> dict[int, range]:
        """Numbers for the blocks, such that each one's range holds those that it dominates, and begins with its own."""
        above, (entry, *others) = self.chain.dominators, self.chain.order
        counts = dict.fromkeys(self.chain.order, 1)
        for block in reversed(others):
            counts[above[block]] += counts[block]
        subtrees, free = {entry: range(counts[entry])}, {entry: 1}
        for block in others:
            start = free[above[block]]
            subtrees[block], free[block] = range(start, start + counts[block]), start + 1
            free[above[block]] += counts[block]
        return subtrees

    def _places(self) -> bytearray:
        places = bytearray(len(self.values))

        def mark(start: int, stop: int, place: int) -> None:
            places[start:stop] = bytes([place]) * (stop - start)

        for block, span in self.spans.items():
            if block not in self.chain.spine:
                mark(span.start, span.stop, SIDE)
        for first, last in self.chain.knots:
            mark(self.spans[first].start, self.spans[last].stop, KNOT)
        for block in self.chain.shared:
            mark(self.spans[block].start, self.spans[block].stop, SHARED)
        return places
