"""`--scheduler`: a Dask cluster as the executor."""

import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor, Future, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING

from rabbet.system.errors import RabbetError
from rabbet.tasks.cluster import hosting
from rabbet.tasks.cluster.dispatch import Dispatcher, refused
from rabbet.tasks.cluster.timeouts import Timeouts
from rabbet.tasks.cluster.watch import Watch, unreachable
from rabbet.toolchain.tools import Toolchain

if TYPE_CHECKING:
    from distributed import Client

    from rabbet.tasks.cluster.dask_executor import DaskExecutor


def connect(
    executor: Executor | None, address: str | None, toolchain: Toolchain, timeouts: Timeouts | None
) -> AbstractContextManager[Dispatcher]:
    """To the caller's executor, or else to the Dask scheduler at this address."""
    timeouts = timeouts or Timeouts()
    return (
        _on_dask(str(address), toolchain, timeouts) if executor is None else _on_executor(executor, toolchain, timeouts)
    )


@contextmanager
def _on_dask(address: str, toolchain: Toolchain, timeouts: Timeouts) -> Iterator[Dispatcher]:
    client = _new_client(address, timeouts.connect)
    try:
        from rabbet.tasks.cluster.dask_executor import DaskExecutor

        executor = DaskExecutor(client, {}, timeouts)
        watch = Watch(executor, address)
        _check_workers(executor, watch, address, toolchain)
        with Dispatcher(executor, toolchain, watch) as dispatcher:
            yield dispatcher
    finally:
        with suppress(Exception):
            client.close(timeout=timeouts.connect)


def _on_executor(executor: Executor, toolchain: Toolchain, timeouts: Timeouts) -> Dispatcher:
    """Of Dask's own executor we take only the client and the options, since its futures may never end."""
    dask_module = sys.modules.get("distributed.cfexecutor")
    if dask_module is None or type(executor) is not dask_module.ClientExecutor:
        return Dispatcher(executor, toolchain)
    from rabbet.tasks.cluster.dask_executor import DaskExecutor

    fields = vars(executor)
    client = fields.get("_client")
    if client is None or client.scheduler is None or fields.get("_shutdown"):
        return Dispatcher(executor, toolchain)  # It will say itself why it takes no task.
    # The caller's cluster may be one that scales up from nothing.
    ours = DaskExecutor(client, fields.get("_kwargs", {}), timeouts._replace(without_workers=None))
    return Dispatcher(ours, toolchain, Watch(ours, client.scheduler.address))


def _new_client(address: str, seconds: float) -> "Client":
    try:
        from distributed import Client
    except ImportError:
        raise RabbetError("a scheduler needs Dask; install Rabbet with its extra: pip install '.[cluster]'") from None
    connected: Future[Client] = Future()

    def connect() -> None:
        try:
            connected.set_result(Client(address, timeout=seconds, set_as_default=False, name="rabbet"))
        except Exception as error:
            connected.set_exception(error)

    # Dask's own limit does not cover a server that accepts the connection, and then says nothing.
    threading.Thread(target=connect, daemon=True).start()
    try:
        return connected.result(timeout=seconds + 2)
    except Exception as error:
        connected.add_done_callback(lambda late: late.exception() or late.result().close())
        raise unreachable(address, error) from None


def _check_workers(executor: "DaskExecutor", watch: Watch, address: str, toolchain: Toolchain) -> None:
    """Each task checks its worker too, but a build should not pass or fail by where its tasks happen to go."""
    software, seconds = hosting.describe(toolchain), executor.timeouts.check_workers
    deadline = time.monotonic() + seconds

    async def ask(workers: list[str] | None) -> dict[str, object]:
        return dict(await executor.client.run(hosting.check, software, workers=workers, on_error="return"))

    answer = executor.start(ask(asked := executor.preferred))
    try:
        while not wait([answer], timeout=1).done:
            watch()
            if executor.preferred != asked:
                answer.cancel()
                answer = executor.start(ask(asked := executor.preferred))
            if time.monotonic() > deadline:
                raise RabbetError(
                    f"the workers of the Dask scheduler at {address} have not answered it in {seconds} seconds; "
                    "check that it can reach them"
                )
    finally:
        answer.cancel()
    if error := answer.exception():
        raise unreachable(address, error)
    for worker, verdict in sorted(answer.result().items()):
        # One that cannot be reached has just died, and gets no tasks.
        if verdict and not isinstance(verdict, OSError):
            reason = verdict if isinstance(verdict, str) else f"it cannot load this Rabbet ({verdict})"
            raise refused(hosting.dask_name(worker, watch.workers().get(worker, {}).get("name", worker)), reason)
