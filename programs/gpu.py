"""The NVIDIA GPU of this machine, if it has one, the stock compilers' commands for CUDA, and OpenMP's GPU runtimes."""

import os
import shutil
import subprocess
import sysconfig
from functools import cache
from pathlib import Path

from programs import once, run, tool, unpack
from rabbet.toolchain.cuda import find_cuda
from rabbet.toolchain.discovery import find_toolchain

_DEVICE_TARGETS = {
    "nvptx": ["--target=nvptx64-nvidia-cuda", "--cuda-feature=+ptx63"],
    "amdgpu": ["--target=amdgcn-amd-amdhsa", "-Xclang", "-mcode-object-version=none"],
}


@cache
def gpu_architecture() -> str | None:
    """Like `sm_90`."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--id=0", "--query-gpu=compute_cap", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True)
    return None if done.returncode else "sm_" + done.stdout.strip().replace(".", "")


def clang_for_cuda(architecture: str, scratch: Path, *arguments: str | Path) -> list[str | Path]:
    toolkit = find_cuda()
    # Clang's own header includes this one of cuRAND's, which pip's toolkit lacks.
    (scratch / "curand_mtgp32_kernel.h").touch()
    headers = ["-idirafter", str(scratch), "-isystem", f"{toolkit.prefix}/include/cccl"]
    target = [f"--cuda-path={toolkit.prefix}", f"--offload-arch={architecture}"]
    return [*tool("clang++"), "-O3", "-w", *target, *headers, *arguments, f"-L{toolkit.libraries}", "-lcudart_static"]


def cuobjdump(option: str, program: str | Path) -> str:
    """The one that `rabbet[dev]` installs, or else the toolkit's."""
    path = os.pathsep.join([f"{sysconfig.get_path('purelib')}/nvidia/cu13/bin", f"{find_cuda().prefix}/bin"])
    return run("env", f"PATH={path}", "cuobjdump", option, program)


def nvcc(architecture: str) -> list[str]:
    toolkit = find_cuda()
    return [toolkit.tool("nvcc"), "-O3", "-w", f"-arch={architecture}", f"-L{toolkit.libraries}"]


def openmp_device_runtimes() -> Path:
    """A directory with LLVM's OpenMP runtimes for GPUs, which Debian has only as source."""
    major = find_toolchain().major

    def build(out: Path) -> None:
        wanted = ["*/openmp/device/*", "*/offload/include/*", "*/libc/shared/*", "*/libc/src/__support/macros/*"]
        unpack(f"llvm-toolchain-{major}", out, only=[*wanted, "*/llvm/include/llvm/Frontend/OpenMP/*"])
        flags = ["-O3", "-std=c++17", "-c", "-flto", "-w", "-fvisibility=hidden", "-nogpulib", "-nostdlibinc"]
        flags += ["-fno-rtti", "-fno-exceptions", "-fconvergent-functions", "-DSHARED_SCRATCHPAD_SIZE=512"]
        flags += ["-fno-slp-vectorize", "-Iopenmp/device/include", "-Ilibc", "-Ioffload/include"]
        sources = sorted(out.glob("openmp/device/src/*.cpp"))
        for name, target in _DEVICE_TARGETS.items():
            run(*tool("clang++"), *flags, *target, *sources, cwd=out)
            run(*tool("llvm-link"), *sorted(out.glob("*.o")), "-o", out / f"libomptarget-{name}.bc")

    return once(f"openmp-device-runtimes-{major}", build)
