"""What is decided about a giant function as plain data: its chain, its cuts and its frame."""

import random
from itertools import combinations, pairwise

from hypothesis import given
from hypothesis import strategies as st

from rabbet.cutter.giants.boundaries import cut_by_rank
from rabbet.cutter.giants.chain import find_chain
from rabbet.cutter.giants.frame import Cargo, lay_out
from rabbet.cutter.giants.limits import GiantLimits

LIMITS = GiantLimits(giant=100, smallest_piece=5, largest_piece=20)


def chain_of(successors, size=30):
    return find_chain(successors, [size] * len(successors), LIMITS)


def test_the_arms_of_an_if_hang_beside_the_spine():
    chain = chain_of([[1, 2], [3], [3], [4], []], size=10)
    assert (chain.order, chain.spine, chain.length) == ([0, 1, 2, 3, 4], {0, 3, 4}, 50)


def test_a_short_loop_is_a_knot_and_a_long_one_restarts():
    chain = chain_of([[1], [2], [2, 3], [4], [5], [1, 6], []])
    assert (chain.knots, chain.restarts) == ([(2, 2)], {1})


def test_the_target_of_early_returns_is_shared():
    assert chain_of([*([block + 1, 9] for block in range(8)), [9], []]).shared == {9}


def test_an_interpreter_is_no_chain():
    cases = range(2, 500)
    assert chain_of([[1], [*cases, 500], *([1] for _ in cases), []], size=5).length < LIMITS.shortest_chain


def cuts_of(ranks):
    return sorted(cut_by_rank(range(len(ranks)), ranks, range(len(ranks) + 1), [0], LIMITS))


def test_pieces_fit_the_limits_even_if_all_ranks_are_equal():
    assert all(5 <= stop - start <= 20 for start, stop in pairwise([0, *cuts_of([7] * 1000), 1000]))


def test_an_insertion_moves_only_the_cuts_near_it():
    ranks = random.Random(1).sample(range(10_000), 1000)
    after = {cut - (cut > 500) for cut in cuts_of([*ranks[:500], 10_000, *ranks[500:]])}
    assert all(abs(cut - 500) < 40 for cut in after.symmetric_difference(cuts_of(ranks)))


@given(st.lists(st.tuples(st.sampled_from([1, 4, 8, 32]), st.sets(st.integers(0, 29), min_size=2)), max_size=60))
def test_values_that_live_together_never_share_bytes(values):
    cargoes = [Cargo(size, size, sorted(users), max(users)) for size, users in values]
    frame = lay_out(cargoes, 30)
    placed = [(frame.starts[cell.area] + cell.offset, cargo) for cell, cargo in zip(frame.cells, cargoes, strict=True)]
    assert all(start % cargo.alignment == 0 and start + cargo.size <= frame.size for start, cargo in placed)
    for (one_start, one), (other_start, other) in combinations(placed, 2):
        if one.users[0] <= other.last and other.users[0] <= one.last:
            assert one_start + one.size <= other_start or other_start + other.size <= one_start
