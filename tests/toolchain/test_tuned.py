"""Working with the real tuned library, where it is installed. `.ci/run` installs it."""

import os
from functools import partial
from pathlib import Path

import pytest
from support import MAIN, cli, emit_bitcode, write

from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.levels import LEVELS
from rabbet.codegen.tasks import compile_part
from rabbet.tasks.task import Resident, Task
from rabbet.tasks.workers.process import Worker
from rabbet.toolchain.discovery import find_toolchain

pytestmark = pytest.mark.skipif(not find_toolchain().tuned, reason="needs `rabbet toolchain install --fast`")


@pytest.fixture
def run_in_worker(toolchain):
    worker = Worker(toolchain)

    def run(call, **fields):
        worker.begin(Task(call, "test", "it", **fields))
        return worker.finish().result()

    yield run
    worker.kill()
    worker.reap()


def test_a_target_that_it_lacks_goes_to_clangs_library(monkeypatch):
    source = write("a.c", "static int f(int x) { return x * 3; } int g(int x) { return f(x) + 1; }")
    bitcode = write("a.bc", emit_bitcode(source, "--target=ve-unknown-linux-gnu"))
    assert cli("build", "-c", bitcode, "-o", "tuned.o").returncode == 0
    monkeypatch.setenv("RABBET_NO_TUNED_LLVM", "1")
    assert cli("build", "-c", bitcode, "-o", "own.o").returncode == 0
    assert Path("tuned.o").read_bytes() == Path("own.o").read_bytes()


def test_a_resident_goes_along_and_the_next_task_stays(run_in_worker, toolchain):
    resident = Resident(partial(LibraryBackend, LEVELS["2"]))
    call = partial(compile_part, bitcode=emit_bitcode(write("a.c", "int f(void) { return 1; }"), "--target=lanai"))
    for _ in range(2):
        code = run_in_worker(call, resident=resident, takes_toolchain=True)
        assert int.from_bytes(code[18:20]) == 244  # EM_LANAI
    mapped = run_in_worker(Path("/proc/self/maps").read_text)
    assert os.path.basename(toolchain.library) in mapped
    assert os.path.realpath(toolchain.own_library) not in mapped


def test_a_target_that_neither_has_is_the_usual_error():
    done = cli("build", "-c", write("a.ll", f'target triple = "kalimba"\n{MAIN}'), "-o", "a.o")
    assert b"cannot generate code for the target 'kalimba'" in done.stderr


def test_a_program_inherits_nothing_of_the_allocator():
    source = """
        int system(const char *);
        int main(void) { return system("env; cat /proc/$PPID/maps; grep THP /proc/$PPID/status"); }
    """
    done = cli("run", write("a.c", source))
    printed = done.stdout.decode()
    assert "libc.so" in printed, done.stderr
    assert "mimalloc" not in printed.lower()
    assert [line for line in Path("/proc/self/status").read_text().splitlines() if "THP" in line][-1] in printed
