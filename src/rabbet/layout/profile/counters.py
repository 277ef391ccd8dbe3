"""From the counters that a program has written to the counts of its blocks, edges and calls."""

import array
import json
import struct
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence

from rabbet.arch.machine_blocks import Step, Steps
from rabbet.layout.profile.counts import FunctionCounts, ProfiledBlock


def tally(payload: bytes) -> list[FunctionCounts]:
    """Read one `counters` section. Raises ValueError or struct.error if it is damaged."""
    schema_size, count = struct.unpack_from("<2Q", payload)
    numbers = array.array("Q", payload[16 + schema_size :])
    counters, pairs = numbers[:count], numbers[count:]
    functions = list(_read_schemas(payload[16 : 16 + schema_size]))
    callees = {base + steps[0][0][1]: counts.name for counts, steps, base in functions if steps}
    indirect_calls: dict[int, list[tuple[str, int]]] = {}
    for key, times in zip(pairs[::2], pairs[1::2], strict=True):
        if (callee := callees.get(key & 0xFFFFFFFF)) is not None:
            indirect_calls.setdefault(key >> 32, []).append((callee, times))
    for counts, steps, base in functions:
        _derive_counts(counts, steps, base, counters, indirect_calls)
    return [counts._replace(runs=+counts.runs, edges=+counts.edges, calls=+counts.calls) for counts, _, _ in functions]


def _read_schemas(schemas: bytes) -> Iterator[tuple[FunctionCounts, list[Steps], int]]:
    """Each function with no counts yet, its steps, and the index of its part's first counter."""
    position = base = 0
    while position < len(schemas):
        size = int.from_bytes(schemas[position : position + 8], "little")
        part = json.loads(zlib.decompress(schemas[position + 8 : position + 8 + size]))
        for found in part["functions"]:
            blocks = [ProfiledBlock(*block) for block in found["blocks"]]
            counts = FunctionCounts(found["name"], found["fingerprint"], blocks, Counter(), Counter(), Counter())
            yield counts, found["steps"] or [], base
        position, base = position + 8 + size + -size % 8, base + part["counters"]


def _derive_counts(
    counts: FunctionCounts,
    steps: list[Steps],
    base: int,
    counters: Sequence[int],
    indirect_calls: dict[int, list[tuple[str, int]]],
) -> None:
    """Follow the steps in the compiler's order, in which every edge into an uncounted block is already known."""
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
                for callee, times in indirect_calls.get(base + subject, ()):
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
