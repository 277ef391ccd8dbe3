"""The server's decisions: where code goes, and what is compiled ahead of its call."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rabbet import RabbetError
from rabbet.jit.server.arena import Arena
from rabbet.jit.server.speculation import Speculator
from rabbet.jit.worker.call_probability import block_probabilities


@given(st.lists(st.integers(1, 5) | st.none(), max_size=60))
def test_the_arena_never_hands_out_an_address_twice_and_gets_all_back(steps):
    pages = range(100 * 4096, 116 * 4096)
    arena, live = Arena(pages), {}
    for owner, count in enumerate(steps):
        if count is None or len(live) == 2:
            arena.release(oldest := min(live, default=-1))
            live.pop(oldest, None)
        if count:
            start = arena.allocate(owner, count * 4096 - 1)
            taken = set(range(start, start + count * 4096, 4096))
            assert taken <= set(pages[::4096]) and all(map(taken.isdisjoint, live.values()))
            live[owner] = taken
    for owner in live:
        arena.release(owner)
    assert arena.allocate(0, len(pages)) == pages.start
    with pytest.raises(RabbetError, match="no room"):
        arena.allocate(1, 1)


def test_branches_share_the_probability_and_loops_are_left():
    """Block 9 cannot return, so it is not listed."""
    successors = {0: [1, 2], 1: [3, 9], 2: [3], 3: [4], 4: [3, 5], 5: []}
    assert block_probabilities(successors) == {0: 1, 1: 0.5, 2: 0.5, 3: 1, 4: 1, 5: 1}


def test_likely_and_recent_callees_are_guessed_first():
    speculator = Speculator(lambda _: 1)
    speculator.note_call("main")
    speculator.note_callees("main", {"seldom": 0.001, "sometimes": 0.5, "always": 1})
    speculator.note_callees("always", {"deeper": 0.9})
    speculator.note_call("other")
    speculator.note_callees("other", {"recent": 0.5})
    guesses = [part for part in iter(speculator.take, None) if part not in ("main", "other")]
    assert guesses == ["always", "deeper", "recent", "sometimes"]
