"""The session: all that the steps of one command share."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from rabbet.system.arguments import as_text
from rabbet.system.errors import UsageError, warn
from rabbet.tasks.cache.results import Entry, ResultCache
from rabbet.tasks.cache.sharing import SharedPlace
from rabbet.tasks.cache.store import Store
from rabbet.tasks.cache.tiers import Tiers, is_private, private
from rabbet.tasks.flows import Flow, FlowRunner, Promise, all_of, catch_own_errors
from rabbet.tasks.pool import Pool
from rabbet.tasks.statistics import Statistics
from rabbet.tasks.task import Outcome, Task, attempt
from rabbet.tasks.timeline import Timeline
from rabbet.toolchain.discovery import Origin, find_toolchain
from rabbet.toolchain.tools import Toolchain

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from rabbet.tasks.cluster.timeouts import Timeouts

T = TypeVar("T")
Progress = Callable[[int, int], object]
"""Called with the number of parts that are done, and the number known so far."""


class SessionOptions(NamedTuple):
    """Where work runs, and where its results are kept. None of it changes an output."""

    toolchain: Toolchain
    store: Store | None = None
    jobs: int | None = None
    """None takes one for each CPU, as far as `make -j` has slots."""
    executor: "Executor | None" = None
    scheduler: str | None = None
    progress: Progress | None = None
    may_fork: bool = False
    """Forking starts a worker three times as fast, but is safe only in a process that runs nothing but Rabbet."""
    timeouts: "Timeouts | None" = None
    shared: SharedPlace | None = None
    tell_of_sharing: Callable[[str], None] = warn
    """Is given the one warning that a fault of the shared cache costs."""

    @classmethod
    def of_command(cls, toolchain: Toolchain) -> Self:
        """For a command that stands in for another tool, and so has only the environment to go by."""
        return cls(toolchain, Store.from_environment(), may_fork=True, shared=SharedPlace.from_environment())

    @classmethod
    def from_keywords(
        cls,
        origins: Iterable[Origin] = (),
        /,
        *,
        jobs: int | None = None,
        executor: "Executor | None" = None,
        scheduler: str | None = None,
        no_cache: bool = False,
        progress: Progress | None = None,
        may_fork: bool = False,
        timeouts: "Timeouts | None" = None,
        **_: object,
    ) -> Self:
        """The inputs' origins choose the LLVM. This may install one, so check all else first."""
        if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
            raise UsageError(f"the number of jobs must be 1 or more, not {jobs!r}")
        if executor is not None and scheduler is not None:
            raise UsageError("give either an executor or a scheduler, not both")
        if executor is not None and not callable(getattr(executor, "submit", None)):
            raise UsageError(f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}")
        if progress is not None and not callable(progress):
            raise UsageError("progress must be a function of the parts done and the parts known")
        address = None if scheduler is None else as_text("scheduler", scheduler)
        store, shared = (None, None) if no_cache else (Store.from_environment(), SharedPlace.from_environment())
        return cls(find_toolchain(origins), store, jobs, executor, address, progress, may_fork, timeouts, shared)


class Session:
    """Owns the pool, the cache, the progress and the statistics. Leaving its `with` block ends every process."""

    def __init__(self, options: SessionOptions, *, is_server: bool = False) -> None:
        """A server lives long and has no terminal. It keeps no timeline, and warnings stay in each flow's promise."""
        self.toolchain = options.toolchain
        self.cache = ResultCache(options.toolchain, options.store)
        self.tiers = Tiers(options.store, options.shared)
        self.statistics = Statistics(Timeline(is_recording=not is_server))
        self.pool = Pool(options.toolchain, options.jobs, self.statistics.timeline, may_fork=options.may_fork)
        self.pool.shared = self.tiers.shared
        self._options, self._is_server = options, is_server
        self._flows = FlowRunner(attempt if is_server else catch_own_errors)
        self._warned: set[str] = set()
        self._helpers: dict[tuple[str, ...], Promise[bytes]] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.pool)
            executor, address = self._options.executor, self._options.scheduler
            if executor is not None or address is not None:
                from rabbet.tasks.cluster.scheduler import connect

                self.pool.remote = stack.enter_context(
                    connect(executor, address, self.toolchain, self._options.timeouts)
                )
            stack.push(self._close_caches)
            stack.callback(self._flows.close)
            self._opened = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._opened.__exit__(*failure)

    @property
    def options_for_next(self) -> SessionOptions:
        """For a later session of the same command, which is not to try again what has failed here."""
        shared = self.tiers.shared
        place = shared.place._replace(writes=shared.is_writable) if shared and shared.is_readable else None
        return self._options._replace(shared=place)

    def run(self, task: Task[T]) -> Promise[T]:
        """Queue a task for a worker."""
        promise = self.pool.submit(task)
        promise.then(partial(self._task_has_ended, task.subject))
        return promise

    def start(self, work: Task[T] | Flow[T] | Promise[T]) -> Promise[T]:
        """Set work going, without waiting for it."""
        if isinstance(work, Promise):
            return work
        return self.run(work) if isinstance(work, Task) else self._flows.start(work)

    def gather(self, works: Iterable[Task[T] | Flow[T] | Promise[T]]) -> Promise[list[T]]:
        """Start them all, side by side."""
        return all_of([self.start(work) for work in works])

    def find(self, key: bytes) -> Flow[Entry | None]:
        """In the local cache, or else in the shared one."""
        return Entry.of_fields((yield from self.find_fields(key)))

    def find_fields(self, key: bytes) -> Flow[list[bytes] | None]:
        fields = yield from self.tiers.get(key)
        self._warn_of_sharing()
        return fields

    def at_exit(self, last_words: Callable[[], None]) -> None:
        """It is called while the cache is still open."""
        self._opened.callback(last_words)

    def cached(
        self, key: bytes | None, work: Task[bytes] | Flow[bytes], keep_if: Callable[[], bool] | None = None
    ) -> Promise[bytes]:
        """The cache's value for a key, or else the work's, which is then kept. Only a local hit is settled at once.

        The key is None for work that reads what no key covers. `keep_if` is asked when the work has ended.
        """
        if key is None or not self.cache.store:
            return self.start(work)
        return self.start(self._through_cache(key, work, keep_if))

    def cached_call(self, task: Task[bytes], *also_depends_on: object) -> Promise[bytes]:
        """Like `cached`, for a `partial` of plain data, of which the key is made."""
        assert isinstance(task.call, partial)
        return self.cached(self.cache.key_of_call(task.call, *also_depends_on), task)

    def helper(self, *sources: str) -> Promise[bytes]:
        """A C helper's library, for `load_helper`. It is compiled once, from these paths within the package."""
        from rabbet.runtimes.helpers import compile_helper

        if sources not in self._helpers:
            task = Task(partial(compile_helper, sources), "prepare", "a helper", math.inf, takes_toolchain=True)
            self._helpers[sources] = self.cached(private(self.cache.key("helper", sources)), task)
        return self._helpers[sources]

    def keep(self, key: bytes, entry: Entry, *, shares: bool = False) -> None:
        """Share what `find` will look for, and leave out what is quicker made than fetched."""
        if shares:
            self.tiers.put(key, entry.fields)
        else:
            self.cache.keep(key, entry)
        if self._is_server:
            # A server ends after the program, when the user may already be removing the cache.
            self.cache.evict_if_full()

    def wait(self, work: Task[T] | Flow[T] | Promise[T]) -> T:
        """Run the pool until this work has ended. Only for code outside any flow."""
        promise = self.start(work)
        while not promise.is_settled:
            self.pool.step()
        return promise.result()

    def as_completed(self, flows: Iterable[Flow[T]]) -> Iterator[T]:
        """Like `wait`, for each of them in the order in which they end."""
        ended, count = deque[Outcome](), 0
        for flow in flows:
            # No promise is kept, since it would hold its value after the caller has let go of that.
            self.start(flow).then(ended.append)
            count += 1
        for _ in range(count):
            while not ended:
                self.pool.step()
            yield ended.popleft().result()

    def show_progress(self) -> None:
        """Call this after a change to the statistics' counts."""
        if self._options.progress:
            self._options.progress(self.statistics.parts_done, self.statistics.parts)

    def warn_once(self, subject: str, warnings: Iterable[str]) -> None:
        """Give each warning once, although every part of a module may repeat it."""
        for message in warnings:
            if not self._is_server and message not in self._warned:
                self._warned.add(message)
                warn(message if subject in message else f"{subject}: {message}")

    def _task_has_ended(self, subject: str, outcome: Outcome) -> None:
        self.warn_once(subject, outcome.warnings)

    def _through_cache(
        self, key: bytes, work: Task[bytes] | Flow[bytes], keep_if: Callable[[], bool] | None
    ) -> Flow[bytes]:
        shares = not is_private(key)
        if entry := (yield from self.find(key)) if shares else self.cache.find(key):
            self.warn_once(work.subject if isinstance(work, Task) else "", entry.warnings)
            return (yield from Promise.of(entry.value, entry.warnings))
        promise = self.start(work._replace(key=key) if isinstance(work, Task) and shares else work)
        del work  # It holds its input.
        value = yield from promise
        if promise.outcome and (keep_if is None or keep_if()):
            self.keep(key, Entry(value, promise.outcome.warnings), shares=shares)
        return value

    def _close_caches(self, failure: type[BaseException] | None, *_: object) -> None:
        """After an error, the parts that were compiled are still of use. After Ctrl-C, nobody wants to wait."""
        self.tiers.close(finishes_uploads=failure is None or issubclass(failure, Exception))
        self._warn_of_sharing()

    def _warn_of_sharing(self) -> None:
        while self.tiers.shared and self.tiers.shared.warnings:
            self._options.tell_of_sharing(self.tiers.shared.warnings.pop())
