"""Turning errors, warnings and signals into messages and exit statuses."""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from rabbet.system.errors import RabbetError, RabbetWarning, UsageError


class _Signalled(BaseException):
    """Unwinds the stack, so that workers are ended and half-written files removed."""


def exit_after(command: Callable[[], None]) -> NoReturn:
    # Skip the interpreter's own shutdown: it would cost 2% of a split, and we leave it nothing to do.
    os._exit(_status_of(command))


def _status_of(command: Callable[[], None]) -> int:
    gc.set_threshold(100_000)  # We make few reference cycles, so frequent collections would be wasted.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _unwind)
    warnings.simplefilter("always", RabbetWarning)
    warnings.showwarning = _show_warning
    try:
        with suppress(SystemExit):  # How argparse ends after `--help`.
            command()
        if sys.stdout:
            sys.stdout.flush()
    except RabbetError as error:
        _say("error", error)
        return 2 if isinstance(error, UsageError) else 1
    except MemoryError:
        _say("error", "out of memory")
        return 1
    except BrokenPipeError:
        return _die_by(signal.SIGPIPE)
    except OSError as error:
        _say("error", error)
        return 1
    except _Signalled as signalled:
        return _die_by(signalled.args[0])
    return 0


def _unwind(number: int, _: object) -> None:
    # A second Ctrl-C must not cut the clean-up short.
    signal.signal(number, signal.SIG_IGN)
    raise _Signalled(number)


def _die_by(number: int) -> int:
    """End as the signal would have ended us, which tells a calling shell or make to stop too."""
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    return 128 + number


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    _say("warning", message)


def _say(severity: str, message: object) -> None:
    print(f"rabbet: {severity}: {message}", file=sys.stderr, flush=True)
