"""The main loop of a worker process."""

import fcntl
import gc
import os
import resource
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from rabbet.llvm.context import load_library
from rabbet.system.errors import MissingTarget
from rabbet.tasks.task import Outcome, Resident, Task, attempt
from rabbet.tasks.workers import channel

REQUESTS, REPLIES, LIFELINE = 3, 4, 5


def serve(library: str, run_elsewhere: Callable[[Task[object]], Outcome]) -> NoReturn:
    """Run tasks until the caller goes away. Standard error is a file in memory that the caller can read.

    A task whose target this library lacks is run elsewhere. Without a library, the tasks bring their own LLVM.
    """
    try:
        _detach_from_caller()
        loading = attempt(lambda: load_library(library) if library else None)
        tasks = _Tasks(run_elsewhere)
        while True:
            request = channel.receive(REQUESTS)
            channel.send(REPLIES, loading if loading.error else tasks.run(*request))
            del request
    except (EOFError, BrokenPipeError):
        os._exit(0)
    except BaseException as error:
        os.write(2, repr(error).encode())
    finally:
        os._exit(1)


def take_standard_error() -> str:
    said = os.pread(2, 1 << 16, 0)
    if said:
        os.ftruncate(2, 0)
        os.lseek(2, 0, os.SEEK_SET)
    return said.decode(errors="replace")


class _Tasks:
    """Runs one task after another, and keeps their resident."""

    def __init__(self, run_elsewhere: Callable[[Task[object]], Outcome]) -> None:
        self._run_elsewhere = run_elsewhere
        self._resident: Resident | None = None
        self._made: list[object] = []
        self._resident_is_elsewhere = False

    def run(self, call: Callable[..., object], uses_resident: bool, make: Callable[[], object] | None) -> Outcome:
        if make is not None:
            self._made.clear()
            self._resident, self._resident_is_elsewhere = Resident(make), False
        if not (uses_resident and self._resident_is_elsewhere):
            outcome = _with_last_words(attempt(partial(self._call_with_resident, call) if uses_resident else call))
            if not isinstance(outcome.error, MissingTarget):
                return outcome
        if uses_resident:
            self._made.clear()
            self._resident_is_elsewhere = True
        return self._run_elsewhere(Task(call, "", "", resident=self._resident if uses_resident else None))

    def _call_with_resident(self, call: Callable[..., object]) -> object:
        assert self._resident
        if not self._made:
            self._made.append(self._resident.make())
        return call(*self._made)


def _with_last_words(outcome: Outcome) -> Outcome:
    # A few of LLVM's warnings, such as for an unknown processor, bypass its diagnostic handler.
    if said := take_standard_error().strip():
        outcome.warnings.append("\n".join(dict.fromkeys(said.splitlines())))
    return outcome


def _detach_from_caller() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGIO, signal.SIGCHLD, signal.SIGVTALRM):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A worker that is woken would otherwise take the caller's core, while others wait for the caller.
    with suppress(OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # However the caller dies, the lifeline closes and SIGIO ends this process group, even deep inside LLVM.
    fcntl.fcntl(LIFELINE, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(LIFELINE, fcntl.F_SETFL, os.O_ASYNC)
    for descriptor in (REQUESTS, REPLIES, LIFELINE):
        os.set_inheritable(descriptor, False)
    # Collections would touch, and so copy, pages that forks share.
    gc.freeze()
    gc.set_threshold(100_000)
