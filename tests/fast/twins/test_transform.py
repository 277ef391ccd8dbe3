"""The steps of twinning and cloning."""

import pytest
from filecheck import assemble, check, parse

from rabbet import RabbetError, RabbetWarning
from rabbet.llvm.context import Context
from rabbet.llvm.instructions import blocks_of
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.rebuilding import Rebuilder
from rabbet.twins.marks.calls import MARKER
from rabbet.twins.table import Table
from rabbet.twins.transform.block_table import describe_functions
from rabbet.twins.transform.clones import clone_functions
from rabbet.twins.transform.control_points import Mode, Point, back_edges, find_points
from rabbet.twins.transform.pipeline import twin_prepared
from rabbet.twins.transform.preparation import TwinOptions, prepare, prepare_module
from rabbet.twins.transform.tail_calls import return_after_tail_calls

LOOP = """
    declare void @work()
    define void @f(i32 %n) {
    entry:
      br label %loop
    loop:
      %i = phi i32 [0, %entry], [%next, %latch]
      call void @work()
      %more = icmp ult i32 %i, %n
      br i1 %more, label %latch, label %done
    latch:
      %next = add i32 %i, 1
      br label %loop
    done:
      ret void
    }
"""


def twinned(text, *, stackmaps=False, triple="x86_64-pc-linux-gnu"):
    bitcode = assemble(f'target triple = "{triple}"\n{text}')
    options = TwinOptions(Mode.LOOPS, MARKER, stackmaps)
    with Context() as context, Rebuilder(context.read_bitcode(bitcode)) as builder:
        return twin_prepared(builder, prepare_module(builder, options), options, "prefix.", as_text=False)


def test_a_cycle_with_two_entries_has_a_back_edge():
    assert list(back_edges({"entry": ["a", "b"], "a": ["b"], "b": ["a", "end"], "end": []})) == [("b", "a")]


@pytest.mark.parametrize(
    "mode, expected",
    [(Mode.MARKED, {}), (Mode.LOOPS, {"latch": Point.LOOP}), (Mode.CALLS, {"latch": Point.LOOP, "loop": Point.CALL})],
)
def test_each_modes_control_points(context, mode, expected):
    (function,) = parse(context, LOOP).defined_functions()
    points = find_points(blocks_of(function), [], mode)
    assert {anchor.block.name: point for anchor, point in points.items()} == expected


def test_the_table_has_each_blocks_ir_and_latches(context):
    module = parse(context, LOOP)
    (blocks,) = describe_functions(module, dict.fromkeys(module.defined_functions(), 0))
    assert [(b.name, b.latches) for b in blocks] == [("entry", ()), ("loop", (2,)), ("latch", ()), ("done", ())]
    assert blocks[3].ir == "  ret void"


def test_a_function_is_skipped_or_loses_its_purity(context):
    text = """
        ; CHECK-NOT: memory(none)
        define void @bare() naked { unreachable }
        define void @pure() memory(none) { ret void }
    """
    with Builder(module := parse(context, text)) as builder, pytest.warns(RabbetWarning, match="'bare' is not traced"):
        indices, skipped = prepare(builder)
    assert ([function.name for function in indices], list(skipped)) == (["pure"], ["bare"])
    check(module, text)


def test_a_tail_call_gets_its_own_return(context):
    text = """
        ; CHECK: %r = tail call
        ; CHECK-NEXT: ret i32 %r
        ; CHECK: end:
        ; CHECK-NEXT: %result = phi i32 [ 0, %entry ]{{$}}
        define i32 @f(i1 %c) {
        entry:
          br i1 %c, label %again, label %end
        again:
          %r = tail call i32 @f(i1 false)
          br label %end
        end:
          %result = phi i32 [0, %entry], [%r, %again]
          ret i32 %result
        }
    """
    with Builder(module := parse(context, text)) as builder:
        return_after_tail_calls(*module.defined_functions(), builder)
    check(module, text)


def test_a_function_without_control_points_jumps_to_a_traced_copy(libllvm):
    text = """
        ; CHECK-LABEL: define i32 @f(
        ; CHECK: load volatile i32, ptr @__rabbet_trace_wanted
        ; CHECK-NOT: @__rabbet_trace_block
        ; CHECK: tail call i32 @f.traced(i32 %x)
        ; CHECK: define internal i32 @f.traced(
        ; CHECK-NEXT: @__rabbet_trace_block(i32 0, i32 0,
        define i32 @f(i32 %x) { ret i32 %x }
    """
    check(twinned(text)[0], text)


def test_a_function_with_a_loop_gets_a_second_body(libllvm):
    checks = """
        ; CHECK-LABEL: define void @f(
        ; CHECK-NOT: {{alloca|@__rabbet_trace_block}}
        ; CHECK: {{^}}loop:
        ; CHECK-NOT: @__rabbet_trace_block
        ; CHECK: call void @work()
        ; CHECK: {{^}}loop.traced:
        ; CHECK: @__rabbet_trace_block(i32 0, i32 1,
        ; CHECK: call void @work()
    """
    check(twinned(LOOP)[0], checks)


def test_a_traced_goto_loads_from_a_table_of_traced_labels(libllvm):
    text = """
        ; CHECK: @labels.traced = {{.*}}blockaddress(@f, %next.traced)
        ; CHECK: getelementptr ptr, ptr @labels.traced
        @labels = internal constant [1 x ptr] [ptr blockaddress(@f, %next)]
        define void @f(i64 %i) {
          %slot = getelementptr ptr, ptr @labels, i64 %i
          %target = load ptr, ptr %slot
          indirectbr ptr %target, [label %next]
        next:
          ret void
        }
    """
    check(twinned(text)[0], text)


def test_each_version_has_a_patchpoint_with_the_live_values(libllvm):
    checks = """
        ; CHECK: patchpoint.void(i64 4, i32 15, ptr null, i32 0, i32 %n, i32 %next
        ; CHECK: @llvm.experimental.stackmap(i64 10,
        ; CHECK: patchpoint.void(i64 5, i32 15,
    """
    module, table = twinned(LOOP, stackmaps=True)
    check(module, checks)
    assert Table.unpack(table).sites[0] == (4, "loop", True, False, 0, 2, ["%n", "%next"])


@pytest.mark.parametrize("triple", ["riscv64-unknown-linux-gnu", "x86_64-apple-darwin"])
def test_another_target_is_refused_by_name(libllvm, triple):
    with pytest.raises(RabbetError, match=f"it is for {triple}, and twins are only for .*x86-64"):
        twinned("", triple=triple)


def test_clones_call_clones_unless_the_address_is_taken(context):
    text = """
        ; CHECK-NOT: @c_taken
        ; CHECK: define void @c_caller()
        ; CHECK-NEXT: call void @c_callee()
        ; CHECK-NEXT: call void @taken()
        ; CHECK-NOT: @c_taken
        @pointer = global ptr @taken
        define void @taken() { ret void }
        define void @callee() { ret void }
        define void @caller() {
          call void @callee()
          call void @taken()
          ret void
        }
    """
    clone_functions(module := parse(context, text), "c_", set())
    check(module, text)


def test_an_invokes_result_survives_a_phi_of_one_value():
    text = """
        ; CHECK-NOT: undef
        declare i32 @work()
        declare i32 @personality(...)
        define i32 @f() personality ptr @personality {
        entry:
          br label %loop
        loop:
          %result = invoke i32 @work() to label %done unwind label %pad
        done:
          %only = phi i32 [%result, %loop]
          ret i32 %only
        pad:
          %caught = landingpad {ptr, i32} catch ptr null
          br label %loop
        }
    """
    check(twinned(text)[0], text)
