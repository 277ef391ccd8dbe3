"""LTO on inputs that stay apart, with stand-ins for their lines, against the same link with real lines."""

import hashlib
import subprocess
from pathlib import Path

import pytest
from dwarf import Dwarf
from stock_tools import needs_lld
from support import behaviour, emit_bitcode, llvm, needs, write

import rabbet
from rabbet.builder import parts

pytestmark = needs_lld
HEADER = "struct cell { int value; struct cell *next; };\nint peek(struct cell *), total(struct cell *);\n"
SOURCES = {
    "peek.c": """#include "cell.h"
        static int calls;
        int peek(struct cell *cell) {
          calls += cell->value;
          return calls;
        }""",
    "total.c": """#include "cell.h"
        __attribute__((noinline)) int total(struct cell *cell) {
          int sum = 0;
          for (; cell; cell = cell->next) sum += peek(cell);
          return sum;
        }""",
    "main.c": """#include "cell.h"
        struct cell last = {4}, first = {3, &last};
        int main(void) { return total(&first) + peek(&last); }""",
}


def compiled(name, text=None, header=HEADER, *flags):
    write("cell.h", header)
    return write(f"{name}.o", emit_bitcode(write(name, text or SOURCES[name]), "-flto", *(flags or ["-g"])))


def assert_as_with_real_lines(objects, monkeypatch):
    result = rabbet.build(objects, "program", lto=True)
    with monkeypatch.context() as patch:
        patch.setattr(parts, "SMALLEST_WITH_STAND_INS", 1 << 60)
        rabbet.build(objects, "reference", lto=True, no_cache=True)
    llvm("llvm-dwarfdump", "--verify", "program")
    ours, theirs = Dwarf("program"), Dwarf("reference")
    for aspect in (Dwarf.rows, Dwarf.functions, Dwarf.variables, Dwarf.types, Dwarf.checksums):
        assert aspect(ours) == aspect(theirs)
    assert behaviour("program") == behaviour("reference")
    assert any(row[1] == "peek.c" for row in ours.rows()["total"])
    return result


def test_moved_lines_of_an_inlined_function_recompile_nothing(monkeypatch):
    objects = list(map(compiled, SOURCES))
    assert not assert_as_with_real_lines(objects, monkeypatch).fallbacks
    assert b"DW_TAG_imported_unit" in llvm("llvm-dwarfdump", "program")
    compiled("peek.c", SOURCES["peek.c"].replace("value;", "value;\n\n"))
    assert assert_as_with_real_lines(objects, monkeypatch).compiled == 0
    rebuilt = Path("program").read_bytes()
    for no_cache in (False, True):
        rabbet.build(objects, "program", lto=True, no_cache=no_cache)
        assert Path("program").read_bytes() == rebuilt


def test_inputs_that_saw_different_headers_keep_their_own_checksums(monkeypatch):
    edited = HEADER + "// Edited.\n"
    assert_as_with_real_lines([compiled("peek.c"), compiled("total.c", None, edited), compiled("main.c")], monkeypatch)
    expected = {("cell.h", hashlib.md5(text.encode()).hexdigest()) for text in (HEADER, edited)}
    assert Dwarf("program").checksums() >= expected


@pytest.mark.parametrize(("flags", "fallbacks"), [(["-g0"], 0), (["-gline-tables-only"], 0), (["-g", "-gpubnames"], 1)])
def test_one_input_may_have_other_debug_info(monkeypatch, flags, fallbacks):
    objects = [compiled("peek.c"), compiled("total.c"), compiled("main.c", None, HEADER, *flags)]
    assert len(assert_as_with_real_lines(objects, monkeypatch).fallbacks) == fallbacks


@needs("gdb")
def test_gdb_stops_in_a_function_from_another_input():
    rabbet.build(list(map(compiled, SOURCES)), "program", lto=True)
    commands = [f"-ex={command}" for command in ("break peek.c:4", "run", "bt", "p *cell->next", "p calls")]
    shown = subprocess.run(["gdb", "-nx", "-batch", *commands, "program"], capture_output=True, text=True).stdout
    assert "peek (" in shown and "total.c:4" in shown and "main.c:3" in shown
    assert "$1 = {value = 4, next = 0x0}" in shown and "$2 = 0" in shown


@pytest.mark.parametrize("attribute", ["", '__attribute__((annotate("a private string")))'])
def test_an_imported_function_passes_its_own_line(attribute):
    head = f"struct s {{ int x {attribute}; }}; int printf(const char *, ...); void small(struct s *);"
    small = head + "\n" * 76 + 'void small(struct s *s) { s->x = 1; printf("%d ", __LINE__); }'
    main = head + "\n" * 33 + 'int main(void) { struct s s; small(&s); printf("%d", __LINE__); }'
    rabbet.build([compiled("main.c", main), compiled("small.c", small)], "program", lto=True)
    assert behaviour("program")[1] == b"77 34"
