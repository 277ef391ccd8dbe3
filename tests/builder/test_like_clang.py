"""What the cut and the join must not change, for a linker or in the code generator."""

import re
import subprocess
from pathlib import Path

import pytest
from stock_tools import needs_lld, with_lld
from support import behaviour, cli, emit_bitcode, error_of, in_order, link_natively, llc, llvm, symbols, text_of, write

import rabbet

pytestmark = pytest.mark.usefixtures("finest_parts")

PRINT = "int printf(const char *, ...);\n"
SHOW_TABLE = """extern const int __start_table[], __stop_table[];
    int main() { for (const int *at = __start_table; at < __stop_table; at++) printf("%d;", *at); }"""


def cut_object(code, *flags, name="a"):
    result = rabbet.build(
        write(f"{name}.bc", emit_bitcode(write(f"{name}.c", code), *flags)), "ours.o", compile_only=True
    )
    assert result.parts > 1
    return "ours.o"


@pytest.mark.parametrize("linker", ["lld", "bfd"])
def test_members_of_one_section_are_collected_one_by_one(linker):
    code = f"""{PRINT} __attribute__((used, retain, section("table"))) static const int kept = 1;
        __attribute__((section("table"))) const int spare = 2; int other(void) {{ return 3; }} {SHOW_TABLE}"""
    ours = cut_object(code)
    llvm("clang", "-O2", "-c", "a.c")
    for name, code in (("expected", "a.o"), ("program", ours)):
        link_natively(name, code, f"-fuse-ld={linker}", "-Wl,--gc-sections,-z,start-stop-gc")
    assert behaviour("program") == behaviour("expected") == (0, b"1;")


def test_the_modules_of_one_object_are_collected_one_by_one():
    sources = [write("dead.c", "void nowhere(void); void dead(void) { nowhere(); }"), write("main.c", "int main() {}")]
    rabbet.build(sources, "both.o", compile_only=True)
    assert "dead" not in symbols(link_natively("program", "both.o", "-Wl,--gc-sections"))


@pytest.mark.parametrize("target", ["x86_64-linux-gnu", "i686-linux-gnu", "powerpc64-linux-gnu"])
def test_an_executable_stack_stays_executable(target):
    code = r"""__asm__(".pushsection .note.GNU-stack,\"x\",@progbits\n.popsection");
        int f(void) { return 1; } int g(void) { return 2; }"""
    listing = llvm("llvm-readelf", "-SW", cut_object(code, f"--target={target}")).decode()
    assert re.search(r"\.note\.GNU-stack .* X ", listing)


@pytest.mark.parametrize("cut_by", ["none", "parts", "split"])
def test_code_binds_locally_and_data_does_not(cut_by):
    library = """int state[4] = {1, 2, 3, 4}; __attribute__((noinline)) int hook(void) { return state[0]; }
        int (*hooks[])(void) = {hook}; int *places[] = {&state[2]};
        int by_code(void) { return hook() * 10 + state[2]; }
        int by_data(void) { return hooks[0]() * 10 + *places[0]; }"""
    main = f"""{PRINT} int state[4] = {{5, 6, 7, 8}}; int hook(void) {{ return 9; }} int by_code(void), by_data(void);
        int main() {{ printf("%d %d", by_code(), by_data()); }}"""
    text = text_of(emit_bitcode(write("library.c", library), "-fPIC", "-fno-semantic-interposition"))
    bitcode = llvm("llvm-as", stdin=text.replace("@state = ", "@state = dso_local ").encode())
    if cut_by == "split":
        objects = [llc(part, f"{at}.o") for at, part in enumerate(in_order(rabbet.split(bitcode, 6)))]
        link_natively("libx.so", "-shared", *objects)
    else:
        assert rabbet.build(bitcode, "libx.so", shared=True, optimize=cut_by).parts > 1
    llvm("clang", write("main.c", main), "./libx.so", "-o", "program")
    assert behaviour("program") == (0, b"13 97")


@pytest.mark.parametrize("target", ["aarch64-linux-android21", "x86_64-linux-android21", "x86_64-unknown-openbsd"])
def test_the_target_chooses_its_kind_of_thread_locals(target):
    bitcode = emit_bitcode(
        write("a.c", "__thread int own; int *f(void) { return &own; }"), "-fPIC", f"--target={target}"
    )
    rabbet.build(bitcode, "ours.o", compile_only=True)
    assert "__emutls_v.own" in symbols("ours.o")
    assert symbols("ours.o", "-g") == symbols(llc(bitcode, "theirs.o"), "-g")


def test_only_data_above_the_threshold_is_large():
    code = "char small[100], huge[1000]; int f(int n) { return small[n] + huge[n]; }"
    listing = llvm("llvm-objdump", "-t", cut_object(code, "-mcmodel=medium", "-mlarge-data-threshold=500")).decode()
    assert re.search(r"\.bss\s.* small\n", listing)
    assert re.search(r"\.lbss\s.* huge\n", listing)


@needs_lld
def test_lto_gives_each_function_a_section():
    code = "void nowhere(void); __attribute__((used)) void dead(void) { nowhere(); } int main() { return 3; }"
    assert rabbet.build(write("a.c", code), "program", lto=True, linker_flags=["--gc-sections"]).parts
    assert behaviour("program")[0] == 3


@needs_lld
def test_a_build_that_leaves_lto_to_lld_gives_the_reason():
    result = rabbet.build(
        write("a.c", "int main() { return 3; }"), "program", lto=True, linker_flags=["--lto-newpm-passes=verify"]
    )
    assert (result.parts, behaviour("program")[0]) == (0, 3)
    assert "--lto-newpm-passes" in result.fallbacks[0].reason


@pytest.mark.parametrize(
    "flags", ["-nostartfiles", "-nostdlib", "-nostdlib -static", with_lld("-nostdlib -static -flto")]
)
def test_a_program_with_its_own_start(flags):
    source = write("a.c", 'void _start(void) { __asm__ volatile("syscall" : : "a"(60), "D"(5)); }')
    assert cli("build", source, *flags.split(), "-o", "program").returncode == 0
    assert behaviour("program")[0] == 5
    assert (b"INTERP" in llvm("llvm-readelf", "-l", "program")) == ("-static" not in flags)


def test_a_second_start_names_the_cure():
    assert "-nostartfiles" in error_of(cli("build", write("a.c", "void _start(void) {} int main() {}"), "-o", "a"))


def test_a_static_cxx_program():
    source = write("a.cpp", "int main() { try { throw 4; } catch (int thrown) { return thrown; } }")
    rabbet.build(source, "program", static=True)
    assert subprocess.run([Path("program").absolute()], env={}).returncode == 4
    assert b"NEEDED" not in llvm("llvm-readelf", "-d", "program")


def test_an_object_asks_for_earlier_members_of_an_archive_in_clangs_order():
    names = "qwertzab"
    for name in names:
        own = "__thread int b;" if name == "b" else f"void {name}(void) {{}}"
        member = f'{PRINT} {own} __attribute__((constructor)) static void c(void) {{ printf("{name}"); }}'
        llvm("clang", "-c", write(f"{name}.c", member))
    llvm("llvm-ar", "rc", "lib.a", *(f"{name}.o" for name in sorted(names)))
    code = """void q(void), w(void), e(void), r(void), t(void), z(void), later(void); void (*table[])(void) = {z};
        void first(void) { q(); later(); w(); } __attribute__((noinline)) static void own(void) { t(); q(); }
        extern __thread int b; __asm__(".data; .quad a");
        void second(void) { b = 1; e(); } __attribute__((noinline)) void later(void) { r(); } int main() { own(); }"""
    ours = cut_object(code)
    llvm("clang", "-O2", "-c", "a.c")
    assert behaviour(link_natively("program", "lib.a", ours)) == behaviour(link_natively("expected", "lib.a", "a.o"))


def test_undefined_symbols_keep_their_type_binding_and_visibility():
    code = """extern __thread int own; __attribute__((weak)) int rare(void);
        __attribute__((visibility("hidden"))) int near(void);
        int f(void) { return own; } int g(void) { return rare(); } int h(void) { return near(); }"""
    ours = cut_object(code)
    llvm("clang", "-O2", "-c", "a.c")
    found, expected = (re.findall(rb"(\w+ +\w+ +\w+) +UND (\w+)", llvm("llvm-readelf", "-s", o)) for o in (ours, "a.o"))
    assert sorted(found) == sorted(expected)
