"""Noticing a Dask cluster that will never answer.

A task may rightly take an hour, so no time limit is set on it. The signs of life have one: the scheduler's answers, and
the workers' heartbeats. LLVM runs in a child of the worker, so a busy worker still sends those.
"""

import time
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from rabbet.system.errors import RabbetError, warn
from rabbet.tasks.cluster import hosting

if TYPE_CHECKING:
    from rabbet.tasks.cluster.dask_executor import DaskExecutor

T = TypeVar("T")

Workers = dict[str, dict[str, Any]]
"""What the scheduler says of each, by its address."""


class Watch:
    """Call it while waiting for tasks: it raises once the cluster has stopped."""

    def __init__(self, executor: "DaskExecutor", address: str) -> None:
        self._executor, self._address, self._timeouts = executor, address, executor.timeouts
        self._deadline: float | None = None
        self._warned_of: set[str] = set()
        self._signs: dict[str, tuple[object, float]] = {}
        """Each worker's last heartbeat, and when we first saw it: the scheduler's clock need not agree with ours."""

    def __call__(self) -> None:
        """Moves our tasks away from silent workers. Raises if the build cannot go on."""
        workers, executor = self.workers(), self._executor
        self._check_for_workers(workers)
        silent = [address for address, worker in workers.items() if self._is_silent(address, worker)]
        others = [address for address in workers if address not in silent]
        if silent and not others:
            raise RabbetError(f"{self._describe_silence(silent[0], workers)}; restart it")
        if executor.may_choose_workers:
            executor.preferred = others if silent else None
            for address in sorted(set(silent) - self._warned_of):
                self._warned_of.add(address)
                warn(f"{self._describe_silence(address, workers)}; the build goes on without it")
        if silent and (stuck := self._ask(executor.keys_on(silent))):
            if not executor.may_choose_workers:
                raise RabbetError(f"{self._describe_silence(min(stuck.values()), workers)}; restart it")
            self._ask(executor.restart(stuck))

    def workers(self) -> Workers:
        workers: Workers = self._ask(self._identity())["workers"]
        return workers

    def _check_for_workers(self, workers: Workers) -> None:
        if workers or self._timeouts.without_workers is None:
            self._deadline = None
        elif self._deadline is None:
            self._deadline = time.monotonic() + self._timeouts.without_workers
        elif time.monotonic() > self._deadline:
            raise RabbetError(
                f"the Dask scheduler at {self._address} has no workers; start some with `dask worker {self._address}`"
            )

    def _is_silent(self, address: str, worker: dict[str, Any]) -> bool:
        sign, now = None if _is_paused(worker) else worker["last_seen"], time.monotonic()
        if address not in self._signs or self._signs[address][0] != sign:
            self._signs[address] = sign, now
        return now - self._signs[address][1] > self._timeouts.silence

    def _ask(self, question: Coroutine[Any, Any, T]) -> T:
        try:
            answer = self._executor.start(question)
            try:
                return answer.result(self._timeouts.silence)
            finally:
                answer.cancel()
        except Exception as error:
            raise unreachable(self._address, error) from None

    async def _identity(self) -> Any:
        # `Client.scheduler_info` would answer from memory if the scheduler is gone.
        return await self._executor.client.scheduler.identity(n_workers=-1)

    def _describe_silence(self, address: str, workers: Workers) -> str:
        name = hosting.dask_name(address, workers[address].get("name", address))
        state = "has paused for lack of memory" if _is_paused(workers[address]) else "has not answered"
        return f"the worker {name} {state} for {self._timeouts.silence} seconds"


def _is_paused(worker: dict[str, Any]) -> bool:
    """It starts no task, and has none running whose end would free its memory."""
    return worker.get("status") == "paused" and not worker.get("metrics", {}).get("task_counts", {}).get("executing")


def unreachable(address: str, error: BaseException) -> RabbetError:
    while error.__cause__:
        error = error.__cause__
    return RabbetError(
        f"cannot reach the Dask scheduler at {address} ({str(error) or 'no answer'}); "
        "check the address, and that `dask scheduler` runs there"
    )
