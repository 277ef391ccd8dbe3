"""From counters and samples to counts, and the file that keeps them."""

import json
import struct
import zlib
from collections import Counter
from pathlib import Path

import pytest

import rabbet
from rabbet.arch.machine_blocks import MappedBlock, Step
from rabbet.layout.profile.counters import tally
from rabbet.layout.profile.counts import FunctionCounts, ProfiledBlock
from rabbet.layout.profile.inference import infer_flow

COUNTS = FunctionCounts(
    "f",
    "0",
    [ProfiledBlock(n, 4, 0) for n in (0, 1)],
    Counter({0: 4, 1: 2}),
    Counter({(0, 1): 2}),
    Counter({(1, "g"): 2}),
)


def test_blocks_edges_and_calls_follow_from_few_counters():
    steps = [
        [[Step.ENTRY, 0], [Step.START, 1], [Step.JUMP, 2, 2], [Step.JUMP, 1]],
        [[Step.CALL, "g"], [Step.COUNT, 3], [Step.JUMP, 2]],
        [[Step.INDIRECT_CALL, 4]],
    ]
    function = {"name": "f", "fingerprint": "", "blocks": [[n, 1, 0] for n in range(3)], "steps": steps}
    schema = zlib.compress(json.dumps({"counters": 5, "functions": [function]}).encode())
    schema = struct.pack("<Q", len(schema)) + schema + bytes(-len(schema) % 8)
    # Of 10 runs, 3 fall into block 1, where `g` returns twice. The call numbered 4 reaches `f` 9 times.
    (counts,) = tally(struct.pack("<2Q", len(schema), 5) + schema + struct.pack("<7Q", 0, 10, 3, 2, 0, 4 << 32, 9))
    assert counts.runs == {0: 10, 1: 3, 2: 9}
    assert counts.edges == {(0, 2): 7, (0, 1): 3, (1, 2): 2}
    assert counts.calls == {(1, "g"): 3, (2, "f"): 9}


def test_samples_outweigh_the_compilers_estimate():
    successors = [{1: 0.9, 2: 0.1}, {3: 1.0}, {3: 1.0}, {}]
    blocks = [MappedBlock(number, 0, 100, 0, (), each) for number, each in enumerate(successors)]
    runs, edges = infer_flow(blocks, {0: 100, 1: 5, 2: 95, 3: 100})
    assert edges[0, 2] > 10 * edges[0, 1] > 0
    assert edges[0, 1] + edges[0, 2] == pytest.approx(runs[0], rel=0.05)


@pytest.mark.parametrize("ir_counts", [b"", b"odd"])
def test_a_profile_survives_its_file(ir_counts):
    rabbet.Profile([COUNTS], ["samples"], ir_counts).save("p")
    loaded = rabbet.Profile.load("p")
    assert (list(loaded.functions.values()), loaded.sources, loaded.ir_counts) == ([COUNTS], ["samples"], ir_counts)
    Path("p").write_bytes(Path("p").read_bytes()[:-16])
    with pytest.raises(rabbet.RabbetError, match="truncated"):
        rabbet.Profile.load("p")


def test_a_small_weight_does_not_make_a_block_cold():
    profile = rabbet.Profile([COUNTS], [])
    assert rabbet.Profile.merge([profile, profile], [10, 0.001]).functions[COUNTS.key].runs == {0: 41, 1: 21}
