"""SQLite, Lua, GoogleTest and random C against their unsplit builds."""

import re
import subprocess

import pytest
from support import behaviour, emit_bitcode, in_order, llc_and_link, llvm

import rabbet
from benchmarks import programs

pytestmark = pytest.mark.slow

WORKLOADS = {
    programs.sqlite: ["--size", "5", "--verify", "--memdb"],
    programs.lua: [programs.LUA_WORKLOAD],
    programs.googletest: ["--gtest_print_time=0"],
}


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("program", WORKLOADS, ids=lambda program: program.__name__)
def test_real_program(program, debug):
    def result(executable):
        status, output = behaviour(executable, *WORKLOADS[program])
        if debug:
            llvm("llvm-dwarfdump", "--verify", "--quiet", executable)
        return status, re.sub(rb" *\d+\.\d+s", b"", output)

    module = program(debug=debug)
    expected = result(llc_and_link([module.read_bytes()], "unsplit", "-lm"))
    assert expected[0] == 0
    for optimize in ("none", "whole"):
        rabbet.build(module, "built", optimize=optimize)
        assert result("built") == expected
    rabbet.build(program(debug=debug, optimized=False), "built")
    assert result("built") == expected
    for count, preserve_locals in ((16, False), (5, True)):
        parts = in_order(rabbet.split(module, count, preserve_locals=preserve_locals))
        assert result(llc_and_link(parts, "split", "-lm")) == expected
    rabbet.build(rabbet.link(in_order(rabbet.split(module, 256))), "joined", optimize="none")
    assert result("joined") == expected


@pytest.mark.parametrize("seed", range(1, 61))
def test_csmith(seed, finest_parts):
    subprocess.run(["csmith", "--seed", str(seed), "-o", "random.c"], check=True)
    bitcode = emit_bitcode("random.c", "-I/usr/include/csmith", "-fno-inline", *["-g"] * (seed % 2))
    try:
        subprocess.run([f"./{llc_and_link([bitcode], 'unsplit')}"], timeout=2, capture_output=True)
    except subprocess.TimeoutExpired:
        pytest.skip("this seed's program does not end")
    expected = behaviour("unsplit")
    assert b"checksum" in expected[1]

    assert behaviour(llc_and_link(in_order(rabbet.split(bitcode, 2 + seed % 9)), "split")) == expected
    rabbet.build(bitcode, "built", optimize="none")
    assert behaviour("built") == expected
    rabbet.build(emit_bitcode("random.c", "-I/usr/include/csmith", "-Xclang", "-disable-llvm-passes"), "optimized")
    assert behaviour("optimized") == expected
