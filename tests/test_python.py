"""Each job once, without a message. `make test-newest-python` runs this on a Python of another version and maker."""

import subprocess
import sys

from support import CC, behaviour, cli, many_functions, write

import rabbet


def test_each_command_is_silent():
    write("a.c", many_functions(4))
    for command in (
        "build a.c -o built",
        "tune a.c -o tuned --train {}",
        "twin a.c -o a.bc",
        "split a.bc -n2 -o parts",
    ):
        done = cli(*command.split())
        assert done.returncode == 0 and b"Warning" not in done.stderr, done.stderr
    assert subprocess.run([CC, "-O2", "-flto", "a.c", "-o", "linked"], capture_output=True).stderr == b""
    run = cli("run", "a.c")
    assert ((run.returncode, run.stdout), run.stderr) == (behaviour("built"), b"")
    assert behaviour("tuned") == behaviour("linked") == behaviour("built")


def test_the_jit_is_silent_to_the_end(monkeypatch):
    monkeypatch.setenv("RABBET_NO_TUNED_LLVM", "1")  # Python's own exports then come ahead of libLLVM's.
    module = rabbet.IR("declare void @print(i32) define i8 @f() { call void @print(i32 3) ret i8 7 }")
    script = f"""import rabbet; jit = rabbet.JIT(); jit.define("print", print); jit.add(rabbet.IR({module.text!r}))
print(jit.function("f")())"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (done.stdout, done.stderr) == (b"3\n7\n", b"")
