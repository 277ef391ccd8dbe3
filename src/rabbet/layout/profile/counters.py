"""From the counters that a program has written to the counts of its blocks, edges and calls."""

import array
import enum
import json
import struct
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rabbet.layout.profile.counts import Block, FunctionCounts


class Step(enum.IntEnum):
    """What happens to those that pass through a block, in order. A last number is a counter behind the step."""

    ENTRY = 0
    """The function's number in the table of indirect calls."""
    START = 1
    """A counter tells how many have entered."""
    COUNT = 2
    """A counter tells how many are here."""
    JUMP = 3
    CALL = 4
    INDIRECT_JUMP = 5
    """One target, and the counter of those that went there."""
    INDIRECT_CALL = 6
    """The call's number in that table."""


def tally(payload: bytes) -> list[FunctionCounts]:
    """For one program or library. Raises ValueError or struct.error for a damaged one."""
    schema_size, count = struct.unpack_from("<2Q", payload)
    numbers = array.array("Q", payload[16 + schema_size :])
    counters, pairs = numbers[:count], numbers[count:]
    functions = list(_functions(payload[16 : 16 + schema_size]))
    callees = {base + steps[0][0][1]: counts.name for counts, steps, base in functions if steps}
    reached: dict[int, list[tuple[str, int]]] = {}
    for key, times in zip(pairs[::2], pairs[1::2], strict=True):
        if (callee := callees.get(key & 0xFFFFFFFF)) is not None:
            reached.setdefault(key >> 32, []).append((callee, times))
    for counts, steps, base in functions:
        _sum_up(counts, steps, base, counters, reached)
    return [counts._replace(runs=+counts.runs, edges=+counts.edges, calls=+counts.calls) for counts, _, _ in functions]


def _functions(schemas: bytes) -> Iterator[tuple[FunctionCounts, list[list[Any]], int]]:
    position = base = 0
    while position < len(schemas):
        size = int.from_bytes(schemas[position : position + 8], "little")
        part = json.loads(zlib.decompress(schemas[position + 8 : position + 8 + size]))
        for found in part["functions"]:
            blocks = [Block(*block) for block in found["blocks"]]
            counts = FunctionCounts(found["name"], found["fingerprint"], blocks, Counter(), Counter(), Counter())
            yield counts, found["steps"] or [], base
        position, base = position + 8 + size + -size % 8, base + part["counters"]


def _sum_up(
    counts: FunctionCounts,
    steps: list[list[Any]],
    base: int,
    counters: Sequence[int],
    reached: dict[int, list[tuple[str, int]]],
) -> None:
    arriving = Counter[int]()
    for block, of_block in zip(counts.blocks, steps, strict=False):
        for _, target, counter in (step for step in of_block if step[0] == Step.INDIRECT_JUMP):
            counts.edges[block.id, target] += counters[base + counter]
            arriving[target] += counters[base + counter]
    for block, of_block in zip(counts.blocks, steps, strict=False):
        here = counts.runs[block.id] = arriving[block.id]
        for kind, subject, *behind in of_block:
            if kind == Step.START:
                here = counts.runs[block.id] = counters[base + subject]
            elif kind == Step.COUNT:
                here = counters[base + subject]
            elif kind == Step.INDIRECT_CALL:
                for callee, times in reached.get(base + subject, ()):
                    counts.calls[block.id, callee] += times
            elif kind in (Step.JUMP, Step.CALL):
                staying = counters[base + behind[0]] if behind else 0
                leaving = max(here - staying, 0)  # Threads lose some counts.
                if kind == Step.JUMP:
                    counts.edges[block.id, subject] += leaving
                    arriving[subject] += leaving
                else:
                    counts.calls[block.id, subject] += leaving
                here = staying if behind else here
