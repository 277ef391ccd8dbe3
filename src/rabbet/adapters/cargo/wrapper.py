"""A call of rustc that may ask for LTO, as `shim.c` has handed it on."""

import os
from typing import NoReturn

from rabbet.adapters.cargo.rustc_line import RustcLine
from rabbet.system.files import read_file
from rabbet.toolchain.spawning import become, original_environment


def wrap_rustc(cargos_name: str, shim: str, users_wrapper: str, *command: str) -> NoReturn:
    """The command starts with rustc, or with a wrapper for the workspace's crates, such as clippy."""
    users = [users_wrapper] if users_wrapper else []
    at = next((at for at, word in enumerate(command) if word.startswith(("-", "@"))), len(command))
    line = RustcLine([word for argument in command[at:] for word in _expanded(argument)])
    if not at or not line.does_lto:
        become([*users, *command], environment=original_environment())
    from rabbet.adapters.cargo.last_step import run_last_step
    from rabbet.adapters.cargo.notices import CargoCommand

    run_last_step([*users, *command[: at - 1]], command[at - 1], command[at:], line, CargoCommand(cargos_name, shim))


def _expanded(argument: str) -> list[str]:
    """cargo puts a long line into a file, with an argument on each of its lines."""
    if not argument.startswith("@") or not os.path.isfile(argument[1:]):
        return [argument]
    return list(map(os.fsdecode, read_file(argument[1:]).splitlines()))
