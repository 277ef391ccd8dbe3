from hypothesis import given, settings
from hypothesis import strategies as st
from support import llvm

from rabbet.llvm.hacks import bitstream


def function(number, blocks, texts):
    escaped = ("".join(f"\\{byte:02X}" for byte in text.encode()) for text in texts)
    calls = "".join(f'  call void asm sideeffect "{text}", "i,~{{memory}}"(i32 {number})\n' for text in escaped)
    branches = "".join(f"  br label %b{block}\nb{block}:\n" for block in range(blocks - 1))
    return f"define void @f{number}() {{\n{calls}{branches}  ret void\n}}\n"


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(1, 1100), st.sets(st.text(min_size=1, max_size=60), max_size=3)), max_size=5))
def test_skimming_finds_every_block_and_every_assembly(functions):
    text = "".join(function(number, *shape) for number, shape in enumerate(functions))
    bodies = bitstream.skim_bodies(llvm("llvm-as", stdin=text.encode()), len(functions))
    assert [(body.blocks, set(body.assembly)) for body in bodies] == functions


def test_an_unexpected_count_is_not_guessed_at():
    assert bitstream.skim_bodies(llvm("llvm-as", stdin=function(0, 1, []).encode()), 2) is None


def test_the_producer_is_read_through_a_wrapper(toolchain):
    wrapped = llvm("llvm-as", stdin=b'target triple = "arm64-apple-macosx"')
    assert wrapped.startswith(bitstream.WRAPPER_MAGIC)
    assert bitstream.producer_major(wrapped) == toolchain.major
    assert bitstream.producer_major(wrapped[:30]) is None
