"""x86-64's stubs, and its counters on hand-made assembly text."""

import struct

import pytest
from filecheck import check

from rabbet import arch
from rabbet.arch.machine_blocks import CountedPart, ListedBlock, Listing, MappedBlock, Step

X86_64 = arch.of("x86_64")
PROFILING = X86_64.load_profiling()


def counted(*blocks):
    """Each block is its instructions and its successors. Returns the text and the steps."""
    lines, listed, mapped = [], [], []
    for number, (code, successors) in enumerate(blocks):
        listed.append(ListedBlock(number, f".LBB0_{number}" if number else ".Lfunc_begin0", len(lines)))
        mapped.append(MappedBlock(number, 0, 4, 0, (), dict.fromkeys(successors, 0.5)))
        lines += [f"{listed[-1].label}:", *(f"\t{each}" for each in code.split("; ")), f".LBB_END0_{number}:"]
    steps = PROFILING.add_counters(part := CountedPart(lines), Listing(listed, '"o",@llvm_bb_addr_map,f'), mapped)
    return "\n".join([*part.lines, *part.tables]), steps


def test_only_the_entry_a_conditional_jump_and_a_call_get_counters():
    text, steps = counted(("testl %edi, %edi; je .LBB0_2", [1, 2]), ("callq g@PLT", [2]), ("retq", []))
    assert steps == [
        [[Step.ENTRY, 3], [Step.START, 0], [Step.JUMP, 2, 1], [Step.JUMP, 1]],
        [[Step.CALL, "g"], [Step.COUNT, 2], [Step.JUMP, 2]],
        [],
    ]
    checks = """
        CHECK: incq .Lrabbet_counters+0(%rip)
        CHECK-NEXT: testl
        CHECK-NEXT: je
        CHECK-NEXT: incq .Lrabbet_counters+8(%rip)
        CHECK: callq g@PLT
        CHECK-NEXT: incq .Lrabbet_counters+16(%rip)
        CHECK-NOT: incq
    """
    check(text, checks)


def test_a_counter_keeps_live_flags_and_the_red_zone():
    text, _ = counted(("cmpl $1, %edi; je .LBB0_2", [1, 2]), ("setg %al", [2]), ("retq", []))
    checks = """
        CHECK: je
        CHECK-NEXT: leaq -128(%rsp), %rsp
        CHECK-NOT: incq
        CHECK: leaq 1(%rax), %rax
        CHECK: leaq 128(%rsp), %rsp
        CHECK: setg
    """
    check(text, checks)


@pytest.mark.parametrize(
    ("operand", "target", "moved"),
    [("(%rsp)", "retq", "136+0(%rsp)"), ("8(%rsp)", "retq", "136+8(%rsp)"), ("(%rsp)", "sete %al", "144+0(%rsp)")],
)
def test_an_indirect_jump_through_the_stack_allows_for_what_is_pushed(operand, target, moved):
    text, steps = counted((f"jmpq *{operand}", [1]), (target, []))
    assert [step[:2] for step in steps[0][2:]] == [[Step.INDIRECT_JUMP, 1]]
    assert f"movq {moved}, %rax" in text
    assert ("pushfq" in text) == ("popfq" in text) == (target != "retq")


def test_an_indirect_call_goes_through_the_runtime_but_one_through_the_got_is_direct():
    text, (steps,) = counted(("callq *%rbx; jmpq *g@GOTPCREL(%rip) # TAILCALL", []))
    assert ([step[0] for step in steps[2:]], steps[-1][1]) == ([Step.INDIRECT_CALL, Step.COUNT, Step.CALL], "g")
    check(text, "CHECK: pushq %rbx\nCHECK-NEXT: callq __rabbet_count_indirect\nCHECK: callq *%rbx")


def test_a_jump_to_an_unknown_label_leaves_the_function_alone():
    text, steps = counted(("jmp elsewhere", []))
    assert (steps, "rabbet" in text) == (None, False)


def test_short_jumps_and_direct_calls_are_recognized():
    assert [PROFILING.has_short_jump(text) for text in ("jrcxz ${1:l}", "jz ${1:l}")] == [True, False]
    image = b"\x90\xe8" + struct.pack("<i", -6) + b"\xff\xd0"
    assert [PROFILING.call_distance(image, end) for end in (6, 8)] == [-6, None]


def test_each_stub_calls_its_home():
    stubs = X86_64.load_stubs()
    block = stubs.block(3, b"data")
    assert len(block) == stubs.offset_of(3)
    for number in range(3):
        start = stubs.offset_of(number)
        jump, unaimed, call, distance = struct.unpack_from("<BiBi", block, start)
        assert (jump, unaimed, call, start + 10 + distance) == (0xE9, 0, 0xE8, 0)
        assert stubs.number_at(start + 10) == number
