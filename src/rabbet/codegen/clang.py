"""The optimizer and the code generator as clang sets them up, with every effect of its flags."""

from typing import NamedTuple

from rabbet.errors import HandOver
from rabbet.llvm.module import Module
from rabbet.toolchain.tools import Toolchain


class ClangBackend(NamedTuple):
    flags: tuple[str, ...]
    """For `clang -cc1`: no action, and no input or output."""

    @property
    def smallest_part(self) -> int:
        # Each part starts clang twice.
        return 32 << 10

    def optimize(self, module: Module, toolchain: Toolchain) -> Module:
        return module.context.read_bitcode(self._run(module, toolchain, "-emit-llvm-bc"))

    def generate(self, module: Module, toolchain: Toolchain) -> bytes:
        return self._run(module, toolchain, "-emit-obj", "-disable-llvm-passes")

    def _run(self, module: Module, toolchain: Toolchain, *action: str) -> bytes:
        run = toolchain.run("clang", ["-cc1", *self.flags, *action, "-o", "-", "-x", "ir", "-"], module.to_bitcode())
        if run.status or run.messages:
            raise HandOver  # A part has no source for a message to point into.
        return run.output
