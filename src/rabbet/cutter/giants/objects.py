"""Placing the allocas that are not slots: arrays that are indexed, and whatever has its address taken.

One moves into a piece if it surely begins and ends there, so that thousands of temporaries share their stack as they
did before. Any other stays in the caller, lives as long as that does, and is passed to the pieces by its address.
"""

from itertools import accumulate
from typing import NamedTuple

from rabbet.cutter.giants.code import Code
from rabbet.cutter.giants.obstacles import KeptWhole
from rabbet.cutter.giants.traffic import Traffic
from rabbet.cutter.giants.variables import Variables, size_of_alloca
from rabbet.llvm.instructions import Op
from rabbet.llvm.rebuilding import parameter_has_attribute
from rabbet.llvm.values import Value

# The bytes of objects that may lose the chance to share their stack with another.
_MOST_STACK_LOST = 64 << 10
_BULK_ACCESSES = ("llvm.memcpy", "llvm.memmove", "llvm.memset")


class Objects(NamedTuple):
    """Where they go."""

    owners: dict[int, int]
    """The piece of each alloca that is used."""
    markers: list[int]
    """The positions of the lifetime markers that still hold."""
    unaliased: set[int]
    """The allocas and arguments that no piece can reach in any way but through its own parameter."""


def place_objects(code: Code, variables: Variables, traffic: Traffic) -> Objects:
    users: dict[int, set[int]] = {}
    for position, _, source, _ in traffic.imports:
        if source in variables.markers:
            users.setdefault(source, set()).add(traffic.piece_at[position])
    restricted = [
        each for at, each in enumerate(code.arguments) if parameter_has_attribute(code.function, at, "noalias")
    ]
    aliases: dict[int, list[int]] = {root: [root] for root in (*users, *restricted)}
    for value, substitute in traffic.substitutes.items():
        if substitute in aliases:
            aliases[substitute].append(value)
    unaliased = {root for root, pointers in aliases.items() if not _may_escape(code, traffic, pointers)}

    scopes = _Scopes(code, variables, traffic)
    owners, kept, unscoped = {}, [], []
    for alloca, pieces in users.items():
        markers = variables.markers[alloca]
        piece, *others = pieces.union(traffic.piece_at[marker] for marker in markers)
        is_private = alloca in unaliased and not code.chain.restarts
        if not others and (piece == traffic.caller or is_private or scopes.ends_within(markers, piece)):
            owners[alloca] = piece
            kept += markers
        else:
            owners[alloca] = traffic.caller
            if markers:
                unscoped.append((markers, size_of_alloca(code, alloca)))
    if _stack_lost(unscoped) > _MOST_STACK_LOST:
        raise KeptWhole("its variables would need much more stack")
    return Objects(owners, kept, unaliased)


def _stack_lost(objects: list[tuple[list[int], int]]) -> int:
    """How much more they take side by side than they did at their peak. Each is given as its markers and its size."""
    changes = []
    for markers, size in objects:
        changes += [(markers[0], size), (markers[-1] + 1, -size)]
    return sum(size for _, size in objects) - max(accumulate(size for _, size in sorted(changes)), default=0)


def _may_escape(code: Code, traffic: Traffic, pointers: list[int]) -> bool:
    """Whether anything but loads and stores use them, or one is passed on to another piece."""
    pending = list(pointers)
    while pending:
        pointer = pending.pop()
        if code.positions.get(pointer) in traffic.cargoes:
            return True
        for user in Value(pointer).users():
            if not traffic.is_needed[position := code.positions[user]] and code.opcodes[position] != Op.ELEMENT_POINTER:
                continue
            opcode, operands = code.opcodes[position], code.operands[position]
            is_access = opcode in (Op.LOAD, Op.COMPARE) or (opcode == Op.STORE and operands[0] != pointer)
            if opcode == Op.ELEMENT_POINTER:
                pending.append(user)
            elif not is_access and not code.callees.get(operands[-1], "").startswith(_BULK_ACCESSES):
                return True
    return False


class _Scopes:
    """Follows lifetimes through the flow graph."""

    def __init__(self, code: Code, variables: Variables, traffic: Traffic) -> None:
        self._code, self._starts, self._piece_at = code, variables.starts, traffic.piece_at

    def ends_within(self, markers: list[int], piece: int) -> bool:
        """Whether every way from a start meets an end before it leaves the piece."""
        code = self._code
        ends = [marker for marker in markers if marker not in self._starts]
        pending = [marker for marker in markers if marker in self._starts]
        seen, has_start = set(pending), bool(pending)
        while pending:
            block = code.block_at(position := pending.pop())
            stop = code.spans[block].stop
            if any(position <= end < stop for end in ends):
                continue
            if self._piece_at[stop - 1] != piece or not code.chain.restarts.isdisjoint(code.graph.successors[block]):
                return False
            for start in {code.spans[target].start for target in code.graph.successors[block]} - seen:
                if self._piece_at[start] != piece:
                    return False
                seen.add(start)
                pending.append(start)
        return has_start
