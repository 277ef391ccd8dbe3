"""Control points: the places where a running frame may change between its traced and its untraced version."""

import enum
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from rabbet.llvm.instructions import Block, Instruction, Op

T = TypeVar("T")


class Mode(enum.Enum):
    """Where control points go. Each mode also has those of the modes before it."""

    MARKED = "marked"
    LOOPS = "loops"
    CALLS = "calls"


class Point(enum.Enum):
    """Why a control point is where it is."""

    ENTRY = "entry"
    MARKED = "marked"
    LOOP = "loop"
    CALL = "call"
    DISPATCH = "dispatch"


def back_edges(successors: Mapping[T, Sequence[T]]) -> Iterator[tuple[T, T]]:
    """The back edges of a depth-first search from the first block. Every cycle has one, even an irreducible one."""
    entry = next(iter(successors))
    seen, path = {entry}, {entry: iter(dict.fromkeys(successors[entry]))}
    while path:
        block = next(reversed(path))
        for following in path[block]:
            if following in path:
                yield block, following
            elif following not in seen:
                seen.add(following)
                path[following] = iter(dict.fromkeys(successors[following]))
                break
        else:
            del path[block]


def find_points(
    blocks: Sequence[Block], markers: Sequence[Instruction], mode: Mode, dispatching: Sequence[Block] = ()
) -> dict[Instruction, Point]:
    """The control points, each by the instruction that it precedes. Critical edges must have been split.

    A point in one of the `dispatching` blocks is free, and serves all the loops through it.
    """
    points: dict[Instruction, Point] = {}
    if mode is not Mode.MARKED:
        successors = {block: block.successors() for block in blocks}
        for block in dispatching:
            points[block.start] = Point.DISPATCH
            successors[blocks[0]], successors[block] = successors[blocks[0]] + successors[block], []
        for latch, head in back_edges(successors):
            # The edge of a computed goto cannot be split.
            is_alone = latch.terminator.opcode == Op.BRANCH and len(successors[latch]) == 1
            points[latch.terminator if is_alone else head.start] = Point.LOOP
    for block in blocks if mode is Mode.CALLS else ():
        # Only the start of a block is recorded, so its last call stands for all, and none matters ahead of a return.
        last = block.terminator if block.successors() else Instruction(0)
        while last and not last.is_real_call:
            last = last.preceding
        points |= dict.fromkeys(_behind(last) if last else (), Point.CALL)
    for marker in markers:
        points |= dict.fromkeys(_behind(marker)[:1], Point.MARKED)
    return points


def _behind(call: Instruction) -> list[Instruction]:
    """Where execution goes on after a call. Nothing may follow a `musttail` call, so there it is the call itself."""
    if call.opcode == Op.INVOKE:
        return [block.start for block in call.successors()]
    return [call if call.must_be_last else call.following]
