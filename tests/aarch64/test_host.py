"""The package itself on AArch64. `make test-aarch64-host` runs these, and the JIT's tests, under emulation."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import CC, RABBET, behaviour, cli, link_natively, many_functions, traced, write

import rabbet
from rabbet.arch import HOST_PROCESSOR

pytestmark = pytest.mark.skipif(HOST_PROCESSOR != "aarch64", reason="this machine is no AArch64")
CASE = Path(__file__).parent.parent / "cases/exceptions.cpp"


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


@pytest.mark.parametrize("page", [16 << 10, 64 << 10])
def test_the_jit_with_large_pages(page, monkeypatch):
    script = f"""if True:
        import mmap, rabbet
        jit = rabbet.JIT()
        jit.add(rabbet.IR("@n = global i8 5 define i8 @g() {{ %n = load i8, ptr @n ret i8 %n }}"
                          "define i8 @f() {{ %n = call i8 @g() ret i8 %n }}"))
        first = jit.function("f")()
        jit.add(rabbet.IR("define i8 @g() {{ ret i8 6 }}"), replace=True)
        print(mmap.PAGESIZE == {page}, first, jit.function("f")())"""
    assert cli("build", CASE, "-o", "built").returncode == 0
    if "EMULATED" in os.environ:
        monkeypatch.setenv("QEMU_PAGESIZE", str(page))
    elif os.sysconf("SC_PAGESIZE") != page:
        pytest.skip("this kernel has other pages")
    assert subprocess.check_output([sys.executable, "-c", script]) == b"True 5 6\n"
    assert subprocess.run([*RABBET, "run", CASE], stdout=subprocess.PIPE).stdout == behaviour("built")[1]
