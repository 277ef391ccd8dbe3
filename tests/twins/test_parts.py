"""Twinning in parts gives what twinning whole does, and an edit twins little again."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from support import cli, emit_bitcode, text_of, traced, write

import rabbet
from rabbet.runtimes import INCLUDE_DIRECTORY
from rabbet.tasks.session import Session, SessionOptions
from rabbet.twins.marks.calls import MARKER
from rabbet.twins.transform.control_points import Mode
from rabbet.twins.transform.parts import twin_module
from rabbet.twins.transform.preparation import TwinOptions

DOWEL = Path(__file__).parents[2] / "examples" / "dowel"
CLASSES = """
    #include <cstdio>
    #include <map>
    #include <string>
    namespace {
    struct Shape { virtual int sides() const { return 0; } };
    struct Square : Shape { int sides() const override { return 4; } };
    }
    struct Wide { long a[9]; };
    thread_local int calls;
    extern "C" int aliased(int n) { return n + ++calls; }
    extern "C" int alias(int) __attribute__((alias("aliased")));
    __attribute__((noinline)) Wide widen(int n) { if (n == 7) throw n; return {{n}}; }
    __attribute__((noinline)) int sum(Wide w) { int s = 0; for (long each : w.a) s += alias(each); return s; }
    __attribute__((noinline)) static int ask(Shape *shape) { return shape->sides(); }
    int main(int count, char **) {
      std::map<std::string, int> seen;
      Shape shape; Square square;
      for (int i = 0; i < 9; i++) try { seen[std::to_string(i % 4)] += sum(widen(i)); } catch (int) { seen["7"]++; }
      for (auto &[key, n] : seen) printf("%s %d %d\\n", key.c_str(), n, ask(n % 2 == count ? &shape : &square));
    }
"""


def twin(bitcode, part_blocks):
    with Session(SessionOptions.from_keywords(no_cache=True)) as session:
        options = TwinOptions(Mode.CALLS, MARKER, stackmaps=False)
        twinned = session.wait(twin_module("m", bitcode, options, session, as_text=False, part_blocks=part_blocks))
    return twinned, session.statistics


def lines_of(twinned):
    """In any order, and without the numbers that depend on an order, or that tell copies of a type apart."""
    text = re.sub(r"(?m)^%.* = type .*\n| *; preds = .*|(?<=[#!])\d+|, \[ .*", "", text_of(twinned.module))
    text = re.sub(r'%"[^"]*"|%(struct|class|union)\.[\w.]*', lambda type_: re.sub(r"\.\d+", "", type_[0]), text)
    return Counter(re.sub(r"%\d+|^\d+:|= phi .*", "", line) for line in text.splitlines() if not line.startswith("!"))


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        (Path(__file__).with_name("interpreter.c"), []),
        (DOWEL / "dowel.c", ["-fno-inline"]),
        (CLASSES, []),
        (CLASSES, ["-O0"]),
    ],
    ids=["computed goto", "marks", "C++", "C++ at -O0"],
)
def test_parts_give_the_same_code_and_table(source, flags):
    module = emit_bitcode(write("app.cpp", source) if source is CLASSES else source, "-I", INCLUDE_DIRECTORY, *flags)
    (whole, _), (joined, statistics) = twin(module, 1 << 30), twin(module, 2)
    assert (statistics.parts > 1, statistics.fallbacks) == (True, [])
    ours, wanted = lines_of(joined), lines_of(whole)
    assert (list(ours - wanted), list(wanted - ours)) == ([], [])
    assert joined.table == whole.table


def test_a_program_from_parts_records_the_same():
    module = emit_bitcode(write("app.cpp", CLASSES), "-flto", "-fwhole-program-vtables", "-fno-split-lto-unit")
    found = []
    for part_blocks in (1 << 30, 2):
        rabbet.build(twin(module, part_blocks)[0].module, "app", optimize="whole")
        outcome, trace = traced("app", RABBET_TRACE_START="1")
        found.append((outcome, [(block.function, block.block_index) for block in trace]))
    assert (found[1], len(found[0][1]) > 100) == (found[0], True)


def test_structure_types_of_one_layout_stay_apart():
    text = "%0 = type {i32}\n%1 = type {i32}\n"
    for n in range(32):
        text += f"define %{n % 2} @f{n}(%{n % 2} %a) {{ ret %{n % 2} %a }}\n"
        text += f"define void @g{n}(ptr sret(%{n % 2}) %a) {{ ret void }}\n"
    twinned, statistics = twin(text.encode(), 4)
    assert (statistics.parts > 1, text_of(twinned.module).count("musttail call")) == (True, 64)


def test_metadata_still_names_its_globals():
    text = "".join(f"define void @f{n}(ptr %p) {{ call void %p(), !callees !0\nret void }}\n" for n in range(16))
    twinned, statistics = twin(f"{text}!0 = !{{ptr @f0, ptr @f15}}".encode(), 1)
    assert (statistics.parts > 2, "null" in text_of(twinned.module).partition("\n!0 = ")[2]) == (True, False)


def test_a_new_string_renames_the_others_but_changes_only_its_part():
    def source(added):
        body = "".join(f"if (p[{n}]) p[{n + 1}] = 0;" for n in range(60))
        functions = (f'void f{n}(volatile int *p) {{ {added * (n == 1)} puts("{n}"); {body} }}\n' for n in range(80))
        return write("app.c", "int puts(const char *);\n" + "".join(functions))

    assert stats_of(source(""), "-o", "twin.bc")["parts"] > 3
    assert stats_of(source('puts("new");'), "-o", "twin.bc")["compiled"] == 1
    assert Path("twin.bc").read_bytes() == rabbet.twin("app.c", no_cache=True)


def many_functions(constant, added=""):
    blocks = "".join(f"b{n}: br label %b{n + 1}\n" for n in range(99))
    bodies = (f"define i32 @f{n}() {{ {blocks} b99: ret i32 {constant if n == 70 else n} }}\n" for n in range(150))
    return write("app.ll", added + "".join(bodies))


def stats_of(*arguments):
    cli("twin", *arguments, "--stats", "stats.json")
    return json.loads(Path("stats.json").read_text())


def test_an_edit_twins_only_its_part_again():
    cold = stats_of(many_functions(1), "-o", "first.bc")
    assert (cold["parts"] > 6, cold["cached"]) == (True, 0)
    assert stats_of("app.ll", "-o", "again.bc")["cached"] == cold["parts"]
    assert Path("again.bc").read_bytes() == Path("first.bc").read_bytes()

    # The new function gives every other a new index.
    edited = stats_of(many_functions(2, "define void @added() { ret void }\n"), "-o", "edited.bc")
    assert ["f70" in names for names in edited["recompiled"]] == [False, True]
    stats_of("app.ll", "-o", "alone.bc", "--no-cache", "-j1")
    assert Path("alone.bc").read_bytes() == Path("edited.bc").read_bytes()


def test_stack_maps_say_why_they_are_not_cut():
    for _ in ("cold", "from the cache"):
        (fallback,) = stats_of(many_functions(1), "-o", "twin.bc", "--stackmaps")["fallbacks"]
        assert "stack maps are numbered" in fallback["reason"]
