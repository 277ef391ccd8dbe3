"""A real recording by perf, in which another program lies at the same addresses."""

import re
import subprocess
from pathlib import Path

import pytest
from support import needs, write

import rabbet
from rabbet.layout.profile.perf_records import SCRIPT_COMMAND


@needs("perf")
def test_the_documented_command_on_a_recording_with_call_chains_and_a_rival():
    program = """#include <sys/wait.h>
        #include <time.h>
        #include <unistd.h>
        volatile int sink;
        #define SPIN(name, step) __attribute__((noinline)) void name(void) { while (clock() < 50000) \\
          for (int i = 0; i < 100000; i++) sink += step; }
        SPIN(first, 1) SPIN(second, 2)
        int main(int n, char **w) { if (fork()) wait(0); else (n > 1 ? second : first)(); }"""
    rabbet.build(write("app.c", program), "app", address_map=True)
    rabbet.build(write("app.c", program.replace("step; }", "3 * step; }")), "rival", address_map=True)
    record = ["perf", "record", "-q", "-N", "-g", "-operf.data", "-e", "cpu-clock:u"]
    if subprocess.run(
        [*record, "setarch", "-R", "sh", "-c", "./app & ./rival 2; wait"], capture_output=True
    ).returncode:
        pytest.skip("this machine lets no one sample, or turn ASLR off")
    manual = (Path(__file__).parents[2] / "docs/tuning.md").read_text()
    assert re.search(r"(?m)^(perf script .*) > ", manual)[1] == SCRIPT_COMMAND
    texts = {"documented": SCRIPT_COMMAND, "default": "perf script --show-mmap-events -G"}
    for name, command in texts.items():
        subprocess.run(f"{command} -i perf.data > {name}", shell=True, check=True)
    for records in ("perf.data", *texts):
        assert {counts.name for counts in rabbet.Profile.from_perf(records, "app").hottest()} - {"main"} == {"first"}
