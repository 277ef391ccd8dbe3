"""`rabbet offload build` beside `clang -O3`: CUDA's machine code, and OpenMP's run time on the host's processor."""

import os
import re
import shutil
import statistics
import sysconfig
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.bench import RABBET, Bench, Row
from benchmarks.measure import Command, interleaved, seconds, spread
from programs import run, tool
from rabbet.arch import HOST_TRIPLE
from rabbet.toolchain.cuda import find_cuda
from rabbet.toolchain.discovery import find_toolchain

SOURCES = Path(__file__).parent / "kernels"
KERNELS = "gemm tiled_gemm jacobi heat convolution reduction matrix_vector broadcast axpy row_sums"
_DISASSEMBLERS = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin"
_PEER = "clang -O3"


class Code(NamedTuple):
    instructions: int
    loads: int
    """From global memory, in the innermost loops."""
    registers: int


class Offloading(Bench):
    def cuda(self) -> Iterator[Row]:
        toolkit = find_cuda()
        (self.scratch / "curand_mtgp32_kernel.h").touch()
        stock = [*tool("clang++"), "-O3", "-w", f"--cuda-path={toolkit.prefix}", "--offload-arch=sm_80"]
        stock += ["-I", self.scratch, f"-L{toolkit.libraries}", SOURCES / "suite.cu", "-lcudart_static"]
        yield self._build("CUDA", SOURCES / "suite.cu", "sm_80", stock)
        ours, theirs = _machine_code(self.ours), _machine_code(self.theirs)
        for name, unit in zip(Code._fields, ("SASS instructions", "loads in inner loops", "registers"), strict=True):
            pairs = {
                kernel: (getattr(code, name), getattr(theirs[symbol], name))
                for kernel in KERNELS.split()
                for symbol, code in ours.items()
                if symbol.startswith(f"_Z{len(kernel)}{kernel}")
            }
            yield from (Row(f"`{k}`", our, _PEER, their, unit) for k, (our, their) in pairs.items() if our and their)
            if name == "instructions":
                means = (statistics.geometric_mean(column) for column in zip(*pairs.values(), strict=True))
                yield Row(f"geometric mean of those {len(pairs)}", next(means), _PEER, next(means), unit)
        unused = [code.instructions for symbol, code in theirs.items() if symbol not in ours]
        totals = [sum(code.instructions for code in each.values()) for each in (ours, theirs)]
        what = f"all kernels, with the {len(unused)} unused ones ({sum(unused)} instructions)"
        yield Row(what, totals[0], _PEER, totals[1], "SASS instructions")
        yield Row("device binary", _fat_binary_size(self.ours), _PEER, _fat_binary_size(self.theirs), "bytes")

    def openmp(self) -> Iterator[Row]:
        stock = [*tool("clang"), "-O3", "-fopenmp", f"-fopenmp-targets={HOST_TRIPLE}", SOURCES / "suite.c"]
        yield self._build(
            "OpenMP", SOURCES / "suite.c", HOST_TRIPLE, [*stock, f"-Wl,-rpath,{find_toolchain().prefix}/lib"]
        )
        os.environ["OMP_TARGET_OFFLOAD"] = "MANDATORY"
        for kernel in KERNELS.replace("tiled_gemm", "").split():
            runs = [
                [run(each, kernel, "1000").split() for each in (self.ours, self.theirs)] for _ in range(5 * self.rounds)
            ]
            if len({checksum for pair in runs for _, checksum in pair}) > 1:
                raise SystemExit(f"the results of {kernel} differ")
            times = [[float(time) for time, _ in column] for column in zip(*runs, strict=True)]
            spreads = " and ".join(f"{spread(each):.0%}" for each in times)
            ours, theirs = (1e3 * statistics.median(each) for each in times)
            yield Row(f"`{kernel}` (spreads {spreads})", ours, _PEER, theirs, "ms")

    def _build(self, what: str, source: Path, architecture: str, stock: Command) -> Row:
        def cold() -> float:
            shutil.rmtree(self.cache, ignore_errors=True)
            return seconds([RABBET, "offload", "build", source, "-o", self.ours, "--offload-arch", architecture])

        ours, theirs = interleaved([cold, partial(seconds, [*stock, "-o", self.theirs])], 3 * self.rounds)
        return Row(f"{what}: cold build", ours, _PEER, theirs)


def _machine_code(program: Path) -> dict[str, Code]:
    os.environ["NVDISASM_PATH"] = str(_DISASSEMBLERS)
    usage = run(_DISASSEMBLERS / "cuobjdump", "--dump-resource-usage", program)
    registers = dict(re.findall(r"Function (\S+):\s+REG:(\d+)", usage))
    _, *parts = re.split(r"Function : (\S+)", run(_DISASSEMBLERS / "cuobjdump", "--dump-sass", program))
    found = {}
    for symbol, text in zip(parts[::2], parts[1::2], strict=True):
        listed = {int(at, 16): line for at, line in re.findall(r"/\*([0-9a-f]{4,})\*/\s+([^;]+);", text)}
        # A kernel is padded with these.
        code = {at: line for at, line in listed.items() if line.strip() not in ("NOP", f"BRA {at:#x}")}
        found[symbol] = Code(len(code), _loads_in_inner_loops(code), int(registers[symbol]))
    return found


def _loads_in_inner_loops(code: dict[int, str]) -> int:
    targets = {at: int(found[1], 16) for at, line in code.items() if (found := re.search(r"BRA.* (0x\w+)", line))}
    loops = [range(start, end + 1) for end, start in targets.items() if start <= end]
    inner = [loop for loop in loops if not any(o != loop and o.start in loop and o[-1] in loop for o in loops)]
    return sum("LDG" in line and any(at in loop for loop in inner) for at, line in code.items())


def _fat_binary_size(program: Path) -> float:
    return sum(map(int, re.findall(r"(?m)^\.nv_fatbin +(\d+)", run(*tool("llvm-size"), "-A", program))))
