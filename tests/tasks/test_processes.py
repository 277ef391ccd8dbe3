"""Workers never outlive their caller, and never take it down."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import pytest
from support import MAIN, RABBET, behaviour, error_of, many_functions, wait_until, write

import rabbet
from rabbet.tasks.pool import usable_cpus
from rabbet.tasks.session import Session, SessionOptions
from rabbet.tasks.task import Task

# The assembler waits on this pipe for ever, so the build can be caught in the middle.
STUCK = 'module asm ".include \\22pipe\\22"\n' + MAIN


def have_ended(processes):
    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))


@pytest.fixture
def stuck_build():
    os.mkfifo("pipe")
    write("output", "old")
    command = [*RABBET, "build", write("stuck.ll", STUCK), "-o", "output", "--optimize", "none"]
    # Tests that run in the background or under nohup ignore some signals, and so would the build.
    with psutil.Popen(["env", "--default-signal", *command], stderr=subprocess.PIPE) as build, open("pipe", "wb"):
        workers = build.children(recursive=True)
        assert workers
        yield build, workers
        try:
            wait_until(partial(have_ended, workers))
        finally:
            if build.poll() is None:
                build.kill()
    assert Path("output").read_text() == "old"
    assert sorted(os.listdir()) == ["output", "pipe", "stuck.ll"]
    assert not os.listdir(os.environ["TMPDIR"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_an_interrupted_build_leaves_nothing_behind(stuck_build, number):
    build, _ = stuck_build
    build.send_signal(number)
    assert build.stderr.read() == b""
    assert build.wait() == -number


def test_a_killed_worker_is_an_error(stuck_build):
    build, children = stuck_build
    next(child for child in children if os.getpgid(child.pid) == child.pid).kill()  # The others are tools.
    message = build.stderr.read()
    assert "stuck.ll: its worker was killed" in error_of(subprocess.CompletedProcess([], build.wait(), b"", message))


def test_the_most_urgent_task_runs_first_on_a_lasting_worker(toolchain):
    def ask(priority):
        return priority, (yield from session.run(Task(os.getpid, "ask", "x", priority)))

    with Session(SessionOptions(toolchain, jobs=1)) as session:
        finished = list(session.as_completed(map(ask, (1, 3, 2))))
    assert [priority for priority, _ in finished] == [3, 2, 1]
    assert len({pid for _, pid in finished} - {os.getpid()}) == 1


def test_a_pool_outlives_a_crash(toolchain):
    with Session(SessionOptions(toolchain, jobs=1)) as session:
        with pytest.raises(rabbet.RabbetError, match=r"cannot compile thing: LLVM crashed \(Aborted\)"):
            session.wait(Task(os.abort, "compile", "thing"))
        assert session.wait(Task(partial(max, 1, 2), "compare", "numbers")) == 2


def test_jobs_default_to_the_cpus_that_we_may_use():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert usable_cpus() == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize("mode", ["script", "repl"])
def test_a_script_needs_no_main_guard_and_never_loads_llvm(mode):
    write("typing.py", "raise SystemExit('a worker imported from the working directory')")
    script = f"""import rabbet, sys
print("once", rabbet.build(rabbet.IR({MAIN!r}), "program").parts, len(list(rabbet.split(rabbet.IR({MAIN!r}), 2))))
print("libLLVM" in open("/proc/self/maps").read(), sorted({{"rich", "rattler"}} & sys.modules.keys()))
"""
    arguments = [write("script.py", script)] if mode == "script" else ["-i"]
    done = subprocess.run([sys.executable, "-P", *arguments], input=script, capture_output=True, text=True)
    assert done.stdout == "once 1 2\nFalse []\n", done.stderr


def test_threads_build_at_once_and_leave_nothing_open():
    def build(number):
        source = write(f"{number}.c", many_functions(10).replace("return 0;", f"return {number};"))
        rabbet.build(source, f"program{number}")
        return behaviour(f"program{number}")[0]

    before = psutil.Process().children(), psutil.Process().num_fds()
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(build, range(4))) == [0, 1, 2, 3]
    abandoned = rabbet.split("0.c", 9)
    next(abandoned)
    del abandoned
    assert (psutil.Process().children(), psutil.Process().num_fds()) == before
