"""Which accesses get a prefetch, and reading callgrind's misses."""

import pytest
from filecheck import check, parse

import rabbet
from rabbet.layout.prefetch.inserting import add_code_prefetches, add_prefetches
from rabbet.layout.profile.callgrind_records import read_simulation
from rabbet.llvm.instructions import Op, blocks_of, with_opcodes

LOOP = """
    declare i64 @opaque(i64)
    define void @f(ptr %a, ptr %b, i64 %n) {{
    entry:
      br label %loop
    loop:
      %i = phi i64 [0, %entry], [%next, %loop]
      %p = phi ptr [%a, %entry], [%stepped, %loop]
      %list = phi ptr [%a, %entry], [%missed, %loop]
      %at = getelementptr i64, ptr %b, i64 %i
      {}
      %missed = load ptr, ptr %address
      %next = add nuw i64 %i, 1
      %stepped = getelementptr i8, ptr %p, i64 %n
      %done = icmp eq i64 %next, %n
      br i1 %done, label %exit, label %loop, !prof !0
    exit:
      ret void
    }}
    !0 = !{{!"branch_weights", i32 1, i32 {turns}}}
"""
INDEXED = "%address = getelementptr i64, ptr %a, i64 %k"


def prefetched(context, body, may_read_ahead=True, turns=8):
    module = parse(context, LOOP.format(body, turns=turns))
    loads = with_opcodes(blocks_of(module.defined_functions()[0]), [Op.LOAD])
    served = add_prefetches(loads[-1:], module, may_read_ahead=may_read_ahead)
    module.verify()
    return module if served else None


def test_an_index_is_read_ahead_only_within_its_page_and_before_that_can_be_unmapped(context):
    checks = """
        CHECK: [[I:%.+]] = add nuw i64 %i, 64
        CHECK: [[AT:%.+]] = getelementptr i64, ptr %b, i64 [[I]]
        CHECK: [[FROZEN:%.+]] = freeze ptr [[AT]]
        CHECK: [[KNOWN:%.+]] = ptrtoint ptr %at
        CHECK: [[WANTED:%.+]] = ptrtoint ptr [[FROZEN]]
        CHECK: [[PAGE:%.+]] = and i64 [[KNOWN]], -4096
        CHECK: [[OFFSET:%.+]] = and i64 [[WANTED]], 4088
        CHECK: [[JOINED:%.+]] = or i64 [[PAGE]], [[OFFSET]]
        CHECK: [[SAFE:%.+]] = inttoptr i64 [[JOINED]]
        CHECK: load volatile i64, ptr [[SAFE]], align 1
        CHECK: call i64 @opaque
        CHECK: call void @llvm.prefetch
        CHECK-NEXT: %missed = load
    """
    check(prefetched(context, body := f"%k = load i64, ptr %at\ncall i64 @opaque(i64 0)\n{INDEXED}"), checks)
    assert not prefetched(context, body, may_read_ahead=False)


def test_a_cycle_with_two_entries_has_no_first_access(context):
    text = """
        define void @f(ptr %a, ptr %b, i1 %c) {
        entry:
          br label %outer
        outer:
          %i = phi i64 [0, %entry], [%next, %again]
          %next = add i64 %i, 1
          br i1 %c, label %first, label %other
        first:
          %at = getelementptr i64, ptr %b, i64 %i
          %k = load i64, ptr %at
          br label %again
        again:
          %h = phi i64 [%k, %first], [7, %other]
          %address = getelementptr i64, ptr %a, i64 %h
          %missed = load i1, ptr %address
          br i1 %missed, label %outer, label %other
        other:
          br label %again
        }
    """
    for spelled in (text, text.replace("label %first, label %other", "label %other, label %first")):
        module = parse(context, spelled)
        loads = with_opcodes(blocks_of(module.defined_functions()[0]), [Op.LOAD])
        assert not add_prefetches(loads[-1:], module, may_read_ahead=True)


def test_a_short_loop_that_runs_long_is_left_to_the_processor(context):
    body = f"%k = load i64, ptr %at\n{INDEXED}"
    assert not prefetched(context, body, turns=1000)
    assert prefetched(context, body + "\ncall i64 @opaque(i64 0)" * 8, turns=1000)


def test_a_callees_code_is_fetched_some_calls_ahead(context):
    text = """
        ; CHECK: %first =
        ; CHECK-NEXT: @llvm.prefetch.p0(ptr @far, i32 0, i32 2, i32 1)
        ; CHECK-NEXT: @llvm.prefetch.p0(ptr getelementptr (i8, ptr @far, i64 64),
        ; CHECK-NEXT: %second =
        declare i8 @near()
        declare i8 @far()
        define void @f() {
          %first = call i8 @near()
          %second = call i8 @near()
          call i8 @near()
          call i8 @near()
          call i8 @near()
          call i8 @far()
          ret void
        }
    """
    module = parse(context, text)
    first, *_, last = with_opcodes(blocks_of(module.defined_functions()[0]), Op.CALLS)
    assert add_code_prefetches({first: 1, last: 2}, module) == {last}
    check(module, text)


@pytest.mark.parametrize(
    "body",
    [
        f"%k = mul i64 %i, %n\n{INDEXED}",
        f"%k = shl i64 %i, 7\n{INDEXED}",
        "%address = getelementptr [512 x i64], ptr %a, i64 %i, i64 3",
        "%address = getelementptr i8, ptr %p, i64 8",
        f"%key = load i64, ptr %at\n%k = urem i64 %key, %n\n{INDEXED}",
    ],
)
def test_long_strides_and_hashes_get_one(context, body):
    assert prefetched(context, body)


@pytest.mark.parametrize(
    "body",
    [
        f"%k = shl i64 %i, 2\n{INDEXED}",
        f"%k = add i64 %n, 1\n{INDEXED}",
        "%address = getelementptr i8, ptr %list, i64 8",
        "%address = getelementptr [512 x i8], ptr %list, i64 %i",
        f"%k = load volatile i64, ptr %at\n{INDEXED}",
        f"%k = load atomic i64, ptr %at acquire, align 8\n{INDEXED}",
        f"%first = load ptr, ptr %at\n%k = load i64, ptr %first\n{INDEXED}",
        f"%key = load i64, ptr %at\n%k = udiv i64 %n, %key\n{INDEXED}",
        f"%key = load i64, ptr %at\n%k = srem i64 %key, %n\n{INDEXED}",
        f"%k = call i64 @opaque(i64 %i)\n{INDEXED}",
    ],
)
def test_what_is_foreseen_anyway_or_could_trap_gets_none(context, body):
    assert not prefetched(context, body)


SIMULATED = b"""# callgrind format
positions: instr line
events: Ir Dr Dw I1mr D1mr D1mw ILmr DLmr DLmw

ob=(1) /lib/libc.so.6
0x100 7 50
cob=(2) /moved/app
calls=1 0x2000 0
+4 * 900 0 0 0 0 0 0 800
ob=(2)
0x2000 0 10 10 0 0 9 0 0 8
+3 0 10 0 10 0 0 2 0 0 1
-3 0 5 5 0 0 4 0 0 4
calls=2 +16 0
+1 0 99
+15 0 2 0 0 2 0 0 1
* 0 1

totals: 78
"""


def test_callgrinds_misses():
    (runs, of_data, of_code, calls), instructions = read_simulation("out", SIMULATED, "app")
    assert (runs, instructions) == ({0x2000: 15, 0x2003: 10, 0x2010: 3}, 78)
    assert (+of_data, +of_code, calls) == ({0x2000: 12, 0x2003: 1}, {0x2010: 1}, {(0x2001, 0x2010): 2})
    with pytest.raises(rabbet.RabbetError, match="truncated"):
        read_simulation("out", SIMULATED[:-30], "app")
    with pytest.raises(rabbet.RabbetError, match="--dump-instr=yes"):
        read_simulation("out", SIMULATED.replace(b"instr ", b""), "app")
