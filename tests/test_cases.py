"""Every program in `cases/`, against its unsplit build."""

from functools import cache

import pytest
from support import CASES, behaviour, emit_bitcode, in_order, llc_and_link, llvm, slow

import rabbet

pytestmark = pytest.mark.parametrize("case", CASES, ids=lambda path: path.name)


@cache
def unsplit_behaviour(case):
    language = ["clang++", "-std=c++20"] if case.suffix == ".cpp" else ["clang"]
    llvm(*language, "-w", "-O2", "-fuse-ld=lld", case, "-o", "unsplit")
    status, output = behaviour("unsplit")
    assert status >= 0
    assert output
    return status, output


@pytest.fixture
def expected(case):
    return unsplit_behaviour(case)


@pytest.mark.parametrize(
    ("count", "preserve_locals"), [slow(2, False), (3, True), slow(7, False), slow(20, False), slow(12, True)]
)
def test_split_then_llc(case, expected, count, preserve_locals):
    parts = in_order(rabbet.split(emit_bitcode(case), count, preserve_locals=preserve_locals))
    assert len(parts) == count
    assert behaviour(llc_and_link(parts, "split")) == expected


@pytest.mark.slow
def test_split_then_optimize_each_part(case, expected):
    unoptimized = emit_bitcode(case, "-Xclang", "-disable-llvm-passes")
    parts = [llvm("opt", "-O2", stdin=part) for part in in_order(rabbet.split(unoptimized, 9))]
    assert behaviour(llc_and_link(parts, "split")) == expected


@pytest.mark.parametrize("count", [slow(1), slow(5), 50])
def test_split_then_link(case, expected, count):
    parts = in_order(rabbet.split(emit_bitcode(case, "-g"), count))
    for order in (parts, parts[::-1]):
        assert behaviour(llc_and_link([rabbet.link(order)], "joined")) == expected


@pytest.mark.parametrize("optimize", [slow("none"), slow("whole"), "parts"])
def test_build(case, expected, optimize):
    rabbet.build(case, "built", optimize=optimize, std="c++20")
    assert behaviour("built") == expected


@pytest.mark.parametrize("optimize", [slow("none"), slow("whole"), "parts"])
def test_build_in_the_finest_parts(case, expected, optimize, finest_parts):
    assert rabbet.build(case, "built", optimize=optimize, std="c++20", debug=True).parts > 1
    assert behaviour("built") == expected
    llvm("llvm-dwarfdump", "--verify", "built")
