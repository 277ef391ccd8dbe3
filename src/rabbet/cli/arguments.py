"""What all commands share in reading their arguments."""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from rabbet.errors import RabbetError, UsageError, cannot

INPUT_HELP = "bitcode, IR text, or a C or C++ source; - is standard input, and @FILE holds more arguments"

_DEEPEST_RESPONSE_FILE = 32


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, usage: str, description: str, epilog: str | None = None) -> None:
        super().__init__(
            prog=f"rabbet {command}",
            usage=f"%(prog)s {usage}",
            description=description,
            epilog=epilog,
            allow_abbrev=False,
            # A fixed width spares importing `shutil` to ask the terminal.
            formatter_class=partial(argparse.RawDescriptionHelpFormatter, width=100, max_help_position=28),
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")

    def add_jobs(self) -> None:
        self.add_argument(
            "-j",
            "--jobs",
            metavar="N",
            type=int,
            help="worker processes (default: one for each CPU, within make's slots)",
        )


def expand_response_files(arguments: Sequence[str], depth: int = 0) -> list[str]:
    """Replace each `@FILE` with the arguments in it, which are quoted as in a shell."""
    expanded = []
    for argument in arguments:
        if argument.startswith("@") and len(argument) > 1:
            if depth == _DEEPEST_RESPONSE_FILE:
                raise RabbetError(f"the response file '{argument[1:]}' includes itself")
            expanded += expand_response_files(_read_response_file(argument[1:]), depth + 1)
        else:
            expanded.append(argument)
    return expanded


def _read_response_file(path: str) -> list[str]:
    import shlex

    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read()
        if "\0" in text:
            raise ValueError("this is not UTF-8 text")
        return shlex.split(text)
    except OSError as error:
        raise cannot(f"read the response file '{path}'", error) from None
    except ValueError as error:
        raise RabbetError(f"{path}: cannot read it as a response file: {error}") from None
