"""The main loop of a worker process."""

import fcntl
import gc
import os
import resource
import signal
from collections.abc import Callable
from typing import NoReturn

from rabbet.llvm.context import load_library
from rabbet.tasks.task import Outcome, attempt
from rabbet.tasks.workers import channel

REQUESTS, REPLIES, LIFELINE = 3, 4, 5


def serve(library: str) -> NoReturn:
    """Run tasks until the caller goes away. Standard error is a file in memory that the caller can read."""
    try:
        _detach_from_caller()
        loading = attempt(lambda: load_library(library))
        resident: list[object] = []
        while True:
            call, uses_resident, make_resident = channel.receive(REQUESTS)
            outcome = loading if loading.error else _run(call, uses_resident, make_resident, resident)
            channel.send(REPLIES, outcome)
            del call, make_resident, outcome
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


def _run(
    call: Callable[..., object], uses_resident: bool, make: Callable[[], object] | None, resident: list[object]
) -> Outcome:
    def work() -> object:
        if make is not None:
            resident.clear()
            resident.append(make())
        return call(*resident) if uses_resident else call()

    outcome = attempt(work)
    # A few of LLVM's warnings, such as for an unknown processor, bypass its diagnostic handler.
    if said := take_standard_error().strip():
        outcome.warnings.append("\n".join(dict.fromkeys(said.splitlines())))
    return outcome


def _detach_from_caller() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGIO, signal.SIGCHLD, signal.SIGVTALRM):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # However the caller dies, the lifeline closes and SIGIO ends this process group, even deep inside LLVM.
    fcntl.fcntl(LIFELINE, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(LIFELINE, fcntl.F_SETFL, os.O_ASYNC)
    for descriptor in (REQUESTS, REPLIES, LIFELINE):
        os.set_inheritable(descriptor, False)
    # Collections would touch, and so copy, pages that forks share.
    gc.freeze()
    gc.set_threshold(100_000)
