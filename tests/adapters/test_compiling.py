"""`rabbet-cc` beside clang, on the same command line."""

import os
from pathlib import Path

import pytest
from drivers import as_clang_does, cut, large, run
from stock_tools import with_lld
from support import CASES, CC, CXX, behaviour, llvm, many_functions, needs, slow, symbols, write

SMALL = '#include <stdio.h>\n#include "my header.h"\nint main(void) { int unused; printf("%d\\n", ANSWER); }\n'


@pytest.mark.parametrize(
    "arguments",
    [
        "--version",
        "-v",
        "-dumpmachine",
        "-print-prog-name=ld",
        "",
        "-V",
        "-qversion",
        "missing.c",
        "-E small.c",
        "-S -O2 small.c",
        "-M small.c",
        "-fsyntax-only -Wall small.c",
        "-c small.c",
        "-c -O2 -g -Wall small.c -o other.o",
        "-c -O3 -march=haswell -fPIC -ffunction-sections -pthread small.c",
        "-c -O1 -fsanitize=address small.c",
        "-c -O2 -MD -MP small.c",
        "-c -O2 -MMD -MF deps -MT target small.c",
        "-c -O2 -MJ database.json small.c",
        "-c -O2 -g -gsplit-dwarf -fstack-usage small.c",
        "-c -O2 -g -gsplit-dwarf small.c",
        "-c -O2 -g -flto -ffat-lto-objects small.c",
        "-c -O2 -mfma -ffast-math small.c",
        "-c -O2 --coverage small.c",
        "-c -O2 -flto small.c",
        "-c -O2 -flto=thin small.c",
        "-c -O2 -lm -Wl,-s small.c",
        "-c -O2 -Werror -lm small.c",
        "-c -Wall -Werror small.c",
        "-c -O2 -fno-such-flag small.c",
        "-c -O2 -Wno-such-warning small.c",
        "-c -O2 -Wframe-larger-than=1 small.c",
        "-c -O2 small.c -o /dev/null",
        "-c -O2 small.c -o -",
        "-c -O2 small.c -o no/such/directory.o",
        "-c -O2 small.c broken.c assembly.s",
        "-c -O2 small.c assembly.s",
        "-c -O2 bad_assembly.c",
        "-c -O2 forbidden.c",
        "-c -O2 @arguments",
        "-O2 small.c -o program",
        "-O2 small.c -lno-such-library",
    ],
)
def test_a_command_does_what_clang_does(arguments):
    write("small.c", SMALL)
    write("my header.h", "#define ANSWER 42\n")
    write("broken.c", "int f(void) { return nothing; }\n")
    write("assembly.s", "nop\n")
    write("bad_assembly.c", 'void f(void) { __asm__("frobnicate"); }\n')
    write("forbidden.c", '__attribute__((warning("do not"))) void g(void);\nvoid f(void) { g(); }\n')
    write("arguments", '"small.c" -DX="a b"\n')
    as_clang_does(*arguments.split())


def test_standard_input_and_odd_names():
    as_clang_does("-O2", "-xc", "-c", "-", "-o", "piped.o", input=b"int f(void) { return 1; }")
    name = 'caf\u00e9 "$HOME" \\ \n\udcff.c'
    write(name, "int f(void) { return 1; }")
    assert as_clang_does("-O2", "-c", name, "-DQUOTE=\"'$(x)'\"")[0] == 0


@pytest.mark.parametrize("case", [case for case in CASES if case.suffix == ".cpp"], ids=lambda path: path.name)
def test_cxx(case):
    assert as_clang_does("-std=c++20", "-O2", "-pthread", case, "-o", "program", cxx=True)[0] == 0


@pytest.mark.parametrize("flags", ["-O2", "-O0", slow("-Oz"), slow("-O2 -fno-pic -no-pie"), slow("-O3 -fPIC -pthread")])
def test_a_large_file_is_cut_and_cached(flags):
    flags = flags.split()
    llvm("clang", *flags, large(edited="step200"), "-o", "expected")
    cold = cut(*flags, large(), "-o", "program")
    assert cold["compiled"] == cold["parts"]
    assert cut(*flags, large(edited="step200"), "-o", "program")["compiled"] == 1
    assert behaviour("program") == behaviour("expected")
    os.chdir(large(name="elsewhere/large.c").parent)
    assert cut(*flags, "-I.", "-DUNUSED", "large.c", "-o", "program")["compiled"] == 0


def test_a_large_object_looks_like_clangs():
    source = large("int unused_variable = 1; int unused_function(void) { return 1; }")
    flags = ["-O2", "-c", "-ffunction-sections", "-fdata-sections", "-MD", source]
    llvm("clang", *flags)
    expected = symbols("large.o"), Path("large.d").read_text()
    cut(*flags)
    named = {name: letter for name, letter in symbols("large.o").items() if not name.startswith(".L")}
    assert named == {name: letter for name, letter in expected[0].items() if not name.startswith(".L")}
    assert Path("large.d").read_text() == expected[1]
    assert {b".text.step7", b".text.main"} <= set(llvm("llvm-readelf", "-SW", "large.o").split())
    llvm("clang", "large.o", "-Wl,--gc-sections", "-o", "program")
    assert not {"unused_variable", "unused_function"} & symbols("program").keys()


def test_the_optimizer_can_be_kept_whole(monkeypatch):
    assert "optimize" in cut("-O2", "-c", large())["seconds_by_action"]
    monkeypatch.setenv("RABBET_OPTIMIZE", "whole")
    assert "optimize" not in cut("-O2", "-c", large())["seconds_by_action"]


@pytest.mark.parametrize("flags", ["-fsplit-stack", "-g -fdebug-macro", "-g -gsplit-dwarf=single", "-fstack-usage"])
def test_a_large_file_that_cannot_be_cut_is_clangs(flags):
    as_clang_does("-O1", "-c", *flags.split(), large())


def test_flags_have_their_effect_on_a_large_file():
    source = large("void scale(float *restrict a, float *restrict b) { for (int i = 0; i < 999; i++) a[i] *= b[i]; }")
    for flags, has_avx in (([], False), (["-march=haswell"], True), (["-march=haswell", "-fno-vectorize"], False)):
        cut("-O2", "-fno-slp-vectorize", "-c", source, *flags)
        assert (b"ymm" in llvm("llvm-objdump", "-d", "large.o")) == has_avx


@needs("gdb")
def test_a_large_file_can_be_debugged():
    cut("-O1", "-g", "-fuse-ld=lld", write("large.c", many_functions(900)), "-o", "program")
    llvm("llvm-dwarfdump", "--verify", "program")
    shown = run(["gdb"], "-batch", "-ex", "info line step300", "-ex", "print state", "program")[1]
    assert b'Line 304 of "large.c"' in shown
    assert b"$1 = 1" in shown


@pytest.mark.parametrize("overflow", ["table[argc + 3] = 1;", "((volatile char *)malloc(4))[argc + 3] = 1;"])
def test_address_sanitizer_catches_an_overflow_in_a_large_file(overflow):
    extra = f"""#include <stdlib.h>
        static volatile int table[4];
        __attribute__((constructor)) static void slip(int argc) {{ if (argc > 1) {{ argc--; {overflow} }} }}"""
    cut("-O2", "-fsanitize=address", large(extra), "-o", "program")
    quiet = {"ASAN_OPTIONS": "detect_leaks=0"}
    assert run(["./program"], env=quiet)[0] == 0
    status, _, report = run(["./program"], "slip", env=quiet)
    assert status != 0
    assert b"-buffer-overflow" in report


@pytest.mark.parametrize("fault", ['void f(void) { __asm__("frobnicate"); }', "int f(void) { int x; return 1; }"])
def test_messages_about_a_large_file_are_clangs(fault):
    assert as_clang_does("-O2", "-Wall", "-c", large(fault), compare_files=False)[2]


@needs("cmake")
@needs("ninja")
@pytest.mark.parametrize("lto", ["OFF", with_lld("ON")])
def test_cmake_with_ninja(lto):
    project = "cmake_minimum_required(VERSION 3.20)\nproject(demo C CXX)\n"
    write(
        "CMakeLists.txt",
        project + "add_library(part part.c)\nadd_executable(demo main.cpp)\ntarget_link_libraries(demo part)",
    )
    write("part.c", '#include "answer.h"\nint answer(void) { return ANSWER; }')
    write("main.cpp", '#include <iostream>\nextern "C" int answer();\nint main() { std::cout << answer(); }')
    write("answer.h", "#define ANSWER 1")
    settings = {"C_COMPILER": CC, "CXX_COMPILER": CXX, "BUILD_TYPE": "Release", "INTERPROCEDURAL_OPTIMIZATION": lto}
    assert run(["cmake"], "-GNinja", "-Bout", *(f"-DCMAKE_{k}={v}" for k, v in settings.items()))[0] == 0
    for answer in (b"1", b"2"):
        write("answer.h", b"#define ANSWER " + answer)
        assert run(["ninja"], "-C", "out")[0] == 0
        assert behaviour("out/demo") == (0, answer)
    assert b"no work to do" in run(["ninja"], "-C", "out")[1]
