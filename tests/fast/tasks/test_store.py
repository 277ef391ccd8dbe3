import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write

from rabbet import RabbetError
from rabbet.tasks.cache.keys import digest
from rabbet.tasks.cache.store import Store, parse_size


@given(st.lists(st.binary(), max_size=4))
def test_fields_come_back(fields):
    store = Store("cache")
    store.put(digest("key"), fields)
    assert store.get(digest("key")) == fields
    assert store.get(digest("other")) is None


def test_fields_cannot_run_into_each_other():
    assert digest(b"ab", b"c") != digest(b"a", b"bc")


def test_the_least_recently_used_are_evicted():
    store = Store("cache", limit=10_000)
    for number in range(9):
        store.put(digest(number), [bytes(1000)])
        os.utime(store._path(digest(number)), (number, number))
    store.evict_if_full()
    assert store.usage().entries == 9

    store.get(digest(0))
    store.put(digest(9), [bytes(1000)])
    store.evict_if_full()
    assert [number for number in range(10) if store.get(digest(number))] == [0, 4, 5, 6, 7, 8, 9]


def test_clearing_leaves_other_files_alone():
    store, notes = Store("."), write("notes.txt", "mine")
    store.put(digest(1), [b"x"])
    store.prune(0)
    assert store.usage() == (0, 0)
    assert notes.read_text() == "mine"


def test_sizes():
    assert [parse_size(text) for text in ("12", "1k", "1.5 MiB", "2GB")] == [12, 1024, 3 << 19, 2 << 30]
    with pytest.raises(RabbetError, match="not a size"):
        parse_size("big")
