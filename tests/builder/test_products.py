"""What goes into a build, and what comes out."""

import ctypes
import os
from pathlib import Path

import pytest
from support import MAIN, behaviour, cli, emit_bitcode, link_natively, llc, llvm, many_functions, symbols, write

import rabbet

LIBRARY = many_functions(20).replace("int main(", "int entry(")


@pytest.mark.parametrize("optimize", ["none", "whole", "parts"])
def test_every_kind_of_input_links_together(optimize):
    def returning(name, value):
        return f"define i32 @{name}() {{ ret i32 {value} }}"

    write("include/scale.h", "#define SCALE 1\n")
    calls = "text() + bitcode() + object() + archived() + shared() + cxx()"
    declared = f"int {calls.replace(' +', ',')};"
    write("main.c", f'#include <math.h>\n#include "scale.h"\n{declared}\nvolatile double one = ONE;\n'
          f"int main(void) {{ return SCALE * cbrt(one) * ({calls}); }}")  # fmt: skip
    write("cxx.cpp", '#include <string>\nextern "C" int cxx() { return std::stoi(std::string("32")); }')
    write("text", returning("text", 1))
    write("bitcode.o", llvm("llvm-as", stdin=returning("bitcode", 2).encode()))
    llc(returning("object", 4).encode(), "object.c")
    llvm("llvm-ar", "rcs", "libarchived.a", llc(returning("archived", 8).encode(), "archived.o"))
    rabbet.build(rabbet.IR(returning("shared", 16)), "libshared.so", shared=True)

    inputs = ["main.c", "text", "bitcode.o", "object.c", "libarchived.a", Path("cxx.cpp")]
    flags = {"libraries": ["shared"], "library_dirs": ["."], "linker_flags": ["-rpath", "$ORIGIN"]}
    rabbet.build(inputs, "program", optimize=optimize, include_dirs=["include"], defines=["ONE=1"], **flags)
    assert behaviour("program")[0] == 63


@pytest.mark.parametrize(("flag", "status"), [("-Lown", 77), ("-Wl,-Lown", 3)])
def test_only_the_drivers_directories_come_before_the_systems(flag, status):
    Path("own").mkdir()
    llvm("clang", "-c", write("cbrt.c", "double cbrt(double x) { return 77; }"))
    llvm("llvm-ar", "qc", "own/libm.a", "cbrt.o")
    source = write("main.c", "double cbrt(double); volatile double x = 30; int main() { return cbrt(x); }")
    assert cli("build", source, flag, "-lm", "-o", "program").returncode == 0
    llvm("clang", source, flag, "-lm", "-o", "reference")
    assert behaviour("program")[0] == behaviour("reference")[0] == status


def test_runtimes_are_linked_only_when_needed():
    rabbet.build(rabbet.IR(MAIN), "program")
    needed = llvm("llvm-readelf", "--needed-libs", "-h", "program").decode()
    assert "libc.so" in needed
    assert "libm.so" not in needed
    assert "libstdc++" not in needed
    assert "DYN" in needed


def test_a_shared_library_exports_no_promoted_local():
    assert rabbet.build(write("library.c", LIBRARY), "library.so", shared=True).parts > 1
    assert list(symbols("library.so", "-D", "--defined-only")) == ["entry"]
    assert symbols("library.so")["step3"] == "t"
    assert ctypes.CDLL(os.path.abspath("library.so")).entry


def test_a_library_keeps_binding_its_own_symbols(finest_parts):
    source = "int state; __attribute__((noinline)) int answer(void) { return 5 + state++; }"
    write("library.c", source + "int outer(void) { return answer() + state; }")
    bitcode = emit_bitcode("library.c", "-fPIC", "-fno-semantic-interposition")
    rabbet.build(bitcode, "library.so", shared=True, optimize="none")
    write("main.c", "int outer(void); int answer(void) { return 99; } int main(void) { return outer(); }")
    rabbet.build(["main.c", "./library.so"], "program")
    assert behaviour("program")[0] == 6


def test_a_librarys_function_can_be_interposed_across_its_files():
    write("a.c", "int answer(void) { return 5; }")
    write("b.c", "int answer(void); int outer(void) { return answer(); }")
    rabbet.build(["a.c", "b.c"], "library.so", shared=True)
    write("main.c", "int outer(void); int answer(void) { return 99; } int main(void) { return outer(); }")
    rabbet.build(["main.c", "./library.so"], "program")
    assert behaviour("program")[0] == 99


def test_objects_keep_their_locals_local():
    for name in ("one", "two"):
        source = write("same.c", LIBRARY.replace("entry", name))
        assert rabbet.build(source, f"{name}.o", compile_only=True).parts > 1
        assert list(symbols(f"{name}.o", "--defined-only", "--extern-only")) == [name]
    write("main.c", "int one(int, char **), two(int, char **); int main(void) { one(1, 0); two(1, 0); }")
    first, second = behaviour(link_natively("program", "-xc", "main.c", "-xnone", "one.o", "two.o"))[1].split()
    assert first == second


def test_modules_with_the_same_locals_do_not_collide():
    for name in ("one", "two"):
        write(f"{name}.c", LIBRARY.replace("entry", name))
    write("main.c", "int one(int, char **), two(int, char **); int main(void) { one(1, 0); two(1, 0); }")
    rabbet.build(["one.c", "two.c", "main.c"], "program", optimize="none")
    first, second = behaviour("program")[1].split()
    assert first == second


@pytest.mark.parametrize(
    "triple", ["aarch64-linux-gnu", "riscv64-linux-gnu", "i686-linux-gnu", "powerpc64le-linux-gnu"]
)
def test_an_object_can_be_for_another_elf_target(triple):
    source = LIBRARY.replace("#include <stdio.h>", "int puts(const char *), printf(const char *, ...);")
    bitcode = emit_bitcode(write("library.c", source), f"--target={triple}")
    assert rabbet.build(bitcode, "other.o", compile_only=True).parts > 1
    llvm("clang", f"--target={triple}", "-c", "library.c", "-o", "reference.o")
    ours, reference = (
        [line for line in llvm("llvm-readelf", "-h", name).splitlines() if b"Machine" in line or b"Flags" in line]
        for name in ("other.o", "reference.o")
    )
    assert ours == reference
    assert list(symbols("other.o", "--defined-only", "--extern-only")) == ["entry"]


@pytest.mark.parametrize("optimize", ["none", "whole", "parts"])
def test_the_order_of_inputs_decides_as_in_any_link(optimize):
    for name in "abc":
        write(f"{name}.c", f"""int putchar(int);
            __attribute__((weak)) int from_{"b" if name == "a" else "weak"}(void) {{ return '{name}'; }}
            __attribute__((constructor)) static void hello(void) {{ putchar('{name}'); }}""")  # fmt: skip
    write("main.c", "int from_weak(void); int main(void) { return from_weak(); }")
    llvm("clang", "-c", "b.c")
    rabbet.build(["a.c", "b.o", "c.c", "main.c"], "program", optimize=optimize)
    assert behaviour("program") == (ord("b"), b"abc")


def test_the_linker_can_wrap_a_call_between_files():
    write("a.c", "int answer(void) { return 5; } int __wrap_answer(void) { return 6; }")
    write("main.c", "int answer(void); int main(void) { return answer(); }")
    write("flags", "--gc-sections --wrap=answer")
    rabbet.build(["a.c", "main.c"], "program", linker_flags=["-Wl,@flags"])
    assert behaviour("program")[0] == 6


def test_a_later_files_constructor_sees_an_earlier_ones_work():
    write("a.cpp", '#include <cstdlib>\nint base = std::getenv("UNSET") ? 9 : 40;')
    write("b.cpp", "extern int base; int derived = base + 2; int main() { return derived; }")
    rabbet.build(["a.cpp", "b.cpp"], "program")
    assert behaviour("program")[0] == 42


@pytest.mark.parametrize("compile_only", [False, True])
def test_what_the_linker_prints_stays_out_of_the_output(capsys, compile_only):
    rabbet.build(rabbet.IR(MAIN), "output", linker_flags=["--print-map"], compile_only=compile_only)
    assert "main" in capsys.readouterr().out
    assert symbols("output")["main"] == "T"


def test_a_versioned_library_does_not_depend_on_where_it_was_linked():
    write("versions", "V1 { global: main; };")
    for name in ("one.so", "two.so"):
        rabbet.build(rabbet.IR(MAIN), name, shared=True, linker_flags=["-Wl,--version-script,versions"])
    assert Path("one.so").read_bytes() == Path("two.so").read_bytes()


def test_preprocessed_sources_linker_scripts_and_a_mapping_of_defines():
    write("main.c", "int value(void); int main(void) { return value() + N; }")
    write("libscript.so", "INPUT(-lm)")
    for number in (1, 2):
        write("value.i", f"int linux = {number}; int value(void) {{ return linux; }}")
        rabbet.build(["main.c", "value.i", "libscript.so"], "program", defines={"N": 7})
        assert behaviour("program")[0] == 7 + number


def test_files_whose_assembly_names_the_same_local_keep_their_own():
    for name, value in (("a", 1), ("b", 2)):
        write(f"{name}.c", f"""__attribute__((used)) static int own = {value};
            int {name}(void) {{ int v; __asm__("movl own(%%rip), %0" : "=r"(v)); return v; }}""")  # fmt: skip
    write("main.c", "int a(void), b(void); int main(void) { return 10 * a() + b(); }")
    rabbet.build(["a.c", "b.c", "main.c"], "program")
    assert behaviour("program")[0] == 12


@pytest.mark.parametrize("level", [0, 1, 2, 3, "s"])
def test_every_level_builds_the_same_program(level):
    llvm("clang", "-fuse-ld=lld", write("program.c", many_functions(8)), "-o", "reference")
    rabbet.build("program.c", "program", opt_level=level)
    assert behaviour("program") == behaviour("reference")


SUM = "int sum(int *a, int n) { int s = 0; while (n--) s += a[n]; return s; }"


@pytest.mark.parametrize("as_ir", [False, True])
def test_march_raises_and_lowers_the_processor(as_ir):
    def uses_avx(compiled_for, march):
        source = write("sum.c", SUM)
        if as_ir:
            source = emit_bitcode(source, f"-march={compiled_for}", "-Xclang", "-disable-llvm-passes")
        rabbet.build(source, "sum.o", compile_only=True, march=march)
        return b"ymm" in llvm("llvm-objdump", "-d", "sum.o")

    assert uses_avx("x86-64", "haswell")
    assert not uses_avx("haswell", "x86-64")
    assert uses_avx("x86-64", "native") == (" avx " in Path("/proc/cpuinfo").read_text())


def test_march_leaves_a_function_the_features_that_it_asks_for():
    source = write("sum.c", '__attribute__((target("avx2"))) ' + SUM)
    rabbet.build(emit_bitcode(source), "sum.o", compile_only=True, optimize="none", march="x86-64-v2")
    assert b"ymm" in llvm("llvm-objdump", "-d", "sum.o")


def test_code_generation_is_llcs():
    source = """#include <math.h>
        #include <string.h>
        int f(char *a, char *b, double x) { return memcmp(a, b, 8) + sqrt(x); }"""
    bitcode = emit_bitcode(write("f.c", source))
    rabbet.build(bitcode, "ours.o", compile_only=True, optimize="none")
    llvm("ld.lld", "-r", llc(bitcode, "llc.o"), "-o", "theirs.o")
    ours, theirs = (llvm("llvm-objdump", "-dr", name).split(b"Disassembly")[1] for name in ("ours.o", "theirs.o"))
    assert ours == theirs
