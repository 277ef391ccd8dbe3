"""Inferring a function's flow from plain samples. Plain data.

A sample says that a block ran, but small blocks get few by chance, and edges get none. So we look for the flow that
enters each block as often as it leaves, and comes closest to the samples, with each block trusted as far as it is
large. Edges start from the compiler's guesses, and are scaled in turns towards the blocks at their two ends.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from rabbet.arch.machine_blocks import MappedBlock

_ROUNDS = 120
# The samples of a block of this size weigh as much as the flow into it, or the flow out of it.
_TRUSTED_BYTES = 48
_COUNTS_PER_SAMPLE = 1000
_TINY = 1e-12


def infer_flow(
    blocks: Sequence[MappedBlock], samples: Mapping[int, int]
) -> tuple[Counter[int], Counter[tuple[int, int]]]:
    """How often each block and each edge has run, in proportion."""
    seen = {block.id: samples.get(block.id, 0) / max(block.size, 1) for block in blocks}
    trust = {block.id: block.size / _TRUSTED_BYTES for block in blocks}
    average = sum(samples.values()) / max(sum(block.size for block in blocks), 1)
    flows = {(b.id, to): average * (probability + 0.05) for b in blocks for to, probability in b.successors.items()}
    runs = dict(seen)
    for _ in range(_ROUNDS if flows else 0):
        leaving, arriving = dict.fromkeys(seen, 0.0), dict.fromkeys(seen, 0.0)
        for (source, target), flow in flows.items():
            leaving[source] += flow
            arriving[target] += flow
        for block, observed in seen.items():
            sides = bool(leaving[block]) + bool(arriving[block])
            runs[block] = (trust[block] * observed + leaving[block] + arriving[block]) / (trust[block] + sides or 1)
        for (source, target), flow in flows.items():
            scale = runs[source] / leaving[source] * runs[target] / arriving[target]
            flows[source, target] = max(flow * math.sqrt(scale), _TINY)
    counted = Counter({b: max(round(n * _COUNTS_PER_SAMPLE), 1 if b in samples else 0) for b, n in runs.items()})
    edges = +Counter({edge: round(flow * _COUNTS_PER_SAMPLE) for edge, flow in flows.items()})
    return +counted, edges
