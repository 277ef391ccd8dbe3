"""Every program in `cases/`, against its unsplit build."""

import pytest
from support import CASES, behaviour, emit_bitcode, in_order, llc_and_link, llvm

import rabbet

pytestmark = pytest.mark.parametrize("case", CASES, ids=lambda path: path.name)


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow)


@pytest.fixture
def expected(case):
    language = ["clang++", "-std=c++20"] if case.suffix == ".cpp" else ["clang"]
    llvm(*language, "-w", "-O2", "-fuse-ld=lld", case, "-o", "unsplit")
    status, output = behaviour("unsplit")
    assert status >= 0
    assert output
    return status, output


def test_split_then_llc(case, expected):
    bitcode = emit_bitcode(case)
    for count, preserve_locals in ((2, False), (3, True), (7, False), (20, False), (12, True)):
        parts = in_order(rabbet.split(bitcode, count, preserve_locals=preserve_locals))
        assert len(parts) == count
        assert behaviour(llc_and_link(parts, "split")) == expected, (count, preserve_locals)


def test_split_then_optimize_each_part(case, expected):
    unoptimized = emit_bitcode(case, "-Xclang", "-disable-llvm-passes")
    parts = [llvm("opt", "-O2", stdin=part) for part in in_order(rabbet.split(unoptimized, 9))]
    assert behaviour(llc_and_link(parts, "split")) == expected


@pytest.mark.parametrize("count", [slow(1), slow(5), 50])
def test_split_then_link(case, expected, count):
    parts = in_order(rabbet.split(emit_bitcode(case, "-g"), count))
    for order in (parts, parts[::-1]):
        assert behaviour(llc_and_link([rabbet.link(order)], "joined")) == expected


@pytest.mark.parametrize("optimize", [slow("none"), "whole", "parts"])
def test_build(case, expected, optimize):
    rabbet.build(case, "built", optimize=optimize, std="c++20")
    assert behaviour("built") == expected


@pytest.mark.parametrize("optimize", ["none", slow("whole"), "parts"])
def test_build_in_the_finest_parts(case, expected, optimize, finest_parts):
    assert rabbet.build(case, "built", optimize=optimize, std="c++20", debug=True).parts > 1
    assert behaviour("built") == expected
    llvm("llvm-dwarfdump", "--verify", "built")
