"""SQLite, Lua, GoogleTest and random C against their unsplit builds."""

import re
import subprocess
import sys
import textwrap

import pytest
from support import behaviour, cli, emit_bitcode, in_order, llc_and_link, llvm, scrambled, symbols, write

import programs
import rabbet
from rabbet.cutter.giants.limits import DEFAULT_LIMITS, PIECE_INFIX
from rabbet.llvm.hacks.bitstream import large_bodies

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


@pytest.mark.parametrize("program", WORKLOADS, ids=lambda program: program.__name__)
def test_no_body_of_a_real_program_is_taken_for_a_giant(program):
    for debug in (False, True):
        assert not large_bodies(program(debug=debug, optimized=False).read_bytes(), DEFAULT_LIMITS.is_worth_reading)


@pytest.mark.parametrize("program", WORKLOADS, ids=lambda program: program.__name__)
def test_real_program_with_profiles(program):
    def result(executable):
        status, output = behaviour(executable, *WORKLOADS[program])
        return status, re.sub(rb" *\d+\.\d+s", b"", output)

    module = program(debug=True)
    expected = result(llc_and_link([module.read_bytes()], "unsplit", "-lm"))
    rabbet.build(module, "counting", optimize="none", instrument=True)
    assert result("counting") == expected
    llvm("llvm-dwarfdump", "--verify", "--quiet", "counting")
    for seed in (None, 1):
        rabbet.build(
            module, "laid-out", optimize="none", profile=scrambled("rabbet.profile", seed), interleave=bool(seed)
        )
        assert result("laid-out") == expected
        llvm("llvm-dwarfdump", "--verify", "--quiet", "laid-out")
        ours, theirs = first_lines("laid-out"), first_lines("unsplit")
        assert len(ours.items() & theirs.items()) > 0.9 * len(theirs) > 0
    rabbet.tune(program(optimized=False), "tuned", train=" ".join(["{}", *map(str, WORKLOADS[program])]))
    assert result("tuned") == expected


def run(*arguments):
    done = cli("run", *arguments)
    return done.returncode, re.sub(rb" *\d+\.\d+s", b"", done.stdout)


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("program", WORKLOADS, ids=lambda program: program.__name__)
def test_real_program_in_the_jit(program, debug):
    module, arguments = program(debug=debug), WORKLOADS[program]
    status, output = behaviour(llc_and_link([module.read_bytes()], "unsplit", "-lm"), *arguments)
    for mode in ([], [], ["--eager"]):
        assert run(module, *mode, "--", *arguments) == (status, re.sub(rb" *\d+\.\d+s", b"", output))

    script = """
        import ctypes, os, rabbet, sys
        jit, words = rabbet.JIT(), [*map(os.fsencode, sys.argv[1:]), None]
        jit.add(sys.argv[1])
        sys.exit(jit.function("main")(len(words) - 1, (ctypes.c_char_p * len(words))(*words)))
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script), module, *arguments], capture_output=True)
    assert (done.returncode, len(done.stdout.splitlines())) == (status, len(output.splitlines())), done.stderr


@pytest.mark.parametrize("program", [programs.lua, programs.googletest], ids=lambda program: program.__name__)
def test_real_sources_in_the_jit(program):
    paths, flags = getattr(programs, f"{program.__name__}_files")()
    expected = behaviour(llc_and_link([program().read_bytes()], "unsplit", "-lm"), *WORKLOADS[program])
    assert run(*paths, *flags, "--", *WORKLOADS[program]) == expected


def test_sqlites_shell_in_the_jit():
    script = (
        b"create table t(x); insert into t values (1), (2);\n.system echo $((6 * 7))\nselect sum(x) from t; oops;\n"
    )
    for mode in ([], [], ["--eager"]):
        done = cli("run", programs.sqlite_shell(), *mode, input=script)
        assert (done.returncode, done.stdout, b"syntax error" in done.stderr) == (1, b"42\n3\n", True)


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
    assert run(write("random.bc", bitcode)) == expected
    rabbet.build(emit_bitcode("random.c", "-I/usr/include/csmith", "-Xclang", "-disable-llvm-passes"), "optimized")
    assert behaviour("optimized") == expected
    rabbet.build(bitcode, "counting", optimize="none", instrument=True)
    assert behaviour("counting") == expected
    for chance in (None, seed):
        rabbet.build(bitcode, "laid-out", optimize="none", profile=scrambled("rabbet.profile", chance))
        assert behaviour("laid-out") == expected


def first_lines(program):
    """Each exported function's file and line. Folded functions have another's."""
    listed = [line.split() for line in llvm("llvm-nm", "--extern-only", "-U", program).decode().splitlines()]
    addresses = {name: f"0x{address}" for address, kind, name in listed if kind == "T"}
    places = llvm("llvm-addr2line", "-e", program, "--no-inlines", *addresses.values()).decode().splitlines()
    return dict(zip(addresses, places, strict=True))


@pytest.mark.parametrize("march", [None, "native"])
def test_casadi_gives_the_same_bits_in_pieces(march):
    source = programs.rollout(12_000)
    llvm("clang", "-O2", *[f"-march={march}"] * bool(march), source, "-lm", "-o", "expected")
    rabbet.build(source, "built", march=march, debug=True)
    assert any(PIECE_INFIX in name for name in symbols("built"))
    assert behaviour("built") == behaviour("expected")
