"""Twins of Lua, SQLite, GoogleTest and random C."""

import re
import subprocess
from pathlib import Path

import pytest
from support import behaviour, emit_bitcode, llvm, reference, traced, write

import programs
import rabbet

pytestmark = pytest.mark.slow

TOGGLER = Path(__file__).parent.parent / "twins/toggler.c"
WORKLOADS = {
    programs.sqlite: ["--size", "1", "--verify", "--memdb"],
    programs.lua: [programs.LUA_WORKLOAD],
    programs.googletest: ["--gtest_print_time=0"],
}


def test_luas_calls_twin_records_what_a_flag_in_every_block_does():
    """Lua hashes addresses and the time, so the test fixes its seed, and keys no table by an object."""
    paths, flags = programs.lua_files()
    fixed = ["-Dluai_makeseed(L)=1", "-Dl_randomizePivot()=1", "-DSTRCACHE_N=1", "-DSTRCACHE_M=1"]
    module = rabbet.link([emit_bitcode(path, *flags, *fixed) for path in paths])
    results = []
    for version in (reference("flag", module), rabbet.twin(module, control_points="calls")):
        rabbet.build([version, TOGGLER], "app", optimize="none")
        outcome, trace = traced("app", programs.LUA_WORKLOAD)
        results.append((outcome, [(block.function_index, block.block_index) for block in trace]))
    assert results[0] == results[1]
    assert (results[0][0][0], len(results[0][1]) > 100_000) == (0, True)


@pytest.mark.parametrize("program", WORKLOADS, ids=lambda program: program.__name__)
def test_real_program(program):
    def plain(outcome):
        return outcome[0], re.sub(rb" *\d+\.\d+s", b"", outcome[1])

    module, arguments = program(debug=True), WORKLOADS[program]
    rabbet.build(module, "plain", optimize="none")
    expected = plain(behaviour("plain", *arguments))
    rabbet.build(rabbet.clone(module), "cloned", optimize="none", linker_flags=["--defsym=main=__rabbet_clone_main"])
    assert plain(behaviour("cloned", *arguments)) == expected
    for options in ({}, {"control_points": "calls"}, {"stackmaps": True})[: 2 if program is programs.sqlite else 3]:
        rabbet.build([rabbet.twin(module, **options), TOGGLER], "app", optimize="none")
        llvm("llvm-dwarfdump", "--verify", "--quiet", "app")
        assert plain(traced("app", *arguments, RABBET_TRACE_START="1")[0]) == expected


@pytest.mark.parametrize("seed", range(1, 21))
def test_csmith(seed):
    subprocess.run(["csmith", "--seed", str(seed), "-o", "random.c"], check=True)
    module = emit_bitcode("random.c", "-I/usr/include/csmith", *["-fno-inline", "-O1", "-O0"][seed % 3 :][:1])
    rabbet.build(module, "plain", optimize="none")
    try:
        subprocess.run(["./plain"], timeout=1, capture_output=True)
    except subprocess.TimeoutExpired:
        pytest.skip("this seed's program does not end")
    # The tracer stops itself now and then, and each patchpoint starts it again.
    switching = """
        #include <rabbet_trace.h>
        void rabbet_tracer(uint32_t function, uint32_t block) { if ((function + block) % 3) rabbet_trace_stop(); }
        void rabbet_patchpoint_handler(const struct rabbet_patchpoint *point) { rabbet_trace_start(); }
    """
    rabbet.build([rabbet.twin(module, control_points="calls", stackmaps=True), write("switching.c", switching)], "app")
    assert behaviour("app") == behaviour("plain")
