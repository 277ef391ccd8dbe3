"""Programs whose giant functions are divided, against clang's builds of them. Most use tiny limits."""

import json
import os
import re
import subprocess
from functools import partial
from pathlib import Path

import pytest
from drivers import as_clang_does, run
from giant_programs import SMALL_GIANTS, giant_program, straight_program
from stock_tools import needs_lld, with_lld
from support import CC, behaviour, cli, link_natively, llvm, needs, slow, symbols, write

import rabbet
from rabbet.builder.options import BuildOptions
from rabbet.cutter.giants.limits import PIECE_INFIX


@pytest.fixture
def small_giants(monkeypatch):
    monkeypatch.setattr(BuildOptions, "from_keywords", partial(BuildOptions.from_keywords, giant_limits=SMALL_GIANTS))


def pieces_in(program):
    return [name for name in symbols(program) if PIECE_INFIX in name]


def built_as_by_clang(source, *flags, **options):
    """Gives the statistics."""
    expected = link_natively("expected", "-O2", *flags, "-x", "c++" if source.suffix == ".cpp" else "c", source)
    rabbet.build(source, "program", stats="stats.json", **options)
    assert behaviour("program") == behaviour(expected)
    return json.loads(Path("stats.json").read_text())


@pytest.mark.parametrize("seed", [4, 6, 13, 21, 130, *map(slow, (8, 14, 15, 16, 17, 20, 23, 24, 28, 29))])
def test_generated_programs_give_the_same_bits(seed, small_giants):
    source = write("giant.cpp" if seed % 2 else "giant.c", giant_program(seed, cxx=seed % 2))
    assert built_as_by_clang(source, debug=seed % 3 == 0)["divided"]
    llvm("llvm-dwarfdump", "--verify", "program")


# LLVM fuses these when it folds them, and the processor does not. Their last bits differ between the two.
FOLDED = {
    "a variable": ("double c = 0.1;", "c"),
    "an array": ("double c[2] = {0.1, 7};", "c[0]"),
    "one arm": ("double c = in[0] > 1 ? 0.1 : 0.3;", "c"),
}


@pytest.mark.parametrize("kind", FOLDED)
def test_a_constant_from_afar_is_folded_as_in_the_whole(kind, small_giants):
    first, constant = FOLDED[kind]
    source = straight_program(300, first=first, last=f'printf("%a\\n", {constant} * 10 - 1);')
    built_as_by_clang(write("giant.c", source))
    assert behaviour("program")[1].startswith(b"0x1p-54\n")
    assert pieces_in("program")


# What stands outside the function, how the constant arrives, and the operation on it.
FOUND_BY_THE_OPTIMIZER = {
    "a pointer": ("", "double c = 0.1, *p = &c;", "*p * 10 - 1"),
    "the heap": ("", "double *p = __builtin_malloc(8); *p = 0.1;", "*p * 10 - 1"),
    "a helper's pointer": ("static void set(double *p) { *p = 0.1; }", "double c; set(&c);", "c * 10 - 1"),
    "a helper's argument": (
        "static void set(double *p, double c) { *p = c; }",
        "double c; set(&c, 0.1);",
        "c * 10 - 1",
    ),
    "a helper's global": ("double c; static void set(void) { c = 0.1; }", "set();", "c * 10 - 1"),
    "a helper that computes": ("static double use(double *p) { return *p * 10 - 1; }", "double c = 0.1;", "use(&c)"),
    "a helper that reads": ("static double get(double *p) { return *p; }", "double c = 0.1;", "get(&c) * 10 - 1"),
    "a test": ("double tenth = 0.1;", "double c = tenth; if (c != 0.1) return 0;", "c * 10 - 1"),
    "a test of memory": ("double tenth = 0.1;", "if (tenth != 0.1) return 0;", "tenth * 10 - 1"),
    "a switch": (
        "short one = 1;",
        "short n = one; switch (n) { case 1: break; default: return 0; }",
        "n * 0.1 * 10 - 1",
    ),
}


@pytest.mark.parametrize("kind", FOUND_BY_THE_OPTIMIZER)
def test_a_constant_that_only_the_optimizer_finds_is_not_cut_off(kind, small_giants):
    before, first, operation = FOUND_BY_THE_OPTIMIZER[kind]
    source = straight_program(300, before=before, first=first, last=f'printf("%a\\n", {operation});')
    built_as_by_clang(write("giant.c", source))
    assert behaviour("program")[1].startswith(b"0x1p-54\n")


def test_a_helper_that_stores_only_what_it_computes_is_no_obstacle(small_giants):
    before = "static void square(double *out, double x) { *out = x * x + 0.5; }"
    source = straight_program(300, before=before, first="double c; square(&c, in[0]);", last="a0 += c * 10 - 1;")
    assert built_as_by_clang(write("giant.c", source))["divided"]


def test_a_fortified_call_keeps_its_check(small_giants):
    last = "memset(p, 1, in[0] * 8); puts(room);"
    source = straight_program(300, before="#include <string.h>", first="char room[8], *p = room;", last=last)
    rabbet.build(write("giant.c", source), "program", defines=["_FORTIFY_SOURCE=2"])
    assert b"overflow detected" in subprocess.run(["./program"], capture_output=True).stderr


def test_a_table_of_constants_that_a_loop_reads_is_not_parted_from_it(small_giants):
    first = 'double c[4] = {0.1, 7, 8, 9}; c[1] = in[0]; printf("%a\\n", c[0] * 10 - 1);'
    source = straight_program(300, first=first, last="for (int i = 0; i < 4; i++) a1 += c[i];")
    assert "depend on constants" in built_as_by_clang(write("giant.c", source))["fallbacks"][0]["reason"]


def test_exceptions_run_the_cleanups_of_other_pieces(small_giants):
    before = """struct Guard { int n; ~Guard() { printf("%d ", n); } };
        __attribute__((noinline)) void fail(double x) { if (x > 1) throw 5; }"""
    first, last = "Guard outer{1}; try { Guard inner{2};", "Guard late{3}; fail(in[0]);"
    last += '} catch (double) { puts("wrong"); } catch (int n) { a0 += n; }'
    source = straight_program(300, before=before, first=first, last=last)
    assert built_as_by_clang(write("giant.cpp", source))["divided"]
    assert behaviour("program")[1].startswith(b"3 2 1 ")


def test_a_jump_out_of_a_piece_reaches_a_setjmp_outside(small_giants):
    before = """#include <setjmp.h>
        double giant(const double *); extern double given[]; jmp_buf back; int once;
        __attribute__((constructor)) void start(void) { if (setjmp(back)) puts("back"); else giant(given); }"""
    source = straight_program(300, before=before, last="if (!once++) longjmp(back, 1);")
    assert built_as_by_clang(write("giant.c", source))["divided"]
    assert behaviour("program")[1].startswith(b"back\n")


def test_a_function_that_stays_whole_is_a_fallback(small_giants):
    source = straight_program(300, first="double v[(int)in[0] + 1]; v[0] = a0;", last="a1 += v[0];")
    counts = built_as_by_clang(write("giant.c", source))
    assert counts["divided"] == []
    assert [each["reason"] for each in counts["fallbacks"]] == [
        "the giant function 'giant' stays whole: it allocates on the stack as it runs"
    ]


@pytest.mark.parametrize("lto", [False, with_lld(True)])
def test_optimized_ir_is_divided_too(lto, small_giants):
    llvm("clang", "-w", "-O2", "-g", "-c", "-emit-llvm", write("giant.cpp", giant_program(21, cxx=True)))
    rabbet.build("giant.bc", "program", optimize="parts" if lto else "none", lto=lto)
    assert pieces_in("program")
    assert behaviour("program") == behaviour(link_natively("expected", "-O2", "giant.cpp"))


def test_an_edit_recompiles_one_piece(small_giants, finest_parts):
    lines = straight_program(600).splitlines()
    rabbet.build(write("giant.c", "\n".join(lines)), "program")
    lines.insert(301, "a1 = a1 * 0.25 + a2;")
    recompiled = built_as_by_clang(write("giant.c", "\n".join(lines)))["recompiled"]
    assert len(pieces_in("program")) > 20
    assert sum(PIECE_INFIX in name for part in recompiled for name in part) == 1


@needs("gdb")
def test_gdb_shows_lines_callers_and_variables(small_giants):
    stop = "__attribute__((noinline)) void stop(double x) { static volatile double seen; seen = x; }"
    lines = straight_program(600, before=stop).splitlines()
    lines[301:301] = ["double shown = in[1] * 3; stop(shown);", "stop(a1 + shown);"]
    lines.insert(100, "double passing = in[2] * 5;")
    lines.insert(500, "stop(passing);")
    rabbet.build(write("giant.c", "\n".join(lines)), "program", debug=True)
    commands = ["break stop", "run", "bt", "up", "p shown", "up", "p passing", "delete", "b giant.c:401", "continue"]
    arguments = [word for command in commands for word in ("-ex", command)]
    session = subprocess.run(["gdb", "-nx", "-batch", *arguments, "program"], capture_output=True, text=True).stdout
    assert re.search(r"#1 .* giant\.piece\.\w+ \(\) at giant.c:303\n#2 .* giant \(in=.*\n#3 .* main ", session)
    assert "$1 = 0.75\n" in session
    assert "$2 = 2.5\n" in session
    assert re.search(r"Breakpoint 2, giant\.piece\.\w+ \(\) at giant.c:401\n", session)


@pytest.mark.parametrize("divides", [True, False])
def test_both_commands_divide_unless_told_not_to(divides):
    source = write("giant.c", straight_program(9000, live=False))
    assert cli("build", source, "-o", "built", *["--no-divide-functions"] * (not divides)).returncode == 0
    environment = {**os.environ, "RABBET_DIVIDE_FUNCTIONS": str(int(divides))}
    assert run([CC], "-O2", source, "-o", "driven", env=environment) == (0, b"", b"")
    expected = behaviour(link_natively("expected", "-O0", "-xc", source))
    for program in ("built", "driven"):
        assert (bool(pieces_in(program)), behaviour(program)) == (divides, expected)


@needs_lld
@pytest.mark.parametrize("kind", ["-flto=thin", slow("-flto=full")])
def test_an_lto_object_is_divided_before_clang_optimizes_it(kind):
    source = write("giant.c", straight_program(9000, live=False))
    assert run([CC], "-O2", kind, "-c", source) == run([CC], "-O2", kind, "giant.o", "-o", "program") == (0, b"", b"")
    assert pieces_in("giant.o")
    assert (b"<GLOBALVAL_SUMMARY_BLOCK" in llvm("llvm-bcanalyzer", "-dump", "giant.o")) == (kind == "-flto=thin")
    assert behaviour("program") == behaviour(link_natively("expected", "-O0", "-xc", source))


def test_an_lto_object_that_only_looks_giant_is_clangs():
    declared = "".join(f"int f{number}(void);\n" for number in range(5000))
    as_clang_does("-O2", "-flto", "-c", write("plain.c", declared + "int warned(void) {}\n"))
