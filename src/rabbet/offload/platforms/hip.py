"""HIP, as far as the device's code object."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial

from rabbet.arch import HOST_TRIPLE
from rabbet.builder.options import BuildOptions
from rabbet.inputs.sources import Input
from rabbet.llvm.context import Context
from rabbet.offload.abi.kernels import general_name_of
from rabbet.offload.abi.registration import kernels_of
from rabbet.offload.abi.runtime_calls import readable
from rabbet.offload.analysis.external_uses import ExternalUses
from rabbet.offload.platforms.gpu_codegen import compile_for_gpu
from rabbet.offload.platforms.interface import DEVICE_ONLY, HOST_ONLY, OffloadProgram, Platform, SideFlags, read
from rabbet.system.errors import ModuleError, RabbetError, UsageError
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task

_HEADER = "include/hip/hip_runtime.h"
_INCLUDE = re.compile(rb"(?m)^#\s*include\s*<hip/")


class Hip(Platform):
    """Its target ID is a processor with any features, such as `gfx90a:xnack+`. The host is not compiled."""

    def __init__(self, target_id: str, options: BuildOptions, session: Session, scratch: str) -> None:
        super().__init__(options, session, scratch)
        self._target_id, self._processor = target_id, target_id.partition(":")[0]
        prefixes = filter(None, (os.environ.get("ROCM_PATH"), "/opt/rocm", "/usr"))
        self._rocm = next((each for each in prefixes if os.path.exists(os.path.join(each, _HEADER))), None)

    def check_sources(self, sources: Sequence[Input]) -> None:
        if all(source.name.endswith(".c") for source in sources):
            raise UsageError(f"there is no HIP source; for OpenMP, give --offload-arch {HOST_TRIPLE}")
        own = (os.path.join(directory, "hip") for directory in self.options.sources.include_dirs)
        has_headers = self._rocm or any(map(os.path.isdir, own))
        for source in sources:
            if not has_headers and _INCLUDE.search(read(source.name)):
                raise RabbetError(f"{source.name} needs HIP's headers; install ROCm, or set ROCM_PATH to where it is")

    def flags_for(self, source: Input, number: int) -> SideFlags:
        if source.name.endswith(".c"):
            return SideFlags([], [], source.language)
        rocm = [f"--rocm-path={self._rocm}"] if self._rocm else ["-nogpuinc", "-nogpulib"]
        flags = [*rocm, f"--offload-arch={self._target_id}", f"-cuid={number}"]
        return SideFlags([*flags, HOST_ONLY], [[*flags, DEVICE_ONLY, "--no-gpu-bundle-output"]], "hip")

    def takes(self, triple: str, processor: str) -> bool:
        return triple.startswith("amdgcn") and processor in ("", self._processor)

    def external_uses(self, program: OffloadProgram, *, whole_program: bool) -> ExternalUses:
        return ExternalUses(whole_program, keeps_every_kernel=not whole_program)

    def finish(self, program: OffloadProgram) -> Flow[bytes]:
        session, level, processor = self.session, self.options.level, self._processor
        yield from session.run(Task(partial(_check_static_kernels, program.host.bitcode), "check", program.host.name))
        compiling = []
        for name, bitcode in program.devices:
            task = Task(partial(compile_for_gpu, bitcode, level, processor), "compile", name, takes_toolchain=True)
            compiling.append(session.cached_call(task))
        objects = [self.write(f"{at}.o", code) for at, code in enumerate((yield from session.gather(compiling)))]
        return self.run("ld.lld", "-shared", "--no-undefined", *objects)


def _check_static_kernels(host: bytes) -> None:
    """A linker would keep one of two static kernels that have the same name, without a word."""
    with Context() as context:
        names = Counter(kernel.name for kernel in kernels_of(context.read_bitcode(host)))
    if name := next((name for name, count in names.items() if count > 1), None):
        raise ModuleError(
            f"several sources have a static kernel {readable(general_name_of(name))}, which one code object "
            "cannot hold; rename one, or build the sources apart"
        )
