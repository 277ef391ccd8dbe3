"""The IR of quick code and of continuations."""

import pytest
from filecheck import check, parse

from rabbet.jit.worker.loop_plan import CannotTier
from rabbet.jit.worker.tiering import make_continuation, make_quick

NESTED = """
    target triple = "x86_64-pc-linux-gnu"
    declare void @use(i64, ptr)
    define i64 @f(i64 %count, i64 %unused) {
    entry:
      %room = alloca i64
      br label %outer
    outer:
      %i = phi i64 [0, %entry], [%j, %behind]
      %twice = add i64 %i, %i
      br label %inner
    inner:
      %j = phi i64 [%i, %outer], [%next, %inner]
      %next = add i64 %j, %twice
      call void @use(i64 %next, ptr %room)
      %more = icmp ult i64 %next, %count
      br i1 %more, label %inner, label %behind
    behind:
      %again = icmp eq i64 %j, 7
      br i1 %again, label %outer, label %done
    done:
      ret i64 %twice
    }
"""


def test_quick_code_saves_only_what_a_loop_can_need(context):
    make_quick(module := parse(context, NESTED))
    module.verify()
    checks = """
        CHECK: alloca [6 x i64]
        CHECK-NOT: store i64 %unused
        CHECK: store i64 %count
        CHECK: store i64 %twice
        CHECK-NOT: store i64 %next
        CHECK: ret i64 %twice
    """
    check(module, checks)


def test_a_value_that_an_outer_loop_defines_anew_gets_a_phi(context):
    make_continuation(module := parse(context, NESTED), 1)
    checks = """
        CHECK: define i64 @f(ptr
        CHECK-NOT: alloca
        CHECK: {{^}}inner:
        CHECK-NEXT: phi i64
        CHECK: %next = add i64 %{{.+}}, %{{[.0-9]+}}
    """
    check(module, checks)


@pytest.mark.parametrize(
    "instruction",
    [
        "%x = fadd contract double 1.0, poison",
        "%x = call double @llvm.minnum.f64(double 0.0, double -0.0)",
        "%x = call ptr @llvm.stacksave.p0()",
        "%x = call ptr @llvm.returnaddress(i32 0)",
        "%x = call i64 @f(i64 0, i64 0)",
    ],
)
def test_what_would_differ_has_no_quick_tier(context, instruction):
    with pytest.raises(CannotTier):
        make_quick(parse(context, NESTED.replace("call void @use(i64 %next, ptr %room)", instruction)))


@pytest.mark.parametrize(("use", "is_tiered"), [("", True), ("store ptr %label, ptr %out", False)])
def test_a_label_must_not_be_kept(context, use, is_tiered):
    text = f"""@table = private constant [2 x ptr] [ptr blockaddress(@f, %again), ptr blockaddress(@f, %done)]
        define void @f(ptr %out) {{
          br label %again
        again:
          %at = load volatile i64, ptr %out
          %entry = getelementptr ptr, ptr @table, i64 %at
          %label = load ptr, ptr %entry
          {use}
          br label %dispatch
        dispatch:
          indirectbr ptr %label, [label %again, label %done]
        done:
          ret void
        }}"""
    if is_tiered:
        make_continuation(module := parse(context, text), 1)
        check(module, "CHECK: select i1 {{.*}} blockaddress(@f, %again)")
    else:
        with pytest.raises(CannotTier):
            make_quick(parse(context, text))
