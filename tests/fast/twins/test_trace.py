"""Reading a trace, from bytes that are written here as docs/twins.md describes."""

import struct

from rabbet import Trace
from rabbet.twins.table import Block, Table

PAGE, FIRST_RECORD = 4096, 2
ENTRY = Block("f", "entry", 0, 0, "", 0, "br label %loop", ())
LOOP = Block("f", "loop", 0, 1, "a.c", 3, "br i1 %c, label %latch, label %loop", (1, 2))
LATCH = Block("f", "latch", 0, 2, "a.c", 4, "br label %loop", ())
TABLE = Table("loops", [[ENTRY, LOOP, LATCH]], {"g": "it is naked"}, [])


def file_of(*blocks):
    records = b"".join(struct.pack("<I", FIRST_RECORD + block.block_index) for block in blocks)
    chunks = [(1, FIRST_RECORD, TABLE.pack()), (2, 0, records)]
    pages = [struct.pack("<16sQI", b"RABBET TRACE 1\n", 3 * PAGE, 1)]
    pages += [struct.pack("<IIQ", kind, subject, len(payload)) + payload for kind, subject, payload in chunks]
    return memoryview(b"".join(page.ljust(PAGE, b"\0") for page in pages))


def test_a_table_survives_packing():
    assert Table.unpack(TABLE.pack()) == TABLE


def test_the_hottest_loop_and_its_commonest_iteration():
    trace = Trace("t", file_of(ENTRY, LOOP, LOOP, LATCH, LOOP, LATCH, LOOP))
    assert (trace.is_complete, len(trace), trace.hottest_loops()) == (True, 7, [(LOOP, 4)])
    assert trace.iteration(LOOP) == [LOOP, LATCH]


def test_a_cut_file_is_read_up_to_the_cut():
    trace = Trace("t", file_of(ENTRY, LOOP, LATCH)[: 2 * PAGE + 16 + 9])
    assert (trace.is_complete, list(trace)) == (False, [ENTRY, LOOP])
