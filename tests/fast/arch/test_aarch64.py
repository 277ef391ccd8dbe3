"""AArch64's stubs, and its counters on hand-made assembly text."""

import struct

import pytest
from filecheck import check

from rabbet import arch
from rabbet.arch.machine_blocks import CountedPart, ListedBlock, Listing, MappedBlock, Step

AARCH64 = arch.of("aarch64")
PROFILING = AARCH64.load_profiling()


def counted(*blocks):
    """Each block is its instructions and its successors. Returns the text and the steps."""
    lines, listed, mapped = [], [], []
    for number, (code, successors) in enumerate(blocks):
        listed.append(ListedBlock(number, f".LBB0_{number}" if number else ".Lfunc_begin0", len(lines)))
        mapped.append(MappedBlock(number, 0, 4, 0, (), dict.fromkeys(successors, 0.5)))
        instructions = ("\t" + each.replace(" ", "\t", 1) for each in code.split("; "))
        lines += [f"{listed[-1].label}:", *instructions, f".LBB_END0_{number}:"]
    steps = PROFILING.add_counters(part := CountedPart(lines), Listing(listed, '"o",@llvm_bb_addr_map,f'), mapped)
    return "\n".join([*part.lines, *part.tables]), steps


def test_a_counter_follows_the_landing_pad_and_gives_its_registers_back():
    text, steps = counted(("bti c; cbz w0, .LBB0_2", [1, 2]), ("bl g", [2]), ("ret", []))
    assert steps[0][1:] == [[Step.START, 0], [Step.JUMP, 2, 1], [Step.JUMP, 1]]
    checks = """
        CHECK: bti
        CHECK-NEXT: stp x16, x17, [sp, #-16]!
        CHECK: add x17, x17, #1
        CHECK: ldp x16, x17, [sp], #16
    """
    check(text, checks)


@pytest.mark.parametrize("instruction", ["ldaxr w8, [x0]", "blraa x8, x9"])
def test_exclusive_loads_and_signed_calls_leave_the_function_alone(instruction):
    text, steps = counted((f"{instruction}; ret", []))
    assert (steps, "rabbet" in text) == (None, False)


def test_a_jump_through_a_register_borrows_two_others():
    text, _ = counted(("br x16", [1]), ("ret", []))
    check(text, "CHECK: stp x15, x17\nCHECK-NOT: x16, x{{..}}, x\nCHECK: ldp x15, x17, [sp], #16\nCHECK-NEXT: br x16")


def test_direct_calls_are_recognized():
    image = struct.pack("<3I", 0x94000002, 0x97FFFFFF, 0xD63F0100)  # bl .+8; bl .-4; blr x8
    assert [PROFILING.call_distance(image, end) for end in (4, 8, 12)] == [4, -8, None]


def test_each_stub_jumps_to_its_home():
    stubs = AARCH64.load_stubs()
    block = stubs.block(3, b"data")
    for number in range(3):
        start = stubs.offset_of(number)
        nop, _, branch, home = struct.unpack_from("<3Ii", block, start)
        distance = 4 * (branch % (1 << 26) - (1 << 26))
        assert (nop, branch >> 26, start + 8 + distance, start + home) == (0xD503201F, 0b101, 0, 0)
        assert (start % 16, stubs.number_at(start)) == (0, number)
