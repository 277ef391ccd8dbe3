"""A Dask client as an executor whose futures always end.

Dask's own executor leaves its future unset when the fetch of a result fails.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import dask

from rabbet.tasks.cluster.timeouts import Timeouts

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")

_FETCH_ATTEMPTS = 3
# Dask's advice, to load the data on the cluster instead, is of no use to someone who compiles a large function.
_NO_SIZE_WARNING = {"distributed.admin.large-graph-warning-threshold": 1 << 62}


class DaskExecutor(Executor):
    """Submits to a Dask client, fetches results with a time limit, and can move tasks off a silent worker."""

    def __init__(self, client: "Client", options: Mapping[str, object], timeouts: Timeouts) -> None:
        """`options` are for `Client.submit`."""
        self.client, self.timeouts = client, timeouts
        self.preferred: list[str] | None = None
        """The workers that tasks go to, if not to any."""
        self.may_choose_workers = not (options.get("workers") or options.get("resources"))
        self._attempts: dict[object, asyncio.Task[Any]] = {}
        # Not pure: Dask would hash every part again, and share one build's results with another's.
        self._options = {**options, "pure": False}

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        return self.start(self._run(function, arguments, keywords))

    def start(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """On the client's thread."""
        try:
            return asyncio.run_coroutine_threadsafe(coroutine, self.client.loop.asyncio_loop)
        except BaseException:
            coroutine.close()
            raise

    async def keys_on(self, workers: Iterable[str]) -> dict[object, str]:
        """Our tasks that these workers are to run, or have the result of."""
        running, finished = await self.client.processing(), await self.client.has_what()
        held = ((key, each) for each in workers for key in (*running.get(each, ()), *finished.get(each, ())))
        return {key: worker for key, worker in held if key in self._attempts}

    async def restart(self, keys: Iterable[object]) -> None:
        for key in keys:
            if attempt := self._attempts.pop(key, None):
                attempt.cancel()

    async def _run(self, function: Callable[..., T], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> T:
        while True:
            where = {"workers": self.preferred, "allow_other_workers": True} if self.preferred else {}
            with dask.config.set(_NO_SIZE_WARNING):
                task = self.client.submit(function, *arguments, **keywords, **(self._options | where))
            attempt: asyncio.Task[T] = asyncio.create_task(_result_of(task, self.timeouts.fetch))
            self._attempts[task.key] = attempt
            try:
                return await attempt
            except asyncio.CancelledError:
                if task.key in self._attempts:  # Not by `restart`.
                    raise
            finally:
                self._attempts.pop(task.key, None)
                task.release()


async def _result_of(task: Any, seconds: float) -> Any:
    for _ in range(_FETCH_ATTEMPTS):
        await _end_of(task)
        fetch = asyncio.ensure_future(task)
        fetch.add_done_callback(lambda late: late.cancelled() or late.exception())
        # It is not cancelled when the time is up, since Dask fetches several tasks' results in one request.
        await asyncio.wait([fetch], timeout=seconds)
        if not fetch.done():
            cause = f"no answer in {seconds} seconds"
        elif task.status in ("error", "cancelled") or not (error := fetch.exception()):
            return fetch.result()
        else:
            cause = f"{type(error).__name__}: {error}"
    raise ConnectionError(f"its result could not be fetched in {_FETCH_ATTEMPTS} attempts ({cause})")


async def _end_of(task: Any) -> None:
    """A task may take any time. It is for the watch to notice a cluster that has stopped."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def notify(_: object) -> None:
        with suppress(RuntimeError):  # The client has been closed.
            loop.call_soon_threadsafe(ended.set)

    task.add_done_callback(notify)
    await ended.wait()
    while task.status == "lost":  # Its worker has died with the result, and it runs again.
        await asyncio.sleep(0.1)
