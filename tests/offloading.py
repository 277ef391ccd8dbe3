"""Emitting offloading IR with clang, and running CUDA's on the CPU, and on a GPU if there is one."""

import os
import re
from pathlib import Path

import pytest
from support import behaviour, llvm, text_of, write

import rabbet
from programs import run
from programs.gpu import clang_for_cuda, gpu_architecture
from rabbet.arch import HOST_TRIPLE
from rabbet.offload.platforms.embedded_binaries import placeholder
from rabbet.toolchain.discovery import find_toolchain

HERE = Path(__file__).parent / "offload"
ARCHITECTURE = gpu_architecture() or "sm_80"
FLAGS = {
    "cu": ["-nocudainc", "-nocudalib", f"--offload-arch={ARCHITECTURE}", "-Xclang", "-target-sdk-version=12.0"],
    "hip": ["-nogpuinc", "-nogpulib", "--offload-arch=gfx90a", "--no-gpu-bundle-output"],
    "c": ["-fopenmp", f"-fopenmp-targets={HOST_TRIPLE}"],
}
UNOPTIMIZED = ("-O2", "-Xclang", "-disable-llvm-passes")

OPENMP_HEADER = """
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#define LOOP _Pragma("omp target teams distribute parallel for map(out[0:n]) map(to: in[0:n])")
static inline int *filled(int seed) {
    int *values = (int *)malloc(256 * sizeof(int));
    for (int i = 0; i < 256; i++) values[i] = (i * 7 + seed) % 23;
    return values;
}
static inline void show(const int *v) { for (int i = 0; i < 40; i++) printf("%d%c", v[i], i < 39 ? ' ' : '\\n'); }
"""

needs_openmp = pytest.mark.skipif(
    not Path(find_toolchain().prefix, "lib/libomptarget.so").exists() and not os.environ.get("CI"),
    reason="liboffload is not installed",
)
needs_gpu = pytest.mark.skipif(not gpu_architecture(), reason="there is no NVIDIA GPU")


def emit(name, source, *flags, number=0, registered=True):
    """The host's and the device's bitcode."""
    kind = name.rpartition(".")[2]
    header = [] if kind == "c" else ["-include", HERE / "gpu.h"]
    command = ["-w", "-c", "-emit-llvm", "-fno-discard-value-names", *FLAGS[kind], *header, *(flags or UNOPTIMIZED)]
    command += [write(name, source), "-o", "-"]
    binary = ["-Xclang", "-fcuda-include-gpubinary", "-Xclang", write(f"{name}.fatbin", placeholder(number))]
    host = llvm("clang", *command, "--offload-host-only", *(binary if kind == "cu" and registered else []))
    return host, llvm("clang", *command, "--offload-device-only")


def stand_in():
    """What a program links with in the place of CUDA's runtime and driver."""
    if not Path("runtime.o").exists():
        llvm("clang", "-c", "-fPIC", "-fno-math-errno", HERE / "cpu_runtime.c", "-o", "runtime.o")
        llvm("clang", "-shared", "-fPIC", HERE / "cpu_driver.c", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1")
    return ["runtime.o", "libcuda.so.1", "-Wl,-rpath=.", "-Wl,--export-dynamic-symbol=cpu.*"]


def retarget(devices):
    """Make the stand-in's libraries of these device modules, as they stand."""
    for number, device in enumerate(devices):
        source = write(f"device-{number}.ll", _retargeted(device if isinstance(device, str) else text_of(device)))
        flags = ["-w", "-shared", "-fPIC", "-fuse-ld=lld", "-Wl,-Bsymbolic", "-lm"]
        llvm("clang", *flags, source, "-o", f"device-{number}.so")


def on_cpu(host, devices):
    """What a CUDA program does, with its device code retargeted."""
    retarget(devices)
    llvm("clang++", "-w", "-fuse-ld=lld", write("host.bc", host), *stand_in(), "-o", "program")
    return behaviour("program")


def launched():
    """The kernels that the last program on the stand-in has run."""
    return Path("launched").read_text().split()


def optimized(*sources, flags=(), **options):
    """A CUDA program's report and device IR, once it has been seen to do the same before and after."""
    hosts, devices = zip(*(emit(f"{n}.cu", text, *flags, number=n) for n, text in enumerate(sources)), strict=True)
    host = rabbet.link(hosts) if len(hosts) > 1 else hosts[0]
    merged = rabbet.offload.merge(host, devices).optimize(**{"whole_program": True, **options})
    before, after = on_cpu(host, devices), merged.split()
    assert (before[0], bool(before[1])) == (0, True)
    assert on_cpu(*after) == before
    if gpu_architecture():
        _compare_on_gpu([f"{number}.cu" for number in range(len(sources))], merged)
    return merged.report, "".join(map(text_of, after.devices))


def like_stock(toolchain, *sources, suffix="c", **options):
    """The report of an OpenMP program, once it has been seen to do what clang's build of it does."""
    paths = [write(f"{number}.{suffix}", OPENMP_HEADER + source) for number, source in enumerate(sources)]
    flags = ["-O3", "-fopenmp", f"-fopenmp-targets={HOST_TRIPLE}", f"-Wl,-rpath,{toolchain.prefix}/lib", "-lm"]
    llvm("clang" if suffix == "c" else "clang++", *paths, *flags, "-o", "stock")
    report = rabbet.offload.build(paths, "ours", offload_arch=HOST_TRIPLE, **options).report
    status, output = behaviour("stock")
    assert (status, bool(output)) == (0, True)
    assert behaviour("ours") == (status, output)
    return report


def kernels_in(text):
    """Each kernel's parameters, as they are spelled."""
    text = re.sub(r" initializes\(.*?\)\)", "", text)
    found = re.findall(r"(?m)^define [^@]*_kernel void @([\w$]+)\((.*)\)[^)]*#\d+", text)
    return {name: re.split(r", (?![^(]*\))", listed) if listed else [] for name, listed in found}


def _compare_on_gpu(sources, merged):
    llvm("clang", "-c", HERE / "gpu_helpers.c", "-o", "helpers.o")
    without_toolkit = ("-nocudainc", "-include", HERE / "gpu.h")
    run(*clang_for_cuda(ARCHITECTURE, Path.cwd(), *without_toolkit, *sources, "helpers.o"), "-o", "stock")
    rabbet.offload.build([merged, "helpers.o"], "ours", offload_arch=ARCHITECTURE)
    status, output = behaviour("stock")
    assert (status, bool(output)) == (0, True)
    assert behaviour("ours") == (status, output)


def _retargeted(text):
    thunks = [_thunk(name, parameters) for name, parameters in kernels_in(text).items()]
    text = re.sub(r'(?m)^target .*|ptx_kernel | dso_local|"(target-cpu|target-features)"="[^"]*"| immarg', "", text)
    # Its attributes would be lost on an ordinary function, and none is needed.
    text = re.sub(r"(?m)^(declare .*@llvm\.nvvm\..*\)) #\d+", r"\1", text).replace("@llvm.nvvm.", "@cpu.")
    text = text.replace("@__nvvm_reflect", "@cpu.reflect")
    return "\n".join([text, *thunks])


def _thunk(name, parameters):
    lines, passed = [f"define void @launch.{name}(ptr %list) {{"], []
    for number, parameter in enumerate(parameters):
        lines += [f"%s{number} = getelementptr ptr, ptr %list, i32 {number}", f"%p{number} = load ptr, ptr %s{number}"]
        if by_value := re.search(r"byval\(.*?\) align \d+", parameter):
            passed.append(f"ptr {by_value[0]} %p{number}")
        else:
            lines.append(f"%v{number} = load {parameter.split()[0]}, ptr %p{number}")
            passed.append(f"{parameter.split()[0]} {'zeroext' * ('zeroext' in parameter)} %v{number}")
    return "\n".join([*lines, f"call void @{name}({', '.join(passed)})", "ret void", "}"])
