"""The `cargo-rabbet` command, which cargo runs for `cargo rabbet`. It is also what `shim.c` hands rustc's line to."""

import os
import sys
from typing import NoReturn

from rabbet.cli.exits import exit_after
from rabbet.cli.interpreter import start_over_with_own_library

_HELP = """\
usage: cargo rabbet build|run|test|bench|install [cargo's own arguments]
       cargo rabbet tune --train 'COMMAND {}' [cargo's own arguments]

Runs cargo, and does the LTO of each program in parallel and from a cache. The profile needs `lto = "fat"`.

  RABBET_SHARED_CACHE        a directory or an s3:// URL, behind the local cache
  RABBET_SHARED_CACHE_MODE   read, or write (the default)
  RABBET_USE_PROFILE         a profile that `cargo rabbet tune --save-profile` has saved
  RABBET_STATS               a file for the counts of parts and the reason for any fallback\
"""


def main() -> NoReturn:
    exit_after(_run)


def _run() -> None:
    start_over_with_own_library()
    arguments = sys.argv[2:] if sys.argv[1:2] == ["rabbet"] else sys.argv[1:]
    if arguments[:1] == ["--wrap-rustc"]:
        from rabbet.adapters.cargo.wrapper import wrap_rustc

        wrap_rustc(*arguments[1:])
    elif arguments in ([], ["-h"], ["--help"]):
        print(_HELP)
    elif arguments[0] == "tune":
        from rabbet.cli.tune import run_for_cargo

        run_for_cargo(arguments[1:], os.path.abspath(sys.argv[0]))
    else:
        from rabbet.adapters.cargo.command import run_cargo

        run_cargo(arguments, os.path.abspath(sys.argv[0]))
