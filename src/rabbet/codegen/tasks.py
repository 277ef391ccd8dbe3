"""The compile tasks: bytes in, bytes out. They run in a worker, here or on a cluster, with that worker's toolchain."""

import json
from collections.abc import Sequence

from rabbet.codegen.backend import Backend
from rabbet.codegen.call_sites import describe_callees
from rabbet.cutter.extract.trimming import Trimming, needs_of, trim
from rabbet.llvm.context import Context
from rabbet.llvm.hacks import bitstream
from rabbet.llvm.module import Module
from rabbet.llvm.reading import read_module
from rabbet.system import elf
from rabbet.system.errors import ModuleError
from rabbet.toolchain.tools import Toolchain


def optimize_module(backend: Backend, bitcode: bytes, toolchain: Toolchain) -> bytes:
    with Context(keep_value_names=False) as context:
        return backend.optimize(read_module(context, bitcode), toolchain).to_bitcode()


def optimize_part(backend: Backend, optional: Sequence[str], bitcode: bytes, *, toolchain: Toolchain) -> bytes:
    with Context(keep_value_names=False) as context:
        return optimized_with_needs(backend, optional, read_module(context, bitcode), toolchain)


def optimized_with_needs(backend: Backend, optional: Sequence[str], module: Module, toolchain: Toolchain) -> bytes:
    """For `split_needs`."""
    module = backend.optimize(module, toolchain)
    return json.dumps(needs_of(module, set(optional)), separators=(",", ":")).encode() + b"\n" + module.to_bitcode()


def split_needs(packed: bytes) -> tuple[bytes, bytes]:
    """The references that trimming must know of, as JSON; and the optimized part."""
    needs, _, bitcode = packed.partition(b"\n")
    return needs, bitcode


def compile_part(
    backend: Backend, bitcode: bytes, toolchain: Toolchain, trimming: Trimming | None = None, *, optimizes: bool = False
) -> bytes:
    """A part that has been optimized comes with its trimming."""
    with Context(keep_value_names=False) as context:
        if trimming is None:
            module = read_module(context, bitcode)
        else:
            module = context.read_bitcode(bitcode)  # It was verified on its way into the optimizer.
            trim(module, trimming)
        return _generate(backend, backend.optimize(module, toolchain) if optimizes else module, toolchain)


def _generate(backend: Backend, module: Module, toolchain: Toolchain) -> bytes:
    describe_callees(module)
    code = backend.generate(module, toolchain)
    if not code.startswith((elf.MAGIC, bitstream.MAGIC)):  # A backend may leave the last step to its caller.
        raise ModuleError(f"its target '{module.triple}' does not use ELF; `split` it, and compile the parts")
    return code
