"""The NVIDIA GPU of this machine, if it has one, and the stock compilers' commands for CUDA."""

import os
import shutil
import subprocess
import sysconfig
from functools import cache
from pathlib import Path

from programs import run, tool
from rabbet.toolchain.cuda import find_cuda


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
