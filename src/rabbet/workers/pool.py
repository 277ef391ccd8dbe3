"""A pool of worker processes that runs the most urgent task first.

It has no threads: tasks are handed out and their callbacks run inside `step`, on the caller's own thread. An error
or an interruption therefore unwinds like any other exception, and leaving the `with` block ends every process.
"""

import heapq
import itertools
import os
import select
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from rabbet.errors import ModuleError, RabbetError, UsageError, warn
from rabbet.toolchain.tools import Toolchain
from rabbet.workers.process import Worker
from rabbet.workers.task import Death, Outcome, Task
from rabbet.workers.timeline import Timeline

T = TypeVar("T")

Callback = Callable[[T, list[str]], None]
"""Receives a task's value and the warnings that it gave."""


class _Job(NamedTuple):
    task: Task[Any]
    then: Callback[Any]


def job_count(requested: int | None) -> int:
    if requested is None:
        return usable_cpus()
    if not isinstance(requested, int) or requested < 1:
        raise UsageError(f"the number of jobs must be 1 or more, not {requested!r}")
    return requested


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
    def __init__(self, toolchain: Toolchain, jobs: int) -> None:
        self.toolchain = toolchain
        self.timeline = Timeline()
        self._jobs = jobs
        self._workers: list[Worker] = []
        self._running: dict[Worker, tuple[_Job, float]] = {}
        self._waiting: list[tuple[float, int, _Job]] = []
        self._arrivals = itertools.count()
        self._warned: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.dismiss_workers()
        while self._workers:
            self._workers.pop().reap()

    def dismiss_workers(self) -> None:
        """Say that no more tasks will come, so that the workers can exit while the caller does something else."""
        for worker in self._workers:
            worker.kill()

    def start_workers(self, count: int) -> None:
        """Have this many workers at hand, so that they load LLVM before they are needed."""
        while len(self._workers) < min(count, self._jobs):
            self._workers.append(Worker(self.toolchain))

    def submit(self, task: Task[T], then: Callback[T]) -> None:
        heapq.heappush(self._waiting, (-task.priority, next(self._arrivals), _Job(task, then)))

    def run(self, task: Task[T]) -> T:
        values: list[T] = []
        self.submit(task, lambda value, _: values.append(value))
        while not values:
            self.step()
        return values[0]

    def drain(self) -> None:
        while self.step():
            pass

    def step(self) -> bool:
        """Wait for a task to end, and run its callback. False if there was nothing left to do."""
        self._hand_out()
        if not self._running:
            return False
        poll = select.poll()
        for worker in self._running:
            poll.register(worker.replies, select.POLLIN)
        ready = poll.poll()[0][0]
        self._collect(next(worker for worker in self._running if worker.replies == ready))
        self._hand_out()
        return True

    def pass_on(self, subject: str, warnings: Sequence[str]) -> None:
        """Give each warning once, although every part of a module may repeat it."""
        for message in warnings:
            if message not in self._warned:
                self._warned.add(message)
                warn(message if subject in message else f"{subject}: {message}")

    def _hand_out(self) -> None:
        self.start_workers(len(self._running) + len(self._waiting))
        for worker in self._workers:
            if self._waiting and worker not in self._running:
                job = heapq.heappop(self._waiting)[-1]
                self._running[worker] = (job, self.timeline.now())
                worker.begin(job.task)

    def _collect(self, worker: Worker) -> None:
        (task, then), start = self._running.pop(worker)
        outcome = worker.finish()
        self.timeline.record(task.action, task.subject, self._workers.index(worker) + 1, start)
        if not worker.is_alive:
            self._workers.remove(worker)
        if outcome.error:
            raise _blame(task, outcome)
        self.pass_on(task.subject, outcome.warnings)
        then(outcome.value, outcome.warnings)


def _blame(task: Task[Any], outcome: Outcome) -> RabbetError:
    error = outcome.error
    assert error is not None
    if isinstance(error, Death):
        return RabbetError(f"cannot {task.action} {task.subject}: {error}")
    if not isinstance(error, ModuleError):
        return error
    named = error.in_file(task.subject)
    for note in getattr(error, "__notes__", ()):
        named.add_note(note)
    return named
