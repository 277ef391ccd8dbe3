"""`rabbet trace`, `rabbet.Trace` and the trace's file."""

import resource
import subprocess
from pathlib import Path

import pytest
from support import cli, error_of, traced, write

import rabbet

SAMPLES = Path(__file__).with_name("samples")
LOOPS = """#include <signal.h>
volatile int sink;
__attribute__((noinline)) void rare(void) { sink = 0; }
__attribute__((noinline)) void usual(int i) { sink += i * 77; }
int main(int count, char **words) {
  for (int i = 0; i < 5000 * count; i++)
    if (i % 50 == 0) rare(); else usual(i);
  if (count > 1) raise(SIGKILL);
}
"""


@pytest.fixture
def app():
    rabbet.build(rabbet.twin(write("app.c", LOOPS), debug=True), "app")
    return "app"


def check_loops(trace):
    (head, times), *others = trace.hottest_loops()
    assert (head.function, head.file, head.line, times, others) == ("main", "app.c", 7, 5000, [])
    assert [block.function for block in trace.iteration(head)] == ["main", "main", "usual", "main"]


def test_names_lines_loops_and_one_iteration(app):
    check_loops(trace := traced(app, RABBET_TRACE_START="1")[1])
    shown = cli("trace", "app.trace").stdout.decode()
    assert all(part in shown for part in ("usual %entry  app.c:4", "5,000  main %", "mul nsw i32 %0, 77"))
    assert len(cli("trace", "app.trace", "--all").stdout.splitlines()) == len(trace)
    assert "no loop 2" in error_of(cli("trace", "app.trace", "--loop=2"), 2)
    assert "no thread 1" in error_of(cli("trace", "app.trace", "--thread=1"), 2)


def test_a_crash_loses_nothing_and_a_cut_file_reads_up_to_the_cut(app):
    with pytest.warns(rabbet.RabbetWarning, match="cut short"):
        outcome, trace = traced(app, "crash", RABBET_TRACE_START="1")
    assert (outcome[0], trace.hottest_loops()[0][1]) == (-9, 10_000)
    whole, content = list(traced(app, RABBET_TRACE_START="1")[1]), Path("app.trace").read_bytes()
    lengths = []
    for size in (15, 30, 4100, 4200, 8192, 9001, 40_000):
        with pytest.warns(rabbet.RabbetWarning, match="cut short"):
            lengths.append(len(blocks := list(rabbet.Trace.load(write("cut", content[:size])))))
        assert blocks == whole[: len(blocks)]
    assert 0 == lengths[0] < lengths[-2] < lengths[-1] < len(whole)


def test_a_trace_that_cannot_be_written_leaves_the_program_alone(app):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    for path, before in (("no/such/place", None), ("/dev/null", None), ("small", limit)):
        settings = {"RABBET_TRACE": path, "RABBET_TRACE_START": "1"}
        done = subprocess.run(["./app"], env=settings, capture_output=True, preexec_fn=before)
        assert (done.returncode, done.stderr.count(b"rabbet: warning:")) == (0, 1)
    with pytest.warns(rabbet.RabbetWarning, match="cut short"):
        assert len(rabbet.Trace.load("small")) > 1000


def test_what_is_no_trace():
    sample = (SAMPLES / "version-1.trace").read_bytes()
    for content, complaint in [
        (b"", "empty"),
        (LOOPS, "not a trace"),
        (sample.replace(b"TRACE 1", b"TRACE 3"), "newer Rabbet"),
        (sample[:4200] + bytes(20) + sample[4220:], "damaged"),
    ]:
        assert complaint in error_of(cli("trace", write("file", content)))
    assert "No such file" in error_of(cli("trace", "missing"))


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_trace_and_a_stored_twin_still_work(version):
    check_loops(rabbet.Trace.load(SAMPLES / f"version-{version}.trace"))
    rabbet.build(SAMPLES / f"version-{version}-twin.bc", "app")
    check_loops(traced("app", RABBET_TRACE_START="1")[1])


THREADED = """#include <pthread.h>
#include <rabbet_trace.h>
#include <signal.h>
char code[] = {0, 1, 0, 2};
__attribute__((noinline)) void switch_by(int how) { if (how == 1) rabbet_trace_start(); else if (how) raise(SIGUSR1); }
__attribute__((noinline)) void *run(void *how) {
  static void *const labels[] = {&&add, &&mix, &&loop};
  long sum = 0, turns = 0, at = 0;
  goto *labels[code[at++]];
add: sum += turns; goto *labels[code[at++]];
mix: sum = sum * 3 % 1009; goto *labels[code[at++]];
loop:
  if (turns == 90) switch_by((long)how);
  if (++turns == 100) return (void *)sum;
  at = 0; goto *labels[code[at++]];
}
int main(int count, char **words) {
  pthread_t other; void *first = run((void *)(long)(count - 1)), *second;
  pthread_create(&other, 0, run, 0), pthread_join(other, &second);
  return first != second;
}"""


def test_a_dispatch_loop_has_no_test_and_still_follows_a_start_or_a_signal():
    twin = rabbet.twin(write("app.c", THREADED))
    assert b"run.labels.diverted" in twin
    rabbet.build(twin, "app", optimize="none")
    for arguments, threads in ((["start"], 1), (["a", "signal"], 2)):
        outcome, trace = traced("app", *arguments, RABBET_TRACE_SIGNAL="USR1")
        mixes = [block for block in trace.blocks(0) if "srem" in block.ir]
        assert (outcome[0], len(mixes), len(trace.threads)) == (0, 9, threads)
