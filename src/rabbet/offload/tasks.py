"""What workers do for offloading: bytes in, bytes out."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from rabbet.codegen.backend import LibraryBackend, run_pipeline
from rabbet.codegen.levels import Level
from rabbet.inputs.sources import MERGED_MARK, NamedModule
from rabbet.llvm.context import Context
from rabbet.llvm.module import Module
from rabbet.llvm.reading import read_module
from rabbet.llvm.target import effective_triple
from rabbet.offload import binaries, encoding
from rabbet.offload.kernels import machine_for, processor_of
from rabbet.offload.matching import check_match
from rabbet.offload.names import readable
from rabbet.offload.optimizing import Settings, optimize_launches
from rabbet.offload.registry import kernels_of
from rabbet.offload.report import Report
from rabbet.system.errors import ModuleError
from rabbet.toolchain.tools import Toolchain

Contents = tuple[list[encoding.Side], dict[str, list[int]]]
"""A merged module's sides, and for each symbol the sides that it is on."""


def check(sides: Sequence[NamedModule]) -> None:
    with _opened(sides) as modules:
        check_match([side.name for side in sides], modules)


def check_for_one_binary(host: bytes) -> None:
    """A linker would keep one of two static kernels that have the same name, without a word."""
    with Context() as context:
        names = Counter(kernel.name for kernel in kernels_of(context.read_bitcode(host)))
    if name := next((name for name, count in names.items() if count > 1), None):
        raise ModuleError(
            f"several sources have a static kernel {readable(name.partition('_rabbet_')[0])}, which one code object "
            "cannot hold; rename one, or build the sources apart"
        )


def merge(sides: Sequence[NamedModule]) -> bytes:
    with _opened(sides) as modules:
        return encoding.encode(modules)


def split(merged: bytes) -> list[bytes]:
    with Context() as context:
        return encoding.decode(read_module(context, merged))


def survey(merged: bytes) -> Contents:
    with Context() as context:
        module = read_module(context, merged)
        sides = encoding.sides_of(module)
        symbols = {symbol.name: [encoding.side_of(symbol.name)] for symbol in module.globals() if symbol.name}
        del symbols[MERGED_MARK]
        for name in {name for side in sides for name in side.intrinsics.values()}:
            symbols[name] = [number for number, side in enumerate(sides) if name in side.intrinsics.values()]
        return sides, symbols


def optimize_together(sides: Sequence[NamedModule], settings: Settings) -> tuple[list[bytes], Report]:
    with _opened(sides) as (host, *devices):
        for module in (host, *devices):
            module.triple = effective_triple(module)
        report = optimize_launches(host, devices, settings)
        binaries.void_embedded(host)
        return [module.to_bitcode() for module in (host, *devices)], report


def optimize_side(bitcode: bytes, level: Level) -> bytes:
    with Context() as context:
        module = context.read_bitcode(bitcode)
        with machine_for(module, level.code_generation) as machine:
            module.data_layout = module.data_layout or machine.data_layout
            run_pipeline(module, machine, level)
        return module.to_bitcode()


def describe_device(bitcode: bytes) -> tuple[str, str]:
    """Its triple and its processor."""
    with Context() as context:
        module = context.read_bitcode(bitcode, lazily=True)
        return module.triple, processor_of(module)[0]


def compile_for_gpu(bitcode: bytes, level: Level, processor: str, toolchain: Toolchain) -> bytes:
    """Optimize, and generate PTX or an AMDGPU object."""
    with Context() as context:
        module = context.read_bitcode(bitcode)
        (_, features), is_ptx = processor_of(module), module.triple.startswith("nvptx")
        # For CUDA, clang fuses also what bears no flag, unless it has been told not to fuse.
        fuses = is_ptx and re.search(r" (contract|fast) ", module.to_text())
    flags = [f"-mattr={features}", "-dwarf-directory=false"] if is_ptx else ["-filetype=obj"]
    flags += [f"-mcpu={processor}", *["-fp-contract=fast"] * bool(fuses)]
    code = LibraryBackend(level).run_llc(toolchain, optimize_side(bitcode, level), flags)
    # With that word, ptxas refuses to optimize.
    return re.sub(rb"(?m)^(\.target \w+), debug$", rb"\1", code) if is_ptx and level.code_generation else code


@contextmanager
def _opened(sides: Sequence[NamedModule]) -> Iterator[list[Module]]:
    """Each in a context of its own, where its types keep their names."""
    with ExitStack() as stack:
        modules = []
        for name, bitcode in sides:
            try:
                modules.append(read_module(stack.enter_context(Context()), bitcode))
            except ModuleError as error:
                raise error.in_file(name) from None
        yield modules
