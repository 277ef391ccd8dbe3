import pytest

from rabbet import RabbetError
from rabbet.tasks.flows import FlowRunner, Promise, all_of
from rabbet.tasks.task import Outcome, attempt


def add(first, second):
    return (yield from first) + (yield from second)


def test_a_flow_goes_on_when_what_it_waits_for_is_settled():
    late = Promise()
    total = FlowRunner().start(add(Promise.of(1, ["early"]), late))
    assert not total.is_settled
    late.settle(Outcome(2, None, ["late"]))
    assert total.outcome == (3, None, ["early", "late"])


def test_an_error_is_raised_where_the_flow_waits():
    def careful(promise):
        try:
            return (yield from promise)
        except RabbetError as error:
            return f"caught {error}"

    runner, failing = FlowRunner(), Promise()
    caught, passed_on = runner.start(careful(failing)), runner.start(add(failing, failing))
    failing.settle(Outcome(None, RabbetError("this"), []))
    assert caught.result() == "caught this"
    with pytest.raises(RabbetError, match="this"):
        passed_on.result()


def test_a_bug_reaches_the_caller_but_only_fails_a_servers_request():
    with pytest.raises(TypeError):
        FlowRunner().start(add(Promise.of(1), Promise.of("")))
    assert "internal error" in str(FlowRunner(attempt).start(add(Promise.of(1), Promise.of(""))).outcome.error)


def test_all_of_keeps_the_order_and_fails_early():
    first, second = Promise(), Promise()
    both, doomed = all_of([first, second]), all_of([Promise(), failing := Promise()])
    second.settle(Outcome("b", None, []))
    first.settle(Outcome("a", None, []))
    failing.settle(Outcome(None, RabbetError(), []))
    assert (both.result(), all_of([]).result(), doomed.has_failed) == (["a", "b"], [], True)


def test_closing_unwinds_the_flows_that_still_wait():
    unwound = []

    def waiting():
        try:
            yield from Promise()
        finally:
            unwound.append(True)

    runner = FlowRunner()
    kept = waiting()
    runner.start(kept)
    runner.close()
    assert unwound == [True]


def test_many_settled_promises_need_no_recursion():
    def count():
        total = 0
        for _ in range(5000):
            total += yield from Promise.of(1)
        return total

    assert FlowRunner().start(count()).result() == 5000
