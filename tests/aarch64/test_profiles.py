"""Counters and layouts for AArch64, whose branches and jump tables reach only so far."""

import shlex

import pytest
from emulation import NEEDS_QEMU, QEMU, TARGET, TRIPLE, by_clang, emulated
from known_counts import BRANCHES, THROWING, calls, check_branches, check_throwing, entries, functions
from support import PORTABLE_CASES, emit_bitcode, scrambled, slow, write

import rabbet
from rabbet.layout.address_map import read_address_map

pytestmark = NEEDS_QEMU


def far_branches(bytes_apart):
    """`test` has a `tbz`, a `cbz` and a jump table, with about so much code between them and their targets."""
    steps = "".join(f"if (sink & {1 << n % 7}) sink += {n}; else sink ^= x;" for n in range(bytes_apart // 36))
    cases = "".join(f"case {n}: sink = sink * {n + 2} + 1; break;" for n in range(24))
    return f"""
        #include <stdio.h>
        volatile unsigned sink;
        __attribute__((noinline)) void test(unsigned x) {{
          if (x & 64) {{ {steps} }}
          if (x) switch (x % 32) {{ {cases} }}
        }}
        int main(void) {{
          for (unsigned x = 0; x < 70; x += 3) test(x);
          printf("%u\\n", sink);
        }}"""


def counted(source, **options):
    rabbet.build(source, "app", target=TRIPLE, instrument=True, std="c++20", **options)
    return emulated("app")


def laid_out(source, profile, **options):
    rabbet.build(source, "app", target=TRIPLE, profile=profile, std="c++20", **options)
    return emulated("app")


@pytest.mark.parametrize(
    "flags", [["-O0"], ["-O2"], ["-O2", "-mbranch-protection=standard", "-march=armv9-a"]], ids=str
)
def test_counts_are_exact(flags):
    module = emit_bitcode(write("app.c", BRANCHES), TARGET, *flags)
    assert counted(module, optimize="none", opt_level=flags[0])[0] == 0
    check_branches(functions())


def test_exceptions_and_assembly():
    assert counted(write("app.cpp", THROWING))[0] == 0
    check_throwing(functions())


@pytest.mark.parametrize("bytes_apart", [20_000, 50_000, slow(700_000)])
def test_branches_that_counters_or_a_new_order_put_out_of_range(bytes_apart):
    source = write("app.c", far_branches(bytes_apart))
    expected, options = by_clang(source), {"divide_functions": False}
    assert counted(source, **options) == expected
    assert entries(functions()["test"]) == 24
    for seed in (None, 1):
        assert laid_out(source, scrambled("rabbet.profile", seed), interleave=bool(seed), **options) == expected


def test_cold_blocks_leave_the_function_but_for_the_targets_of_a_jump_table():
    source = write("app.c", BRANCHES)
    counted(source)
    laid_out(source, "rabbet.profile")
    with open("app", "rb") as file:
        clusters = {function.name: len(function.clusters) for function in read_address_map(file.read())}
    assert clusters["main"] == 2


def test_an_exclusive_load_and_its_store_get_nothing_between_them():
    source = """
        int total;
        __attribute__((noinline)) void plain(void) { total++; }
        __attribute__((noinline)) void swap(int old) { __sync_val_compare_and_swap(&total, old, 7); }
        int main(void) { plain(), swap(1); return total; }
    """
    assert counted(emit_bitcode(write("app.c", source), TARGET, "-mno-outline-atomics"), optimize="none")[0] == 7
    found = functions()
    assert (calls(found["main"], "swap"), entries(found["swap"]), entries(found["plain"])) == (1, 0, 1)


@pytest.mark.parametrize(
    "case",
    [case if case.stem in ("exceptions", "computed_goto") else slow(case) for case in PORTABLE_CASES],
    ids=lambda path: path.name,
)
def test_a_hard_case_in_any_order(case):
    expected = by_clang(case)
    assert counted(case, debug=True) == expected
    for seed in range(2):
        assert laid_out(case, scrambled("rabbet.profile", seed), debug=True, interleave=bool(seed)) == expected


def test_tuning_needs_no_profile_runtime_of_that_machine():
    source = write("app.c", far_branches(2000))
    train = f"{shlex.join(QEMU)} {{}}"
    assert rabbet.tune(source, "app", target=TRIPLE, train=train, measure=0).profile.ir_counts
    assert emulated("app") == by_clang(source)
    bitcode = emit_bitcode(source, TARGET)
    result = rabbet.tune(bitcode, "app", train=train, optimize="none", measure=0)
    assert result.taken_branches[1] < result.taken_branches[0]
    assert emulated("app") == by_clang(source)


@pytest.mark.parametrize("model", ["small", "tiny"])
def test_symbols_that_are_named_like_registers(model):
    source = """volatile int fp = 3, x9; __attribute__((noinline)) int d2(void) { return fp + x9; }
        __attribute__((noinline)) int b1(void) { return d2(); } int main(void) { return b1() + 4; }"""
    assert counted(emit_bitcode(write("app.c", source), TARGET, f"-mcmodel={model}"), optimize="none")[0] == 7
    assert entries(functions()["d2"]) == 1


def test_padding_puts_no_target_out_of_a_branchs_reach():
    def step(n):
        test = f"__builtin_expect(a[{n % 64}] & {1 << n % 5}, {n % 3 == 0:d})"
        return f"if ({test}) a[{n * 7 % 64}] = x + {n}, x ^= a[{n % 64}];"

    work = "volatile long a[64]; __attribute__((noinline)) long f(long x) {" + "".join(map(step, range(2500)))
    main = "return x; } int main(void) { long x = 0; a[1] = 3, a[0] = 1;"
    main += "for (int i = 0; i < 100; i++) x += f(i); return x & 63; }"
    source = write("app.c", work + main)
    assert counted(source) == laid_out(source, "rabbet.profile")
