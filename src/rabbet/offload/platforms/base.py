"""What a platform is given, and what it must do."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from rabbet.builder.options import BuildOptions
from rabbet.builder.program import build_program
from rabbet.inputs.sources import Input, NamedModule
from rabbet.linker.line import LinkLine
from rabbet.system.errors import RabbetError
from rabbet.system.files import write_file
from rabbet.tasks.session import Session

HOST_ONLY, DEVICE_ONLY = "--offload-host-only", "--offload-device-only"


class Recipe(NamedTuple):
    """Clang's flags for one source, beside those of any build."""

    host: list[str]
    devices: list[list[str]]
    language: str


class Program(NamedTuple):
    host: NamedModule
    devices: list[NamedModule]
    sources: list[int]
    """The number of each device module's source. Empty if they come from a merged module."""
    before: LinkLine
    after: LinkLine
    """The rest of the link."""


class Platform(ABC):
    joins_devices = False
    """Whether one source's device code may call another's."""

    def __init__(self, options: BuildOptions, session: Session, scratch: str) -> None:
        self.options, self.session, self.scratch = options, session, scratch

    @abstractmethod
    def check_sources(self, sources: Sequence[Input]) -> None: ...

    @abstractmethod
    def recipe_for(self, source: Input, number: int) -> Recipe: ...

    @abstractmethod
    def takes(self, triple: str, processor: str) -> bool:
        """Of a merged module's device."""

    @abstractmethod
    def finish(self, program: Program) -> bytes:
        """Optimize each side, generate its code, and link."""

    def link(self, program: Program, modules: Sequence[NamedModule], runtime: Sequence[str]) -> bytes:
        line = program.before + LinkLine.of_modules(modules) + program.after + LinkLine.of_flags(runtime)
        return self.session.wait(build_program(line, program.host.name, self.options, self.session))

    def write(self, name: str, content: bytes) -> str:
        write_file(path := os.path.join(self.scratch, name), content)
        return path

    def run(self, tool: str, *arguments: str) -> bytes:
        """Returns what it has written to its `-o`."""
        output = os.path.join(self.scratch, f"{tool}.out")
        run = self.session.toolchain.run(tool, [*arguments, "-o", output])
        if run.status:
            raise RabbetError(run.messages or f"{tool} ended with status {run.status}")
        return read(output)


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
