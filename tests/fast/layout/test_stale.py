"""Carrying counts over to a changed graph."""

from hypothesis import given
from hypothesis import strategies as st

from rabbet.layout.stale.balance import balanced
from rabbet.layout.stale.blocks import pair_blocks
from rabbet.layout.stale.estimate import carry_over, settled
from rabbet.layout.stale.functions import pair_functions
from rabbet.layout.stale.graph import Counts, Fit, Graph


def graph(**blocks):
    """A block's name is its content, and its first letter the looser idea of that."""
    names = list(blocks)
    return Graph([(name, name[0]) for name in names], [list(map(names.index, to.split())) for to in blocks.values()])


LOOP = graph(entry="head", head="work quit", work="head fail", fail="quit", quit="")
LOOP_COUNTS = Counts([1, 1001, 1000, 0, 1], [[1], [1000, 1], [1000, 0], [0], []])


def carried(new, old=LOOP, counts=LOOP_COUNTS):
    odds = [[1.0] * len(targets) for targets in new.successors]
    runs = balanced(new, carry_over(old, counts, new, pair_blocks(old, new).old_of, odds)).runs
    return {signatures[0]: times for signatures, times in zip(new.signatures, runs, strict=True)}


def test_a_new_check_that_leads_to_a_cold_block_gets_nothing():
    new = graph(entry="head", head="check quit", check="log work", log="fail", work="head fail", fail="quit", quit="")
    assert carried(new) == {"entry": 1, "head": 1001, "check": 1000, "log": 0, "work": 1000, "fail": 0, "quit": 1}


def test_a_loop_whose_body_is_all_new_turns_as_often():
    new = graph(entry="head", head="a quit", a="b c", b="d", c="d", d="head fail", fail="quit", quit="")
    assert carried(new) == {"entry": 1, "head": 1001, "a": 1000, "b": 500, "c": 500, "d": 1000, "fail": 0, "quit": 1}


def test_swapped_arms_keep_their_counts_and_edited_ones_are_told_apart():
    new = graph(entry="head", fail="quit", quit="", work2="fail head", head="quit work2")
    assert carried(new) == {"entry": 1, "fail": 0, "quit": 1, "work2": 1000, "head": 1001}
    rewritten = graph(entry="head", head="other quit", other="head fail", fail="quit", quit="")
    assert pair_blocks(LOOP, rewritten).fit(LOOP_COUNTS.runs) == Fit(matched=1003, inferred=1000)


def test_blocks_that_are_all_alike_are_found_by_their_neighbours():
    old = Graph([("e",), ("a",), ("b",), ("jump",), ("jump",), ("r",)], [[1, 2], [3], [4], [5], [5], []])
    new = Graph([("e",), ("b",), ("a",), ("jump",), ("jump",), ("r",)], [[2, 1], [3], [4], [5], [5], []])
    assert pair_blocks(old, new).old_of == {0: 0, 1: 2, 2: 1, 3: 4, 4: 3, 5: 5}


@st.composite
def graphs_with_any_counts(draw):
    """Each block leads on to the next, and the last returns."""
    size = draw(st.integers(2, 9))
    successors = [[block + 1, *draw(st.lists(st.integers(1, size - 1), max_size=2))] for block in range(size - 1)]
    number = st.sampled_from([0, 0, 1, 7, 1000, 10**12])
    counts = Counts([draw(number) for _ in range(size)], [*([draw(number) for _ in each] for each in successors), []])
    return Graph([(block,) for block in range(size)], [*successors, []]), counts


@given(graphs_with_any_counts())
def test_any_counts_become_a_flow_which_then_stays_as_it_is(drawn):
    shape, counts = drawn
    flow = balanced(shape, counts)
    assert flow.runs[0] == flow.runs[-1] == counts.runs[0]
    assert list(map(sum, flow.edges[:-1])) == flow.runs[:-1]
    assert min(times for each in flow.edges for times in each) >= 0
    assert balanced(shape, flow) == flow
    assert list(carried(shape, shape, flow).values()) == flow.runs


def test_frequencies_settle_on_the_odds():
    shape = graph(entry="hub", hub="a b", a="hub", b="hub")
    _, hub, a, b = settled(shape, [0, 1000, 500, 500], [[1], [0.9, 0.1], [1], [1]]).runs
    assert (hub, a, b) == (1000, 900, 100)


def test_functions_are_found_under_other_names():
    def body(*names):
        return Graph([(name,) for name in names], [[] for _ in names])

    old = [("a.c;helper.12", body(*"ab")), ("parse", body(*"cdef")), ("_ZN1f17h0123456789abcdefE", body("g"))]
    old += [("main", body("h")), ("gone", body(*"ijk"))]
    new = [("main", body("x")), ("_ZN1f17hfedcba9876543210E", body("y")), ("read", body(*"cdez"))]
    new += [("b.c;helper.12", body("w")), ("b.c;helper.13", body(*"ab")), ("fresh", body(*"iuv"))]
    assert pair_functions(old, new) == {0: 3, 1: 2, 2: 1, 4: 0}
