"""The `rabbet` command: choosing a subcommand, and turning errors and signals into exit statuses."""

import gc
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import rabbet
from rabbet.cli.arguments import expand_response_files
from rabbet.errors import RabbetError, RabbetWarning, UsageError
from rabbet.workers.process import Worker

COMMANDS = {
    "build": "compile and link a program in parallel, from a cache",
    "split": "cut a module into N modules",
    "link": "join modules into one",
    "cache": "show, prune or clear the cache",
    "toolchain": "show or install the LLVM that Rabbet uses",
}

HELP = """\
usage: rabbet COMMAND [ARGUMENT...]

Rabbet cuts LLVM IR modules apart and joins them again.

commands:
{commands}

examples:
  rabbet build app.bc -o app --optimize none    what llc and the linker do, on every core
  rabbet build main.c util.cpp -o app -lz       from sources
  rabbet split app.bc -n 16 -o parts            parts/part-000.bc ... part-015.bc
  rabbet link parts/*.bc -o app.ll

environment:
  RABBET_CACHE_DIR     where the cache is (default: ~/.cache/rabbet)
  RABBET_CACHE_SIZE    its size limit (default: 5G)
  RABBET_LLVM          the prefix of the LLVM to use
  RABBET_NO_DOWNLOAD   set to 1 to forbid installing LLVM

`rabbet COMMAND --help` describes a command, and `rabbet --version` prints the version.\
"""


class _Signalled(BaseException):
    """Unwinds the stack, so that workers are ended and half-written files removed."""


def main() -> NoReturn:
    # Taking the interpreter down in order would cost a fiftieth of a split, and leaves nothing undone.
    os._exit(run(sys.argv[1:]))


def run(argv: Sequence[str]) -> int:
    Worker.may_fork = True
    gc.set_threshold(100_000)  # Little that we make is garbage.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _unwind)
    warnings.simplefilter("always", RabbetWarning)
    warnings.showwarning = _show_warning
    try:
        with suppress(SystemExit):  # How argparse ends after `--help`.
            _dispatch(argv)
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


def _dispatch(argv: Sequence[str]) -> None:
    command, *arguments = expand_response_files(argv) or [""]
    if command == "help" and arguments:
        command, arguments = arguments[0], ["--help"]
    if command in COMMANDS:
        importlib.import_module(f"rabbet.cli.{command}").run(arguments)
    elif command in ("-h", "--help", "help"):
        print(HELP.format(commands="\n".join(f"  {name:<12}{summary}" for name, summary in COMMANDS.items())))
    elif command == "--version":
        print(f"rabbet {rabbet.__version__}")
    else:
        problem = f"'{command}' is not a command" if command else "no command was given"
        raise UsageError(f"{problem}; choose from {', '.join(COMMANDS)}, or see `rabbet --help`")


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
