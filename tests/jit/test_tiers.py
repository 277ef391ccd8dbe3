"""Quick code first, optimized code for what is hot, and frames that change over in the middle of a loop."""

import json
import subprocess
from pathlib import Path

import psutil
import pytest
from support import RABBET, behaviour, cli, emit_bitcode, link_natively, write

import rabbet

PROGRAMS = sorted((Path(__file__).parent / "loops").iterdir())
HEADER = Path(__file__).with_name("tiers.h")


def bitcode_of(source, *flags):
    return write("program.bc", emit_bitcode(source, "-include", HEADER, *flags))


def run(*arguments):
    done = cli("run", *arguments)
    assert not done.stderr
    return done.returncode, done.stdout


@pytest.mark.parametrize("flags", [[], ["-Xclang", "-disable-llvm-passes"]], ids=["optimized", "as emitted"])
@pytest.mark.parametrize("source", PROGRAMS, ids=lambda path: path.name)
def test_a_loop_that_never_ends_reaches_optimized_code(source, flags):
    """Each program loops until it finds itself in other code, and checks what it has computed on the way."""
    assert run(bitcode_of(source, *flags)) == (0, b"moved\n")


def test_a_frame_changes_over_in_python_too():
    with rabbet.JIT() as jit:
        jit.add(bitcode_of(Path(__file__).parent / "loops/nested.c"))
        assert jit.function("main")() == 0


def test_without_tiers_the_code_stays_where_it_is():
    source = (
        "int main(void) { void *first = here(); for (long n = 0; n < 200000000; n++) if (here() != first) return 1; }"
    )
    assert run(bitcode_of(write("a.c", source)), "--no-tiers")[0] == 0


@pytest.mark.parametrize("callee", ["pong", "ping"], ids=["mutual", "of itself"])
def test_deep_recursion_has_the_stack_that_optimized_code_needs(callee):
    locals_ = "".join(f"long v{n} = seed + {n}; if (v{n} == -1) sink = v{n} * n;" for n in range(60))
    source = f"""volatile long sink, seed; long pong(long);
        __attribute__((noinline)) long ping(long n) {{ {locals_} return n ? sink = {callee}(n - 1) + 1 : 0; }}
        __attribute__((noinline)) long pong(long n) {{ return sink = ping(n); }}
        int main(void) {{ return ping(120000) != 120000; }}"""
    assert run(bitcode_of(write("a.c", source)))[0] == 0


@pytest.mark.parametrize("kilobytes, is_optimized", [(60, False), (200, True)])
def test_a_call_from_below_a_large_frame_is_no_recursion(kilobytes, is_optimized):
    source = f"""void *volatile place, *volatile kept;
        __attribute__((noinline)) void leaf(char *room) {{ kept = room, place = here(); }}
        __attribute__((noinline)) void deep(void) {{ char room[{kilobytes} << 10]; leaf(room), leaf(room); }}
        int main(void) {{ leaf(0); void *first = place; deep(); return place != first; }}"""
    assert run(bitcode_of(write("a.c", source))) == (is_optimized, b"")


def test_a_recursion_starts_quick_and_keeps_one_address():
    source = """volatile long sink; void *volatile first, *volatile own;
        __attribute__((noinline)) long walk(long n) {
            if (!first) first = here();
            own = walk;
            return n < 0 ? here() != first : n ? sink = walk(n - 1) + 1 : 0;
        }
        int main(int count, char **words) {
            CHECK(walk(5) == 5 && own == walk);
            if (count > 1) while (!walk(-1)) CHECK(walk(20) == 20);
            CHECK(walk(5) == 5 && own == walk);
        }"""
    bitcode = bitcode_of(write("a.c", source))
    # The second run has the quick code linked in, and ends only once that has been replaced.
    assert [run(bitcode), run(bitcode, "--", "wait")] == [(0, b"")] * 2


def test_in_python_a_recursion_stays_with_the_function_that_has_been_replaced():
    source = "void swap(void); volatile int sink; int walk(int n) { swap(); return n ? sink = walk(n - 1) + 1 : 0; }"
    bitcode = bitcode_of(write("a.c", source))
    assert run(bitcode, write("main.c", "int walk(int); void swap(void) {} int main(void) { return walk(3); }"))[0] == 3
    with rabbet.JIT() as jit:
        jit.add(bitcode)
        jit.define("swap", lambda: jit.add(rabbet.IR("define i32 @walk(i32 %n) { ret i32 100 }"), replace=True))
        assert (jit.function("walk")(3), jit.function("walk")(3)) == (3, 100)


@pytest.mark.parametrize("flags", [["-ffp-contract=on"], ["-ffp-contract=fast"], ["-ffast-math"]], ids=str)
def test_arithmetic_is_that_of_the_built_program(flags):
    source = """volatile double a = 1 + 0x1p-30, b = -1 - 0x1p-29, c = 3;
        int main(void) { double x = a, y = c; printf("%a %a %a\\n", x * x + b, x / y + b / y, x / 3); }"""
    bitcode = bitcode_of(write("a.c", source), "-march=native", *flags)
    assert run(bitcode) == behaviour(link_natively("built", "-O2", "-Xclang", "-disable-llvm-passes", bitcode))


RECURSIONS = {"direct": "f", "mutual": "g"}


def chained_recursions(callee):
    """80 functions whose quick frames are five times as large. Each is entered 22 times, and then calls the next."""
    functions = (
        f"""long g{n}(int);
        __attribute__((noinline)) long f{n}(int n) {{
            {"{ char room[1000]; use(room); }" * 5}
            return (sink = n ? {callee}{n}(n - 1) : f{n - 1}(depth)) + 1;
        }}
        __attribute__((noinline)) long g{n}(int n) {{ return sink = f{n}(n); }}"""
        for n in range(1, 81)
    )
    return f"""volatile long sink, depth = 22; long f0(int n) {{ return 0; }}
        __attribute__((noinline)) void use(char *room) {{ sink = (long)room; }}
        {"".join(functions)} int main(void) {{ printf("%ld", f80(depth)); }}"""


SAME_IN_BOTH_TIERS = {
    "locals that share their place": """
        __attribute__((noinline)) int use(char *p, int n) { __builtin_memset(p, n, 1 << 20); return p[n]; }
        static int step(int n) { char buffer[1 << 20]; return use(buffer, n); }
        #define THREE(n) step(n) + step(n + 1) + step(n + 2)
        int main(int n, char **_) { return THREE(n) + THREE(n + 3) + THREE(n + 6); }""",
    "an expanded memcmp": """char a[] = "abcdefgz", b[] = "abcdefga";
        int main(void) { return __builtin_memcmp(a, b, 8); }""",
    **{f"many short recursions, {kind}": chained_recursions(callee) for kind, callee in RECURSIONS.items()},
    "a function that calls itself last": """volatile long sink;
        int down(long n) { sink = n; if (!n) return 7; [[clang::musttail]] return down(n - 1); }
        int (*volatile start)(long) = down;
        int main(void) { return start(30000000); }""",
    "a small stack": """#include <pthread.h>
        int odd(int);
        __attribute__((noinline)) int even(int n) { return n ? odd(n - 1) : 1; }
        __attribute__((noinline)) int odd(int n) { return n ? even(n - 1) : 0; }
        void *start(void *n) { return (void *)(long)even((long)n); }
        int main(void) {
            pthread_attr_t small; pthread_t thread; void *result;
            pthread_attr_init(&small); pthread_attr_setstacksize(&small, 32768);
            pthread_create(&thread, &small, start, (void *)100000); pthread_join(thread, &result);
            return (long)result;
        }""",
}


@pytest.mark.parametrize("case", SAME_IN_BOTH_TIERS)
def test_a_program_cannot_tell_the_tier_by(case):
    bitcode = bitcode_of(write("a.c", SAME_IN_BOTH_TIERS[case]))
    assert run(bitcode) == behaviour(link_natively("built", "-O2", "-Xclang", "-disable-llvm-passes", bitcode))


def test_an_upgrade_does_not_undo_a_replacement():
    with rabbet.JIT() as jit:
        jit.add(
            bitcode_of(
                write(
                    "a.c",
                    "void swap(void); int value(void) { swap(); for (int n = 0; n < 30000000; n++) here(); return 1; }",
                )
            )
        )
        jit.define("swap", lambda: jit.add(rabbet.IR("define i32 @value() { ret i32 2 }"), replace=True))
        value = jit.function("value")
        assert (value(), value()) == (1, 2)


def test_the_next_run_has_quick_code_linked_in_and_can_still_upgrade_it():
    source = """__attribute__((noinline)) void *place(void) { void *volatile found = here(); return found; }
        void *(*volatile own)(void) = place;
        int main(int count, char **words) {
          void *first = place();
          while (count > 1 && place() == first) continue;
          printf("%d", own == place);
        }"""
    bitcode = bitcode_of(write("a.c", source))
    assert run(bitcode) == (0, b"1")
    for arguments in ([], [], ["--", "wait"]):
        assert run(bitcode, "--stats", "stats", *arguments) == (0, b"1")
        stats = json.loads(Path("stats").read_text())
        assert (stats["compiled"], stats["cached"]) == (0, stats["parts"])


def test_a_program_goes_on_when_its_server_has_gone():
    source = 'int main(void) { puts("started"), fflush(stdout), getchar(); for (int n = 0; n < 9000000; n++) here(); }'
    bitcode = bitcode_of(write("a.c", source.replace("{ puts", "{ here(), puts"))).absolute()
    with subprocess.Popen([*RABBET, "run", bitcode], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        for process in psutil.process_iter(["cmdline"]):
            if process.pid != program.pid and str(bitcode) in (process.info["cmdline"] or ()):
                process.kill()
        program.stdin.close()
        assert program.wait(60) == 0
