"""Sending tasks to an executor, on behalf of a pool."""

import os
import pickle
import socket
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import Any, Self

from rabbet.system.errors import RabbetError
from rabbet.tasks.cluster import hosting
from rabbet.tasks.cluster.host_caches import own_cache_name
from rabbet.tasks.task import Outcome, Task
from rabbet.toolchain.tools import Toolchain

_Reply = Future[tuple[str, str, bytes]]


class Dispatcher:
    """A pool's `RemoteRunner`. An executor calls back on its own threads, which only wake the pool's."""

    def __init__(self, executor: Executor, toolchain: Toolchain, watch: Callable[[], None] = lambda: None) -> None:
        """`watch` raises if the executor will never answer."""
        self._executor, self._watch = executor, watch
        self._software = hosting.describe(toolchain)
        self._cache = own_cache_name()
        self._pending: dict[_Reply, tuple[int, Task[Any]]] = {}
        self._done: deque[_Reply] = deque()
        # Unlike a bare descriptor, a socket is safe to write to after we have closed it.
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_reader.setblocking(False)
        self._wake_writer.setblocking(False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for reply in self._pending:
            with suppress(Exception):
                reply.cancel()
        self._wake_reader.close()
        self._wake_writer.close()
        hosting.WORKERS.dismiss_idle()  # The executor's threads may be our own.

    def fileno(self) -> int:
        return self._wake_reader.fileno()

    def begin(self, ticket: int, task: Task[Any]) -> None:
        try:
            reply = self._executor.submit(hosting.run, self._software, pickle.dumps(task), self._cache)
        except Exception as error:
            raise _lost(task, error) from error
        self._pending[reply] = ticket, task
        reply.add_done_callback(self._wake)

    def collect(self) -> Iterator[tuple[int, Outcome]]:
        with suppress(BlockingIOError):
            os.read(self.fileno(), 1 << 16)
        if not self._done:
            self._watch()
        while self._done:
            reply = self._done.popleft()
            ticket, task = self._pending.pop(reply)
            if reply.cancelled():
                raise _lost(task, "it was cancelled, or the connection was lost")
            try:
                name, refusal, outcome = reply.result()
            except Exception as error:
                raise _lost(task, error) from error
            if refusal:
                raise refused(name, refusal)
            yield ticket, pickle.loads(outcome)

    def _wake(self, reply: _Reply) -> None:
        self._done.append(reply)
        with suppress(OSError):
            self._wake_writer.send(b"!")


def refused(worker: str, reason: str) -> RabbetError:
    return RabbetError(f"cannot use the worker {worker}: {reason}; install the same Rabbet and LLVM on every worker")


def _lost(task: Task[Any], cause: object) -> RabbetError:
    said = f"{type(cause).__name__}: {cause}" if isinstance(cause, Exception) else cause
    return RabbetError(f"the executor did not {task.action} {task.subject}: {said}")
