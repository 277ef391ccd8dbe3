import json
import weakref
from functools import partial

import pytest

from rabbet import RabbetWarning
from rabbet.linker.options import LinkOptions, Product
from rabbet.system.errors import warn
from rabbet.tasks.cache.keys import digest
from rabbet.tasks.session import Session, SessionOptions
from rabbet.tasks.statistics import Fallback, Statistics
from rabbet.tasks.task import Task
from rabbet.tasks.timeline import Timeline


def new_session(**keywords):
    return Session(SessionOptions.from_keywords(jobs=1, **keywords))


def making(value):
    return Task(partial(bytes, value), "make", "bytes")


def test_a_result_is_computed_once():
    with new_session() as session:
        missed = session.cached(b"key", making(b"first"))
        assert not missed.is_settled
        assert session.wait(missed) == b"first"
        assert session.cached(b"key", making(b"second")).result() == b"first"


@pytest.mark.parametrize(("key", "keep_if", "no_cache"), [(None, None, False), (b"k", bool, False), (b"k", None, True)])
def test_what_must_not_be_kept_is_computed_again(key, keep_if, no_cache):
    with new_session(no_cache=no_cache) as session:
        assert [session.wait(session.cached(key, making(each), keep_if)) for each in (b"a", b"b")] == [b"a", b"b"]


def test_a_hit_repeats_the_warnings_of_its_work_once():
    def warned(session):
        yield from session.run(Task(partial(warn, "careful"), "make", "part"))
        return b""

    for _ in ("cold", "warm"):
        with new_session() as session, pytest.warns(RabbetWarning, match="careful") as caught:
            for _ in range(2):
                session.wait(session.cached(b"key", warned(session)))
        assert len(caught) == 1


def test_different_data_has_different_keys():
    fields = [b"1", "1", 1, True, 1.0, [1], (1,), ["1"], [b"1"], None, "", b"", [], [[]], ["a", "b"], ["a,b"], "\udc80"]
    fields += [Product.OBJECT, Product.EXECUTABLE, "OBJECT", LinkOptions(), tuple(LinkOptions()), b'["int", 1]']
    assert len({digest(field) for field in fields}) == len(fields)


@pytest.mark.parametrize("field", [{1, 2}, [frozenset()], object(), len])
def test_a_key_refuses_what_has_no_fixed_spelling(field):
    with pytest.raises(TypeError, match="cannot be part of a cache key"):
        digest(field)


def test_statistics_add_the_modules_up():
    statistics = Statistics(Timeline())
    first, second = statistics.add_module(), statistics.add_module()
    first.total, first.optimized, second.total, second.finished = 4, 4, 1, 1
    first.recompiled |= {3: ("d",), 0: ("a", "b")}
    statistics.fallbacks += [Fallback("x.c", "why")] * 2
    report = json.loads(statistics.report(output="x"))
    assert (statistics.parts_done, report["parts"], report["compiled"], report["cached"]) == (3, 5, 2, 3)
    assert (report["recompiled"], report["output"]) == ([["a", "b"], ["d"]], "x")
    assert report["fallbacks"] == [{"subject": "x.c", "reason": "why"}]


def test_a_cached_call_depends_on_each_argument():
    with new_session() as session:
        assert [session.wait(session.cached_call(making(each))) for each in (b"a", b"b")] == [b"a", b"b"]
        assert session.cached_call(making(b"a")).is_settled
        assert not session.cached_call(making(b"a"), "another processor").is_settled


def test_a_completed_result_is_not_held():
    def flow(session):
        yield from session.run(making(b""))
        return set()

    with new_session() as session:
        results = session.as_completed(flow(session) for _ in range(3))
        first = weakref.ref(next(results))
        next(results)
        assert first() is None
