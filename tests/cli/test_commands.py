import json
import os
import pty
import subprocess
import threading
import time
from pathlib import Path

import pytest
from support import MAIN, RABBET, behaviour, cli, error_of, llc, llvm, many_functions, write

from rabbet.cli.main import COMMANDS


def succeed(*arguments, **options):
    done = cli(*arguments, **options)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_split_link_and_build_are_silent_and_agree():
    succeed("build", write("program.c", many_functions(10)), "-o", "direct", "-O1", "-j", "2")
    succeed("split", "program.c", "-n", "12", "-o", "some/parts", "-S")
    succeed("split", "program.c", "-n3", "-o", "some/parts", "-S", "-j1")
    parts = sorted(Path("some/parts").iterdir())
    assert [part.name for part in parts] == ["part-000.ll", "part-001.ll", "part-002.ll"]
    succeed("link", *parts, "-o", "joined.ll")
    succeed("link", parts[0], "-o", "joined.bc", *parts[1:])
    assert Path("joined.ll").read_text().startswith("; ModuleID")
    assert Path("joined.bc").read_bytes().startswith(b"BC")
    succeed("build", "joined.bc", "-o", "indirect")
    assert behaviour("indirect") == behaviour("direct")


def test_a_failed_split_leaves_the_old_parts():
    succeed("split", write("good.ll", MAIN), "-n", "2", "-o", "parts")
    before = {path: path.read_bytes() for path in Path("parts").iterdir()}
    invalid = MAIN + "define i32 @late() {\n  %a = add i32 %a, 1\n  ret i32 %a\n}"
    write("bad.bc", llvm("llvm-as", "-disable-verify", stdin=invalid.encode()))
    assert "invalid IR" in error_of(cli("split", "bad.bc", "-n", "4", "-o", "parts"))
    assert {path: path.read_bytes() for path in Path("parts").iterdir()} == before
    error_of(cli("split", "bad.bc", "-n", "4", "-o", "new/parts"))
    assert not os.path.exists("new")


def test_compiler_style_flags_keep_their_place():
    write("my headers/value.h", "int extra;")
    write("main.c", '#include "value.h"\nint main(void) { return BASE + extra; }')
    start = """@extra = external global i32
        define internal void @start() { store i32 2, ptr @extra ret void }
        @llvm.global_ctors = appending global [1 x {i32, ptr, ptr}] [{i32, ptr, ptr} {i32 9, ptr @start, ptr null}]"""
    llvm("llvm-ar", "rcs", "libstart.a", llc(start.encode(), "start.o"))
    write("arguments", b"\xef\xbb\xbf" + b'"-Imy headers" -DBASE=40\r\n-g -march=x86-64 -std=c11 -pthread\r\n')
    succeed(
        "build",
        "main.c",
        "@arguments",
        "-L.",
        "-Wl,--whole-archive",
        "-l",
        "start",
        "-Wl,--no-whole-archive",
        "-lm",
        "-o",
        "program",
    )
    assert behaviour("program")[0] == 42


def test_stats_and_trace():
    succeed("build", write("program.c", many_functions()), "-o", "program", "--stats", "stats", "--time-trace", "trace")
    stats, trace = (json.loads(Path(name).read_text()) for name in ("stats", "trace"))
    assert stats["parts"] == stats["compiled"] == len(stats["recompiled"]) > stats["cached"] == 0
    spans = {
        action: [e for e in trace["traceEvents"] if e.get("cat") == action] for action in ("cut", "optimize", "compile")
    }
    assert len(spans["optimize"]) == len(spans["compile"]) == stats["parts"]
    assert min(event["ts"] for event in spans["optimize"]) < max(event["ts"] for event in spans["cut"])


def test_no_cache_neither_reads_nor_writes(scratch):
    succeed("build", write("main.ll", MAIN), "-o", "program", "--no-cache")
    assert not (scratch / "cache").exists()


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    # The bar shows only once the work has taken a while, and this input takes a second to arrive.
    os.mkfifo("slow.ll")

    def write_late():
        with open("slow.ll", "w") as pipe:
            time.sleep(1)
            pipe.write(MAIN)

    threading.Thread(target=write_late, daemon=True).start()
    command = [*RABBET, "build", "slow.ll", "-o", "program"]
    subprocess.run(command, stderr=theirs, env={**os.environ, "TERM": "xterm"}, check=True)
    assert b"compiling" in os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)


def test_cache_commands():
    def entries():
        return int(cli("cache", "info").stdout.split(b"entries:")[1].split()[0])

    assert entries() == 0
    succeed("cache", "clear")
    succeed("build", write("program.c", many_functions()), "-o", "program")
    full = entries()
    succeed("cache", "prune")
    assert entries() == full
    succeed("cache", "prune", "--max-size", "10K")
    assert 0 < entries() < full
    succeed("cache", "clear")
    assert entries() == 0


@pytest.mark.parametrize("command", COMMANDS)
def test_help(command):
    assert command.encode() in cli("--help").stdout
    done = cli(command, "--help")
    assert (done.returncode, done.stdout.startswith(f"usage: rabbet {command}".encode())) == (0, True)


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "bild",
        "build -o out",
        "build main.ll",
        "build main.ll -o out --frobnicate",
        "build main.ll -o out -O7",
        "build main.ll -o out -g3",
        "build main.ll -o out.ll -c",
        "build main.ll -o out -j 0",
        "build main.ll -o out -c -shared",
        "build main.ll -o out -l",
        "split main.ll -n 0 -o parts",
        "cache",
        "cache prune --max-size lots",
    ],
)
def test_usage_errors(arguments):
    write("main.ll", MAIN)
    error_of(cli(*arguments.split()), status=2)
    assert os.listdir() == ["main.ll"]


def test_a_report_to_a_full_device_is_not_blamed_on_the_temporary_directory():
    command = [*RABBET, "build", write("main.ll", MAIN), "-o", "program", "-static", "-Wl,--print-map"]
    with open("/dev/full", "w") as full:
        message = error_of(subprocess.run(command, stdout=full, stderr=subprocess.PIPE))
    assert "No space left" in message
    assert "TMPDIR" not in message
