"""From a device module to a cubin, with as many registers as each kernel may safely take. This runs in a worker.

A block cannot start if its threads need more registers than a multiprocessor has, and a specialized kernel must start
wherever the general one does. So where its block size is not known, it is bound to 1,024 threads, which leaves it 64
registers. But if the general kernel takes more than that, the bound is too tight: the version would spill, and can be
ten times slower. Only ptxas knows, so we ask it about the general kernel, and allow the version just as many.
"""

import re
from typing import NamedTuple

from rabbet.codegen.levels import Level
from rabbet.offload.abi.kernels import general_name_of
from rabbet.offload.platforms.gpu_codegen import compile_for_gpu, describe_device
from rabbet.offload.platforms.interface import read
from rabbet.system.errors import warn
from rabbet.system.files import write_file
from rabbet.toolchain.cuda import Toolkit
from rabbet.toolchain.tools import Toolchain

_REGISTERS_IN_A_FULL_BLOCK, _MOST_REGISTERS = 64, 255
_GRANULE = 8
"""A thread gets its registers in multiples of this."""
_BOUND_TO_A_FULL_BLOCK = re.compile(rb"(\.entry ([\w$]+)\([^()]*\)\s*)\.maxntid 1024\b(?!,)")
# The lines that `-v` adds.
_STATISTICS = re.compile(r"(ptxas info *:)? +(\d+ bytes |Compil(ing entry|e time)|Function properties|Used \d+ )")
_USAGE = re.compile(r"(?s)Compiling entry function '([^']+)'.*?Used (\d+) registers")


class Image(NamedTuple):
    """Machine code for one processor."""

    processor: str
    cubin: bytes


class Ptxas(NamedTuple):
    """For one device module. `stem` is the start of its scratch files' names."""

    toolkit: Toolkit
    level: Level
    stem: str

    def compile(self, bitcode: bytes, unspecialized: bytes, fallback: str, toolchain: Toolchain) -> Image:
        """`fallback` is the processor of a module that names none."""
        processor = describe_device(bitcode)[1] or fallback
        ptx = compile_for_gpu(bitcode, self.level, processor, toolchain)
        cubin, registers, warnings = self._assemble(ptx, processor)
        bound = (found[2].decode() for found in _BOUND_TO_A_FULL_BLOCK.finditer(ptx))
        if cramped := [name for name in bound if registers[name] > _REGISTERS_IN_A_FULL_BLOCK - _GRANULE]:
            _, general, _ = self._assemble(compile_for_gpu(unspecialized, self.level, processor, toolchain), processor)
            allowed = {name: general.get(general_name_of(name), 0) for name in cramped}
            if (relaxed := _with_register_limits(ptx, allowed)) != ptx:
                cubin, _, warnings = self._assemble(relaxed, processor)
        if warnings:
            warn(warnings)
        return Image(processor, cubin)

    def _assemble(self, ptx: bytes, processor: str) -> tuple[bytes, dict[str, int], str]:
        """The cubin, the number of registers of each kernel, and any warnings."""
        source, output = f"{self.stem}.ptx", f"{self.stem}.cubin"
        write_file(source, ptx)
        flags = ["-m64", "-v", f"-O{self.level.code_generation}", *(["-lineinfo"] if b"\n\t.loc" in ptx else [])]
        messages = self.toolkit.run("ptxas", [*flags, "--gpu-name", processor, "--output-file", output, source])
        registers = {name: int(count) for name, count in _USAGE.findall(messages)}
        warnings = [line for line in messages.splitlines() if not _STATISTICS.match(line)]
        return read(output), registers, "\n".join(warnings)


def _with_register_limits(ptx: bytes, allowed: dict[str, int]) -> bytes:
    def relaxed(entry: re.Match[bytes]) -> bytes:
        registers = allowed.get(entry[2].decode(), 0)
        if registers <= _REGISTERS_IN_A_FULL_BLOCK:
            return entry[0]
        return entry[1] + b".maxnreg %d" % min(registers + -registers % _GRANULE, _MOST_REGISTERS)

    return _BOUND_TO_A_FULL_BLOCK.sub(relaxed, ptx)
