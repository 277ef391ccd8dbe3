"""HIP, as far as the device's code object."""

import os
import re
from collections.abc import Sequence
from functools import partial

from rabbet.builder.options import BuildOptions
from rabbet.inputs.sources import Input
from rabbet.offload import tasks
from rabbet.offload.platforms.base import DEVICE_ONLY, HOST_ONLY, Platform, Program, Recipe, read
from rabbet.system.errors import RabbetError, UsageError
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task
from rabbet.toolchain.tools import HOST_TRIPLE

_HEADER = "include/hip/hip_runtime.h"
_INCLUDE = re.compile(rb"(?m)^#\s*include\s*<hip/")


class Hip(Platform):
    def __init__(self, processor: str, options: BuildOptions, session: Session, scratch: str) -> None:
        super().__init__(options, session, scratch)
        self._processor = processor
        prefixes = filter(None, (os.environ.get("ROCM_PATH"), "/opt/rocm", "/usr"))
        self._rocm = next((each for each in prefixes if os.path.exists(os.path.join(each, _HEADER))), None)

    def check_sources(self, sources: Sequence[Input]) -> None:
        if all(source.name.endswith(".c") for source in sources):
            raise UsageError(f"there is no HIP source; for OpenMP, give --offload-arch {HOST_TRIPLE}")
        for source in sources if not self._rocm else ():
            if _INCLUDE.search(read(source.name)) and not self._has_own_header():
                raise RabbetError(f"{source.name} needs HIP's headers; install ROCm, or set ROCM_PATH to where it is")

    def _has_own_header(self) -> bool:
        return any(os.path.isdir(os.path.join(directory, "hip")) for directory in self.options.sources.include_dirs)

    def recipe_for(self, source: Input, number: int) -> Recipe:
        if source.name.endswith(".c"):
            return Recipe([], [], source.language)
        rocm = [f"--rocm-path={self._rocm}"] if self._rocm else ["-nogpuinc", "-nogpulib"]
        flags = [*rocm, f"--offload-arch={self._processor}", f"-cuid={number}"]
        return Recipe([*flags, HOST_ONLY], [[*flags, DEVICE_ONLY, "--no-gpu-bundle-output"]], "hip")

    def takes(self, triple: str, processor: str) -> bool:
        return triple.startswith("amdgcn") and processor in ("", self._processor.partition(":")[0])

    def finish(self, program: Program) -> bytes:
        self.session.wait(Task(partial(tasks.check_for_one_binary, program.host.bitcode), "check", program.host.name))
        session, level, processor = self.session, self.options.level, self._processor.partition(":")[0]
        compiling = []
        for name, bitcode in program.devices:
            task = Task(
                partial(tasks.compile_for_gpu, bitcode, level, processor), "compile", name, takes_toolchain=True
            )
            compiling.append(session.cached(session.cache.key("gpu", level, processor, bitcode), task))
        objects = [self.write(f"{at}.o", code) for at, code in enumerate(session.wait(session.gather(compiling)))]
        return self.run("ld.lld", "-shared", "--no-undefined", *objects)
