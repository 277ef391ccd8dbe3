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
from rabbet.offload.abi.runtime_calls import readable
from rabbet.offload.platforms.gpu_codegen import compile_for_gpu
from rabbet.system.errors import ModuleError, RabbetError, warn
from rabbet.system.files import read_file, write_file
from rabbet.toolchain.cuda import Toolkit
from rabbet.toolchain.tools import Toolchain

_REGISTERS_IN_A_FULL_BLOCK, _MOST_REGISTERS = 64, 255
_GRANULE = 8
"""A thread gets its registers in multiples of this."""
_BOUND_TO_A_FULL_BLOCK = re.compile(rb"(\.entry ([\w$]+)\([^()]*\)\s*)\.maxntid 1024\b(?!,)")
# The lines that `-v` adds.
_STATISTICS = re.compile(r"(ptxas info *:)? +(\d+ bytes |Compil(ing entry|e time)|Function properties|Used \d+ )")
_USAGE = re.compile(r"(?s)Compiling entry function '([^']+)'.*?Used (\d+) registers")
# What ptxas cannot resolve by itself.
_EXTERNAL = re.compile(
    rb"(?m)^\.extern \.(?:global|const|func(?!(?:\s*\([^)]*\))?\s+(?:vprintf|malloc|free|__assertfail)\b))"
)


class Ptxas(NamedTuple):
    """For one device module. `stem` is the start of its scratch files' names."""

    toolkit: Toolkit
    level: Level
    processor: str
    stem: str
    is_relocatable: bool
    may_fuse: bool

    def compile(self, bitcode: bytes, unspecialized: bytes, toolchain: Toolchain) -> tuple[bytes, bytes]:
        """Returns the PTX and the cubin."""
        ptx = compile_for_gpu(bitcode, self.level, self.processor, toolchain, may_fuse=self.may_fuse)
        cubin, registers, warnings = self._assemble(ptx)
        bound = (found[2].decode() for found in _BOUND_TO_A_FULL_BLOCK.finditer(ptx))
        if cramped := [name for name in bound if registers[name] > _REGISTERS_IN_A_FULL_BLOCK - _GRANULE]:
            _, general, _ = self._assemble(compile_for_gpu(unspecialized, self.level, self.processor, toolchain))
            allowed = {name: general.get(general_name_of(name), 0) for name in cramped}
            if (relaxed := _with_register_limits(ptx, allowed)) != ptx:
                cubin, _, warnings = self._assemble(ptx := relaxed)
        if warnings:
            warn(warnings)
        return ptx, self._link(cubin) if self._needs_link(ptx) else cubin

    def _needs_link(self, ptx: bytes) -> bool:
        """The sources are joined already, so what is left is the device's runtime, for launches from a kernel."""
        return self.is_relocatable and bool(_EXTERNAL.search(ptx))

    def _assemble(self, ptx: bytes) -> tuple[bytes, dict[str, int], str]:
        """The cubin, the number of registers of each kernel, and any warnings."""
        source, output = f"{self.stem}.ptx", f"{self.stem}.cubin"
        write_file(source, ptx)
        flags = ["-m64", "-v", f"-O{self.level.code_generation}", *(["-lineinfo"] if b"\n\t.loc" in ptx else [])]
        flags += ["-c"] * self._needs_link(ptx)
        try:
            messages = self.toolkit.run("ptxas", [*flags, "--gpu-name", self.processor, "-o", output, source])
        except RabbetError as error:
            if undefined := re.search(r"Unresolved extern \w+ '([^']+)'", str(error)):
                cure = "if another source defines it, compile both with -fgpu-rdc"
                raise ModuleError(
                    f"its device code uses {readable(undefined[1])}, which it does not define; {cure}"
                ) from None
            raise
        registers = {name: int(count) for name, count in _USAGE.findall(messages)}
        warnings = [line for line in messages.splitlines() if not _STATISTICS.match(line)]
        return read_file(output), registers, "\n".join(warnings)

    def _link(self, cubin: bytes) -> bytes:
        write_file(source := f"{self.stem}.cubin", cubin)
        flags = [f"-arch={self.processor}", f"-L{self.toolkit.libraries}", "-lcudadevrt"]
        try:
            self.toolkit.run("nvlink", [source, *flags, "-o", output := f"{self.stem}.linked.cubin"])
        except RabbetError as error:
            if undefined := re.findall(r"Undefined reference to '([^']+)'", str(error)):
                names = ", ".join(map(readable, undefined))
                raise ModuleError(f"device code uses {names}, which no source with -fgpu-rdc defines") from None
            raise
        return read_file(output)


def _with_register_limits(ptx: bytes, allowed: dict[str, int]) -> bytes:
    def relaxed(entry: re.Match[bytes]) -> bytes:
        registers = allowed.get(entry[2].decode(), 0)
        if registers <= _REGISTERS_IN_A_FULL_BLOCK:
            return entry[0]
        return entry[1] + b".maxnreg %d" % min(registers + -registers % _GRANULE, _MOST_REGISTERS)

    return _BOUND_TO_A_FULL_BLOCK.sub(relaxed, ptx)
