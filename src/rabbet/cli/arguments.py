"""What all commands share in reading their arguments."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NoReturn

from rabbet.system.errors import UsageError

INPUT_HELP = "bitcode, IR text, or a C or C++ source; - is standard input, and @FILE holds more arguments"


class Parser(argparse.ArgumentParser):
    """A subcommand's parser. It raises UsageError instead of exiting."""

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


def run_action(
    command: str, actions: Mapping[str, Callable[[Sequence[str]], None]], help_: str, argv: Sequence[str]
) -> None:
    """For a command whose first argument chooses what it does."""
    action, *arguments = argv or [""]
    if action in ("-h", "--help"):
        print(help_)
    elif action in actions:
        actions[action](arguments)
    else:
        raise UsageError(f"`rabbet {command}` takes one of {', '.join(actions)}; see `rabbet {command} --help`")
