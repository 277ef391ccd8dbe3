"""The training command of `rabbet tune`: where it runs, and that it ends."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from stock_tools import with_lld
from support import CC, MAIN, RABBET, behaviour, cli, wait_until, write

from rabbet.toolchain.shell import Shell

SLEEPER = "sh -c 'echo $$ >> pids; exec sleep 100'"


def sleepers(count):
    wait_until(lambda: Path("pids").exists() and Path("pids").read_text().count("\n") == count)
    return [psutil.Process(int(pid)) for pid in Path("pids").read_text().split()]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_an_interrupted_tune_takes_its_training_along(number):
    if signal.getsignal(number) is signal.SIG_IGN:
        pytest.skip("the tests were started with this signal ignored")
    train = f"{{}}; (setsid {SLEEPER} &); timeout 100 {SLEEPER} | {SLEEPER}; true"
    with subprocess.Popen([*RABBET, "tune", write("app.ll", MAIN), "-o", "app", "--train", train]) as tune:
        started = sleepers(3)
        tune.send_signal(number)
        assert tune.wait(timeout=60) == -number
    if number == signal.SIGKILL:
        psutil.wait_procs(started, timeout=30)
    assert not any(process.is_running() for process in started)


def test_what_a_command_leaves_serves_the_next_and_ends_with_the_last():
    with Shell() as shell:
        assert shell.run(f"trap '' TERM; {SLEEPER} 2> /dev/null &", os.environ).status == 0
        (server,) = sleepers(1)
        assert shell.run(f"kill -0 {server.pid}", os.environ).status == 0
    assert not server.is_running()


def test_a_command_runs_as_our_own_child_would():
    with Shell() as shell:
        run = shell.run("(sleep 0.1; cut -d' ' -f5 /proc/self/stat >&2) & yes | head -1; cat; exit $N", {"N": "3"})
        assert (run.status, run.messages) == (3, str(os.getpgrp()))
        assert shell.run("kill -PIPE $$", os.environ).status == -signal.SIGPIPE


@pytest.mark.parametrize("flags", [[], with_lld(["-flto"])])
def test_a_temporary_directory_whose_name_means_something_to_llvm_or_the_shell(monkeypatch, flags):
    directory = Path("top/100%p {} 'it', %m").absolute()
    directory.mkdir(parents=True)
    monkeypatch.setenv("TMPDIR", str(directory))
    subprocess.run(
        [CC, "-O2", "-flto", "-c", write("app.c", "int main(int n, char **w) { return n - 1; }")], check=True
    )
    done = cli("tune", *flags, "app.o", "-o", "app", "--train", "cd / && {}")
    assert (done.returncode, done.stderr, behaviour("app")[0]) == (0, b"", 0)
    assert list(Path("top").absolute().rglob("*")) == [directory]


def test_the_report_leads_with_time_and_warns_of_a_slower_result():
    source = write("app.cpp", "[[gnu::noinline, clang::optnone]] int work(long) { return 0; } int main() { work(1); }")
    # The first run is the plain build's.
    train = "test -e plain || cp {} plain; {} && cmp -s {} plain || sleep 0.1"
    done = cli("tune", source, "-o", "app", "--train", train, "--save-profile", "p")
    assert b"the tuned program is slower than a plain build" in done.stderr
    rows = [line.split("  ")[0] for line in done.stdout.decode().splitlines()[1:5]]
    assert rows == ["plain build", "with PGO", "and then the layout", "tuned, in all"]
    assert cli("profile", "show", "p", "--html", "page").returncode == 0
    page = Path("page").read_text()
    assert page.index("with PGO") < page.index("functions have run") < page.index("<code>work(long)</code>")


def test_measuring_keeps_to_its_time_and_its_failure_loses_nothing():
    source, counting = write("app.c", "int main(void) {}"), "{}; echo >> runs; test $(wc -l < runs) -le 4"
    done = cli("tune", source, "-o", "app", "--train", counting, "--measure", "0")
    assert (done.returncode, done.stderr, b"too few runs to tell" in done.stdout) == (0, b"", True)
    os.unlink("runs"), os.unlink("app")
    done = cli("tune", source, "-o", "app", "--train", counting, "--save-profile", "p")
    assert (done.returncode, b"measuring has stopped in round 1" in done.stderr) == (0, True)
    assert (behaviour("app")[0], Path("p").exists()) == (0, True)
