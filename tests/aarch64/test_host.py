"""The package itself on AArch64. `make test-aarch64-host` runs these, and the JIT's tests, under emulation."""

import os
import subprocess

import pytest
from support import CC, behaviour, link_natively, many_functions, traced, write

import rabbet
from rabbet.arch import HOST_PROCESSOR

pytestmark = pytest.mark.skipif(HOST_PROCESSOR != "aarch64", reason="this machine is no AArch64")


def test_building_with_and_without_lto():
    expected = behaviour(link_natively("expected", "-xc", source := write("a.c", many_functions(200))))
    assert rabbet.build(source, "built").parts > 1
    subprocess.run([os.path.basename(CC), "-O2", "-flto", source, "-o", "linked"], check=True)
    assert behaviour("built") == behaviour("linked") == expected


def test_tuning_and_tracing():
    expected = behaviour(link_natively("expected", "-xc", source := write("a.c", many_functions(4))))
    assert rabbet.tune(source, "tuned", train="{}").profile.ir_counts
    rabbet.build(rabbet.twin(source), "twin", optimize="none")
    outcome, trace = traced("twin", RABBET_TRACE_START="1")
    assert behaviour("tuned") == outcome == expected
    assert trace.threads == [0]
