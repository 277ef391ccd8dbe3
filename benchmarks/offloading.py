"""`rabbet offload build` beside `clang -O3`: CUDA's machine code and time, and OpenMP's time on the host."""

import math
import os
import re
import shutil
import statistics
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.bench import RABBET, Bench, Row
from benchmarks.measure import Command, interleaved, seconds, spread
from benchmarks.sass import Code, machine_code
from programs import run, tool
from programs.gpu import clang_for_cuda, gpu_architecture, nvcc
from rabbet.arch import HOST_TRIPLE
from rabbet.toolchain.discovery import find_toolchain

SOURCES = Path(__file__).parent / "kernels"
KERNELS = ("gemm", "jacobi", "heat", "convolution", "reduction", "matrix_vector", "broadcast", "axpy", "row_sums")
CUDA_KERNELS = (*KERNELS, "tiled_gemm", "recurrences")
_PEER = "clang -O3"


class Measured(NamedTuple):
    """A line of `timing.cuh`."""

    microseconds: float
    norm: float
    digest: str


class Offloading(Bench):
    def gpu(self) -> Iterator[Row]:
        if not (architecture := gpu_architecture()):
            print("The `gpu` benchmark is left out: there is no NVIDIA GPU.", file=sys.stderr)
            return
        yield from self._on_gpu("shapes", "suite.cu", architecture)
        yield from self._on_gpu("PolyBench, fixed sizes", "polybench.cu", architecture, "-DFIXED")
        yield from self._on_gpu("PolyBench, sizes read", "polybench.cu", architecture)

    def _on_gpu(self, what: str, name: str, architecture: str, *flags: str) -> Iterator[Row]:
        source, by_nvcc = SOURCES / name, self.scratch / "by-nvcc"
        run(RABBET, "offload", "build", source, *flags, "-o", self.ours, "--offload-arch", architecture)
        run(*clang_for_cuda(architecture, self.scratch, source, *flags), "-o", self.theirs)
        run(*nvcc(architecture), source, *flags, "-o", by_nvcc)
        rounds = [[_measured_by(each) for each in (self.ours, self.theirs, by_nvcc)] for _ in range(self.rounds)]
        medians = []
        for kernel, ours in rounds[0][0].items():
            if not all(math.isclose(each[kernel].norm, ours.norm, rel_tol=1e-4) for row in rounds for each in row):
                raise SystemExit(f"the results of {kernel} differ")
            times = [[each[kernel].microseconds for each in column] for column in zip(*rounds, strict=True)]
            medians.append([statistics.median(each) for each in times])
            bits = "" if ours.digest == rounds[0][1][kernel].digest else " (last bits differ from clang's)"
            yield from _beside_both(f"{what}: `{kernel}`{bits}", medians[-1])
        means = [statistics.geometric_mean(column) for column in zip(*medians, strict=True)]
        yield from _beside_both(f"{what}: geometric mean", means)

    def cuda(self) -> Iterator[Row]:
        stock = clang_for_cuda("sm_80", self.scratch, SOURCES / "suite.cu")
        yield self._build("CUDA", SOURCES / "suite.cu", "sm_80", stock)
        ours, theirs = machine_code(self.ours), machine_code(self.theirs)
        for name, unit in zip(
            Code._fields[:3], ("SASS instructions", "loads in inner loops", "registers"), strict=True
        ):
            pairs = {
                kernel: (getattr(code, name), getattr(theirs[symbol], name))
                for kernel in CUDA_KERNELS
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
        for kernel in KERNELS:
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


def _measured_by(program: Path) -> dict[str, Measured]:
    lines = map(str.split, run(program).splitlines())
    return {name: Measured(1e3 * float(time), float(norm), digest) for name, time, norm, digest in lines}


def _beside_both(what: str, times: list[float]) -> list[Row]:
    ours, by_clang, by_nvcc = times
    return [Row(what, ours, _PEER, by_clang, "µs"), Row(what, ours, "nvcc -O3", by_nvcc, "µs")]


def _fat_binary_size(program: Path) -> float:
    return sum(map(int, re.findall(r"(?m)^\.nv_fatbin +(\d+)", run(*tool("llvm-size"), "-A", program))))
