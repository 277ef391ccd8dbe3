"""Each failure is one clear error, and leaves the old output whole."""

import io
import os
import random
import resource
from pathlib import Path

import pytest
from support import MAIN, UNSELECTABLE, cli, emit_bitcode, error_of, llvm, many_functions, write

import rabbet
from rabbet.inputs import sources

STRUCTORS = "@llvm.global_ctors = appending global [0 x {i32, ptr, ptr}] zeroinitializer\n"
BAD_ASSEMBLY = 'define i32 @main() {\n  call void asm "frobnicate %eax", ""()\n  ret i32 0\n}'
UNDOMINATED = "define i32 @main() {\n  %a = add i32 %b, 1\n  %b = add i32 1, 1\n  ret i32 %a\n}\n"

BAD_TEXT = {
    "": ["input", "empty"],
    " \r\n": ["input", "empty"],
    "\n\ndefine i32 @main() {\n  ret i32 %nothing\n}": ["input:4:11:", "%nothing"],
    "define i32 @main() {\n": ["input:2:1:"],
    "int main(void) {}": ["input:1:1:"],
    "\x89PNG\r\n\x1a\n\0\0": ["input", "not LLVM bitcode"],
    "\n" + UNDOMINATED: ["input:4:3:", "does not dominate"],
    BAD_ASSEMBLY: ["input", "frobnicate"],
    STRUCTORS + BAD_ASSEMBLY: ["input", "frobnicate"],
    'module asm "frobnicate"\n' + MAIN: ["input", "frobnicate"],
    UNSELECTABLE: ["input", "Cannot select", "main"],
    STRUCTORS + UNSELECTABLE: ["input", "Cannot select", "main"],
    "declare i32 @nowhere()\ndefine i32 @main() { %x = call i32 @nowhere() ret i32 %x }": [
        "undefined symbol: nowhere",
        "input",
    ],
    'target triple = "riscv64-linux-gnu"\n' + MAIN: ["input", "riscv64", "-c"],
    'target triple = "abacus-linux-gnu"\n' + MAIN: ["input", "abacus"],
}


def failed_build(*arguments, **options):
    write("output", "old")
    before = set(os.listdir())
    message = error_of(cli("build", *arguments, "-o", "output", **options))
    assert Path("output").read_text() == "old"
    assert set(os.listdir()) == before
    assert not os.listdir(os.environ["TMPDIR"])
    return message


@pytest.mark.parametrize("text", BAD_TEXT, ids=range(len(BAD_TEXT)))
def test_bad_text(text):
    message = failed_build(write("input", text), "--optimize", "none")
    for expected in BAD_TEXT[text]:
        assert expected in message


def test_a_source_error_is_clangs():
    assert "main.c:2:10" in failed_build(write("main.c", "int main(void) {\n  return nothing;\n}"))


@pytest.mark.parametrize("optimize", ["none", "whole"])
def test_a_duplicate_symbol_names_both_files(optimize):
    message = failed_build(write("one.ll", MAIN), write("two.ll", MAIN), "--optimize", optimize)
    assert all(word in message for word in ("duplicate symbol: main", "one.ll", "two.ll"))


@pytest.mark.parametrize("command", [["build", "--optimize", "none"], ["build"], ["split", "-n", "3"], ["link"]])
@pytest.mark.parametrize("fault", ["truncated", "magic only", "invalid", "missing", "directory"])
def test_bad_bitcode(command, fault):
    whole = emit_bitcode(write("program.c", many_functions()))
    if fault == "directory":
        os.mkdir("input.bc")
    elif fault == "invalid":
        write("input.bc", llvm("llvm-as", "-disable-verify", stdin=UNDOMINATED.encode()))
    elif fault != "missing":
        write("input.bc", whole[: len(whole) // 8 * 4] if fault == "truncated" else whole[:4])
    assert "input.bc" in error_of(cli(*command, "input.bc", "-o", "output"))
    assert not os.path.exists("output")


@pytest.mark.slow
def test_flipped_bits_never_crash_the_caller():
    bitcode, choose = emit_bitcode(write("program.c", many_functions(12)), "-g"), random.Random(7)
    refused = 0
    for _ in range(40):
        damaged = bytearray(bitcode)
        damaged[choose.randrange(len(damaged))] ^= 1 << choose.randrange(8)
        done = cli("build", "-", "-o", "out.o", "-c", "--optimize", "none", input=damaged)
        assert done.returncode in (0, 1)
        assert b"Traceback" not in done.stderr
        assert done.stderr.count(b"rabbet: error: ") == done.returncode
        refused += done.returncode
    assert refused > 10


def test_bitcode_from_a_newer_llvm(toolchain):
    bitcode = llvm("llvm-as", stdin=MAIN.encode())

    def spelled(text):  # Six bits a character, in which the digits start at 52.
        return sum({"L": 37, "V": 47, "M": 38}.get(c, 4 + ord(c)) << 6 * at for at, c in enumerate(text))

    head = int.from_bytes(bitcode[:64], "little")
    ours = spelled(f"LLVM{toolchain.major}")
    shift = next(shift for shift in range(400) if head >> shift & (1 << 36) - 1 == ours)
    head ^= (ours ^ spelled("LLVM29")) << shift
    assert "from LLVM 29, which is newer" in failed_build(write("input", head.to_bytes(64, "little") + bitcode[64:]))


def test_a_split_lto_unit_is_not_called_corrupt():
    source = write("a.cpp", "struct A { virtual int f(); }; int A::f() { return 1; }")
    bitcode = emit_bitcode(source, "-flto=thin", "-fsplit-lto-unit", "-fwhole-program-vtables")
    assert "-fno-split-lto-unit" in failed_build(write("input", bitcode))


def test_an_input_past_the_limit_is_refused_unread():
    os.truncate(write("huge.ll", MAIN), sources.SIZE_LIMIT + 1)
    assert "over the limit of 2 GiB" in failed_build("huge.ll")
    assert "not LLVM bitcode" in failed_build("/dev/zero")


def test_a_full_disk():
    source = write("main.ll", '@big = global [200000 x i8] c"' + "x" * 200000 + '"\n' + MAIN)
    assert "No space left on device" in error_of(cli("build", source, "-o", "/dev/full"))

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert "File too large" in failed_build(source, "--no-cache", preexec_fn=limit_files)


def test_an_input_is_never_overwritten():
    source = write("main.ir", MAIN)
    for arguments in (
        ["build", source, "-o", "./main.ir"],
        ["link", source, "-o", source],
        ["build", source, "-o", "x", "--stats", source],
    ):
        assert "also an input" in error_of(cli(*arguments))
    assert source.read_text() == MAIN


def test_a_missing_output_directory_is_found_before_any_work():
    assert "'nowhere' does not exist" in error_of(cli("build", write("bad.ll", "nonsense"), "-o", "nowhere/out"))


def test_an_object_must_be_elf():
    with pytest.raises(rabbet.RabbetError, match="does not use ELF"):
        rabbet.build(rabbet.IR('target triple = "arm64-apple-macosx"\n' + MAIN), "out.o", compile_only=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jobs": 0}, "jobs"),
        ({"optimize": "some"}, "whole, none"),
        ({"opt_level": 4}, "level"),
        ({"shared": True, "compile_only": True}, "choose one"),
        ({"march": "abacus"}, "abacus"),
        ({"libraries": ["nonesuch"]}, "nonesuch"),
        ({"libraries": ["a\0"]}, "libraries"),
        ({"defines": [("A", 1)]}, "defines"),
        ({"march": ""}, "march"),
        ({"stats": True}, "stats"),
        ({"stats": "./program"}, "two outputs"),
        ({"progress": True}, "progress"),
        ({"linker_flags": ["-o", "/dev/null"]}, "wrote no output"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(rabbet.RabbetError, match=message):
        rabbet.build(rabbet.IR(MAIN), "program", **options)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [([], "no inputs"), ([3], "int"), (MAIN, "rabbet.IR"), (io.BytesIO(MAIN.encode()), "BytesIO")],
)
def test_bad_sources(inputs, message):
    with pytest.raises(rabbet.RabbetError, match=message):
        rabbet.build(inputs, "program")
