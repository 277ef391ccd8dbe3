"""Twins for AArch64, whose kernels have pages of 4, 16 or 64 KiB."""

import re
from pathlib import Path

import pytest
from emulation import NEEDS_QEMU, TARGET, TRIPLE, by_clang, emulated
from support import PORTABLE_CASES, emit_bitcode, reference, slow, write

import rabbet
from rabbet.runtimes import INCLUDE_DIRECTORY

pytestmark = NEEDS_QEMU
INTERPRETER = Path(__file__).parent.parent / "twins" / "interpreter.c"
HANDLER = """
    #include <rabbet_trace.h>
    #include <stdio.h>
    void rabbet_patchpoint_handler(const struct rabbet_patchpoint *point) {
      for (uint32_t i = 0; i < point->live_count; i++) printf("%lu ", rabbet_live_value(point, i));
    }
"""


def traced(module, flags=(), **settings):
    rabbet.build(module, "app", optimize="none")
    outcome = emulated("app", flags=flags, RABBET_TRACE="app.trace", **settings)
    trace = rabbet.Trace.load("app.trace")
    return outcome, sorted([(b.function_index, b.block_index) for b in trace.blocks(n)] for n in trace.threads)


@pytest.mark.parametrize("level", ["-O2", slow("-O0")])
def test_the_calls_twin_records_what_a_flag_in_every_block_does(level):
    module = emit_bitcode(INTERPRETER, TARGET, level, "-I", INCLUDE_DIRECTORY)
    expected = traced(reference("flag", module))
    assert (expected[0][0], len(expected[1])) == (0, 4)
    for stackmaps in (False, True):
        assert traced(rabbet.twin(module, control_points="calls", stackmaps=stackmaps)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("case", PORTABLE_CASES, ids=lambda path: path.name)
@pytest.mark.filterwarnings("ignore:.*is not traced")
def test_a_hard_case_as_a_twin(case):
    twin = rabbet.twin(case, target=TRIPLE, std="c++20", control_points="calls", stackmaps=True)
    assert traced(twin, RABBET_TRACE_START="1")[0] == by_clang(case)


def test_live_values_in_every_register():
    # x16, x17 and x30 are the patchpoint's own, and x29 holds the frame.
    registers = [(f"x{n}", "i64", "mov") for n in (*range(16), *range(18, 29))]
    registers += [(f"d{n}", "double", "fmov") for n in range(32)]
    for start in range(0, len(registers), 20):
        some = list(enumerate(registers))[start : start + 20]
        loads = "".join(
            f'%v{n} = call {type_} asm sideeffect "{move} ${{0:{name[0]}}}, $1", "={{{name}}},r"(i64 {n + 100})\n'
            for n, (name, type_, move) in some
        )
        stores = "".join(f"store volatile {type_} %v{n}, ptr @out\n" for n, (_, type_, _) in some)
        module = f"""@out = global i64 0
            declare void @rabbet_control_point()
            define i32 @main() {{ {loads} call void @rabbet_control_point() {stores} ret i32 0 }}"""
        twin = rabbet.twin(rabbet.IR(module), target=TRIPLE, control_points="marked", stackmaps=True)
        rabbet.build([twin, write("handler.c", HANDLER)], "app", optimize="none")
        assert list(map(int, emulated("app")[1].split())) == [n + 100 for n, _ in some]


LOOP = """
    #include <rabbet_trace.h>
    #include <unistd.h>
    volatile int sink, points;
    void rabbet_patchpoint_handler(const struct rabbet_patchpoint *point) { points++; }
    int main(void) {
      for (int i = 0; i < 400000; i++) if (i % 3) sink ^= i; else sink += 2;
      return points ? getpagesize() >> 10 : 0;
    }
"""


@pytest.mark.parametrize("page", [16 << 10, 64 << 10])
def test_patching_asks_for_the_size_of_a_page(page):
    rabbet.build(rabbet.twin(write("app.c", LOOP), target=TRIPLE, stackmaps=True), "app", optimize="none")
    assert emulated("app", flags=["-p", str(page), "-strace", "-D", "calls"])[0] == page >> 10
    patched = re.findall(r"mprotect\((\w+),\d+,PROT_EXEC\|PROT_READ\|PROT_WRITE", Path("calls").read_text())
    assert {int(address, 0) % page for address in patched} == {0}


def test_the_trace_is_mapped_as_the_largest_pages_need():
    """With larger pages than its own, qemu cannot map a file's end at a given place. So only the calls are checked."""
    twin = rabbet.twin(write("app.c", LOOP), target=TRIPLE)
    traced(twin, ["-strace", "-D", "calls"], RABBET_TRACE_START="1")
    chunks = re.findall(r"mmap\((\w+),.*MAP_SHARED\|MAP_FIXED,\d+,(\w+)\) =", Path("calls").read_text())
    assert len(chunks) > 8
    assert {int(offset, 0) % (64 << 10) for _, offset in chunks} == {0}
    assert len({int(address, 0) % (64 << 10) for address, _ in chunks}) == 1


@pytest.mark.parametrize(
    "load", ["__builtin_arm_ldrex(&v)", '({ int n; asm volatile("ldxr %w0, %1" : "=r"(n) : "Q"(v)); n; })']
)
def test_nothing_is_recorded_between_an_exclusive_load_and_its_store(load):
    source = f"""int v; __attribute__((noinline)) void swap(void) {{
          int failed;
          do {{
            if ({load}) return;
            asm volatile("stxr %w0, %w2, %1" : "=&r"(failed), "=Q"(v) : "r"(7));
          }} while (failed);
        }}
        int main(void) {{ swap(); return v; }}"""
    with pytest.warns(rabbet.RabbetWarning, match="'swap'.*exclusive"):
        twin = rabbet.twin(write("app.c", source), target=TRIPLE)
    assert traced(twin, RABBET_TRACE_START="1")[0][0] == 7


def test_stack_maps_leave_out_scalable_vectors():
    source = """#include <arm_sve.h>
        svint32_t f(svint32_t a, svbool_t p, int k) { return k & 1 ? svmul_n_s32_m(p, a, 3) : svadd_n_s32_m(p, a, k); }
        int main(int count) { return svlastb(svptrue_b32(), f(svdup_s32(2), svptrue_b32(), count)); }"""
    module = emit_bitcode(write("app.c", source), TARGET, "-march=armv8-a+sve", "-fno-inline")
    assert traced(rabbet.twin(module, stackmaps=True), RABBET_TRACE_START="1")[0][0] == 6
