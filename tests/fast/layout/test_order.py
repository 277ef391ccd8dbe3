"""From counts to a plan, as plain data."""

import itertools
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from rabbet.arch.machine_blocks import JUMPS_INDIRECTLY, LANDING_PAD
from rabbet.layout.options import LayoutTransforms
from rabbet.layout.order.ext_tsp import Edge, best_order, score
from rabbet.layout.order.plan import order_blocks, plan_program, taken_branches
from rabbet.layout.order.summary import summarize
from rabbet.layout.profile.counts import FunctionCounts, ProfiledBlock
from rabbet.layout.profile.file import Profile


def function(name, runs, edges=(), calls=(), flags=(), size=10):
    blocks = [ProfiledBlock(number, size, dict(flags).get(number, 0)) for number in range(len(runs))]
    return FunctionCounts(name, "", blocks, +Counter(dict(enumerate(runs))), Counter(edges), Counter(calls))


def plan_of(*functions, **features):
    return plan_program(
        functions, {counts.key: order_blocks(counts) for counts in functions}, LayoutTransforms(**features)
    )


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(1, 100)), max_size=10))
def test_the_order_is_a_permutation_and_near_the_best(triples):
    sizes, edges = [8, 16, 4, 40, 12, 20], [Edge(*triple) for triple in triples]
    order = best_order(sizes, sizes, edges)
    assert (order[0], sorted(order)) == (0, list(range(6)))
    best = max(score([0, *rest], sizes, edges) for rest in itertools.permutations(range(1, 6)))
    assert score(order, sizes, edges) >= best / 2


def test_a_loops_test_is_cloned_for_the_arm_that_would_jump_to_it_and_its_head_aligned():
    edges = Counter({(0, 1): 1, (1, 2): 600, (1, 3): 400, (2, 4): 600, (3, 4): 400, (4, 1): 999, (4, 5): 1})
    runs = Counter({0: 1, 1: 1000, 2: 600, 3: 400, 4: 1000, 5: 1})
    counts = FunctionCounts("f", "", [ProfiledBlock(number, 10, 0) for number in range(6)], runs, edges, Counter())
    plan = plan_program([counts], {counts.key: [0, 1, 2, 4, 5, 3]}, LayoutTransforms()).functions[counts.key]
    assert (plan.clones, plan.aligned) == ([(3, 4)], [1])
    without = plan_program([counts], {counts.key: [0, 1, 2, 4, 5, 3]}, LayoutTransforms(clone_paths=False))
    assert without.functions[counts.key].clones == []
    assert sorted(order_blocks(counts)) == list(range(6))


def test_the_hot_path_falls_through_and_cold_blocks_and_landing_pads_are_left_out():
    counts = function("f", [9, 0, 2, 7, 7], {(0, 4): 7, (4, 3): 7, (0, 2): 2}, flags={2: LANDING_PAD})
    assert order_blocks(counts) == [0, 4, 3]


def test_an_indirect_jump_is_taken_in_any_order():
    edges = {(0, 1): 5, (1, 2): 3}
    assert taken_branches(function("f", [5, 5, 3], edges), [0, 1, 2]) == 0
    assert taken_branches(function("f", [5, 5, 3], edges, flags={1: JUMPS_INDIRECTLY}), [0, 1, 2]) == 3


def test_a_callee_lies_beside_its_caller():
    caller, callee = function("caller", [90], calls={(0, "callee"): 90}), function("callee", [10])
    order = [name for (name, _), _ in plan_of(caller, function("other", [50]), callee).order]
    assert abs(order.index("caller") - order.index("callee")) == 1


def test_the_summary_counts_branches_and_pages_before_and_after():
    counts = function("f", [4, 0, 0, 0, 0, 0, 0, 0, 0, 4], {(0, 9): 4}, size=1000)
    assert summarize(Profile([counts], []), plan_of(counts)) == ((4, 0), (2, 1))


def test_a_hot_stretch_is_aligned_where_nothing_falls_into_it():
    edges = {(0, 1): 100, (1, 2): 70, (1, 3): 30, (3, 4): 30}
    counts = function("f", [100, 100, 70, 30, 30], edges)
    plan = plan_program([counts], {counts.key: [0, 1, 2, 3, 4]}, LayoutTransforms()).functions[counts.key]
    assert plan.stretches == [(0, 30), (3, 20)]
