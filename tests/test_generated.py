"""Random modules and random plans, against the unsplit build."""

import random

import pytest
from generated import modules
from hypothesis import given, settings
from hypothesis import strategies as st
from support import behaviour, in_order, llc_and_link, llvm, slow

import rabbet

pytestmark = pytest.mark.parametrize("examples", [10, slow(60)])


def unsplit(text, optimized=False):
    module = llvm("opt", "-O2", "-mtriple=x86_64-pc-linux-gnu", stdin=text.encode()) if optimized else text.encode()
    result = behaviour(llc_and_link([module], "unsplit"))
    assert result[0] == 0
    return result


def random_split(text, count, seed, preserve_locals):
    """Place symbols at random, then leave to Rabbet each one that it says cannot go there."""
    choose = random.Random(seed)
    places = {}
    while True:
        try:
            parts = list(
                rabbet.split(
                    rabbet.IR(text),
                    count,
                    assign=lambda name: places.setdefault(name, choose.choice([None, *range(count)])),
                    preserve_locals=preserve_locals,
                )
            )
        except rabbet.RabbetError as error:
            assert "must stay together" in str(error)
            places[str(error).split("'")[1]] = None
        else:
            assert all(places[name] in (None, part.index) for part in parts for name in part.symbols)
            return in_order(parts)


def test_a_random_plan_keeps_the_behaviour(examples):
    @settings(max_examples=examples)
    @given(modules(), st.integers(2, 6), st.integers(), st.booleans())
    def check(text, count, seed, preserve_locals):
        expected = unsplit(text)
        parts = random_split(text, count, seed, preserve_locals)
        assert behaviour(llc_and_link(parts, "split")) == expected
        assert behaviour(llc_and_link([rabbet.link(parts)], "joined")) == expected

    check()


@pytest.mark.parametrize("optimize", ["none", slow("whole"), "parts"])
def test_a_build_keeps_the_behaviour(finest_parts, optimize, examples):
    @settings(max_examples=examples)
    @given(modules(), st.booleans())
    def check(text, as_object):
        rabbet.build(rabbet.IR(text), "built.o" if as_object else "built", optimize=optimize, compile_only=as_object)
        if as_object:
            llvm("clang", "-fuse-ld=lld", "built.o", "-o", "built")
        assert behaviour("built") == unsplit(text, optimized=optimize != "none")

    check()
