"""Each option reaches the code generator, or sends the work to the stock tool."""

import os
import re
import sys
import sysconfig
from pathlib import Path

import pytest
from drivers import as_lld_links, compiled, cut, fallbacks, has_instructions, large, linked_by_rabbet, run
from stock_tools import needs_lld, with_lld
from support import CC, behaviour, llvm, many_functions, needs, symbols, write

from programs import tool
from rabbet.linker.lto.options import read_options
from rabbet.system.errors import HandOver

# It makes a file count as large, at little cost.
BALLAST = f'const char ballast[] = "{"-" * 400_000}";'
ORDINARY = [
    "-g -glldb -gdwarf-aranges -fstack-size-section",
    "-femulated-tls",
    "-mtls-dialect=gnu2 -mbranches-within-32B-boundaries",
    "-no-pie -Wl,--cref,-Map=map,--no-keep-memory,--package-metadata={},--print-memory-usage",
    "-static-pie -ffast-math -Wl,--icf=all,-O,2,-z,now,--build-id=sha1,--thinlto-jobs=2",
]


def disassembly(path):
    return llvm("llvm-objdump", "-d", path).decode()


def section_names(path):
    return set(re.findall(r"\] (\S+)", llvm("llvm-readelf", "-SW", path).decode()))


@needs_lld
@pytest.mark.parametrize("flags", ORDINARY)
def test_ordinary_options_are_carried_through_a_link(flags):
    main = compiled("main", "full", "__thread volatile int own = 3; int main() { return own; }", "-g")
    as_lld_links(main, *flags.split())
    assert symbols("program").keys() == symbols("expected").keys()
    assert section_names("program") == section_names("expected")


@needs_lld
@pytest.mark.parametrize(
    "option", ["-plugin-opt=-inline-threshold=9", "--lto-whole-program-visibility", "--lto-aa-pipeline=basic-aa"]
)
def test_any_other_option_is_left_to_lld(option):
    as_lld_links(compiled("main", "full", "int main() {}"), f"-Wl,{option}", parts=False)
    assert option.strip("-").removeprefix("plugin-opt=") in fallbacks()


@needs_lld
def test_a_version_script_does_not_govern_what_emulated_tls_adds():
    write("exports", "{ local: *; };")
    main = compiled("main", "native", "int get(void); int main() { return get(); }")
    own = compiled("own", "full", "__thread int own; int get(void) { return own++; }")
    as_lld_links(main, own, "-femulated-tls", "-Wl,--version-script=exports", parts=False)
    assert "emulated TLS" in fallbacks()


def test_no_long_option_of_lld_is_taken_for_a_letter_with_a_value():
    for name in re.findall(r"(?m)^  --([\w-]{2,})", llvm("ld.lld", "--help").decode()):
        try:
            first = read_options([f"-{name}", "value"]).all[0].name
        except HandOver:
            continue
        assert first == name


@needs_lld
def test_a_link_generates_code_for_its_processor_and_never_below_level_two():
    ir = """target triple = "x86_64-pc-linux-gnu"
        define <8 x i32> @wide(<8 x i32> %v) { %r = add <8 x i32> %v, %v  ret <8 x i32> %r }
        declare void @far()
        define void @near() { tail call void @far()  ret void }"""
    llvm("clang", "-flto", "-c", write("plain.ll", ir))
    assert linked_by_rabbet("-O0", "-march=haswell", "-shared", "plain.o", "-o", "a.so")
    assert "ymm" in disassembly("a.so")
    assert re.search(r"jmp.*<far@plt>", disassembly("a.so"))


@needs_lld
def test_a_link_without_pie_may_use_absolute_addresses():
    code = 'int target; int main() { int *p; __asm__("mov %1, %0" : "=r"(p) : "i"(&target)); return p != &target; }'
    as_lld_links(compiled("main", "full", code, "-fno-pic"), "-no-pie")


@pytest.mark.skipif(not has_instructions("fma"), reason="this processor cannot fuse")
@pytest.mark.parametrize("size", ["small", "large"])
def test_fast_contraction_overrides_the_pragma_as_in_clang(size):
    code = r"""int printf(const char *, ...); volatile double tenth = 0.1, ten = 10, one = 1;
        __attribute__((constructor)) static void rest(void) {
            _Pragma("STDC FP_CONTRACT OFF") printf("%g\n", tenth * ten - one); }"""
    flags = ["-O2", "-g", "-mfma", "-ffp-contract=fast"]
    source = write("a.c", many_functions(200, extra=code + BALLAST) if size == "large" else code + "int main() {}")
    cut(*flags, source) if size == "large" else run([CC], *flags, source)
    assert behaviour("a.out")[1].startswith(b"5.55")
    assert "a.c" in symbols("a.out", "-a")


def test_the_recorded_command_is_the_users():
    assert (
        run([CC], "-O2", "-c", "-frecord-command-line", "-g", "-grecord-command-line", write("a.c", "int a;"))[0] == 0
    )
    assert b"-O2 -c -frecord-command-line" in Path("a.o").read_bytes()
    assert b"###" not in Path("a.o").read_bytes()


@needs("gdb")
@pytest.mark.parametrize("lto", ["-fno-lto", with_lld("-flto")])
def test_split_debug_info_is_found_in_every_part(lto):
    source = write("large.c", many_functions(240, extra=BALLAST))
    if lto == "-flto":
        llvm("clang", "-O1", "-g", "-gsplit-dwarf", "-c", lto, source)
    for _ in ("cold", "from the cache"):
        for stale in Path().rglob("*.dwo"):
            stale.unlink()
        cut("-O1", "-g", "-gsplit-dwarf", lto, source if lto == "-fno-lto" else "large.o", "-o", "program")
    questions = [word for n in range(0, 240, 20) for word in ("-ex", f"info scope step{n}")]
    _, shown, complaints = run(["gdb"], "-batch", *questions, "program")
    assert (shown.count(b"Symbol n is"), complaints) == (12, b"")
    assert b".dwo" not in llvm("llvm-readelf", "-SW", "program")
    llvm("llvm-dwp", "-e", "program", "-o", "program.dwp")


@needs_lld
def test_a_large_fat_object_has_both_code_and_bitcode():
    cut("-O2", "-flto", "-ffat-lto-objects", "-c", large())
    llvm("clang", "large.o", "-o", "native")
    assert linked_by_rabbet("large.o", "-ffat-lto-objects", "-o", "program")
    assert behaviour("program") == behaviour("native")


@pytest.mark.parametrize(("flag", "reason"), [("-fstack-usage", "-stack-usage-file"), ("-save-temps", "-save-temps")])
def test_a_file_that_is_left_to_clang_has_its_reason(flag, reason):
    assert run(["env", "RABBET_STATS=stats.json", CC], "-O2", "-c", flag, write("a.c", "int a;")) == (0, b"", b"")
    assert reason in fallbacks()


@pytest.mark.parametrize("name", ["aarch64-linux-gnu-clang", "riscv64-linux-gnu-rabbet-cc", "c++", "cpp", "anything"])
def test_the_name_of_a_link_means_what_it_means_to_clang(name):
    results = []
    for directory, target, called in (("theirs", tool("clang")[0], name.replace("rabbet-", "")), ("ours", CC, name)):
        os.mkdir(directory)
        os.symlink(target, f"{directory}/{called}")
        results.append(run([f"{directory}/{called}"], "-w", "-O2", "-c", write("a.c", "void f(void) {}")))
        results.append(Path("a.o").read_bytes() if name != "cpp" else b"")
    assert results[:2] == results[2:]


@pytest.mark.parametrize("name", ["rabbet-clang", "rabbet-clang++"])
def test_the_names_that_configure_scripts_take_for_clang(name):
    source = write("a.c", "int main() { return sizeof('a'); }")
    assert run([Path(sys.executable).with_name(name)], "-w", "-O2", source)[0] == 0
    assert behaviour("a.out")[0] == (1 if "++" in name else 4)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_ENABLE_SHARED"), reason="this Python has no shared library")
def test_a_build_of_python_cannot_lend_us_its_library():
    """The linker here tells its own search path, and which library the Python that has started it has loaded."""
    own = Path(sysconfig.get_config_var("LIBDIR"), sysconfig.get_config_var("INSTSONAME"))
    foreign = write(f"foreign/{own.name}", own.read_bytes()).parent.absolute()
    linker = write(
        "ld", '#!/bin/sh\necho "$LD_LIBRARY_PATH"; grep -m1 -o "/.*libpython.*" /proc/$PPID/maps\n'
    ).absolute()
    linker.chmod(0o755)
    said = run(["env", f"LD_LIBRARY_PATH={foreign}", CC], "-O2", write("a.c", "int a;"), f"--ld-path={linker}")[1]
    assert said.decode().splitlines() == [str(foreign), str(own.resolve())]
