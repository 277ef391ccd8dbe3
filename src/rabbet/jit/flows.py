"""The server's concurrency: generators that yield what they wait for. Importing asyncio would slow a warm run."""

from collections.abc import Callable, Generator
from functools import partial
from typing import Any, Generic, TypeVar

from rabbet.cache.cached_pool import CachedPool, Entry
from rabbet.errors import RabbetError
from rabbet.workers.task import Outcome, Task, attempt

T = TypeVar("T")

Flow = Generator["Task[Any] | Promise[Any]", Any, T]
"""It is sent the value of each task or promise that it yields, or thrown its error."""

_FAILED: tuple[bool, Any] = (True, None)


class Promise(Generic[T]):
    """The end of a flow. Its warnings are those of the flow and of all that it waited for."""

    def __init__(self) -> None:
        self.outcome: Outcome | None = None
        self._waiting: list[Callable[[Outcome], None]] = []

    @classmethod
    def of(cls, value: T) -> "Promise[T]":
        promise: Promise[T] = cls()
        promise.settle(Outcome(value, None, []))
        return promise

    @property
    def has_failed(self) -> bool:
        return self.outcome is not None and self.outcome.error is not None

    def then(self, callback: Callable[[Outcome], None]) -> None:
        if self.outcome is None:
            self._waiting.append(callback)
        else:
            callback(self.outcome)

    def settle(self, outcome: Outcome) -> None:
        self.outcome = outcome
        while self._waiting:
            self._waiting.pop(0)(outcome)


class Flows:
    """Runs flows on a pool, as that is stepped."""

    def __init__(self, work: CachedPool) -> None:
        self.work = work

    def start(self, flow: Flow[T]) -> Promise[T]:
        promise: Promise[T] = Promise()
        self._advance(flow, promise, [], Outcome(None, None, []))
        return promise

    def run(self, task: Task[T]) -> Promise[T]:
        promise: Promise[T] = Promise()
        self.work.pool.submit(
            task,
            lambda value, warnings: promise.settle(Outcome(value, None, warnings)),
            lambda error: promise.settle(Outcome(None, error, [])),
        )
        return promise

    def cached(self, key: bytes, task: Task[bytes]) -> Flow[bytes]:
        if (entry := self.work.find(key)) is None:
            self.keep(key, entry := Entry((yield task), []))
        return entry.value

    def keep(self, key: bytes, entry: Entry) -> None:
        self.work.keep(key, entry)
        # Not left for our end, which comes after the program's, when the user may be removing the cache.
        if self.work.store:
            self.work.store.settle()

    def _advance(self, flow: Flow[T], promise: Promise[T], warnings: list[str], last: Outcome) -> None:
        while True:
            step = attempt(partial(_resume, flow, last.value, last.error))
            warnings += last.warnings + step.warnings
            has_ended, value = _FAILED if step.error else step.value
            if has_ended:
                promise.settle(Outcome(value, step.error, list(dict.fromkeys(warnings))))
                return
            awaited = value if isinstance(value, Promise) else self.run(value)
            if awaited.outcome is None:
                awaited.then(partial(self._advance, flow, promise, warnings))
                return
            last = awaited.outcome


def _resume(flow: Flow[Any], value: object, error: RabbetError | None) -> tuple[bool, Any]:
    try:
        return False, flow.throw(error) if error else flow.send(value)
    except StopIteration as end:
        return True, end.value
