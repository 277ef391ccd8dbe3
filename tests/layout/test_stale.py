"""A profile that was recorded before the program was edited."""

import re
from pathlib import Path

import pytest
from known_counts import BRANCHES
from support import behaviour, llvm, symbols, write

import rabbet
from rabbet.layout.pgo.records import read_records, write_records
from rabbet.layout.pgo.stale_records import refit

MACHINE = """
    #include <stdio.h>
    #include <stdlib.h>
    #define APART static __attribute__((noinline))
    volatile int sink;
    APART int twice(int n) { return n * 2; }
    APART int halved(int n) { return n / 2; }
    APART int digits(int n) { int c = 0; while (n > 0) { if (n % 10 == 7) sink++; n /= 10, c++; } return c; }
    APART void complain(int n) { fprintf(stderr, "bad %d\\n", n); }
    APART int old_way(int n) { return n % 3 ? sink : n; }
    APART int run(const volatile char *code, int (*volatile chosen)(int)) {
      static void *ways[] = {&&add, &&call, &&count, &&loop};
      int value = 0, turns = 0, at = 0;
      goto *ways[code[at++]];
    add: value = (value + 13) & 1023; goto *ways[code[at++]];
    call: value = chosen(value); goto *ways[code[at++]];
    count: if (value < 0) { complain(value); exit(1); } sink += digits(value); goto *ways[code[at++]];
    loop: if (++turns == 5000) return value; at = 0; goto *ways[code[at++]];
    }
    int main(int count, char **words) {
      if (count > 3) return old_way(count);
      printf("%d\\n", run("\\0\\1\\0\\2\\3", count > 2 ? halved : twice));
    }
"""
CHECKED = "add: if (at > 99) abort(); value"
STALE = r"stale for (\d+) of the (\d+) functions that ran, such as '(\w+)'; its counts are\n"
SHARES = r"  for the {}: ([\d.]+)% matched, ([\d.]+)% inferred, ([\d.]+)% lost"


def trained(source):
    return rabbet.tune(write("app.c", source), "app", train="{}", measure=0).profile


def rebuilt(source, profile, kind):
    """The numbers in the warning."""
    rabbet.build(write("app.c", source), "plain")
    with pytest.warns(rabbet.RabbetWarning) as caught:
        rabbet.build("app.c", "app", profile=profile)
    assert behaviour("app") == behaviour("plain")
    (message,) = (str(each.message) for each in caught)
    return re.search(STALE, message).groups(), [*map(float, re.search(SHARES.format(kind), message).groups())]


def test_the_optimizer_gets_the_counts_that_training_anew_would_give(toolchain):
    edited = MACHINE.replace("add: value", CHECKED).replace("digits", "length")
    edited = edited.replace("if (n % 10 == 7) sink++;", "if (n % 10 != 7) {} else sink++; if (n > 9999) abort();")
    old, new = trained(MACHINE), trained(edited)
    before, truth = (read_records(each.ir_counts, toolchain) for each in (old, new))
    assert read_records(write_records(before, toolchain), toolchain) == before
    functions = new.ir_modules[0].functions
    fitted, _ = refit(old.ir_modules[0].functions, before, functions)
    assert {each.name for each in functions if each.key not in before} == {"app.c;run", "app.c;length"}
    assert {each.key: fitted[each.key] for each in functions} == {each.key: truth[each.key] for each in functions}

    (changed, ran, _), (matched, inferred, lost) = rebuilt(edited, old, "optimizer")
    assert (changed, ran, lost) == ("2", "4", 0)
    assert matched > inferred > 0
    assert {"run.cold", "length.cold"} <= symbols("app").keys()


def test_what_is_gone_is_lost_and_what_is_newly_called_is_not_cold():
    edited = MACHINE.replace("digits(value)", "old_way(value)")
    _, (_, _, lost) = rebuilt(edited, trained(MACHINE), "optimizer")
    assert lost > 20
    order = llvm("llvm-nm", "-n", "-j", "app").decode().split()
    assert order.index("old_way") < min(order.index("complain"), order.index("run.cold"))


def test_a_layout_alone_is_carried_over_too():
    rabbet.build(write("app.c", MACHINE), "counting", instrument=True)
    behaviour("counting")
    edited = MACHINE.replace("add: value", CHECKED).replace("+= digits(value)", "+= digits(value) + old_way(value)")
    _, (matched, _, lost) = rebuilt(edited, "rabbet.profile", "layout")
    assert (matched > 30, lost) == (True, 0)
    order = llvm("llvm-nm", "-n", "-j", "app").decode().split()
    assert max(map(order.index, ("run", "digits", "old_way"))) < min(map(order.index, ("complain", "run.cold")))


def test_an_edit_that_leaves_the_code_alone_gives_the_same_program_and_no_warning():
    profile = trained(MACHINE)
    rabbet.build(
        write("app.c", f"static const char note[] __attribute__((unused)) = __DATE__;{MACHINE}"),
        "again",
        profile=profile,
    )
    assert Path("again").read_bytes() == Path("app").read_bytes()


@pytest.mark.parametrize("sample", ["version-1-tuned", "version-2-with-graphs"])
def test_a_stored_profile_serves_an_edited_program(sample):
    profile = rabbet.Profile.load(Path(__file__).with_name("samples") / f"{sample}.profile")
    assert [miss.function for miss in profile.misses] == ["left"] * ("graphs" in sample)
    profile.misses = []
    edited = BRANCHES.replace("case 2: sink = 7;", "case 2: if (sink == -7) abort(); sink = 7;")
    _, (matched, _, lost) = rebuilt(edited, profile, "layout")
    assert (matched > 50, lost, "choose.cold" in symbols("app")) == (True, 0, True)
