"""Linking as clang's driver would, which knows the system's start files and libraries."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

from rabbet.arch.triples import processor_of
from rabbet.linker.line import LinkerFlag, LinkLine
from rabbet.linker.options import LinkOptions, Product
from rabbet.linker.scratch import LinkScratch, link_scratch
from rabbet.system.errors import RabbetError
from rabbet.toolchain.jobs import read_jobs, split_output
from rabbet.toolchain.spawning import Started
from rabbet.toolchain.target import BuildTarget
from rabbet.toolchain.tools import Toolchain, ToolRun

_CXX_RUNTIME = "-lstdc++"
_OUR_ARGUMENTS = "<the link line>"


class Driver:
    """Asks clang what it would pass to lld around a line. That takes as long as a small link, so it is asked early."""

    def __init__(self, line: LinkLine, options: LinkOptions, toolchain: Toolchain) -> None:
        self.options, self.toolchain = options, toolchain
        flags = [f"--ld-path={toolchain.tool('ld.lld')}", "-fuse-ld=lld", *options.target.clang_flags]
        if options.product is Product.SHARED_LIBRARY:
            flags.append("-shared")
        elif "-static" not in options.driver_flags:
            flags.append("-pie")
        # The driver puts these ahead of the system's directories.
        seen = (item.text for item in line.items if isinstance(item, LinkerFlag) and not item.is_wrapped)
        self._directories = [flag for flag in seen if flag.startswith("-L") and flag != "-L"]
        flags += [*options.driver_flags, *self._directories, "-Xlinker", _OUR_ARGUMENTS]
        self._asking = Started([*toolchain.command("clang"), "-###", *flags])

    def __enter__(self) -> Self:
        # Otherwise the first sign of it would be an error from deep inside this machine's headers.
        if self.options.target != BuildTarget() and (missing := next(filter(_is_unfound_start_file, self._answer), "")):
            processor = processor_of(self.options.target.triple).replace("_", "-")
            raise RabbetError(
                f"clang finds no {missing} for {self.options.target.triple}; install its C library and GCC's, or give "
                f"a --sysroot that has both (Debian's g++-{processor}-linux-gnu serves only that very triple)"
            )
        return self

    def __exit__(self, *failure: object) -> None:
        self._asking.__exit__(*failure)

    def answered(self) -> Self:
        """Waits for clang. The copy that this gives can be sent to a worker."""
        answered = object.__new__(type(self))
        vars(answered).update(vars(self), _answer=self._answer, _asking=None)
        return answered

    def around(self, arguments: Sequence[str]) -> list[str]:
        """All of lld's arguments, but for the output."""
        place, ours = self._answer.index(_OUR_ARGUMENTS), (a for a in arguments if a not in self._directories)
        return [*self._answer[:place], *ours, *self._answer[place + 1 :]]

    @cached_property
    def _answer(self) -> list[str]:
        jobs, said = read_jobs(self._asking.finish()[2])
        if not jobs:
            raise RabbetError(f"clang cannot link on this machine: {said.strip()}")
        return split_output(jobs[-1])[0]


def _is_unfound_start_file(argument: str) -> bool:
    """clang gives the bare name of one that it has not found."""
    return "crt" in argument and argument.endswith(".o") and "/" not in argument


class LinkCommand:
    """lld's command for one link. It adds libm and the C++ runtime, which count only if they are needed."""

    def __init__(self, line: LinkLine, driver: Driver, scratch: LinkScratch) -> None:
        self._driver, self._scratch = driver, scratch
        self._arguments = scratch.arguments_for(line)
        self._runtimes = [] if "-nostdlib" in driver.options.driver_flags else [_CXX_RUNTIME, "-lm"]

    def arguments(self, last: Sequence[str] = ()) -> list[str]:
        """Without the output."""
        runtimes = ["--push-state", "--as-needed", *self._runtimes, "--pop-state"]
        return self._driver.around([*self._arguments, *runtimes, *last])

    def run(self, last: Sequence[str] = ()) -> ToolRun:
        run = self._driver.toolchain.run_for_output("ld.lld", self.arguments(last), self._scratch.printed)
        return self.run(last) if self.drop_missing_runtime(run.messages) else run

    def drop_missing_runtime(self, messages: str) -> bool:
        """True if lld's messages say that this system has no C++ runtime. The link is then worth another try."""
        if _CXX_RUNTIME not in self._runtimes or f"unable to find library {_CXX_RUNTIME}" not in messages:
            return False
        self._runtimes.remove(_CXX_RUNTIME)
        return True


def link_image(line: LinkLine, options: LinkOptions, toolchain: Toolchain) -> bytes:
    """A plain link. It leaves any bitcode to lld, and promoted names as they are."""
    with Driver(line, options, toolchain) as driver:
        return link_with(driver, line)


def link_with(driver: Driver, line: LinkLine) -> bytes:
    with link_scratch() as scratch:
        return scratch.output_of(LinkCommand(line, driver, scratch).run())
