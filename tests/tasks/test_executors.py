"""`executor=`, with the standard library's."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import pytest
from support import UNSELECTABLE, behaviour, many_functions, write

import rabbet

EXECUTORS = {
    "threads": ThreadPoolExecutor,
    "forks": partial(ProcessPoolExecutor, mp_context=multiprocessing.get_context("fork")),
    "processes": partial(ProcessPoolExecutor, mp_context=multiprocessing.get_context("spawn")),
}


def build(source, **options):
    result = rabbet.build(source, "program", stats="stats.json", **options)
    return result, json.loads(Path("stats.json").read_text())["sent"], Path("program").read_bytes()


@pytest.mark.parametrize("kind", EXECUTORS)
def test_an_executor_builds_the_same_program_and_survives_a_crash(kind):
    source = write("program.c", many_functions(200))
    expected = build(source, no_cache=True)[2]
    with EXECUTORS[kind](2) as executor:
        with pytest.raises(rabbet.RabbetError, match="Cannot select"):
            build(rabbet.IR(UNSELECTABLE), executor=executor)
        result, sent, binary = build(source, executor=executor)
        assert (sent, binary) == (2 * result.parts, expected)
        assert build(write(source, many_functions(200, edited="step9")), executor=executor)[1] == 2


def test_threads_leave_no_process_behind():
    before = psutil.Process().children()
    with ThreadPoolExecutor(2) as executor:
        build(write("program.c", many_functions()), executor=executor)
    assert psutil.Process().children() == before


def test_a_part_that_reads_a_file_stays_here():
    write("data", "\x05")
    source = write("program.c", '__asm__(".globl d; d: .incbin \\"data\\""); extern char d; int main() { return d; }')
    with ThreadPoolExecutor(1) as executor:
        assert build(source, executor=executor, optimize="none")[1] == 1  # Only the optimizer's run at -O0.
    assert behaviour("program")[0] == 5


def test_executors_that_cannot_work():
    source = write("program.c", "int main() {}")
    closed = ThreadPoolExecutor(1)
    closed.shutdown()
    for options, complaint in (
        ({"executor": closed}, "after shutdown"),
        ({"executor": 4}, "must be a concurrent.futures.Executor"),
        ({"executor": closed, "scheduler": "tcp://127.0.0.1:1"}, "not both"),
    ):
        with pytest.raises(rabbet.RabbetError, match=complaint):
            build(source, **options)
