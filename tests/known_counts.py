"""Programs whose counts are known, and reading the counts that they have written."""

import rabbet
from rabbet.arch.machine_blocks import LANDING_PAD

BRANCHES = """
    #include <setjmp.h>
    #include <stdlib.h>
    #define APART __attribute__((noinline))
    static jmp_buf escape;
    volatile int sink;
    APART void left(void) { sink++; }
    APART void right(void) { sink--; }
    APART void never(void) { sink = 0; }
    APART void bail(int i) { if (i % 10 == 0) longjmp(escape, 1); }
    APART void after(void) { sink ^= 1; }
    void (*volatile sides[])(void) = {left, right};
    APART void choose(int i) {
      switch (i % 6) {
      case 0: left(); break;
      case 1: right(); sink = 1; break;
      case 2: sink = 7; break;
      case 3: sink *= 3; break;
      case 4: sink += 9; break;
      }
    }
    int main(int count, char **words) {
      for (volatile int i = 0; i < 600; i++) {
        sides[i % 3 == 0]();
        choose(i);
        if (!setjmp(escape)) bail(i), after();
        if (i < 0) never();
      }
      if (count > 1) abort();
    }
"""
THROWING = """
    [[gnu::noinline]] void risky(int i) { if (i % 4 == 0) throw i; }
    [[gnu::noinline]] void caught() { asm volatile(""); }
    [[gnu::noinline]] void odd() { asm volatile(""); }
    extern "C" [[gnu::noinline]] int jumps(int i) {
    #ifdef __aarch64__
      asm goto("tbz %w0, #0, %l1" : : "r"(i) : : even);
    #else
      asm goto("testl $1, %0; jz %l1" : : "r"(i) : "cc" : even);
    #endif
      odd();
      return 1;
    even:
      return 0;
    }
    int main() {
      int sum = 0;
      for (volatile int i = 0; i < 100; i = i + 1) try { risky(i); sum += jumps(i); } catch (int) { caught(); }
      return sum != 50;
    }
"""


def functions(path="rabbet.profile"):
    return {counts.name: counts for counts in rabbet.Profile.load(path).functions.values()}


def entries(counts):
    return counts.runs[counts.blocks[0].id]


def calls(counts, callee):
    return sum(times for (_, name), times in counts.calls.items() if name == callee)


def check_branches(found):
    expected = {"main": 1, "left": 500, "right": 300, "never": 0, "bail": 600, "after": 540, "choose": 600}
    assert {name: entries(counts) for name, counts in found.items()} == expected
    assert [calls(found["main"], name) for name in ("left", "right", "after", "never")] == [400, 200, 540, 0]
    assert [calls(found["choose"], name) for name in ("left", "right")] == [100, 100]
    choose = found["choose"]
    for block in choose.blocks[1:]:
        assert sum(n for (_, target), n in choose.edges.items() if target == block.id) == choose.runs[block.id]
    assert list(choose.runs.values()).count(100) >= 5


def check_throwing(found):
    main = found["main"]
    assert [calls(main, name) for name in ("_Z5riskyi", "jumps", "_Z6caughtv", "__cxa_begin_catch")] == [
        100,
        75,
        25,
        25,
    ]
    assert sum(main.runs[block.id] for block in main.blocks if block.flags & LANDING_PAD) == 25
