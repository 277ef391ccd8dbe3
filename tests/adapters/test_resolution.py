"""What lld learns from bitcode must still hold in the second link, which has none."""

import re
import subprocess
from pathlib import Path

import pytest
from drivers import archive, as_lld_links, attempt, compiled, fallbacks, linked_by_rabbet
from stock_tools import needs_lld
from support import CC, behaviour, llvm, many_functions, symbols, write

from programs import tool
from rabbet.system import archives

pytestmark = needs_lld
NO_STACK = '.section .note.GNU-stack,"",@progbits\n'


def assembled(name, text):
    llvm("clang", "-c", write(f"{name}.s", text + NO_STACK))
    return f"{name}.o"


def in_comdat(signature, **results):
    functions = "".join(f".weak {name}\n{name}: mov ${result}, %eax\nret\n" for name, result in results.items())
    return f'.section .text.{signature},"axG",@progbits,{signature},comdat\n{functions}'


def test_a_comdat_goes_by_its_signature_and_not_by_its_symbols():
    """GCC keeps both constructors of a class in one group, of a name that neither has."""
    ir = """target triple = "x86_64-pc-linux-gnu"
        $base = comdat any
        $table = comdat any
        define weak i32 @base() comdat { ret i32 1 }
        define weak i32 @entry() comdat($table) { ret i32 2 }"""
    llvm("clang", "-flto", "-c", write("first.ll", ir))
    native = assembled("native", in_comdat("both", base=10, complete=20) + in_comdat("table", entry=30, extra=40))
    code = """int base(void), complete(void), entry(void), printf(const char *, ...);
        int main() { printf("%d %d %d", base(), complete(), entry()); }"""
    main = compiled("main", "full", code)
    assert as_lld_links(main, "first.o", native)[-3:] == ["1", "20", "2"]
    assert "extra" not in symbols("program", "--defined-only")
    assert as_lld_links(main, native, "first.o")[-3:] == ["10", "20", "30"]


@pytest.mark.parametrize("linkage", ["-static-libstdc++", "-static"])
def test_the_cxx_library_as_an_archive(linkage):
    code = """#include <cstdio>
        #include <sstream>
        int main() { std::stringstream text; text << 4 << 2; std::stringbuf *volatile spare = new std::stringbuf;
            delete spare; std::puts(text.str().c_str()); }"""
    llvm("clang++", "-O2", "-flto", "-c", write("main.cpp", code))
    assert as_lld_links("--driver-mode=g++", "main.o", linkage, "-Wl,--gc-sections") == ["42"]


def test_an_object_with_more_sections_than_a_symbol_can_number():
    groups = "".join(in_comdat(f"g{n}", **{f"g{n}": n}) for n in range(32700))
    native = assembled("native", groups + ".text\n.globl late\nlate: jmp g32698\n")
    code = """int late(void), printf(const char *, ...); __attribute__((weak)) int g32699(void) { return 7; }
        int main() { printf("%d %d", g32699(), late()); }"""
    assert as_lld_links(compiled("main", "full", code), native)[-2:] == ["7", "32698"]


def test_a_version_script_may_name_what_the_optimizer_deletes():
    code = "int helper(void) { return 1; } int api(void) { return helper(); }"
    write("exports", "V1 { global: api; local: helper; };")
    assert linked_by_rabbet("-shared", compiled("library", "full", code), "-Wl,--version-script=exports", "-o", "a.so")
    assert symbols("a.so", "-D", "--defined-only") == {"api@@V1": "T"}


def test_functions_keep_their_names_and_can_be_ordered():
    wanted = ["step150", "step3", "step77"]
    write("order", "\n".join(wanted))
    llvm("clang", "-O2", "-flto", "-c", write("steps.c", many_functions(160)))
    assert linked_by_rabbet("steps.o", "-Wl,--symbol-ordering-file,order,-Map=map", "-o", "program") > 1
    names = list(symbols("program", "-n"))
    assert [name for name in names if name.startswith("step")][:3] == wanted
    assert not any("rabbet" in text for text in (*names, Path("map").read_text()))


def test_safe_folding_spares_functions_whose_aliases_are_compared():
    twins = "".join(
        f'static int body{n}(int x) {{ return x * x + 3; }} int alias{n}(int) __attribute__((alias("body{n}")));'
        for n in (1, 2)
    )
    compare = "static int (*volatile a)(int), (*volatile b)(int); a = alias1; b = alias2; state += a == b;"
    source = many_functions(160, extra=twins).replace("n) {", "n) {" + compare)
    llvm("clang", "-O2", "-flto", "-c", write("steps.c", source))
    as_lld_links("steps.o", "-Wl,--icf=safe")


def test_a_thin_archive_of_gnu_ar():
    members = [compiled(name, "full", f"void f{n}(void) {{}}") for n, name in enumerate(["a" * 13, "b" * 14, "c" * 12])]
    subprocess.run(["ar", "rcT", "thin.a", *members], check=True, capture_output=True)
    assert [member.name for member in archives.read_members("thin.a")] == members
    assert len(as_lld_links(compiled("main", "full", "void f0(void); int main() { f0(); }"), "thin.a")) == 2


def test_fat_objects_give_their_bitcode():
    fat = ["-ffat-lto-objects"]
    library = archive("lib.a", compiled("member", "thin", "int seed(void) { return 3; }", *fat))
    main = compiled("main", "full", "int seed(void); int main() { return seed(); }", *fat)
    as_lld_links(main, library, *fat)
    assert "seed" not in symbols("program")


def test_a_library_that_the_source_asks_for():
    archive("libasked.a", compiled("member", "native", "int seed(void) { return 3; }"))
    code = '#pragma comment(lib, "asked")\nint seed(void); int main() { return seed(); }'
    assert "member" in as_lld_links(compiled("main", "full", code), "-L.")


@pytest.mark.parametrize(
    ("code", "flags", "reason"),
    [
        ("", "-mstack-alignment=8", "override-stack-alignment"),
        ("", "-mcmodel=large", "Code Model"),
        ('__asm__(".symver memcpy, memcpy@GLIBC_2.2.5");', "-g", "versions"),
        ('__asm__(".macro nop\\nud2\\n.endm");', "-g", ".macro"),
        ("__attribute__((used)) static double floor(double x) { return x; }", "-w", "floor"),
    ],
)
def test_one_thin_module_governs_no_other(code, flags, reason):
    main = compiled("main", "thin", 'int main() { __asm__("nop"); }')
    as_lld_links(compiled("other", "thin", code, flags), main, parts=False)
    assert reason in fallbacks()


def test_thin_modules_that_fill_one_table_are_joined():
    entry = '__attribute__((used, retain, section("table"))) static const int entry = {};'
    code = """extern const int __start_table[], __stop_table[]; int printf(const char *, ...);
        int main() { for (const int *at = __start_table; at < __stop_table; at++) printf("%d", *at); }"""
    objects = [compiled(f"o{n}", "thin", entry.format(n)) for n in (3, 1, 2)]
    assert as_lld_links(*objects, compiled("main", "thin", code), "-Wl,--gc-sections")[-1] == "312"


@pytest.mark.parametrize("option", ["--warn-common", "--trace", "-y,shared", "--why-extract=-", "-z,nonsense"])
def test_reports_on_resolution_are_llds(option):
    common = [compiled(kind, kind, "int shared;", "-fcommon") for kind in ("full", "native")]
    library = archive("lib.a", compiled("member", "thin", "void f(void) {}"))
    arguments = [compiled("main", "full", "void f(void); int main() { f(); }"), *common, library, f"-Wl,{option}"]
    said = []
    for driver in ([*tool("clang"), "-fuse-ld=lld"], ["env", "RABBET_STATS=stats.json", CC]):
        done = subprocess.run([*driver, "-flto", *arguments], capture_output=True, check=True)
        said.append([line for line in (done.stdout + done.stderr).splitlines() if b"lto" not in line])
    assert said[0]
    assert set(said[0]) == set(said[1])
    assert not fallbacks()
    assert behaviour("a.out")[0] == 0


def test_a_large_link_that_falls_back_says_so_in_one_line():
    llvm("clang", "-O2", "-g", "-flto", "-c", write("steps.c", many_functions(330)))
    archive("libsteps.a", "steps.o")
    write("script", "SECTIONS { .extra : { LONG(1) } } INSERT AFTER .data")
    status, messages = attempt(["env", "RABBET_STATS=stats.json", CC], "-O0", "-L.", "-lsteps", "-Wl,-T,script")
    assert (status, messages.count("\n")) == (0, 1)
    assert "-T" in messages
    assert "-T" in fallbacks()


def test_bitcode_objects_need_no_flto_with_lld():
    as_lld_links(compiled("main", "full", "int main() {}"), "-fno-lto", "-fuse-ld=lld")
    as_lld_links(archive("lib.a", "main.o"), "-fno-lto", "-fuse-ld=lld")


@pytest.mark.parametrize("kind", ["full", "thin"])
def test_a_strong_reference_that_is_optimized_away_still_needs_its_library(kind):
    llvm("clang", "-shared", compiled("library", "native", "int rare(void) { return 7; }"), "-o", "librare.so")
    dead = compiled("dead", kind, "int rare(void); int dead(void) { return rare(); }")
    main = compiled("main", "native", "__attribute__((weak)) int rare(void); int main() { return rare ? rare() : 1; }")
    assert "library" in as_lld_links(main, dead, "-Wl,--as-needed", "./librare.so")


def test_a_script_among_the_inputs_knows_objects_by_name():
    write("script", "SECTIONS { .own : { first = .; native.o(.data) last = .; } } INSERT AFTER .data")
    main = compiled("main", "full", "extern char first[], last[]; int main() { return last - first; }")
    as_lld_links(main, compiled("native", "native", "int three[] = {1, 2, 3};"), "script", parts=False)
    assert behaviour("program")[0] == 12


@pytest.mark.parametrize("is_silent", [True, False])
def test_a_helper_that_only_code_generation_asks_for(is_silent):
    code = "__int128 __divti3(__int128 a, __int128 b) { return 42; }"
    main = compiled("main", "full", "volatile __int128 a = 6, b = 2; int main() { return a / b; }")
    if is_silent:
        llvm("clang", "-c", write("helper.c", code))
        as_lld_links(main, "-Wl,--start-lib", "helper.o", "-Wl,--end-lib", "-static")
    else:
        as_lld_links(main, archive("lib.a", compiled("helper", "native", code)), "-static", parts=False)
    assert behaviour("program")[0] == 42


def test_a_map_on_standard_output_leaves_the_log_whole():
    command = f"'{CC}' -flto {compiled('main', 'full', 'int main() {}')} -Wl,-Map=/dev/stdout"
    subprocess.run(f"(echo before; {command}; echo after) >> log", shell=True, check=True)
    assert re.fullmatch(r"(?s)before\n.* main\n.*after\n", Path("log").read_text())


def test_a_thin_modules_local_binding_governs_no_other():
    flag = "-fno-semantic-interposition"
    own = compiled("own", "thin", '__attribute__((noinline)) int hook(void) { return puts(""); }', flag)
    other = compiled("other", "thin", "int hook(void); void *other(void) { return hook; }", flag)
    linked_by_rabbet("-shared", own, other, "-o", "libx.so")
    main = write("main.c", "void *other(void); int hook(void) { return 2; } int main() { return other() == hook; }")
    llvm("clang", main, "./libx.so", "-o", "program")
    assert behaviour("program")[0] == 1


@pytest.mark.parametrize("first", ["full", "thin"])
def test_an_inline_variable_is_made_before_a_later_modules_constructor_runs(first):
    code = """extern "C" int puts(const char *); [[gnu::constructor]] static void plain() { puts("plain"); }
        inline int shared = puts("inline"); int main() { return shared < 0; }"""
    llvm("clang++", "-O0", f"-flto={first}", "-c", write("main.cpp", code))
    assert as_lld_links(compiled("early", first), "main.o", compiled("later", "thin"), "-lstdc++")[-1] == "later"
