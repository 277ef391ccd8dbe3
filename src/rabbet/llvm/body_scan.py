"""What function bodies that have been read do with the module's symbols.

Every build asks this of every block and every use, so the loops are left to `map` wherever they can be.
"""

from collections.abc import Iterable
from itertools import compress, repeat
from typing import NamedTuple

from rabbet.llvm.enums import FUNCTION_INDEX, LLVMOpcode
from rabbet.llvm.library import lib, linked_list
from rabbet.llvm.values import Function, Global, Kind, attribute_kind, holder_of_each_use

_CALLS = frozenset((LLVMOpcode.CALL, LLVMOpcode.INVOKE))


class Uses(NamedTuple):
    """Who uses a symbol. Each list has a holder for each use."""

    holders: list[int]
    in_loops: list[int]
    forcing: list[int]
    """By a call that is marked `alwaysinline`, as `flatten` does."""


class BodyScan:
    """The control flow of some functions, which must be all that have been materialized, or more."""

    def __init__(self, functions: Iterable[Function]) -> None:
        self.choices: dict[int, int] = {}
        """For each function, the number of its branches' extra successors."""
        self._in_loops: set[int] = set()
        self._always_inline = attribute_kind("alwaysinline")
        for function in functions:
            self._scan(function)

    def uses_of(self, symbol: Global, *, is_function: bool) -> Uses:
        users = list(map(lib.LLVMGetUser, linked_list(lib.LLVMGetFirstUse(symbol), lib.LLVMGetNextUse)))
        opcodes = list(map(lib.LLVMGetInstructionOpcode, users))
        instructions = users if all(opcodes) else list(compress(users, opcodes))
        blocks = list(map(lib.LLVMGetInstructionParent, instructions))
        holders = list(map(lib.LLVMGetBasicBlockParent, blocks))
        in_loops, forcing = [], []
        if is_function:
            in_loops = list(compress(holders, map(self._in_loops.__contains__, blocks)))
            calls = list(compress(users, map(_CALLS.__contains__, opcodes)))
            marks = map(lib.LLVMGetCallSiteEnumAttribute, calls, repeat(FUNCTION_INDEX), repeat(self._always_inline))
            forcing = [lib.LLVMGetBasicBlockParent(lib.LLVMGetInstructionParent(c)) for c in compress(calls, marks)]
        if instructions is not users:
            constants = [user for user, opcode in zip(users, opcodes, strict=True) if not opcode]
            direct = [user for user in constants if lib.LLVMGetValueKind(user) in Kind.GLOBALS]
            holders += [*direct, *holder_of_each_use(set(constants).difference(direct))]
        return Uses(holders, in_loops, forcing)

    def _scan(self, function: Function) -> None:
        """A loop is the blocks between the ends of a backward branch, since front ends lay it out in one piece."""
        blocks = linked_list(lib.LLVMGetFirstBasicBlock(function), lib.LLVMGetNextBasicBlock)
        self.choices[function] = 0
        # The entry is never a successor. A block of invalid IR may have no terminator.
        if len(blocks) == 1 or not all(terminators := list(map(lib.LLVMGetBasicBlockTerminator, blocks))):
            return
        successor, positions, loop_ends = lib.LLVMGetSuccessor, dict[int, int](), dict[int, int]()
        counts = map(lib.LLVMGetNumSuccessors, terminators)
        for position, (block, terminator, count) in enumerate(zip(blocks, terminators, counts, strict=True)):
            positions[block] = position
            if count == 1:
                if (target := successor(terminator, 0)) in positions:
                    loop_ends[positions[target]] = position
            elif count:
                if lib.LLVMGetInstructionOpcode(terminator) != LLVMOpcode.INVOKE:
                    self.choices[function] += count - 1
                for index in range(count):
                    if (target := successor(terminator, index)) in positions:
                        loop_ends[positions[target]] = position
        for start, end in loop_ends.items():
            self._in_loops.update(blocks[start : end + 1])


def readers_of(variable: Global) -> list[int]:
    """For each plain load straight from this variable, the function that it is in."""
    loads = (user for user in variable.users() if lib.LLVMIsALoadInst(user))
    return [load.function for load in loads if not lib.LLVMGetVolatile(load) and not lib.LLVMGetOrdering(load)]
