"""From the counters that a program has written to the counts of its blocks, edges and calls."""

import array
import json
import struct
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rabbet.arch.machine_blocks import COUNTER_BYTES, Step, Steps
from rabbet.layout.profile.counts import FunctionCounts, ProfiledBlock
from rabbet.layout.profile.live import LiveProgram, Span


def tally(payload: bytes) -> list[FunctionCounts]:
    """Read a `counters` section, of version 1. Raises ValueError or struct.error if it is damaged."""
    schema_size, count = struct.unpack_from("<2Q", payload)
    numbers = array.array("Q", payload[16 + schema_size :])
    pairs = zip(numbers[count::2], numbers[count + 1 :: 2], strict=True)
    return _tally(payload[16 : 16 + schema_size], numbers[:count], pairs)


def tally_live(program: LiveProgram) -> list[FunctionCounts]:
    """Labels and cells hold distances from themselves, so that they need no dynamic relocation."""
    (counted, jumps), (schemas, labels, cells) = program.regions, program.pieces
    counters = array.array("Q", counted.content)

    def counter_at(address: int) -> int:
        return (address - counted.address) // COUNTER_BYTES

    # A cell says where one target of an indirect jump is counted, in a table that parallels its function.
    for table, target, function, counter in _followed(cells, fields=4):
        counters[counter_at(counter)] += struct.unpack_from(
            "<Q", jumps.content, table + target - function - jumps.address
        )[0]
    # A label gives an indirect call, or a function's entry, the number of a counter.
    numbers = {address: counter_at(counter) for address, counter in _followed(labels, fields=2)}
    calls = ((numbers.get(key >> 32), numbers.get(key & 0xFFFFFFFF), times) for key, times in program.pairs.items())
    pairs = ((site << 32 | target, times) for site, target, times in calls if site is not None and target is not None)
    return _tally(schemas.content, counters, pairs)


def _followed(table: Span, *, fields: int) -> Iterator[list[int]]:
    addresses = [table.address + 4 * at + distance for at, distance in enumerate(array.array("i", table.content))]
    return (addresses[start : start + fields] for start in range(0, len(addresses), fields))


def _tally(schemas: bytes, counters: Sequence[int], pairs: Iterable[tuple[int, int]]) -> list[FunctionCounts]:
    """A pair's key has the counters' numbers of an indirect call and of its target."""
    functions = list(_read_schemas(schemas))
    callees = {base + steps[0][0][1]: counts.name for counts, steps, base in functions if steps}
    indirect_calls: dict[int, list[tuple[str, int]]] = {}
    for key, times in pairs:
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
            elif kind == Step.RARE_JUMP:
                counts.edges[block.id, subject] += counters[base + behind[0]]
                arriving[subject] += counters[base + behind[0]]
                here = max(here - counters[base + behind[0]], 0)
            elif kind in (Step.JUMP, Step.CALL):
                staying = counters[base + behind[0]] if behind else 0
                leaving = max(here - staying, 0)  # Threads lose some counts.
                if kind == Step.JUMP:
                    counts.edges[block.id, subject] += leaving
                    arriving[subject] += leaving
                else:
                    counts.calls[block.id, subject] += leaving
                here = staying if behind else here
