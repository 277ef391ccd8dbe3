"""The compile tasks: bytes in, bytes out. They run in a worker, here or on a cluster, with that worker's toolchain."""

import json
from collections.abc import Sequence
from typing import NamedTuple, Self

from rabbet.codegen.backend import Backend
from rabbet.codegen.call_sites import describe_callees
from rabbet.cutter.extract.trimming import Needs, Trimming, needs_of, trim
from rabbet.llvm.context import Context
from rabbet.llvm.hacks import bitstream
from rabbet.llvm.module import Module
from rabbet.llvm.reading import read_module
from rabbet.system import elf
from rabbet.system.errors import ModuleError
from rabbet.toolchain.tools import Toolchain


class OptimizedPart(NamedTuple):
    """A part after the optimizer, with the references that trimming must know of."""

    needs: Needs
    bitcode: bytes

    def pack(self) -> bytes:
        return json.dumps(self.needs, separators=(",", ":")).encode() + b"\n" + self.bitcode

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        needs, _, bitcode = packed.partition(b"\n")
        return cls(json.loads(needs), bitcode)


def optimize_module(backend: Backend, bitcode: bytes, toolchain: Toolchain) -> bytes:
    with Context(keep_value_names=False) as context:
        return backend.optimize(read_module(context, bitcode), toolchain).to_bitcode()


def optimize_part(backend: Backend, bitcode: bytes, optional: Sequence[str], toolchain: Toolchain) -> bytes:
    with Context(keep_value_names=False) as context:
        module = backend.optimize(read_module(context, bitcode), toolchain)
        return OptimizedPart(needs_of(module, set(optional)), module.to_bitcode()).pack()


def compile_part(backend: Backend, bitcode: bytes, toolchain: Toolchain, trimming: Trimming | None = None) -> bytes:
    """A part that has been optimized comes with its trimming."""
    with Context(keep_value_names=False) as context:
        if trimming is None:
            module = read_module(context, bitcode)
        else:
            module = context.read_bitcode(bitcode)  # It was verified on its way into the optimizer.
            trim(module, trimming)
        return _generate(backend, module, toolchain)


def _generate(backend: Backend, module: Module, toolchain: Toolchain) -> bytes:
    describe_callees(module)
    code = backend.generate(module, toolchain)
    if not code.startswith((elf.MAGIC, bitstream.MAGIC)):  # A backend may leave the last step to its caller.
        raise ModuleError(f"its target '{module.triple}' does not use ELF; `split` it, and compile the parts")
    return code
