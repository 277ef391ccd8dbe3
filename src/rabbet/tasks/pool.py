"""A pool of worker processes that runs the most urgent task first.

It has no threads: tasks are handed out and their promises settled inside `step`, on the caller's own thread. An
interruption therefore unwinds like any other exception, and leaving the `with` block ends every process.
"""

import heapq
import itertools
import os
import select
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from rabbet.system.errors import ModuleError, RabbetError
from rabbet.tasks.flows import Promise
from rabbet.tasks.jobserver import Jobserver
from rabbet.tasks.task import Death, Outcome, Task
from rabbet.tasks.timeline import CLUSTER_LANE, Timeline
from rabbet.tasks.workers.process import Worker
from rabbet.toolchain.tools import Toolchain

T = TypeVar("T")


_REMOTE_PATIENCE_MILLISECONDS = 1000


class RemoteRunner(Protocol):
    """Somewhere else to run the tasks that may travel."""

    def begin(self, ticket: int, task: Task[Any]) -> None: ...

    def fileno(self) -> int:
        """Readable when a task has ended."""

    def collect(self) -> Iterable[tuple[int, Outcome]]:
        """The tasks that have ended, if any."""


class Mailbox(Protocol):
    """Answers from another process, which flows wait for as they do for tasks."""

    @property
    def is_awaited(self) -> bool: ...

    @property
    def descriptor(self) -> int | None:
        """Readable when one has come."""

    def collect(self) -> None: ...


class _Request(NamedTuple):
    """A task that has not ended yet."""

    task: Task[Any]
    promise: Promise[Any]


def usable_cpus() -> int:
    """The CPUs in this process's affinity mask, capped by its container's quota."""
    cpus = len(os.sched_getaffinity(0))
    try:
        with open("/sys/fs/cgroup/cpu.max") as file:
            quota, period = map(int, file.read().split())
    except (OSError, ValueError):
        return cpus
    return max(1, min(cpus, -(-quota // period)))


class Pool:
    """Starts workers as tasks need them. The steps of a job reach it through their `Session`."""

    def __init__(self, toolchain: Toolchain, jobs: int | None, timeline: Timeline, *, may_fork: bool) -> None:
        """Without a number of jobs, it takes one for each CPU, as far as `make -j` has slots."""
        self._toolchain, self._timeline, self._may_fork = toolchain, timeline, may_fork
        self.remote: RemoteRunner | None = None
        self.shared: Mailbox | None = None
        self._jobs = jobs or usable_cpus()
        self._obeys_make = jobs is None
        self._jobserver: Jobserver | None = None
        self._workers: list[Worker] = []
        self._dismissed: list[Worker] = []
        self._running: dict[Worker, tuple[_Request, float]] = {}
        self._running_remotely: dict[int, tuple[_Request, float]] = {}
        self._waiting: list[tuple[float, int, _Request]] = []
        self._waiting_for_remote: list[tuple[float, int, _Request]] = []
        self._arrivals = itertools.count()

    def __enter__(self) -> Self:
        self._jobserver = Jobserver.from_environment() if self._obeys_make else None
        return self

    def __exit__(self, *_: object) -> None:
        self._running.clear()
        self.dismiss_idle_workers()
        if self._jobserver:
            self._jobserver.close()
        while self._dismissed:
            self._dismissed.pop().reap()

    def dismiss_idle_workers(self) -> None:
        """Let them exit while the caller does something else. A later task starts new ones."""
        for worker in self._workers:
            if worker not in self._running:
                worker.kill()
                self._dismissed.append(worker)
        self._workers = list(self._running)

    @property
    def spare_cores(self) -> int:
        """How many processes a task that is submitted now may keep busy."""
        return max(self.idle_cores, 1)

    @property
    def idle_cores(self) -> int:
        """Under make, none are ours to fill."""
        return 0 if self._jobserver else max(self._jobs - len(self._running) - len(self._waiting), 0)

    def start_workers(self, count: int) -> None:
        """Have this many workers at hand, so that they load LLVM before they are needed."""
        self._have_workers(min(count, 1 if self._jobserver else self._jobs))

    def submit(self, task: Task[T]) -> Promise[T]:
        queue = self._waiting_for_remote if self.remote and task.may_run_remotely else self._waiting
        request = _Request(task, Promise())
        heapq.heappush(queue, (-task.priority, next(self._arrivals), request))
        return request.promise

    def step(self) -> None:
        """Wait for a task to end or a slot to come free, and act on it."""
        self.hand_out()
        is_asking = self.shared and self.shared.is_awaited
        assert self._running or self._running_remotely or is_asking, (
            "a flow waits for a promise that nothing will settle"
        )
        self.step_or_read(())

    def step_or_read(self, descriptors: Collection[int], milliseconds: int | None = None) -> set[int]:
        """Like `step`, but also ends when one of these is readable, or the time is up. Returns the readable ones."""
        self.hand_out()
        ready = self._wait(descriptors, milliseconds)
        if worker := next((worker for worker in self._running if worker.replies in ready), None):
            self._collect(worker)
        elif self.shared and self.shared.descriptor in ready:
            self.shared.collect()
        elif self.remote and self._running_remotely:
            for ticket, outcome in self.remote.collect():
                self._finish(*self._running_remotely.pop(ticket), CLUSTER_LANE, outcome)
        self.hand_out()
        return ready.intersection(descriptors)

    def _have_workers(self, count: int) -> None:
        while len(self._workers) < count:
            self._workers.append(Worker(self._toolchain, may_fork=self._may_fork))

    def hand_out(self) -> None:
        """Every step does this. A caller need do it only ahead of slow work of its own."""
        wanted = min(len(self._running) + len(self._waiting), self._jobs)
        slots = min(self._jobserver.hold(wanted), wanted) if self._jobserver else wanted
        self._have_workers(slots)
        for worker in self._workers:
            if len(self._running) < slots and worker not in self._running:
                request = heapq.heappop(self._waiting)[-1]
                self._running[worker] = (request, self._timeline.now())
                worker.begin(request.task)
        while self.remote and self._waiting_for_remote:
            _, ticket, request = heapq.heappop(self._waiting_for_remote)
            self._running_remotely[ticket] = (request, self._timeline.now())
            self.remote.begin(ticket, request.task)

    def _wait(self, others: Iterable[int], milliseconds: int | None) -> set[int]:
        """The descriptors that have become readable."""
        poll = select.poll()
        for descriptor in (*others, *(worker.replies for worker in self._running)):
            poll.register(descriptor, select.POLLIN)
        if self.shared and self.shared.descriptor:
            poll.register(self.shared.descriptor, select.POLLIN)
        if self._jobserver and self._jobserver.descriptor and self._waiting and len(self._running) < self._jobs:
            poll.register(self._jobserver.descriptor, select.POLLIN)
        if self.remote and self._running_remotely:
            poll.register(self.remote, select.POLLIN)
            milliseconds = _REMOTE_PATIENCE_MILLISECONDS
        return {descriptor for descriptor, _ in poll.poll(milliseconds)}

    def _collect(self, worker: Worker) -> None:
        request, start = self._running.pop(worker)
        outcome, lane = worker.finish(), self._workers.index(worker) + 1
        if not worker.is_alive:
            self._workers.remove(worker)
        self._finish(request, start, lane, outcome)

    def _finish(self, request: _Request, start: float, lane: int, outcome: Outcome) -> None:
        task, promise = request
        self._timeline.record(task.action, task.subject, lane, start)
        promise.settle(Outcome(None, _blame(task, outcome.error), []) if outcome.error else outcome)


def _blame(task: Task[Any], error: RabbetError) -> RabbetError:
    """The same error, with the name of the input or the part."""
    if isinstance(error, Death):
        return RabbetError(f"cannot {task.action} {task.subject}: {error}")
    if not isinstance(error, ModuleError):
        return error
    named = error.in_file(task.subject)
    for note in getattr(error, "__notes__", ()):
        named.add_note(note)
    return named
