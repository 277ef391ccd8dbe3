"""`--scheduler`: a Dask cluster as the executor."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from rabbet.cluster import hosting
from rabbet.cluster.dispatch import Dispatcher, refused
from rabbet.errors import RabbetError
from rabbet.toolchain.tools import Toolchain

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_SECONDS = 4
# Long enough for a worker that was killed to come back.
_SECONDS_WITHOUT_WORKERS = 30


@contextmanager
def on_dask(address: str, toolchain: Toolchain) -> Iterator[Dispatcher]:
    client = _connect(address)
    try:
        _check_workers(client, address, toolchain)
        # Not pure: Dask would hash every part again, and share one build's results with another's.
        executor = client.get_executor(pure=False)
        with Dispatcher(executor, toolchain, _Watch(client, address)) as dispatcher:
            yield dispatcher
    finally:
        with suppress(Exception):
            client.close(timeout=_CONNECT_SECONDS)


def _connect(address: str) -> "Client":
    try:
        from distributed import Client
    except ImportError:
        raise RabbetError("a scheduler needs Dask; install Rabbet with its extra: pip install '.[cluster]'") from None
    connected: Future[Client] = Future()

    def connect() -> None:
        try:
            connected.set_result(Client(address, timeout=_CONNECT_SECONDS, set_as_default=False, name="rabbet"))
        except Exception as error:
            connected.set_exception(error)

    # Dask's own limit does not cover a server that accepts the connection, and then says nothing.
    threading.Thread(target=connect, daemon=True).start()
    try:
        return connected.result(timeout=_CONNECT_SECONDS + 2)
    except Exception as error:
        connected.add_done_callback(lambda late: late.exception() or late.result().close())
        raise _unreachable(address, error) from None


def _check_workers(client: "Client", address: str, toolchain: Toolchain) -> None:
    """Each task checks its worker too, but a build should not pass or fail by where its tasks happen to go."""
    try:
        verdicts = client.run(hosting.check, hosting.describe(toolchain), on_error="return")
        workers = client.scheduler_info(n_workers=-1)["workers"]
    except Exception as error:
        raise _unreachable(address, error) from None
    for worker, verdict in sorted(verdicts.items()):
        # One that cannot be reached has just died, and gets no tasks.
        if verdict and not isinstance(verdict, OSError):
            reason = verdict if isinstance(verdict, str) else f"it cannot load this Rabbet ({verdict})"
            raise refused(hosting.dask_name(worker, workers.get(worker, {}).get("name", worker)), reason)


class _Watch:
    """Dask would wait for ever for a worker to join."""

    def __init__(self, client: "Client", address: str) -> None:
        self._client, self._address = client, address
        self._deadline: float | None = None

    def __call__(self) -> None:
        try:
            has_workers = self._client.nthreads()
        except Exception as error:
            raise _unreachable(self._address, error) from None
        self._deadline = None if has_workers else self._deadline or time.monotonic() + _SECONDS_WITHOUT_WORKERS
        if self._deadline and time.monotonic() > self._deadline:
            raise RabbetError(
                f"the Dask scheduler at {self._address} has no workers; start some with `dask worker {self._address}`"
            )


def _unreachable(address: str, error: BaseException) -> RabbetError:
    while error.__cause__:
        error = error.__cause__
    return RabbetError(
        f"cannot reach the Dask scheduler at {address} ({str(error) or 'no answer'}); "
        "check the address, and that `dask scheduler` runs there"
    )
