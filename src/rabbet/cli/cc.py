"""The `rabbet-clang` and `rabbet-clang++` commands, also named `rabbet-cc` and `rabbet-c++`."""

import os
import sys
from typing import NoReturn

from rabbet.adapters.cc.command import origins_on_line, run_as_clang
from rabbet.cli.exits import exit_after
from rabbet.cli.interpreter import start_over_with_own_library
from rabbet.inputs.bitcode_files import files_on_line, origins_of_files
from rabbet.toolchain.discovery import find_toolchain
from rabbet.toolchain.spawning import Started, become
from rabbet.toolchain.tools import Toolchain

_OWN_NAMES = {"rabbet-cc", "rabbet-c++", "rabbet-clang", "rabbet-clang++"}


def cc() -> NoReturn:
    exit_after(lambda: _run("clang"))


def cxx() -> NoReturn:
    exit_after(lambda: _run("clang++"))


def _run(driver: str) -> None:
    start_over_with_own_library()
    toolchain, name = find_toolchain(origins := origins_on_line(sys.argv[1:])), os.path.basename(sys.argv[0])
    clang = toolchain.command(driver) if name in _OWN_NAMES else _called(toolchain, driver, name)
    run_as_clang(toolchain, clang, sys.argv[1:], origins)


def _called(toolchain: Toolchain, driver: str, name: str) -> list[str]:
    """Through a link such as `aarch64-linux-gnu-clang++`, clang takes its target and its mode from that name."""
    program, *flags = toolchain.command("clang")
    alias = toolchain.tool(name.replace("rabbet-", ""))
    if targets := [flag for flag in flags if flag.startswith("--target=")]:
        # We give conda's clang a target, which must not override the name's.
        machines = set()
        for own_name in (program, alias):
            with Started([own_name, "--no-default-config", "-dumpmachine"], path=program) as asked:
                machines.add(asked.finish()[1])
        flags = [flag for flag in flags if len(machines) == 1 or flag not in targets]
    return [alias, *flags, "--driver-mode=g++"] if driver == "clang++" else [alias, *flags]


def companion() -> NoReturn:
    """CMake takes `rabbet-` for a cross compiler's prefix, and looks for `rabbet-llvm-ar` and the like beside it."""
    tool = os.path.basename(sys.argv[0]).removeprefix("rabbet-")
    exit_after(lambda: _become_companion(tool, sys.argv[1:]))


def _become_companion(tool: str, arguments: list[str]) -> None:
    """An archiver reads its members' bitcode for the index."""
    toolchain = find_toolchain(origins := list(origins_of_files(files_on_line(arguments))))
    for origin in origins if tool.startswith("llvm-") else ():
        origin.check_for_tool(toolchain, tool, "an archive with")
    become([toolchain.tool(tool), *arguments])
