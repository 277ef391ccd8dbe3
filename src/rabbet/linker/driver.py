"""Linking through clang's driver, which knows the system's start files and libraries."""

import os
from collections.abc import Sequence

from rabbet.linker.line import LinkLine
from rabbet.linker.options import LinkOptions, Product
from rabbet.linker.scratch import LinkScratch, link_scratch
from rabbet.toolchain.jobs import read_jobs, split_output
from rabbet.toolchain.tools import Toolchain, ToolRun

_CXX_RUNTIME = "-lstdc++"


class DriverCommand:
    """clang's command for one link. It adds libm and the C++ runtime, which count only if they are needed."""

    def __init__(self, line: LinkLine, options: LinkOptions, scratch: LinkScratch, toolchain: Toolchain) -> None:
        self._scratch, self._toolchain = scratch, toolchain
        self._flags = [f"--ld-path={toolchain.tool('ld.lld')}", "-fuse-ld=lld"]
        if options.product is Product.SHARED_LIBRARY:
            self._flags.append("-shared")
        elif "-static" not in options.driver_flags:
            self._flags.append("-pie")
        self._flags += options.driver_flags
        self._arguments = scratch.arguments_for(line)
        self._runtimes = [] if "-nostdlib" in options.driver_flags else [_CXX_RUNTIME, "-lm"]

    def linker_arguments(self) -> list[str]:
        """What the driver would pass to lld, without the output. Empty if it would fail."""
        jobs, _ = read_jobs(os.fsencode(self._toolchain.run("clang", ["-###", *self._command(())]).messages))
        return split_output(jobs[-1])[0] if jobs else []

    def run(self, last_arguments: Sequence[str] = ()) -> ToolRun:
        run = self._toolchain.run_for_output("clang", self._command(last_arguments), self._scratch.printed)
        return self.run(last_arguments) if self.drop_missing_runtime(run.messages) else run

    def drop_missing_runtime(self, messages: str) -> bool:
        """True if lld's messages say that this system has no C++ runtime. The link is then worth another try."""
        if _CXX_RUNTIME not in self._runtimes or f"unable to find library {_CXX_RUNTIME}" not in messages:
            return False
        self._runtimes.remove(_CXX_RUNTIME)
        return True

    def _command(self, last_arguments: Sequence[str]) -> list[str]:
        arguments = (*self._arguments, "--push-state", "--as-needed", *self._runtimes, "--pop-state", *last_arguments)
        return [*self._flags, *(word for argument in arguments for word in _through_driver(argument))]


def link_image(line: LinkLine, options: LinkOptions, toolchain: Toolchain) -> bytes:
    """A plain link. It leaves any bitcode to lld, and promoted names as they are."""
    with link_scratch() as scratch:
        return scratch.output_of(DriverCommand(line, options, scratch, toolchain).run())


def _through_driver(argument: str) -> list[str]:
    if argument.startswith("-L") and argument != "-L":
        return [argument]  # So that it is searched ahead of the system's directories.
    if argument.startswith("@"):
        return [f"-Wl,{argument}"]  # On its own, the driver would read the response file itself.
    return ["-Xlinker", argument]
