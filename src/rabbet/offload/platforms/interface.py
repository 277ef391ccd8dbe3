"""What a platform is given, and what it must do."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from rabbet.builder.options import BuildOptions
from rabbet.builder.program import build_program
from rabbet.inputs.sources import Input, NamedModule
from rabbet.linker.line import LinkLine
from rabbet.linker.options import Product
from rabbet.offload.analysis.external_uses import ExternalUses, uses_by_link
from rabbet.system.errors import RabbetError, UsageError
from rabbet.system.files import write_file
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session

HOST_ONLY, DEVICE_ONLY = "--offload-host-only", "--offload-device-only"
GPU_SUFFIXES = (".cu", ".hip")


class SideFlags(NamedTuple):
    """Clang's flags for each side of one source, beside those of any build."""

    host: list[str]
    devices: list[list[str]]
    language: str


class OffloadProgram(NamedTuple):
    """A program as IR, and the rest of its link line."""

    host: NamedModule
    devices: list[NamedModule]
    sources: list[int]
    """The number of each device module's source. Empty if they come from a merged module."""
    before: LinkLine
    after: LinkLine
    """The objects, libraries and flags that stand before the first source, and those behind it."""
    unspecialized: Sequence[NamedModule] = ()
    """The devices as they came, once `devices` are optimized across launches."""


class Platform(ABC):
    """CUDA, HIP or OpenMP, for the length of one build."""

    joins_devices = False
    """Whether one source's device code may call another's."""

    def __init__(self, options: BuildOptions, session: Session, scratch: str) -> None:
        self.options, self.session, self.scratch = options, session, scratch

    @abstractmethod
    def check_sources(self, sources: Sequence[Input]) -> None:
        """Raise an error if they are for another platform."""

    @abstractmethod
    def flags_for(self, source: Input, number: int) -> SideFlags:
        """`number` tells the sources of one program apart."""

    @abstractmethod
    def takes(self, triple: str, processor: str) -> bool:
        """Whether a merged module's device of this target belongs in the build."""

    @abstractmethod
    def finish(self, program: OffloadProgram) -> Flow[bytes]:
        """Optimize each side, generate its code, and link."""

    def external_uses(self, program: OffloadProgram, *, whole_program: bool) -> ExternalUses:
        """What the rest of the link, and the users of its output, may do with the kernels."""
        if self.options.product is not Product.SHARED_LIBRARY:
            return uses_by_link(program.before + program.after, self.session.toolchain, is_sure=whole_program)
        if whole_program:
            raise UsageError("a shared library is no whole program; leave out --whole-program, and make kernels static")
        return ExternalUses(whole_program=False)

    def link(self, program: OffloadProgram, modules: Sequence[NamedModule], runtime: Sequence[str]) -> Flow[bytes]:
        """Build the host's modules as any others, and link them with the platform's runtime."""
        line = program.before + LinkLine.of_modules(modules) + program.after + LinkLine.of_flags(runtime)
        return build_program(line, program.host.name, self.options, self.session)

    def write(self, name: str, content: bytes) -> str:
        """Write a scratch file, and return its path."""
        write_file(path := os.path.join(self.scratch, name), content)
        return path

    def run(self, tool: str, *arguments: str) -> bytes:
        """Run one of LLVM's tools, and return what it has written to its `-o`."""
        output = os.path.join(self.scratch, f"{tool}.out")
        run = self.session.toolchain.run(tool, [*arguments, "-o", output])
        if run.status:
            raise RabbetError(run.messages or f"{tool} ended with status {run.status}")
        return read(output)


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
