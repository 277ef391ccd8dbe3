"""Builds whose parts have stand-ins for their lines and hollow types, against llc's one object."""

import hashlib
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from dwarf import Dwarf
from stock_tools import with_lld
from support import behaviour, emit_bitcode, link_natively, llc_and_link, llvm, needs, slow, write

import rabbet
from rabbet.builder import debug_values
from rabbet.builder.model import Hidden
from rabbet.cutter.plan.sizes import PartSizes
from rabbet.system import elf

PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture(autouse=True)
def sources(scratch):
    shutil.copytree(PROGRAMS, ".", dirs_exist_ok=True)


def bitcode_of(source, *flags, optimized=True):
    if not source.endswith(".rs"):
        return emit_bitcode(source, *flags, *([] if optimized else ["-Xclang", "-disable-llvm-passes"]))
    command = ["rustc", "-O", "-Cpanic=abort", "-Ccodegen-units=1", "--edition=2024", "--emit=llvm-bc=rust.bc", source]
    subprocess.run([*command, *flags, *([] if optimized else ["-Cno-prepopulate-passes"])], check=True)
    return Path("rust.bc").read_bytes()


def edit(path, old, new):
    assert old in Path(path).read_text()
    write(path, Path(path).read_text().replace(old, new, 1))


def tasks(action):
    return sum(event.get("cat") == action for event in json.loads(Path("trace").read_text())["traceEvents"])


def assert_same_debug_info(program, reference):
    llvm("llvm-dwarfdump", "--verify", program)
    ours, theirs = Dwarf(program), Dwarf(reference)
    for aspect in (Dwarf.rows, Dwarf.functions, Dwarf.variables, Dwarf.types):
        assert aspect(ours) == aspect(theirs)
    for name, checksum in ours.checksums():
        assert checksum == hashlib.md5(Path(name).read_bytes()).hexdigest()
    assert ours.checksums() >= theirs.checksums()
    assert theirs.rows()
    assert theirs.types()


def gdb(program, *commands):
    arguments = [word for command in commands for word in ("-ex", command)]
    return subprocess.run(["gdb", "-nx", "-batch", *arguments, program], capture_output=True, text=True).stdout


def stop_in(source):
    lines = Path(source).read_text().splitlines()
    return f"{source}:{next(number for number, line in enumerate(lines, 1) if 'Stop here' in line)}"


@pytest.mark.parametrize(
    ("source", "flag"),
    [
        ("boards.c", "-gdwarf-4"),
        ("boards.c", "-gdwarf-5"),
        ("shapes.cpp", "-gdwarf-5"),
        slow("shapes.cpp", "-gdwarf-4"),
        pytest.param("shapes.rs", "-g", marks=needs("rustc")),
    ],
)
def test_debug_info_is_that_of_one_object(source, flag, monkeypatch):
    # The code must be llc's to the byte, so it may not load any line that it passes to a call.
    monkeypatch.setattr(debug_values, "Hidden", lambda module, helper: Hidden(module._replace(held_lines={}), helper))
    bitcode = bitcode_of(source, flag)
    result = rabbet.build(bitcode, "program", optimize="none", libraries=["stdc++"])
    assert result.parts > 3
    assert not result.fallbacks
    assert b"DW_TAG_imported_unit" in llvm("llvm-dwarfdump", "program")
    assert_same_debug_info("program", llc_and_link([bitcode], "reference"))
    assert behaviour("program") == behaviour("reference")


@pytest.mark.parametrize(("source", "flag"), [("boards.c", "-gdwarf-4"), ("shapes.cpp", "-gdwarf-5")])
@pytest.mark.parametrize("build_directory", [".", "build"])
def test_a_checkout_at_another_path_has_the_same_parts(source, flag, build_directory, scratch, monkeypatch):
    for checkout in (scratch / "first", scratch / "the second, at a longer path" / "ü"):
        (shutil.copytree(PROGRAMS, checkout) / build_directory).mkdir(exist_ok=True)
        monkeypatch.chdir(checkout / build_directory)
        # `__FILE__` is in the code itself.
        bitcode = bitcode_of(str(checkout / source), flag, f"-fmacro-prefix-map={checkout}=")
        result = rabbet.build(bitcode, "program", optimize="none", libraries=["stdc++"])
    assert not result.fallbacks
    # The name of a template over a lambda has the path in it.
    assert result.compiled == (b"(lambda at /" in bitcode)
    llvm("llvm-dwarfdump", "--verify", "program")
    programs = ("program", llc_and_link([bitcode], "reference"))
    ours, theirs = (set(llvm("llvm-dwarfdump", "--show-sources", each).splitlines()) for each in programs)
    assert ours >= theirs > {bytes(checkout / source)}
    assert not any(text in Path("program").read_bytes() for text in (b"rabbet-checkout", bytes(scratch / "first")))


# GNU ld merges the tails of strings, which LLVM's verifier rejects in any DWARF 5.
@pytest.mark.parametrize(
    ("linker", "flag"), [slow("lld", "-g"), pytest.param("bfd", "-gdwarf-4", marks=needs("ld.bfd"))]
)
def test_two_objects_each_keep_their_own_types(linker, flag):
    write("other.c", Path("boards.c").read_text().replace("boards.h", "other.h"))
    write("other.h", Path("boards.h").read_text().replace("...); };", "...); long extra; };"))
    renamed = [f"-D{name}=other_{name}" for name in ("main", "plank", "measure", "count", "scale")]
    modules = [bitcode_of("boards.c", flag), bitcode_of("other.c", flag, *renamed)]
    for number, module in enumerate(modules):
        rabbet.build(module, f"{number}.o", optimize="none", compile_only=True)
    link_natively("program", "0.o", "1.o", f"-fuse-ld={linker}")
    assert_same_debug_info("program", llc_and_link(modules, "reference", f"-fuse-ld={linker}"))


@needs("gdb")
@pytest.mark.parametrize("is_joined", [False, True])
def test_gdb_tells_types_of_one_name_apart(is_joined):
    use = "__attribute__((noinline)) int %s(struct node *n) { return n->%s; }\n"
    first = "struct node { int left; } a = {1}; int second(void);\n" + use % ("f", "left") + use % ("g", "left")
    second = "struct node { long pad, right; } b = {2, 3};\n" + use % ("h", "right") + use % ("i", "right")
    write("first.c", first + "int main(void) { return f(&a) + g(&a) + second(); }")
    write("second.c", second + "int second(void) { return h(&b) + i(&b); }")
    modules = [bitcode_of(name, "-g", "-O0") for name in ("first.c", "second.c")]
    rabbet.build(rabbet.link(modules) if is_joined else modules, "program", optimize="none")
    shown = gdb("program", "break g", "break i", "run", "p *(struct node *)n", "continue", "p *(struct node *)n")
    assert "$1 = {left = 1}" in shown
    assert "$2 = {pad = 2, right = 3}" in shown


@needs("gdb")
@pytest.mark.parametrize(
    ("source", "commands", "expected"),
    [
        (
            "boards.c",
            ["p *plank.rack", "p plank.wood", "p (int) ASH", "p calls", "whatis (length) 1"],
            ["{count = 1, weight = ", "$2 = OAK", "$3 = -1", "$4 = 41", "type = length", "in main (", "boards.c:301"],
        ),
        (
            "shapes.cpp",
            ["p *this", "break shop::Row<shop::Square, 2>::last", "delete 1", "continue"],
            ["static made = 2, kind = shop::Shape::Kind::square}, side = 3}", "Breakpoint 2, shop::Row<shop::Square"],
        ),
        pytest.param("shapes.rs", ["p *self"], ["shapes::Shape::Square{side: 3}"], marks=needs("rustc")),
    ],
)
def test_gdb_shows_lines_and_variables(source, commands, expected):
    module = bitcode_of(source, "-g", optimized=False)
    rabbet.build(module, "program", optimize="none" if source.endswith(".rs") else "parts", libraries=["stdc++"])
    shown = gdb("program", f"break {stop_in(source)}", "run", "bt", *commands)
    for text in (f" at {stop_in(source)}\n", *expected):
        assert text in shown


@pytest.mark.parametrize("optimize", ["none", "parts"])
def test_moved_lines_recompile_nothing(optimize, scratch, monkeypatch):
    def build():
        module = bitcode_of("boards.c", "-g", optimized=optimize == "none")
        return rabbet.build(module, "program", optimize=optimize, time_trace="trace"), Path("program").read_bytes()

    cold, before = build()
    assert cold.parts > 3
    edit("boards.h", "  int width", "\n\n  int width")
    edit("boards.c", "static struct rack", "// A comment.\nstatic struct rack")
    moved, after = build()
    assert (moved.compiled, moved.parts) == (0, cold.parts)
    assert after != before
    assert build()[1] == after
    assert tasks("read") == 0
    monkeypatch.setenv("RABBET_CACHE_DIR", str(scratch / "empty"))
    assert build()[1] == after


def test_a_new_statement_costs_one_cut_and_one_part():
    edit("boards.c", '  __asm__ volatile("" ::: "memory");\n', "")
    for _ in ("cold", "edited"):
        result = rabbet.build(bitcode_of("boards.c", "-g", optimized=False), "program", time_trace="trace")
        edit("boards.c", "  calls++;\n", "  calls++;\n  calls++;\n")
    (recompiled,) = result.recompiled
    assert "measure" in recompiled
    assert tasks("cut") == 1


def test_a_new_member_recompiles_only_the_types():
    for _ in ("cold", "edited"):
        result = rabbet.build(bitcode_of("boards.c", "-g", optimized=False), "program")
        edit("boards.h", "ASH = -1", "ASH = -1, ELM")
    assert result.recompiled == ((),)
    assert b"ELM" in llvm("llvm-dwarfdump", "program")


def test_inline_assembly_may_move_without_debug_info():
    for _ in ("cold", "edited"):
        result = rabbet.build(bitcode_of("boards.c", optimized=False), "program")
        edit("boards.c", "static struct rack", "// A comment.\nstatic struct rack")
    assert result.compiled == 0 < result.parts - 1


@needs("rustc")
@pytest.mark.parametrize(("flags", "optimize"), [((), "parts"), (("-g",), "parts"), slow((), "none")])
def test_moved_panic_locations_recompile_no_code(flags, optimize):
    for line in (37, 38):
        result = rabbet.build(bitcode_of("shapes.rs", *flags, optimized=False), "program", optimize=optimize)
        assert behaviour("program") == (0, b"15 on line %d\n7 on line %d\n" % (line, line + 6))
        edit("shapes.rs", "pub enum", "\npub enum")
    (recompiled,) = result.recompiled
    assert all(name.startswith("alloc_") for name in recompiled)


def test_a_cached_warning_names_the_line_of_today():
    loop = "#pragma clang loop vectorize(enable)\n  for (int i = 0; i < 999; i++) walk(p + i);\n  return *p;\n}\n"
    source = "int walk(int *p) {\n" + loop + "int main(void) { return 0; }\n"
    for blank_lines in (0, 2):
        write("loop.c", "\n" * blank_lines + source)
        with pytest.warns(rabbet.RabbetWarning, match=rf"loop\.c:{3 + blank_lines}:3: loop not vectorized"):
            result = rabbet.build(bitcode_of("loop.c", "-g", optimized=False), "program")
    assert result.compiled == 0


def test_an_error_names_the_real_line():
    write("wide.c", '\n\n__attribute__((target("no-sse"))) double half(double x) {\n  return x / 2;\n}\n')
    with pytest.raises(rabbet.RabbetError, match=r"wide\.c:4:3: .*SSE"):
        rabbet.build(bitcode_of("wide.c", "-g"), "program")


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["-gdwarf-3"], "of a kind that Rabbet cannot rewrite"),
        (["-g", "-gpubnames"], "tables of names"),
        slow(["-g", "-fdebug-macro"], "macros"),
    ],
)
def test_other_dwarf_keeps_its_real_lines(flags, reason):
    bitcode = bitcode_of("boards.c", *flags)
    results = [rabbet.build(bitcode, "program", optimize="none") for _ in ("cold", "cached")]
    for result in results:
        (fallback,) = result.fallbacks
        assert reason in fallback.reason
    assert results[0].parts == results[1].cached
    assert_same_debug_info("program", llc_and_link([bitcode], "reference"))


def test_types_are_described_once_however_many_parts_there_are(part_sizes):
    members = "".join(f"long m{number}; " for number in range(12))
    types = "".join(f"struct s{n} {{ {members}struct s{(n + 1) % 60} *next; }};\n" for n in range(60))
    functions = "".join(f"long f{n}(struct s{n} *p) {{ return p->next->m{n % 12}; }}\n" for n in range(30))
    bitcode = bitcode_of(str(write("many.c", f"{types}{functions}int main(void) {{}}")), "-g")
    part_sizes(PartSizes(largest=1))
    assert rabbet.build(bitcode, "program", optimize="none").parts > 30

    def size(program):
        place = elf.find_section(Path(program).read_bytes(), ".debug_info")
        return place.stop - place.start

    assert size("program") < 1.5 * size(llc_and_link([bitcode], "reference"))


@needs("gdb")
@pytest.mark.parametrize("optimize", ["none", "parts"])
def test_gdb_finds_frames_that_tail_calls_into_other_parts_have_replaced(optimize):
    source = """\
static volatile int sink;
__attribute__((noinline)) static int last(int n) { return sink = n; }
__attribute__((noinline)) static int second(int n) { return last(n * sink); }
__attribute__((noinline)) int first(int n) { return second(n + sink); }
int main(int count, char **words) { return first(count) + sink; }
"""
    # gdb 13 cannot use what clang says of a tail call in DWARF 5.
    module = bitcode_of(str(write("tail.c", source)), "-gdwarf-4", optimized=optimize == "none")
    assert rabbet.build(module, "program", optimize=optimize).parts > 3
    frames = re.findall(r"(?m)^#\d .*?(\w+) \(.* at tail\.c:(\d)$", gdb("program", "break last", "run", "bt"))
    assert frames == [("last", "2"), ("second", "3"), ("first", "4"), ("main", "5")]


LINES_IN_CODE = """\
#include <assert.h>
#include <stdio.h>
#define FAIL(what) report(what, __LINE__)
static void report(const char *what, int line) { printf("%s at %d\\n", what, line); }
static inline int is_known(int number) { return __builtin_constant_p(number); }
__attribute__((noinline)) void first(int n) { if (n) FAIL("first"); }
__attribute__((noinline)) void second(int n) { assert(n < 2); n ? FAIL("one") :
  FAIL("other"); }
__attribute__((noinline)) int folded(void) { return is_known(__LINE__); }
int main(int count, char **words) { first(count); second(count); second(0); printf("%d\\n", folded()); }
"""


@pytest.mark.parametrize("lto", [False, with_lld(True)])
def test_moved_lines_that_code_only_passes_on_recompile_nothing(lto):
    for blank_lines in (300, 301, 5000):
        source = str(write("lines.c", "\n" * blank_lines + LINES_IN_CODE))
        bitcode = bitcode_of(source, "-g", optimized=False)
        result = rabbet.build(bitcode, "program", lto=lto)
        llvm("clang", "-O2", source, "-o", "reference")
        assert behaviour("program") == behaviour("reference")
        failure = subprocess.run(["./program", "2"], capture_output=True, text=True).stderr
        assert f"lines.c:{blank_lines + 7}:" in failure
        assert blank_lines == 300 or ["folded" in names for names in result.recompiled] == [True]
        rabbet.build(bitcode, "cold", lto=lto, no_cache=True)
        assert Path("cold").read_bytes() == Path("program").read_bytes()


def test_a_size_that_equals_its_line_stays_known():
    code = """void *room(int) __attribute__((alloc_size(1)));
        int main(void) { char *made = room(65); return __builtin_object_size(made, 0); }"""
    bitcode = bitcode_of(str(write("size.c", "\n" * 63 + code)), "-g", optimized=False)
    rabbet.build([bitcode, write("room.c", "void *room(int size) { return 0; }")], "program")
    assert behaviour("program")[0] == 65
