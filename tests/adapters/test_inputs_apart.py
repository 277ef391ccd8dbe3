"""LTO on inputs that are never joined: against lld's own, and through the cache."""

import json
import subprocess
from pathlib import Path

import pytest
from drivers import KINDS, archive, as_lld_links, attempt, compiled, linked_by_rabbet
from stock_tools import needs_lld
from support import CXX, behaviour, llvm, symbols, write

from programs import tool

pytestmark = needs_lld
LTO = pytest.mark.parametrize("kind", ["full", "thin"])


def stats():
    return json.loads(Path("stats.json").read_text())


def library(count, helper="x * 3 + 1", kind="full", flags=()):
    """Files that each have one large function, of which only the first two call the helper of `util.o`."""
    loop = "unsigned s = 0; for (unsigned i = 0; i < n; i++) s = s % 7 ? s * {} + {} : s / 3 + i; return s;"
    util = (
        f"static int calls; unsigned helper(unsigned x) {{ calls++; return {helper}; }} int count() {{ return calls; }}"
    )
    objects = [compiled("util", kind, util, *flags)]
    for number in range(count):
        body = loop.format(2 * number + 3, "helper(i)" if number < 2 else "i")
        code = f"unsigned helper(unsigned); __attribute__((noinline)) unsigned f{number}(unsigned n) {{ {body} }}"
        if not Path(f"f{number}.o").exists():
            compiled(f"f{number}", kind, code, *flags)
        objects.append(f"f{number}.o")
    return objects


def program_calling(name, numbers, kind="full"):
    heads = "".join(f"unsigned f{number}(unsigned);" for number in numbers)
    total = " + ".join(f"f{number}(argc * 9)" for number in numbers)
    body = f'unsigned total = {total}; printf("%u %d\\n", total, count());'
    return compiled(
        name, kind, f"int printf(const char *, ...), count(); {heads} int main(int argc, char **argv) {{ {body} }}"
    )


@LTO
def test_a_small_function_is_inlined_from_another_input_with_its_local(kind):
    as_lld_links(program_calling("main", range(3), kind), *library(3, kind=kind))
    assert "joined_because" not in stats()
    assert "helper" not in symbols("program")
    assert symbols("program")["calls"] == "b"


def test_an_edit_reaches_the_parts_that_inline_it_and_reads_no_other_input():
    main = program_calling("main", range(5))
    linked_by_rabbet(main, *library(5), "-o", "program")
    as_lld_links(main, *library(5, helper="x * 5 + 2"))
    recompiled = {name for names in stats()["recompiled"] for name in names}
    assert recompiled >= {"f0", "f1"} and recompiled.isdisjoint({"f2", "f3", "f4"})

    rebuilt = Path("program").read_bytes()
    subprocess.run(["rm", "-r", "../cache"], check=True)
    linked_by_rabbet(main, *library(5, helper="x * 5 + 2"), "-o", "program")
    assert Path("program").read_bytes() == rebuilt
    linked_by_rabbet(main, *library(5, helper="x * 5 + 2"), "-o", "program")
    assert stats()["seconds_by_action"] == {}


def test_any_entry_of_the_cache_may_be_lost(scratch):
    inputs = [program_calling("main", range(2)), *library(2)]
    linked_by_rabbet(*inputs, "-o", "expected")
    for share in range(3):
        for path in sorted(path for path in (scratch / "cache").rglob("*") if len(path.name) == 64)[share::3]:
            path.unlink()
        linked_by_rabbet(*inputs, "-o", "program")
        assert Path("program").read_bytes() == Path("expected").read_bytes()


def test_a_second_program_shares_the_parts_of_its_library():
    shared = archive("lib.a", *library(6))
    linked_by_rabbet(program_calling("one", range(6)), shared, "-o", "one")
    as_lld_links(program_calling("two", range(5)), shared)
    assert stats()["compiled"] == 1


@LTO
def test_dead_code_may_name_what_nothing_defines(kind):
    unused = compiled("unused", kind, "void nowhere(void); void dead(void) { nowhere(); } int on(void) { return 0; }")
    main = compiled("main", kind, "int on(void); void dead(void); int main() { if (on()) dead(); }")
    assert attempt(tool("clang"), "-fuse-ld=lld", "-Wl,--gc-sections", main, unused, "-o", "expected")[0] == 0
    linked_by_rabbet("-Wl,--gc-sections", main, unused, "-o", "program")
    assert behaviour("program") == behaviour("expected") and "dead" not in symbols("program")


@LTO
def test_an_overridden_definition_lives_on_only_in_its_alias(kind):
    weak = """__attribute__((weak)) int f(void) { return 1; } int old(void) __attribute__((alias("f")));
        __attribute__((weak)) int v = 1; int both(void) { return f() + v; }"""
    main = """int printf(const char *, ...), old(void), both(void), v = 20; int f(void) { return 300; }
        int main() { printf("%d %d\\n", old(), both()); }"""
    assert as_lld_links(compiled("weak", kind, weak), compiled("main", kind, main))[-1] == "320"
    assert "joined_because" not in stats()


@LTO
def test_constructors_with_and_without_keys_run_in_llds_order(kind):
    head = 'extern "C" int puts(const char *); inline int shared = puts("shared");'
    for name in "abc":
        plain = f'static int plain = puts("{name}");' * (name != "a")
        code = f'{head} inline int {name} = puts("keyed-{name}"); {plain} {"int main() {}" * (name == "c")}'
        llvm("clang++", "-O2", "-std=c++17", KINDS[kind], "-c", write(f"{name}.cpp", code))
    assert attempt(tool("clang++"), "-fuse-ld=lld", "a.o", "b.o", "c.o", "-o", "expected") == (0, "")
    linked_by_rabbet("a.o", "b.o", "c.o", "-o", "program", driver=CXX)
    assert behaviour("program") == behaviour("expected") and "joined_because" not in stats()
    assert len(behaviour("program")[1].split()) == 6


def test_inputs_of_one_source_name_keep_their_locals_apart():
    for number in (1, 2):
        code = f"static int n = {number}; int next{number}(void) {{ return n *= 2; }}"
        Path(compiled("same", "full", code)).rename(f"{number}.o")
    main = 'int printf(const char *, ...), next1(), next2(); int main() { next1(); printf("%d", next1() + next2()); }'
    assert as_lld_links(compiled("main", "full", main), "1.o", "2.o")[-1] == "8"


@pytest.mark.parametrize(
    ("code", "flag", "reason"),
    [
        ("int f(void) { return 1; } int __wrap_f(void) { return 0; }", "-Wl,--wrap=f", "redefines"),
        ("__attribute__((common)) int v; int f(void) { return v; }", "-O2", "'v'"),
    ],
)
def test_what_needs_one_module_is_joined_and_says_why(code, flag, reason):
    as_lld_links(compiled("main", "full", "int f(void); int main() { return f(); }"), compiled("f", "full", code), flag)
    assert reason in stats()["joined_because"]


def test_symbols_that_another_build_of_llvm_wrote_are_not_trusted(monkeypatch):
    """lld then reads the module itself, so it must not be handed one without."""
    monkeypatch.setenv("LLVM_OVERRIDE_PRODUCER", "another")
    member = compiled("member", "full", "int f(void) { return 0; }")
    monkeypatch.delenv("LLVM_OVERRIDE_PRODUCER")
    main = compiled("main", "native", "int f(void); int main() { return f(); }")
    assert "member" in as_lld_links(main, archive("lib.a", member))


def test_fortified_thin_objects_stay_apart_and_keep_their_checks():
    flag = "-D_FORTIFY_SOURCE=2"
    copy = "#include <string.h>\nchar room[4]; int copy(char *text) { strcpy(room, text); return room[0] == '?'; }"
    main = 'int copy(char *); int main(int count, char **words) { return copy(words[1] ? words[1] : ""); }'
    as_lld_links(compiled("main", "thin", main, flag), compiled("copy", "thin", copy, flag))
    assert "joined_because" not in stats()
    assert b"overflow detected" in subprocess.run(["./program", "too long"], capture_output=True).stderr


def test_an_inputs_own_definitions_do_not_move_with_what_the_program_uses():
    body = "{ unsigned s = 0; while (n--) s = s % 7 ? s * NUMBER + small(n) : s / 3; return s; }"
    code = "static unsigned small(unsigned n) { return n ^ 5; } int count(void) { return 0; }" + "".join(
        f"__attribute__((noinline)) unsigned f{n}(unsigned n) {body.replace('NUMBER', str(n))}" for n in range(400)
    )
    shared = compiled("library", "thin", code)
    linked_by_rabbet(program_calling("one", range(400), "thin"), shared, "-o", "one")
    as_lld_links(program_calling("two", range(20, 400), "thin"), shared)
    lost_a_function = {"main", "f20"}
    assert stats()["cached"] > 1
    assert all(lost_a_function.intersection(names) for names in stats()["recompiled"])


SETTINGS = """int unset, level = -7; char *name; int counted, escapes, seen_outside;
    void never_called(void) { unset = 1; } __attribute__((noinline)) void count(void) { counted++; }
    int *table[] = {0, &escapes};"""
READER = """int printf(const char *, ...); extern int unset, level, counted, escapes, seen_outside, *table[];
    extern char *name; void nowhere(void), count(void), from_outside(void);
    int main(int argc, char **argv) {
      if (unset || name || level != -7) nowhere();
      count(); *table[argc] = 2; from_outside();
      printf("%d,%d,%d,%d", level, counted, escapes, seen_outside);
    }"""


def test_a_variable_that_no_living_code_writes_is_a_constant_in_other_inputs():
    native = compiled("native", "native", "extern int seen_outside; void from_outside(void) { seen_outside = 3; }")
    inputs = compiled("main", "full", READER), compiled("settings", "full", SETTINGS), native
    assert as_lld_links(*inputs)[-1] == "-7,1,2,3"
    assert "joined_because" not in stats()


@LTO
def test_a_real_number_that_nothing_writes_is_folded_as_by_lld(kind):
    main = 'int printf(const char *, ...); extern double step; int main() { printf("%a", step * 10 - 1); }'
    assert as_lld_links(compiled("main", kind, main), compiled("step", kind, "double step = 0.1;"))[-1] == "0x1p-54"


@LTO
def test_a_writer_that_comes_to_life_reaches_the_parts_that_knew_the_value(kind):
    flag = compiled("flag", kind, "int flag = 4; __attribute__((noinline)) void set(int to) { flag = to; }")
    reader = compiled("reader", kind, "extern int flag; __attribute__((noinline)) int get(void) { return flag; }")
    for setting, expected in (("", "4"), ("set(argc + 8);", "9")):
        main = f'int main(int argc, char **argv) {{ {setting} printf("%d", get()); }}'
        main = compiled("main", kind, f"int printf(const char *, ...), get(void); void set(int); {main}")
        assert as_lld_links(main, flag, reader)[-1] == expected


def test_many_snippets_of_one_input_all_arrive():
    numbers = range(150)
    getters = compiled("getters", "full", "".join(f"int get{n}(int x) {{ return x ^ {n}; }}" for n in numbers))
    heads, total = "".join(f"int get{n}(int);" for n in numbers), "+".join(f"get{n}(argc)" for n in numbers)
    main = f'int printf(const char *, ...); {heads} int main(int argc, char **argv) {{ printf("%d", {total}); }}'
    assert as_lld_links(compiled("main", "full", main), getters)[-1] == str(sum(n ^ 1 for n in numbers))
    assert not [name for name in symbols("program") if name.startswith("get")]


def test_one_inputs_semantic_interposition_governs_a_whole_library():
    inputs = [
        compiled("one", "full", "int one(void) { return 1; }"),
        compiled("caller", "full", "int one(void); int call(void) { return one(); }"),
        compiled("other", "full", "", "-fsemantic-interposition"),
    ]
    linked_by_rabbet("-shared", *inputs, "-o", "lib.so")
    assert attempt(tool("clang"), "-fuse-ld=lld", "-shared", *inputs, "-o", "expected.so") == (0, "")
    main = write("main.c", "int call(void); int one(void) { return 9; } int main() { return call(); }")
    for library in ("lib.so", "expected.so"):
        llvm("clang", main, f"./{library}", "-o", "program")
        assert behaviour("program")[0] == 9
