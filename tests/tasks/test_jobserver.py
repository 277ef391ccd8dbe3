"""Under `make -j`, a build keeps to make's slots, and gives back each that it takes."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support import RABBET, cli, many_functions, needs, write

from rabbet.tasks.jobserver import Jobserver
from rabbet.tasks.pool import usable_cpus

pytestmark = pytest.mark.skipif(usable_cpus() < 2, reason="one CPU is one job whatever make says")
BUILD = ["build", "program.c", "-o", "program", "--no-cache", "--time-trace", "trace.json"]


def workers_used():
    return len({event["tid"] for event in json.loads(Path("trace.json").read_text())["traceEvents"]}) - 1


@pytest.fixture
def fifo(monkeypatch):
    os.mkfifo("the slots")
    descriptor = os.open("the slots", os.O_RDWR | os.O_NONBLOCK)
    monkeypatch.setenv("MAKEFLAGS", r"-j3 --jobserver-auth=fifo:the\ slots")
    yield descriptor
    os.close(descriptor)


@pytest.mark.parametrize("free", [b"", b"x"])
def test_a_named_pipe(fifo, free):
    write("program.c", many_functions(200))
    os.write(fifo, free)
    assert cli(*BUILD).returncode == 0
    assert workers_used() == 1 + len(free)
    os.write(fifo, b"|")
    assert os.read(fifo, 9) == free + b"|"


def test_a_failed_build_gives_its_slots_back(fifo):
    write("program.c", many_functions(200, extra='void f(void) { __asm__("frobnicate"); }'))
    os.write(fifo, b"ab")
    assert cli(*BUILD).returncode == 1
    assert sorted(os.read(fifo, 9)) == sorted(b"ab")


@pytest.mark.parametrize("recursive", ["", "+"])
@pytest.mark.parametrize(("targets", "workers"), [("program", 2), ("rival program", 1)])
def test_make(recursive, targets, workers):
    write("program.c", many_functions(200))
    rival = "rival:\n\twhile ! test -e trace.json; do sleep 0.05; done\n"
    write("Makefile", f"{rival}program:\n\t{recursive}{shlex.join([*RABBET, *BUILD])}\n")
    done = subprocess.run(["make", "-j2", *targets.split()], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")  # It would complain of a lost slot.
    assert workers_used() == workers


def test_a_pipe_of_the_programs_own_is_left_alone(monkeypatch):
    reader, writer = os.pipe()
    os.write(writer, b"data")
    monkeypatch.setenv("MAKEFLAGS", f"-j8 --jobserver-auth={reader},{writer}")
    assert Jobserver.from_environment().hold(5) == 1
    assert os.read(reader, 9) == b"data"


@pytest.mark.parametrize("outer", ["", "-j1", "-j8 --jobserver-auth=fifo:gone"])
def test_cargos_slots_come_before_makes(fifo, monkeypatch, outer):
    monkeypatch.setenv("CARGO_MAKEFLAGS", os.environ["MAKEFLAGS"])
    monkeypatch.setenv("MAKEFLAGS", outer)
    os.write(fifo, b"ab")
    jobserver = Jobserver.from_environment()
    assert jobserver.hold(5) == 3
    jobserver.close()
    assert os.read(fifo, 9) == b"ab"


def test_makes_slots_serve_when_cargos_are_gone(fifo, monkeypatch):
    monkeypatch.setenv("CARGO_MAKEFLAGS", "-j --jobserver-auth=fifo:gone")
    os.write(fifo, b"a")
    assert Jobserver.from_environment().hold(5) == 2
    monkeypatch.delenv("MAKEFLAGS")
    assert Jobserver.from_environment().hold(5) == 1


@needs("cargo")
@pytest.mark.parametrize("closing", ["", "os.closerange(3, 256)"], ids=["inherited", "closed"])
def test_a_linker_under_cargo(closing):
    write("Cargo.toml", '[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n[workspace]\n')
    write("src/main.rs", "fn main() {}")
    linker = f"""#!{sys.executable}
import os, sys
{closing}
from rabbet.tasks.jobserver import Jobserver
jobserver = Jobserver.from_environment()
slots = jobserver.hold(9)
jobserver.close()
sys.exit(f"<{{slots}} slots>")
"""
    write("linker", linker).chmod(0o755)
    command = ["cargo", "rustc", "--offline", "-j3", "--", f"-Clinker={os.path.abspath('linker')}"]
    assert b"<3 slots>" in subprocess.run(command, capture_output=True, timeout=120).stderr
