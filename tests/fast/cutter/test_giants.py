"""Dividing a giant function's IR, and what keeps one whole."""

import pytest
from filecheck import assemble, check

from rabbet.cutter.giants.division import divide_module
from rabbet.cutter.giants.limits import DEFAULT_LIMITS, GiantLimits
from rabbet.cutter.giants.outcome import Divided
from rabbet.llvm.hacks.bitstream import large_bodies

LIMITS = GiantLimits(giant=320, smallest_piece=200, largest_piece=300)
pytestmark = pytest.mark.usefixtures("libllvm")


def module(first="", last="", *, flags="", attributes="", parameters="", others="", steps=480):
    """A chain of multiplications, of which `LIMITS` make two pieces."""
    chain = "\n".join(f"%v{n + 1} = fmul {flags} double %v{n}, {n}.5" for n in range(steps))
    return assemble(f"""
        target triple = "x86_64-unknown-linux-gnu"
        declare void @use(...)
        {others}
        define double @f(double %v0 {parameters}) {attributes} {{
          {first}
          {chain}
          {last}
          ret double %v{steps}
        }}""")


def divided(bitcode):
    return Divided.unpack(divide_module(bitcode, LIMITS, will_optimize=True))


def test_values_pass_through_a_frame():
    checks = """
        CHECK: define double @f(double %0)
        CHECK: alloca [8 x i8]
        CHECK: [[FRAME:%.*]] = getelementptr
        CHECK: call i32 @f.piece.h00000000(double %0, ptr [[FRAME]])
        CHECK: call i32 @f.piece.h{{.*}}(ptr [[FRAME]],
        CHECK: define internal i32 @f.piece.h00000000(double %0, ptr noalias %1)
        CHECK: [[CELL:%.*]] = getelementptr i8, ptr %1, i64 0
        CHECK: store volatile double {{.*}}, ptr [[CELL]]
        CHECK: define internal i32 @f.piece.h{{.*}}(ptr noalias %0,
        CHECK: [[CELL:%.*]] = getelementptr i8, ptr %0, i64 0
        CHECK: load double, ptr [[CELL]]"""
    check(divided(module()).bitcode, checks)


def test_an_object_moves_only_if_its_life_lies_in_one_piece():
    first = """%long = alloca [3 x i32]
        %short = alloca [5 x i32]
        call void @llvm.lifetime.start(ptr %short)
        call void (...) @use(ptr %short, ptr %long)
        call void @llvm.lifetime.end(ptr %short)"""
    checks = """
        CHECK: define double @f(
        CHECK-NOT: [5 x i32]
        CHECK: alloca [3 x i32]
        CHECK-NOT: [5 x i32]
        CHECK: define internal i32 @f.piece.h00000000(
        CHECK: alloca [5 x i32]
        CHECK: @llvm.lifetime.end"""
    check(divided(module(first)).bitcode, checks)


ASKS = "define void @asks() alwaysinline {\n call ptr @llvm.returnaddress(i32 0)\n ret void }"
OBSTACLES = {
    "fast-math": {"flags": "reassoc"},
    "free contraction": {"flags": "contract"},
    "'setjmp'": {"others": "declare i32 @setjmp(ptr) returns_twice", "first": "call i32 @setjmp(ptr null)"},
    "'llvm.va_start": {"parameters": ", ...", "first": "%list = alloca [24 x i8]\ncall void @llvm.va_start(ptr %list)"},
    "on the stack as it runs": {"parameters": ", i64 %n", "last": "alloca i8, i64 %n"},
    "'llvm.returnaddress": {"last": "call ptr @llvm.returnaddress(i32 0)"},
    "inlines 'asks'": {"others": ASKS, "last": "call void @asks()"},
    "inline assembly": {"last": 'call void asm "nop", ""()'},
    "calls itself": {"last": "call double @f(double 1.0)"},
    "an attribute": {"attributes": "strictfp"},
    "a section": {"attributes": 'section "mine"'},
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_what_a_division_could_change_stays_whole(reason):
    outcome = divided(module(**OBSTACLES[reason]))
    assert reason in outcome.kept_whole["f"]
    assert (outcome.pieces, outcome.bitcode) == ({}, b"")


def test_ordinary_bodies_are_not_even_read():
    assert large_bodies(module(steps=2000), DEFAULT_LIMITS.is_worth_reading) == []
    assert len(large_bodies(module(steps=9000), DEFAULT_LIMITS.is_worth_reading)) == 1
