"""An LLVM installation, and running its tools."""

import mmap
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from rabbet.arch import HOST_TRIPLE
from rabbet.system import elf
from rabbet.system.errors import cannot
from rabbet.toolchain import locations, tuned
from rabbet.toolchain.spawning import Started
from rabbet.toolchain.version import RELEASES, Release

TOOLS = ("clang", "llc", "ld.lld", "llvm-objcopy")


class ToolRun(NamedTuple):
    """How a tool has ended, with its standard output and its standard error."""

    status: int
    """The exit status, or minus the signal that killed the tool."""
    output: bytes
    messages: str


class Toolchain(NamedTuple):
    """The directory of LLVM's tools, and the builds of libLLVM that go with them."""

    prefix: str
    own_library: str
    """The one that the tools load."""
    major: int
    is_whole: bool = True
    """Otherwise some of its `TOOLS` are borrowed from another prefix, and perhaps from an older LLVM."""
    tuned: str = ""
    """The directory of the tuned one, if that is in use."""
    bundled_build: str = ""
    """Tells one build of rustc or llvmlite from another, if the LLVM is theirs. There are no tools then."""

    @property
    def release(self) -> Release:
        return RELEASES[self.major]

    @property
    def library(self) -> str:
        """The one that workers load."""
        return os.path.join(self.tuned, tuned.library_name(self.release)) if self.tuned else self.own_library

    def tool(self, name: str) -> str:
        """One that is borrowed may be older, and must then be given no IR: see `has`."""
        own = os.path.join(self.prefix, "bin", name)
        if self.is_whole or name.startswith("clang"):
            return own
        return locations.find_tool(name, self.prefix, self.major) or own

    def has(self, name: str) -> bool:
        """Whether the tool is of this very version. A whole toolchain borrows none."""
        return self.is_whole or locations.major_of(self.tool(name)) == self.major

    def lack_of(self, name: str, needed_by: str) -> str:
        """The message for a tool that it does not have."""
        return f"{needed_by} needs the {name} of LLVM {self.major}, which is neither in '{self.prefix}' nor on the PATH"

    @property
    def is_conda(self) -> bool:
        return os.path.isdir(os.path.join(self.prefix, "conda-meta"))

    def command(self, tool: str) -> list[str]:
        command = [self.tool(tool)]
        if tool == "clang++" and not os.path.exists(command[0]):
            command = [self.tool("clang"), "--driver-mode=g++"]
        if tool in ("clang", "clang++") and self.is_conda:
            # Left alone, conda's clang uses its own sysroot and misses the system's headers and libraries.
            command += ["--no-default-config", "--sysroot=/", f"--target={HOST_TRIPLE}"]
            # Otherwise it reaches C++ headers by `/lib/..`, a link that Ninja misreads, and so always rebuilds.
            command.append("--gcc-toolchain=/usr")
        return command

    def run(self, tool: str, arguments: Sequence[str], stdin: bytes = b"") -> ToolRun:
        # `-cc1` must come first, and needs nothing of the driver's.
        command = [self.tool(tool)] if arguments[0] == "-cc1" else self.command(tool)
        return run_command([*command, *arguments], stdin)

    def run_until(self, tool: str, arguments: Sequence[str], is_enough: Callable[[], bool]) -> str:
        """Kill the tool once it has done enough, unless it ends before. Returns its messages."""
        with Started([*self.command(tool), *arguments]) as started:
            while started.is_running and not is_enough():
                time.sleep(0.005)
            return os.fsdecode(started.kill())

    def run_for_output(self, tool: str, arguments: Sequence[str], printed: str) -> ToolRun:
        """Return what the tool writes to its `-o`, and send its standard output to the file `printed`.

        The output goes through a pipe of a fixed name, because lld can write that name into it.
        """
        redirected = ["/bin/sh", "-c", 'exec "$@" 3>&1 >"$0"', printed]
        return run_command([*redirected, *self.command(tool), "-o", "/dev/fd/3", *arguments])

    def identity(self) -> str:
        """Text that differs between any two builds of LLVM, for cache keys."""
        return self._identity_of_tools() + (f" {tuned.packages_in(self.tuned)}" if self.tuned else "")

    def _identity_of_tools(self) -> str:
        if self.bundled_build:
            return self.bundled_build
        if self.is_conda:
            # conda's libraries have no build ID, but a package's name stands for its exact content.
            return " ".join(sorted(os.listdir(os.path.join(self.prefix, "conda-meta"))))
        directories = (os.path.join(self.prefix, "lib"), os.path.dirname(self.own_library))
        clang_libraries = (os.path.join(directory, self.release.clang_library_name) for directory in directories)
        clang_library = next(filter(os.path.exists, clang_libraries), "")
        files = (self.own_library, clang_library, self.tool("clang"), self.tool("llc"))
        return " ".join(_build_id(path) for path in files if os.path.exists(path))


def run_command(command: Sequence[str], stdin: bytes = b"", environment: Mapping[str, str] | None = None) -> ToolRun:
    import subprocess

    try:
        done = subprocess.run(command, input=stdin, env=environment, capture_output=True, check=False)
    except OSError as error:
        raise cannot(f"run '{command[0]}'", error) from None
    return ToolRun(done.returncode, done.stdout, os.fsdecode(done.stderr).strip())


def as_operand(path: str) -> str:
    """A path that no tool takes for an option or a response file."""
    return os.path.join(os.curdir, path) if path.startswith(("-", "@")) else path


def _build_id(path: str) -> str:
    import hashlib

    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
        note = elf.find_section(image, ".note.gnu.build-id")
        return image[note].hex() if note else hashlib.sha256(image).hexdigest()
