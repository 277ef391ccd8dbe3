"""Work as data: what is sent to a worker, and what comes back."""

import os
import signal
import warnings
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from rabbet.system.errors import ModuleError, RabbetError, RabbetWarning

T = TypeVar("T")


class Resident:
    """An object that is costly to make, which a worker keeps for as long as its tasks ask for the same one."""

    def __init__(self, make: Callable[[], object]) -> None:
        self.make = make


class Task(NamedTuple, Generic[T]):
    """A call for a worker: bytes in, bytes out."""

    call: Callable[..., T]
    """Must pickle: a module's function, or a `partial` of one. It is passed the resident, if there is one."""
    action: str
    """A verb, for traces and errors."""
    subject: str
    """The input or part to blame."""
    priority: float = 0
    resident: Resident | None = None
    takes_toolchain: bool = False
    """The call is passed its worker's toolchain, as `toolchain`."""
    may_run_remotely: bool = False
    """It reads no file, so any machine with the same LLVM can run it."""
    key: bytes = b""
    """Under which such a machine may look its value up, and keep it."""


class Outcome(NamedTuple):
    """How a task or a flow has ended: with a value or an error, and any warnings."""

    value: Any
    error: RabbetError | None
    warnings: list[str]

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value


class Death(ModuleError):
    """A process died. The message says how; the pool adds what it was doing."""


def attempt(call: Callable[[], object]) -> Outcome:
    """Run a call in a worker, turning all that it raises or warns of into data."""
    value, error = None, None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", RabbetWarning)
        try:
            value = call()
        except RabbetError as failure:
            error = failure
        except MemoryError:
            error = ModuleError("out of memory; lower -j, or free some")
        except OSError as failure:
            error = ModuleError(str(failure))
        except Exception as failure:
            import traceback

            frame = traceback.extract_tb(failure.__traceback__)[-1]
            place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
            error = ModuleError(f"internal error ({failure!r} at {place}); please report it with this input")
            error.add_note(traceback.format_exc())
    return Outcome(value, error, [str(warning.message) for warning in caught])


def explain_exit(code: int, last_words: str) -> Death:
    """Explain an exit status, or minus a signal, given what the process wrote to standard error."""
    _, fatal, reason = last_words.partition("LLVM ERROR: ")
    if fatal:
        return Death(_abridged(reason))
    if code == -signal.SIGVTALRM:
        return Death("LLVM did not finish reading it, so it is probably corrupt")
    if -code in (signal.SIGKILL, signal.SIGTERM):
        return Death(f"its worker was killed ({signal.Signals(-code).name}); if memory ran out, lower -j")
    how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
    said = f": {_abridged(last_words)}" if last_words.strip() else ""
    return Death(f"LLVM crashed ({how}){said}; the module may be corrupt")


def _abridged(report: str) -> str:
    """The start of a report, and its last line, where the code generator names the function."""
    lines = [line[:200] for line in report.partition("PLEASE submit")[0].strip().splitlines()]
    return "\n".join(lines if len(lines) <= 4 else [*lines[:3], lines[-1]])
