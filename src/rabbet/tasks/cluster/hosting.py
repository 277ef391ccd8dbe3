"""What an executor runs, in whichever process or on whichever machine it likes.

LLVM may abort, so the task itself runs in a worker of our own, and a crash is only that task's result. `check` and
`run` take and give plain data, so that any two versions of Rabbet can find out that they differ.
"""

import os
import pickle
import re
import sys
import threading
from functools import cache, partial

from rabbet.system.errors import RabbetError
from rabbet.tasks.cache.keys import digest, own_sources
from rabbet.tasks.cluster.host_caches import HostCaches
from rabbet.tasks.task import Death, Outcome, Task
from rabbet.tasks.workers.process import Worker
from rabbet.toolchain.discovery import existing_toolchain
from rabbet.toolchain.tools import Toolchain
from rabbet.toolchain.version import OLDEST

Software = dict[str, str]
"""The exact builds of LLVM and Rabbet, in words."""

_IDLE_SECONDS = 5


@cache
def describe(toolchain: Toolchain) -> Software:
    llvm = re.search(r"version (\d[\w.]*)", toolchain.run("clang", ["--version"]).output.decode(errors="replace"))
    library = " with the tuned library" if toolchain.tuned else ""
    return {
        "Rabbet": f"{sys.modules['rabbet'].__version__} (build {own_sources().hex()[:12]})",
        "LLVM": f"{llvm[1] if llvm else toolchain.major}{library} (build {digest(toolchain.identity()).hex()[:12]})",
    }


def check(expected: Software) -> str:
    """Why this process cannot work for a caller with this software; empty if it can."""
    try:
        ours = describe(_toolchain_like(expected))
    except RabbetError as error:
        return str(error)
    differences = [
        f"it has {name} {ours[name]}, and this machine has {name} {expected.get(name)}"
        for name in ours
        if ours[name] != expected.get(name)
    ]
    return "; ".join(differences)


def run(expected: Software, pickled_task: bytes, callers_cache: str = "") -> tuple[str, str, bytes]:
    """This process's name, and either its reason to refuse or the task's pickled outcome."""
    if refusal := check(expected):
        return _own_name(), refusal, b""
    task: Task[object] = pickle.loads(pickled_task)
    outcome = CACHES.outcome_of(task, callers_cache, partial(_compute, _toolchain_like(expected)))
    WORKERS.dismiss_later()
    return _own_name(), "", pickle.dumps(outcome)


def _compute(toolchain: Toolchain, task: Task[object]) -> Outcome:
    outcome = WORKERS.run(task, toolchain)
    # It may have been killed along with this process, and then the executor will try elsewhere.
    return WORKERS.run(task, toolchain) if isinstance(outcome.error, Death) else outcome


class _Workers:
    """One for each thread that is running a task. They stay a little longer, in case another comes."""

    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[Worker] = []
        self._timer: threading.Timer | None = None

    def run(self, task: Task[object], toolchain: Toolchain) -> Outcome:
        with self._lock:
            fitting = [at for at, worker in enumerate(self._idle) if worker.toolchain == toolchain]
            worker = self._idle.pop(fitting[-1]) if fitting else Worker(toolchain)
        worker.begin(task)
        outcome = worker.finish()
        with self._lock:
            if worker.is_alive:
                self._idle.append(worker)
        return outcome

    def dismiss_later(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._timer = threading.Timer(_IDLE_SECONDS, self.dismiss_idle)
            self._timer.daemon = True
            self._timer.start()

    def dismiss_idle(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            while self._idle:
                self._idle[-1].kill()
                self._idle.pop().reap()
        CACHES.close_idle()


WORKERS, CACHES = _Workers(), HostCaches()


def _toolchain_like(expected: Software) -> Toolchain:
    major = re.match(r"\d+", expected.get("LLVM", ""))
    return _toolchain(int(major[0]) if major else OLDEST)


@cache
def _toolchain(major: int) -> Toolchain:
    # Not one that we would install: it could not be known to match the caller's.
    if toolchain := existing_toolchain(major):
        return toolchain
    raise RabbetError(f"it has no LLVM {major}")


def _own_name() -> str:
    if "distributed" in sys.modules:
        try:
            worker = sys.modules["distributed"].get_worker()
        except ValueError:
            pass
        else:
            return dask_name(worker.address, worker.name)
    return f"process {os.getpid()} on {os.uname().nodename}"


def dask_name(address: str, name: object) -> str:
    return address if name == address else f"'{name}' at {address}"
