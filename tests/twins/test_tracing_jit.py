"""Interpreters that gain a tracing JIT must compute what they did without, wherever a guard fails."""

import ctypes
import itertools
import random
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import behaviour, slow, write

import rabbet

DOWEL = Path(__file__).parents[2] / "examples" / "dowel"


@pytest.fixture
def dowel(monkeypatch):
    monkeypatch.syspath_prepend(DOWEL)
    yield __import__("jit")
    del sys.modules["jit"], sys.modules["assembler"]


def generated(seed):
    """A loop with branches on its data, calls of two functions, and values that are now integers and now floats."""
    choice, labels = random.Random(seed).choice, itertools.count()

    def statements(count, callees):
        for _ in range(count):
            a, b, c = (f"r{choice(range(6))}" for _ in range(3))
            label = f"over{next(labels)}"
            yield choice([
                f"{choice(['add', 'sub', 'mul', 'xor'])} {a} {b} {c}",
                f"{choice(['mod', 'and', 'shr'])} {a} {b} {choice([3, 7, 13])}",
                f"{choice(['half', 'move', 'load', 'store'])} {a} {b}",
                f"{choice(['less', 'equal'])} {a} {b} {label}\nadd {c} {c} r0\n{label}:\nxor {a} {a} {c}",
                f"call {a} {b} {choice(callees)}" if callees else f"set {a} {choice(range(9))}",
            ])  # fmt: skip

    lines = [
        *(f"set r{n} {n * 7 + 1}" for n in range(6)),
        "set r7 1",
        "set r8 0",
        "set r9 400",
        "loop:",
        "add r0 r0 r8",
    ]
    lines += [
        *statements(12, ["f", "g"]),
        "print r1",
        "add r8 r8 r7",
        "less r8 r9 loop",
        *(f"print r{n}" for n in range(6)),
    ]
    for name, callees in (("f", ["g"]), ("g", [])):
        lines += ["halt", f"{name}:", *(f"set r{n} {n}" for n in range(2, 6)), *statements(5, callees), "return r0"]
    return "\n".join(lines)


class Failing:
    """Lets the guards that are reached fail in turn: the first, then the second of the next, and so on."""

    def __init__(self):
        self.reached, self.failed = set(), set()
        self._visits = itertools.count()

    def __call__(self, guard):
        self.reached.add(guard)
        fails = guard not in self.failed or next(self._visits) % 97 == 0
        self.failed.add(guard)
        return fails


@pytest.mark.parametrize("seed", [0, 1, *map(slow, range(2, 30))])
def test_generated_programs_with_every_guard_failing(dowel, seed, capfd):
    outputs, failing = [], Failing()
    for fail_if in (None, "", "failing"):
        with rabbet.JIT(defines=["UNMARKED"]) as jit:
            jit.define("failing", failing)
            if fail_if is None:
                jit.add(dowel.INTERPRETER)
            else:
                dowel.add_tracing_interpreter(jit, fail_if, hot=20, length=60)
            outputs.append((dowel.run(jit, generated(seed)), capfd.readouterr()))
    assert outputs[0] == outputs[1] == outputs[2]
    assert (outputs[0][0], len(failing.failed) > 20) == (0, True)


def test_the_example_runs_its_programs():
    text = (DOWEL / "collatz.dowel").read_text().replace("7000000", "10000")
    done = subprocess.run([sys.executable, DOWEL / "jit.py", write("c.dowel", text)], capture_output=True)
    assert (done.stdout, done.stderr) == (b"261\n", b"")


# Its labels are stored in the program's own memory, and the helpers have slots, callbacks and exceptions.
THREADED = """
    #include <rabbet_trace.h>
    #include <setjmp.h>
    #include <stdarg.h>
    #include <stdlib.h>
    #define APART static __attribute__((noinline))
    struct Cell { void *label; long argument; rabbet_location location; };
    struct Pair { long low, high; };
    static jmp_buf escape;
    static long cleaned, effects;
    static thread_local long own;
    struct Guard { ~Guard() { cleaned++; } };
    APART int compare(const void *a, const void *b) { return effects++, *(long *)a < *(long *)b ? -1 : 1; }
    APART long least(long x) { long v[] = {x % 7, x % 5, 3}; qsort(v, 3, sizeof *v, compare); return *v; }
    APART void halve(long *x) { *x = *x & 1 ? *x * 3 + 1 : *x / 2; }
    APART Pair nested(long x) { long slot = x; halve(&slot); if (slot % 3) halve(&slot); return {slot, x & 9}; }
    APART long sum(int n, ...) { va_list l; va_start(l, n); long s = 0; while (n--) s += va_arg(l, long); return s; }
    APART long risky(long x) { if (x % 23 == 0) throw x; return x + 1; }
    APART long guarded(long x) { Guard guard; return risky(x); }
    APART long catching(long x) { try { return guarded(x); } catch (long) { return 5; } }
    APART long depth(long n) { return n ? depth(n - 1) * 3 + effects : 1; }
    APART long up(long x) { return x + ++own; }
    APART long down(long x) { return x - 2; }
    RABBET_PURE static double scaled(long x) { return x * 0.25; }
    RABBET_OPAQUE static long hidden(long x) { return nested(x).low; }
    static long (*const volatile chosen[])(long) = {up, down, labs};
    APART Pair run(long rounds, long ending) {
      static Cell program[7];
      void *labels[] = {&&sort, &&nest, &&odd, &&call, &&pure, &&trap, &&loop};
      for (int at = 0; at < 7; at++) program[at].label = labels[at], program[at].argument = at + 2;
      long x = 27, turn = 0, kept[4] = {1, 2, 3, 4};
      Cell *pc = program;
      #define NEXT rabbet_control_point_at(pc == program ? &pc->location : 0); \\
        pc = (Cell *)rabbet_promote_pointer(pc); goto *pc++->label
      NEXT;
    sort: x += least(x) + kept[turn & 3]; NEXT;
    nest: { Pair pair = nested(x); x = pair.low + pair.high, halve(&kept[x & 3]); } NEXT;
    odd: x = (x + sum(2, x, turn) + depth(turn % 17) + hidden(x)) & 0xffff; NEXT;
    call: x = chosen[x % 3](x); NEXT;
    pure: x += scaled(rabbet_promote(pc->argument)) + scaled(x); NEXT;
    trap: x = catching(x); NEXT;
    loop:
      if (++turn == rounds) {
        if (ending == 1) throw x;
        if (ending == 2) effects += x, longjmp(escape, 1);
        return {x, kept[1]};
      }
      pc = program; NEXT;
    }
    extern "C" long test(long ending) {
      if (setjmp(escape)) return effects + cleaned;
      try { Pair pair = run(500, ending); return pair.low + pair.high + effects + cleaned; }
      catch (long x) { return x; }
    }
"""


def with_compiler(jit, **options):
    """The traces that it has compiled."""
    traces = []

    def compile_(trace):
        jit.add(trace.to_ir(name := f"trace{len(traces)}", also=traces, **options))
        traces.append(trace)
        return jit.function(name)

    jit.on_trace(compile_, hot=10, length=30)
    return traces


@pytest.mark.parametrize(
    ("fail_if", "options"),
    [("", {}), ("failing", {"control_points": "marked", "debug": True}), slow("failing", {"control_points": "calls"})],
)
def test_threaded_code_with_all_kinds_of_calls(fail_if, options):
    with rabbet.JIT() as jit:
        jit.add(write("app.cpp", THREADED))
        expected = [jit.function("test")(ending) for ending in (0, 1, 2, 0)]
    with rabbet.JIT() as jit:
        jit.define("failing", failing := Failing())
        jit.add(rabbet.twin("app.cpp", **options))
        traces = with_compiler(jit, fail_if=fail_if)
        assert [jit.function("test")(ending) for ending in (0, 1, 2, 0)] == expected
    assert bool(fail_if) <= (len(failing.failed) > 10)
    seen = {block.function for block in traces[0]}
    assert [any(name in each for each in seen) for name in ("halve", "compare", "scaled", "hidden")] == [1, 0, 0, 0]


COUNTING = """
    #include <rabbet_trace.h>
    static struct rabbet_location location;
    static volatile int asked;
    RABBET_PURE static long step(long n) { return asked++, n * 2; }
    long count(long by, long rounds) {
      long total = 0;
      while (rounds--) rabbet_control_point_at(&location), total += step(rabbet_promote(by));
      return total;
    }
    int times_asked(void) { return asked; }
"""


def test_a_pure_call_is_folded_and_a_promoted_value_guarded():
    with rabbet.JIT() as jit:
        jit.add(rabbet.twin(write("app.c", COUNTING)))
        traces, count = with_compiler(jit), jit.function("count")
        assert (count(3, 100_000), len(traces), set(traces[0].values())) == (600_000, 1, {3})
        assert jit.function("times_asked")() < 50
        # The guard now fails each time, until the location is recorded again.
        assert (count(4, 100_000), len(traces), count(3, 7)) == (800_000, 2, 42)
        assert jit.function("times_asked")() < 200
        results = []
        threads = [threading.Thread(target=lambda by=by: results.append(count(by, 50_000))) for by in range(5, 9)]
        [each.start() for each in threads], [each.join() for each in threads]
        assert sorted(results) == [by * 100_000 for by in range(5, 9)]


def test_a_compiler_may_decline_or_raise_and_is_asked_ever_more_seldom():
    with rabbet.JIT() as jit:
        jit.add(rabbet.twin(write("app.c", COUNTING)))
        asked = []
        jit.on_trace(asked.append, hot=10, length=2)
        assert (jit.function("count")(1, 10_000), len(asked)) == (20_000, 4)
        jit.on_trace(lambda trace: trace.to_ir("count"))
        with pytest.raises(rabbet.RabbetError, match="has a symbol 'count' already"):
            jit.function("count")(1, 100_000)
        with pytest.raises(rabbet.RabbetError, match="positive integers"):
            jit.on_trace(print, hot=0)


def test_a_built_program_needs_no_compiler_and_its_file_has_values_and_spans(monkeypatch):
    main = """int main(void) {
        for (long by = 5; by < 8; by++) rabbet_trace_start(), count(by << 40, 2), rabbet_trace_stop(), count(1, 3);
        return count(1, 21);
    }"""
    source = write("app.c", COUNTING.replace("long count(", "__attribute__((noinline)) long count(") + main)
    rabbet.build(source, "plain")
    rabbet.build(rabbet.twin(source), "app", optimize="none")
    assert behaviour("plain") == behaviour("app") == (42, b"")
    spans = rabbet.Trace.load("rabbet.trace").spans()
    assert [list(span.values()) for span in spans] == [[by << 40] * 2 for by in range(5, 8)]
    assert spans[0].to_ir("compiled").startswith(b"BC")


def test_a_function_that_compiled_code_cannot_stand_in_for_is_named():
    source = COUNTING.replace("long total = 0;", "static _Thread_local long total;")
    with pytest.warns(rabbet.RabbetWarning, match="'count' will never enter compiled code: it uses a thread-local"):
        twin = rabbet.twin(write("app.c", source))
    with rabbet.JIT() as jit:
        jit.add(twin)
        assert (with_compiler(jit), jit.function("count")(1, 500)) == ([], 1000)
    with pytest.raises(rabbet.RabbetError, match="without --stackmaps"):
        rabbet.twin(write("app.c", COUNTING), stackmaps=True)


LOOP = """#include <rabbet_trace.h>
    volatile int sink;
    void work(int n) { rabbet_trace_start(); while (n--) sink++; rabbet_trace_stop(); }"""


def test_a_twin_in_a_jit_writes_its_trace_as_a_program_does(monkeypatch):
    monkeypatch.setenv("RABBET_TRACE", "app.trace")
    twin = rabbet.twin(write("app.c", LOOP))
    for runs in (2, 1):
        with rabbet.JIT() as jit:
            jit.add(twin)
            for _ in range(runs):
                jit.function("work")(100)
            assert len((running := rabbet.Trace.load("app.trace")).spans()) == runs
        trace = rabbet.Trace.load("app.trace")
        assert (running.is_complete, trace.is_complete, list(trace)) == (False, True, list(running))
    assert b"sink" in trace.modules[0]
    with pytest.raises(rabbet.RabbetError, match="no call of rabbet_control_point_at"):
        trace.to_ir("compiled")


def test_a_twin_in_a_jit_calls_its_own_tracer_and_one_with_stack_maps_is_refused():
    tracer = "int blocks; void rabbet_tracer(uint32_t function, uint32_t block) { blocks++; }"
    with rabbet.JIT() as jit:
        jit.add(rabbet.twin(write("app.c", LOOP + tracer)))
        jit.function("work")(100)
        assert (jit.variable("blocks").value > 10, Path("rabbet.trace").exists()) == (True, False)
    with rabbet.JIT() as jit, pytest.raises(rabbet.RabbetError, match="stack maps"):
        jit.add(rabbet.twin("app.c", stackmaps=True))


# Each is some definitions, and the body of a loop over `i` that adds to `sum`.
EASILY_CHANGED = {
    "a tail call that is given a slot": (
        """struct Six { long at[6]; } from; volatile long size = sizeof from;
        APART void copy(Six *to, long n) { memcpy(to, &from, n); }
        APART long through(long i) { Six s; s.at[2] = -1, from.at[2] = i; return copy(&s, size), s.at[2]; }""",
        "sum += through(i);",
    ),
    "a structure by value": (
        "struct Five { long at[5]; } five; RABBET_PURE long first(Five given) { return given.at[0]; }",
        "five.at[0] = i / 500, sum += first(five);",
    ),
    "a product and a sum": (
        "double known[] = {0.1, 10, -1}; RABBET_PURE double get(int at) { return known[at]; } volatile double last;",
        "last = get(0) * get(1) + get(2), sum += last != 0;",
    ),
    "a catch": (
        "APART long risky(long i) { if (i % 7 == 0) throw i; if (i % 11 == 0) throw 'c'; return i; }",
        "try { sum += risky(i); } catch (char) { sum ^= 5; } catch (long thrown) { sum -= thrown; }",
    ),
    "an ifunc": (
        """static long chosen(long i) { return i * 3; } extern "C" void *choose() { return (void *)chosen; }
        static long picked(long) __attribute__((ifunc("choose")));
        APART long helper(long i) { return picked(i) + 1; }""",
        "sum += helper(i);",
    ),
    "flags and errno": (
        "",
        "if (!i) errno = 0, feclearexcept(FE_ALL_EXCEPT); sum += errno + fetestexcept(FE_INEXACT);",
    ),
}


@pytest.mark.filterwarnings("ignore:.*resolves an ifunc")
@pytest.mark.parametrize("name", EASILY_CHANGED)
def test_what_compiled_code_must_not_change(name):
    definitions, body = EASILY_CHANGED[name]
    headers = "".join(f"#include <{header}.h>\n" for header in ("rabbet_trace", "string", "errno", "fenv"))
    loop = f"for (long i = 0; i < 1000; i++) {{ rabbet_control_point_at(&location); {body} }}"
    source = f"""{headers}#define APART __attribute__((noinline))
        rabbet_location location; {definitions} extern "C" long run() {{ long sum = 0; {loop} return sum; }}"""
    with rabbet.JIT() as plain, rabbet.JIT() as jit:
        plain.add(write("app.cpp", source))
        jit.add(rabbet.twin("app.cpp", control_points="marked"))
        traces = with_compiler(jit)
        assert jit.function("run")() == plain.function("run")()
    assert traces


def test_a_library_outlives_its_compiler_and_bitcode_is_no_address():
    rabbet.build(rabbet.twin(write("app.c", COUNTING)), "libcount.so", shared=True)
    count = ctypes.CDLL(Path("libcount.so").absolute()).count
    with rabbet.JIT(libraries=["./libcount.so"]) as jit:
        traces = with_compiler(jit)
        assert (count(1, 1000), len(traces)) == (2000, 1)
    assert count(1, 5000) == 10_000
    with rabbet.JIT() as jit:
        jit.add(rabbet.twin("app.c"))
        jit.on_trace(lambda trace: trace.to_ir("compiled", also=trace))
        with pytest.raises(rabbet.RabbetError, match=r"must return jit.address\(name\) or None, not a bytes"):
            jit.function("count")(1, 5000)
