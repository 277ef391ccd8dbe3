"""One worker process, seen from the caller."""

import marshal
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from rabbet.system import PACKAGE_DIRECTORY
from rabbet.system.errors import cannot
from rabbet.system.linux import memory_file
from rabbet.tasks.task import Outcome, Resident, Task, explain_exit
from rabbet.tasks.workers import channel, serving
from rabbet.toolchain.tools import Toolchain


class Worker:
    """A process with libLLVM in it, which runs one task at a time."""

    def __init__(self, toolchain: Toolchain, *, may_fork: bool = False) -> None:
        self.toolchain = toolchain
        self._resident: Resident | None = None
        self._pid = 0
        self._descriptors: list[int] = []
        try:
            self._start(_fork if may_fork and _is_single_threaded() else _spawn)
        except BaseException as error:
            self.kill()
            self.reap()
            raise cannot("start a worker", error) if isinstance(error, OSError) else error from None

    def _start(self, launch: Callable[[Toolchain, dict[int, int]], int]) -> None:
        def owned(*descriptors: int) -> tuple[int, ...]:
            self._descriptors += descriptors
            return descriptors

        (self._log,) = owned(channel.above_standard_streams(memory_file("rabbet-worker")))
        their_requests, self._requests = owned(*channel.new_pipe())
        self.replies, their_replies = owned(*channel.new_pipe())
        their_lifeline, _ = owned(*map(channel.above_standard_streams, os.pipe()))
        theirs = {
            0: their_lifeline,
            1: self._log,
            2: self._log,
            serving.REQUESTS: their_requests,
            serving.REPLIES: their_replies,
            serving.LIFELINE: their_lifeline,
        }
        self._pid = launch(self.toolchain, theirs)
        for descriptor in (their_requests, their_replies, their_lifeline):
            self._descriptors.remove(descriptor)
            os.close(descriptor)

    def begin(self, task: Task[Any]) -> None:
        make = None
        if task.resident is not None and task.resident is not self._resident:
            self._resident, make = task.resident, task.resident.make
        call = partial(task.call, toolchain=self.toolchain) if task.takes_toolchain else task.call
        with suppress(BrokenPipeError):  # `finish` finds out why it died.
            channel.send(self._requests, (call, task.resident is not None, make))

    def finish(self) -> Outcome:
        try:
            outcome: Outcome = channel.receive(self.replies)
        except EOFError:
            last_words = os.pread(self._log, 1 << 16, 0).decode(errors="replace")
            self.kill()
            return Outcome(None, explain_exit(self.reap(), last_words), [])
        if outcome.error:
            self._resident = None
        return outcome

    @property
    def is_alive(self) -> bool:
        return bool(self._pid)

    def kill(self) -> None:
        """Kill the worker along with its forks and tools."""
        if self._pid:
            with suppress(ProcessLookupError):
                os.killpg(self._pid, signal.SIGKILL)

    def reap(self) -> int:
        """Wait for the exit status."""
        while self._descriptors:
            os.close(self._descriptors.pop())
        pid, self._pid = self._pid, 0
        with suppress(ChildProcessError):  # A caller that ignores SIGCHLD has nothing to wait for.
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) if pid else 0
        return 0


def serve(toolchain: Toolchain) -> NoReturn:
    """Be a worker. One with the tuned libLLVM starts another of its own for the targets that it lacks."""
    other: Worker | None = None

    def run_with_own_library(task: Task[object]) -> Outcome:
        nonlocal other
        if other is None or not other.is_alive:
            other = Worker(toolchain._replace(tuned=""))
        other.begin(task)
        return other.finish()

    serving.serve(toolchain.library, run_with_own_library)


def serve_spawned(packed_toolchain: str) -> NoReturn:
    serve(Toolchain(*marshal.loads(bytes.fromhex(packed_toolchain))))


def _is_single_threaded() -> bool:
    threading = sys.modules.get("threading")
    return threading is None or threading.active_count() == 1


def python_command(statement: str, *arguments: str) -> list[str]:
    """A bare interpreter that finds Rabbet where the caller did. `multiprocessing` would import the user's script."""
    from importlib.util import find_spec

    cffi = find_spec("_cffi_backend")
    homes = [os.path.dirname(PACKAGE_DIRECTORY), *([os.path.dirname(cffi.origin)] if cffi and cffi.origin else [])]
    program = f"import sys; sys.path += sys.argv[{len(arguments) + 1}:]; {statement}"
    return [sys.executable, "-I", "-S", "-c", program, *arguments, *homes]


def _spawn(toolchain: Toolchain, descriptors: dict[int, int]) -> int:
    packed = marshal.dumps(tuple(toolchain)).hex()
    return os.posix_spawn(
        sys.executable,
        python_command("import rabbet.tasks.workers.process as p; p.serve_spawned(sys.argv[1])", packed),
        os.environ,
        file_actions=[(os.POSIX_SPAWN_DUP2, source, target) for target, source in descriptors.items()],
        setpgroup=0,
    )


def _fork(toolchain: Toolchain, descriptors: dict[int, int]) -> int:
    # Until it serves, the child must not run the caller's signal handlers.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
    try:
        pid = os.fork()
        if pid == 0:
            try:
                os.setpgid(0, 0)
                for target, source in descriptors.items():
                    os.dup2(source, target)
                os.closerange(max(descriptors) + 1, os.sysconf("SC_OPEN_MAX"))
                serve(toolchain)
            finally:
                os._exit(1)
        with suppress(OSError):
            os.setpgid(pid, pid)
        return pid
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
