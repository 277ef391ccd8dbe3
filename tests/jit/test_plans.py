"""The JIT's decisions, which are plain data."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rabbet import RabbetError
from rabbet.jit.server.arena import Arena
from rabbet.jit.server.speculation import Guesser
from rabbet.jit.worker.call_probability import odds_of_blocks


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


def test_branches_share_odds_out_and_loops_are_left():
    """Block 9 cannot return, so it is not listed."""
    successors = {0: [1, 2], 1: [3, 9], 2: [3], 3: [4], 4: [3, 5], 5: []}
    assert odds_of_blocks(successors) == {0: 1, 1: 0.5, 2: 0.5, 3: 1, 4: 1, 5: 1}


def test_likely_and_recent_callees_are_guessed_first():
    guesser = Guesser(lambda _: 1)
    guesser.note_call("main")
    guesser.note_callees("main", {"seldom": 0.001, "sometimes": 0.5, "always": 1})
    guesser.note_callees("always", {"deeper": 0.9})
    guesser.note_call("other")
    guesser.note_callees("other", {"recent": 0.5})
    guesses = [part for part in iter(guesser.take, None) if part not in ("main", "other")]
    assert guesses == ["always", "deeper", "recent", "sometimes"]
