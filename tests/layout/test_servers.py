"""Both kinds of counts survive however a process ends, and add up over processes."""

import re
import subprocess
from pathlib import Path

import pytest
from known_counts import THROWING, calls, entries, functions
from stock_tools import needs_own, with_lld
from support import behaviour, cli, error_of, llvm, slow, write

import rabbet

SERVER = Path(__file__).with_name("prefork.c")
ENDINGS = ["_exit", "exec", "term", "kill"]
OFTEN, SELDOM = 4 * 270_000, 4 * 30_000


def shown(counts):
    """Each function's entry in an indexed profile."""
    text = llvm("llvm-profdata", "merge", "-text", write("counts", counts), "-o", "-").decode()
    return sorted(re.sub(r"(?m)^:.*\n|^# (IR level|Always).*\n", "", text).strip().split("\n\n"))


def test_the_counts_of_blocks():
    rabbet.build(SERVER, "server", instrument=True)
    for runs, ending in enumerate(ENDINGS, 1):
        assert behaviour("server", ending)[0] == 0
        found = functions()
        assert (entries(found["main"]), entries(found["serve"])) == (runs, 4 * runs)
        assert (calls(found["serve"], "often"), entries(found["seldom"])) == (OFTEN * runs, SELDOM * runs)


@pytest.mark.parametrize(
    ("train", "lto"),
    [("{} kill", False), with_lld("env -i {} _exit", True), slow("{} term", False), slow("{} exec", False)],
)
def test_the_counts_for_the_optimizer(train, lto):
    profile = rabbet.tune(SERVER, "server", train=train, lto=lto, measure=0).profile
    (serve,) = (each for each in shown(profile.ir_counts) if re.match(r"(.*;)?serve\n", each))
    assert "# Counter Values:\n4\n" in serve
    assert re.search(rf"often:{OFTEN}\n.*seldom:{SELDOM}$", serve)
    assert profile.hottest()[0].name in ("serve", "often")


@needs_own("llvm-profdata")
@pytest.mark.parametrize("name", ["throwing.cpp", "sizes.c"])
def test_they_are_those_of_llvms_own_runtime(name, monkeypatch):
    sizes = """#include <string.h>
        char to[2000], from[2000]; static void own(void) { to[0]++; } void (*volatile chosen)(void) = own;
        int main(int count, char **words) { for (volatile int n = 0; n < 700; n++) memcpy(to, from, n), chosen(); }"""
    source = write(name, sizes if name == "sizes.c" else THROWING)
    bitcode = write(
        "app.bc", llvm("clang", "-O2", "-c", "-emit-llvm", "-Xclang", "-disable-llvm-passes", source, "-o-")
    )
    flags = ["-pgo-instrument-entry", "-static-func-full-module-prefix=false", "-vp-counters-per-site=32"]
    llvm("clang++", "-O2", "-fprofile-generate", *(w for f in flags for w in ("-mllvm", f)), bitcode, "-o", "stock")
    monkeypatch.setenv("LLVM_PROFILE_FILE", "stock.profraw")
    behaviour("stock")
    ours = rabbet.tune(bitcode, "app", train="{}; true", measure=0).profile.ir_counts

    def unordered(counts):
        """Values that were seen equally often may come in any order."""
        return [sorted(each.split("\n")) for each in shown(counts)]

    assert unordered(ours) == unordered(Path("stock.profraw").read_bytes())


def test_a_process_that_cannot_keep_its_counts_stops_the_tuning():
    done = cli("tune", SERVER, "-o", "server", "--train", "{} _exit; RABBET_PROFILE=/nowhere/p {} _exit")
    assert "could not keep its counts: cannot open '/nowhere/p'" in error_of(done)
    assert not Path("server").exists()


def test_a_limit_on_the_size_of_files_ends_no_process():
    source = """#include <sys/resource.h>
        #include <sys/wait.h>
        #include <unistd.h>
        __attribute__((noinline)) void in_child(void) { _exit(0); }
        int main(void) {
          int status;
          setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0});
          if (!fork()) in_child();
          return wait(&status), status;
        }"""
    rabbet.build(write("app.c", source), "app", instrument=True)
    done = subprocess.run("ulimit -f 8; ./app", shell=True, capture_output=True)
    assert (done.returncode, b"counts are lost: cannot write" in done.stderr) == (0, True)
    assert (behaviour("app")[0], entries(functions()["in_child"])) == (0, 1)
