"""Concurrent work, written as straight-line code.

A flow is a generator. It waits for a promise, or for another flow, with `yield from`, and gets its value or its error:

    def compile_both(first: Task[bytes], second: Task[bytes], session: Session) -> Flow[bytes]:
        started = session.run(first)                 # in a worker, from now on
        other = yield from session.run(second)       # meanwhile, in another
        return (yield from started) + other

All flows run on the caller's thread, between the steps of the pool, so they need no locks. This is `async` and `await`
without `asyncio`, whose import would take a tenth of a rebuild.
"""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from rabbet.system.errors import RabbetError
from rabbet.tasks.task import Outcome

T = TypeVar("T")
U = TypeVar("U")
Flow = Generator["Promise[Any]", None, T]
Guard = Callable[[Callable[[], object]], Outcome]
"""Runs a stretch of a flow, and decides which of its errors and warnings belong to the flow's promise."""


class Promise(Generic[T]):
    """The outcome of a task or a flow, once it has one. Its warnings include those of all that it waited for."""

    def __init__(self) -> None:
        self.outcome: Outcome | None = None
        self._waiting: list[Callable[[Outcome], None]] = []

    @classmethod
    def of(cls, value: T, warnings: Sequence[str] = ()) -> "Promise[T]":
        promise: Promise[T] = cls()
        promise.settle(Outcome(value, None, list(warnings)))
        return promise

    def __iter__(self) -> Flow[T]:
        yield self
        return self.result()

    @property
    def is_settled(self) -> bool:
        return self.outcome is not None

    @property
    def has_failed(self) -> bool:
        return self.outcome is not None and self.outcome.error is not None

    def result(self) -> T:
        """The value of a settled promise. Raises its error, if it has one."""
        assert self.outcome is not None
        value: T = self.outcome.result()
        return value

    def then(self, callback: Callable[[Outcome], None]) -> None:
        """For code outside any flow, such as a server's loop."""
        if self.outcome is None:
            self._waiting.append(callback)
        else:
            callback(self.outcome)

    def map(self, convert: Callable[[T], U]) -> "Promise[U]":
        """For one that cannot fail."""
        converted: Promise[U] = Promise()
        self.then(lambda outcome: converted.settle(outcome._replace(value=convert(outcome.value))))
        return converted

    def settle(self, outcome: Outcome) -> None:
        self.outcome = outcome
        waiting, self._waiting = self._waiting, []
        for callback in waiting:
            callback(outcome)


def all_of(promises: Sequence[Promise[T]]) -> Promise[list[T]]:
    """Their values, in order. It fails with the first of them that fails, and does not wait for the others."""
    combined: Promise[list[T]] = Promise()
    outcomes: list[Outcome] = []

    def collect(outcome: Outcome) -> None:
        outcomes.append(outcome)
        if combined.is_settled:
            return
        if outcome.error:
            combined.settle(outcome)
        elif len(outcomes) == len(promises):
            warnings = [warning for each in outcomes for warning in each.warnings]
            combined.settle(Outcome([promise.result() for promise in promises], None, warnings))

    for promise in promises:
        promise.then(collect)
    return combined if promises else Promise.of([])


def catch_own_errors(call: Callable[[], object]) -> Outcome:
    """The guard for a user's process. Warnings, interruptions and bugs reach the user as from any function."""
    try:
        return Outcome(call(), None, [])
    except RabbetError as error:
        return Outcome(None, error, [])


class FlowRunner:
    """Resumes each flow when the promise that it waits for is settled."""

    def __init__(self, guard: Guard = catch_own_errors) -> None:
        self._guard = guard
        self._unfinished: dict[Flow[Any], None] = {}

    def start(self, flow: Flow[T]) -> Promise[T]:
        """Runs it at once, up to its first wait."""
        promise: Promise[T] = Promise()
        self._unfinished[flow] = None
        self._advance(flow, promise, [], Outcome(None, None, []))
        return promise

    def close(self) -> None:
        """Unwind the flows that still wait, so that their `with` blocks clean up."""
        while self._unfinished:
            self._unfinished.popitem()[0].close()

    def _advance(self, flow: Flow[T], promise: Promise[T], warnings: list[str], awaited: Outcome) -> None:
        while True:
            stretch = self._guard(partial(_resume, flow))
            warnings += awaited.warnings + stretch.warnings
            next_wait, result = stretch.value or (None, None)
            if next_wait is None:
                del self._unfinished[flow]
                promise.settle(Outcome(result, stretch.error, list(dict.fromkeys(warnings))))
                return
            if next_wait.outcome is None:
                next_wait.then(partial(self._advance, flow, promise, warnings))
                return
            awaited = next_wait.outcome


def _resume(flow: Flow[T]) -> tuple[Promise[Any] | None, T | None]:
    """What it waits for next, or else its result."""
    try:
        return next(flow), None
    except StopIteration as end:
        return None, end.value
