"""The caches of a machine that runs tasks for others: its own, and the shared one that its environment names."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from rabbet.system.errors import RabbetError, warn
from rabbet.tasks.cache.results import Entry
from rabbet.tasks.cache.sharing import SharedPlace
from rabbet.tasks.cache.store import Store
from rabbet.tasks.cache.tiers import Tiers
from rabbet.tasks.task import Outcome, Task


def own_cache_name() -> str:
    """The same for two processes if the one would find nothing that the other has not."""
    with suppress(RabbetError):
        return repr((os.uname().nodename, Store.from_environment().directory, SharedPlace.from_environment()))
    return ""


class HostCaches:
    """One `Tiers` for each thread that is running a task."""

    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[Tiers] = []

    def outcome_of(self, task: Task[object], callers_cache: str, compute: Callable[[Task[object]], Outcome]) -> Outcome:
        if not task.key or own_cache_name() in ("", callers_cache):
            return compute(task)
        with self._lock:
            tiers = self._idle.pop() if self._idle else Tiers(Store.from_environment(), SharedPlace.from_environment())
        try:
            return _through(tiers, task.key, partial(compute, task))
        finally:
            with self._lock:
                self._idle.append(tiers)

    def close_idle(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for tiers in idle:
            tiers.close()


def _through(tiers: Tiers, key: bytes, compute: Callable[[], Outcome]) -> Outcome:
    finding = tiers.get(key)
    while tiers.shared and not finding.is_settled:
        tiers.shared.collect()
    if tiers.shared and tiers.shared.warnings:
        # Into this machine's log: among the task's warnings, it would be kept with the result.
        warn(tiers.shared.warnings.pop())
    if entry := Entry.of_fields(finding.result()):
        return Outcome(entry.value, None, entry.warnings)
    outcome = compute()
    if not outcome.error:
        tiers.put(key, Entry(outcome.value, outcome.warnings).fields)
    return outcome
