"""The `rabbet-cc` and `rabbet-c++` commands."""

import os
import sys
from typing import NoReturn

from rabbet.cli.exits import exit_after
from rabbet.driver.command import run_as_clang
from rabbet.toolchain.discovery import find_toolchain
from rabbet.toolchain.spawning import become


def cc() -> NoReturn:
    exit_after(lambda: run_as_clang(find_toolchain(), "clang", sys.argv[1:]))


def cxx() -> NoReturn:
    exit_after(lambda: run_as_clang(find_toolchain(), "clang++", sys.argv[1:]))


def companion() -> NoReturn:
    """CMake takes `rabbet-` for a cross compiler's prefix, and looks for `rabbet-llvm-ar` and the like beside it."""
    tool = os.path.basename(sys.argv[0]).removeprefix("rabbet-")
    exit_after(lambda: become([find_toolchain().tool(tool), *sys.argv[1:]]))
