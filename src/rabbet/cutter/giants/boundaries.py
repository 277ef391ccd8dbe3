"""Choosing where the pieces begin, so that an edit moves no boundary but the nearest, and seldom that one.

Each place where a cut is allowed gets a rank, from a hash of the few dozen instructions before it. A stretch that is
too long is cut at its lowest rank, and so on. The hash takes in opcodes, constants and callees, but nothing that
counts from the start of the function, so a place keeps its rank when code is added elsewhere.

Generated code repeats itself, and equal hashes say nothing about where to cut. So a place whose hash is unique goes
before all others. Those are told apart by the variable that they assign, as far as that goes.
"""

import zlib
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from rabbet.cutter.giants.code import LIFETIME_END, LIFETIME_START, SHARED, SPINE, Code
from rabbet.cutter.giants.limits import GiantLimits
from rabbet.cutter.giants.variables import Variables
from rabbet.llvm.instructions import Op
from rabbet.llvm.listing import real_value
from rabbet.llvm.values import Global, Kind, Linkage, Value

_HASH_BITS = 60
_MASK = (1 << _HASH_BITS) - 1
_SCRAMBLE = 0x9E3779B97F4A7C15
# Each instruction pushes the earlier ones this far out of the hash.
_SHIFT = 2
_WEIGHTLESS = frozenset((Op.ALLOCA, Op.ELEMENT_POINTER, Op.PHI))


class Boundary(NamedTuple):
    """The start of a piece."""

    position: int
    label: str
    """It names the piece, and is unique."""


def count_operations(code: Code, variables: Variables) -> list[int]:
    """For each position, and for the end, the operations before it that can move."""
    weights = [
        web is None and opcode not in _WEIGHTLESS and place != SHARED
        for web, opcode, place in zip(variables.web_at, code.opcodes, code.places, strict=True)
    ]
    for position in code.calls_of(LIFETIME_START, LIFETIME_END):
        weights[position] = False
    return list(accumulate(weights, initial=0))


def choose_boundaries(
    code: Code, variables: Variables, operations: list[int], inseparable: Iterable[tuple[int, int]], limits: GiantLimits
) -> list[Boundary]:
    """No cut parts the first position of an `inseparable` pair from the second."""
    hashes = _hashes(code)
    allowed = bytearray(place == SPINE for place in code.places)
    reached = 0
    for first, last in sorted(inseparable):
        if last > (start := max(first, reached)):
            allowed[start + 1 : last + 1], reached = bytes(last - start), last
    for position in code.with_opcodes(Op.PHI, Op.LANDING_PAD):
        allowed[position] = False
    # One place for each operation will do. A statement ends with a store, so the next has least to hand over.
    opcodes, store = code.opcodes, Op.STORE
    places = [
        at
        for at in range(1, len(opcodes))
        if allowed[at] and opcodes[at] != store and (opcodes[at - 1] == store or operations[at] != operations[at - 1])
    ]
    repeats = Counter(map(hashes.__getitem__, places))
    # A new declaration changes these numbers, so they are only the second choice.
    numbers = {alloca: number for number, alloca in enumerate(variables.allocas, 1)}
    repeated = {at for at in places if repeats[hashes[at]] > 1}
    for at in repeated:
        if web := variables.web_at[at - 1]:
            hashes[at] = _scrambled(hashes[at] + _scrambled(numbers[web.slot.alloca] + (web.slot.offset << 24)))
    repeats = Counter(map(hashes.__getitem__, places))
    ranks = [
        ((repeats[hashes[at]] > 1) * 4 + (opcodes[at - 1] != store) * 2 + (at in repeated)) << _HASH_BITS | hashes[at]
        for at in places
    ]
    forced = [0, *code.restarts]
    starts = sorted([*forced, *cut_by_rank(places, ranks, operations, forced, limits)])
    taken, boundaries = Counter[int](), []
    for start in starts:
        label = hashes[start] >> _HASH_BITS - 32
        boundaries.append(Boundary(start, f"{label:08x}_{taken[label]}" if taken[label] else f"{label:08x}"))
        taken[label] += 1
    return boundaries


def cut_by_rank(
    places: Sequence[int], ranks: list[int], operations: Sequence[int], forced: Sequence[int], limits: GiantLimits
) -> list[int]:
    """Some of `places`, which ascend, such that the stretches between them and `forced` fit the limits if they can."""
    weights = [operations[place] for place in places]
    pending = [(operations[start], operations[stop]) for start, stop in pairwise([*forced, len(operations) - 1])]
    cuts = []
    while pending:
        start, stop = pending.pop()
        low, high = (
            bisect_left(weights, start + limits.smallest_piece),
            bisect_right(weights, stop - limits.smallest_piece),
        )
        if stop - start > limits.largest_piece and low < high:
            lowest = min(window := ranks[low:high])
            best = low + window.index(lowest)
            if window.count(lowest) > 1:
                # Take the first behind the roundest count of operations. A small edit seldom changes which that is.
                ties = (low + at for at, rank in enumerate(window) if rank == lowest)
                best = max(pairwise(ties), key=lambda pair: weights[pair[0]] ^ weights[pair[1]])[1]
            cuts.append(places[best])
            pending += [(start, weights[best]), (weights[best], stop)]
    return cuts


def _hashes(code: Code) -> list[int]:
    """For each position, a hash of what comes just before it."""
    tokens = {leaf: token for leaf, kind in code.leaves.items() if (token := _token(Value(leaf), kind))}
    spelled, state, hashes = tokens.keys(), 0, []
    for opcode, operands in zip(code.opcodes, code.operands, strict=True):
        hashes.append(state * _SCRAMBLE & _MASK)
        token = opcode if spelled.isdisjoint(operands) else opcode + sum(tokens.get(each, 0) for each in operands)
        state = (state << _SHIFT) + token * _SCRAMBLE & _MASK
    return hashes


def _scrambled(number: int) -> int:
    return number * _SCRAMBLE & _MASK


def _token(leaf: Value, kind: int) -> int:
    if kind == Kind.INTEGER:
        return leaf.integer + 1 << 8
    if kind == Kind.FLOAT:
        return zlib.crc32(real_value(leaf).hex().encode())
    if kind == Kind.EXPRESSION:
        return sum(_token(operand, operand.kind) for operand in leaf.operands())
    # The names of strings are numbered in the order of their use.
    is_named = kind in Kind.GLOBALS and Global(leaf).linkage != Linkage.PRIVATE
    return zlib.crc32(ascii(leaf.name).encode()) if is_named else 0
