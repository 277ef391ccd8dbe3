"""AArch64 as a target: `rabbet build`, and `rabbet-cc` with and without LTO."""

import json
import os
from functools import cache
from pathlib import Path

import pytest
from drivers import cut, large, linked_by_rabbet
from emulation import NEEDS_QEMU, TARGET, TRIPLE, by_clang, emulated
from stock_tools import needs_own
from support import CC, CXX, MAIN, PORTABLE_CASES, cli, emit_bitcode, error_of, every, llvm, many_functions, slow, write

import rabbet

pytestmark = NEEDS_QEMU
SEVEN = "int main(void) { return 7; }"
expected_of = cache(by_clang)


@pytest.mark.parametrize("optimize", ["parts", slow("none"), slow("whole")])
@pytest.mark.parametrize("case", every(2, PORTABLE_CASES), ids=lambda path: path.name)
def test_a_hard_case_in_the_finest_parts(case, optimize, finest_parts):
    assert rabbet.build(case, "built", target=TRIPLE, optimize=optimize, std="c++20", debug=True).parts > 1
    assert emulated("built") == expected_of(case)
    assert expected_of(case)[1]


def test_code_generation_calls_the_modules_own_memcpy(finest_parts):
    text = (Path(__file__).parent.parent / "cases/local_memcpy.ll").read_text()
    assert rabbet.build(rabbet.IR(text.replace("x86_64-pc", "aarch64-unknown")), "built").parts > 1
    assert emulated("built") == (0, b"1\n")


@needs_own("ld.lld")
@pytest.mark.slow
@pytest.mark.parametrize("case", PORTABLE_CASES, ids=lambda path: path.name)
def test_a_hard_case_with_lto(case):
    driver = [CXX, "-std=c++20"] if case.suffix == ".cpp" else [CC]
    linked_by_rabbet(*driver[1:], TARGET, "-w", case, "-o", "linked", driver=driver[0])
    assert emulated("linked") == by_clang("-flto", case)


@pytest.mark.parametrize("form", ["bitcode", "bitcode without symbols", "text", "object"])
def test_inputs_for_that_machine_need_no_flag(form):
    source = write("part.c", "int part(void) { return 5; }")
    text = f'target triple = "{TRIPLE}"\n$part = comdat any\ndefine i32 @part() comdat {{ ret i32 5 }}'
    if form == "object":
        part = llvm("clang", TARGET, "-c", source, "-o", "-")
    elif form == "bitcode":
        part = emit_bitcode(source, TARGET)
    else:
        part = text.encode() if form == "text" else llvm("llvm-as", stdin=text.encode())
    main = write("main.c", "#include <arm_neon.h>\nint part(void); int main(void) { return part() + 2; }")
    assert cli("build", main, write("part", part), "-o", "program").returncode == 0
    assert emulated("program")[0] == 7


def test_ir_that_names_no_target_gets_the_builds():
    for source in (rabbet.IR(MAIN), rabbet.link(rabbet.IR(MAIN))):
        rabbet.build(source, "program", target=TRIPLE)
        assert emulated("program")[0] == 7


def test_libraries_objects_and_static_programs():
    rabbet.build(
        write("lib.c", "__thread int n = 3; int three(void) { return n; }"), "libx.so", target=TRIPLE, shared=True
    )
    rabbet.build(
        write("many.c", many_functions(extra="int four(void) { return 4; }").replace("main", "unused")),
        "many.o",
        target=TRIPLE,
        compile_only=True,
    )
    main = write("main.c", "int three(void), four(void); int main(void) { return three() + four(); }")
    rabbet.build([main, "many.o", "libx.so"], "program", linker_flags="-rpath=$ORIGIN")
    assert emulated("program")[0] == 7
    rabbet.build(write("seven.c", SEVEN), "static", target=TRIPLE, static=True)
    assert emulated("static", flags=["-L", "/nowhere"])[0] == 7


def test_a_sysroot_gives_the_headers_and_the_libraries():
    Path("root/usr/lib/gcc").mkdir(parents=True)
    os.symlink(f"/usr/lib/gcc-cross/{TRIPLE}", f"root/usr/lib/gcc/{TRIPLE}")
    write("root/usr/include/only_there.h", "#define SEVEN 7")
    for library in Path(f"/usr/{TRIPLE}/lib").iterdir():
        os.symlink(library, f"root/usr/lib/{library.name}")
    source = write("a.c", "#include <only_there.h>\nint main(void) { return SEVEN; }")
    assert cli("build", source, "-o", "program", "-static", "--target", TRIPLE, "--sysroot", "root").returncode == 0
    assert emulated("program")[0] == 7
    # qemu's root is none to clang, but it is what people have at hand.
    rabbet.build(write("seven.c", SEVEN), "program", target=TRIPLE, sysroot=f"/usr/{TRIPLE}")
    assert emulated("program")[0] == 7


@pytest.mark.parametrize(
    ("arguments", "words", "status"),
    [
        (["--target", "riscv64-linux-gnu"], "linked only for Linux on AArch64 and x86-64, not for riscv64", 2),
        (["--target", "aarch64"], "must be a triple", 2),
        ([TARGET, "--sysroot", "absent"], "'absent' is not a directory", 2),
        ([TARGET, "--sysroot", "."], f"for {TRIPLE}; install its C library", 1),
        ([TARGET, "-march=native"], "means this machine", 2),
        ([TARGET, "here.ll"], f"here.ll is for x86_64-linux-gnu, and the build is for {TRIPLE}", 1),
    ],
)
def test_a_mistake_about_the_target_is_named(arguments, words, status):
    write("here.ll", 'target triple = "x86_64-linux-gnu"\n@v = global i8 0')
    assert words in error_of(cli("build", write("seven.c", SEVEN), *arguments, "-o", "program"), status)


def test_each_target_has_its_own_entries_in_the_cache():
    for source in (write("a.c", many_functions()), rabbet.IR(MAIN)):
        counts = [rabbet.build(source, "program", target=target).compiled for target in (None, TRIPLE, TRIPLE)]
        assert all(counts[:2]) and not counts[2]
        assert Path("program").read_bytes()[18] == 183  # EM_AARCH64


def test_rabbet_cc_cuts_a_large_file():
    cut(TARGET, "-O2", "-fuse-ld=lld", large(), "-o", "program")
    assert emulated("program") == by_clang("large.c")


@needs_own("ld.lld")
@pytest.mark.parametrize("kind", [slow("-flto=full"), "-flto=thin"])
def test_lto_is_in_parts(kind):
    other = "#include <stdatomic.h>\n_Thread_local int mine; atomic_int all; int count(void) { return ++mine + ++all; }"
    extra = "int count(void); __attribute__((constructor)) void first(void) { state = count(); }"
    sources = [large(extra), write("other.c", other)]
    flags = [kind, "-g", "-mbranch-protection=standard", "-Wl,--fix-cortex-a53-843419"]
    assert linked_by_rabbet(TARGET, *flags, *sources, "-o", "program") > 1
    assert not json.loads(Path("stats.json").read_text())["fallbacks"]
    assert emulated("program") == by_clang(*flags, *sources)


def test_march_takes_a_processor_and_lowers_an_architecture():
    source = write("a.c", "int n = 6; int main(void) { return __atomic_add_fetch(&n, 1, __ATOMIC_SEQ_CST); }")
    for each in (source, emit_bitcode(source, TARGET, "-march=armv8.2-a")):
        rabbet.build(each, "program", target=TRIPLE, march="cortex-a53")
        assert emulated("program", flags=["-cpu", "cortex-a53"])[0] == 7


def test_link_compiles_a_source_for_the_other_inputs():
    rabbet.build(rabbet.link([write("a.c", SEVEN), emit_bitcode(write("b.c", "int b;"), TARGET)]), "program")
    assert emulated("program")[0] == 7
