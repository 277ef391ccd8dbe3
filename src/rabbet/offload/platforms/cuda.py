"""CUDA: device code becomes fat binaries, which the host embeds."""

import os
from collections.abc import Mapping, Sequence
from functools import partial

from rabbet.arch import HOST_TRIPLE
from rabbet.inputs.sources import Input
from rabbet.offload.platforms.interface import LINKED, Device, Platform, Setting, SideFlags
from rabbet.offload.platforms.ptxas import Ptxas
from rabbet.system.errors import RabbetError, UsageError, warn
from rabbet.system.files import read_file
from rabbet.tasks.flows import Flow
from rabbet.tasks.task import Task
from rabbet.toolchain.cuda import find_cuda


class Cuda(Platform):
    """Needs NVIDIA's toolkit, for `ptxas`, `fatbinary` and the runtime."""

    name = "cuda"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._toolkit = find_cuda(setting.toolkit)
        self.toolkit = self._toolkit.prefix

    def check_sources(self, sources: Sequence[Input]) -> None:
        if not any(source.name.endswith((".cu", ".hip")) for source in sources):
            raise UsageError(
                f"there is no CUDA source (.cu); for OpenMP, give -fopenmp, or --offload-arch {HOST_TRIPLE}"
            )

    def flags_for(self, source: Input) -> SideFlags:
        if source.name.endswith(".hip") and not self._takes_any_source:
            raise UsageError(f"{source.name} is a HIP source; give an --offload-arch like gfx90a")
        if not self._is_cuda(source):
            return SideFlags(self.flags_for_all_sides(source), [], source.language)
        host = [*self.flags_for_all_sides(source), "--offload-host-only"]
        devices = [[*self._flags(source, [target]), "--offload-device-only"] for target in self.targets]
        return SideFlags(host if self.is_relocatable else [*host, *self.placeholder_flags()], devices, "cuda")

    def flags_for_all_sides(self, source: Input) -> list[str]:
        return self._flags(source, self.targets) if self._is_cuda(source) else self._toolkit.flags_for_host

    def targets_like(self, triple: str, processor: str) -> list[str]:
        return [each for each in self.targets if triple.startswith("nvptx64") and processor in ("", each)]

    def compile_device(self, device: Device, linker_flags: Sequence[str]) -> Flow[dict[str, bytes]]:
        (name, bitcode), (binary, target, has_ptx, may_fuse) = device.module, device.place
        ptxas = Ptxas(self._toolkit, self.options.level, target, self.write("device", b""), binary == LINKED, may_fuse)
        call = partial(ptxas.compile, bitcode, device.unspecialized)
        ptx, cubin = yield from self.session.run(Task(call, "compile", name, len(bitcode), takes_toolchain=True))
        self.keep(f"{device.stem}.ptx", ptx)
        self.keep(f"{device.stem}.cubin", cubin)
        return {target: cubin, target.replace("sm_", "compute_"): ptx} if has_ptx else {target: cubin}

    def pack(self, images: Mapping[str, bytes]) -> list[bytes]:
        packed = self.write("packed.fatbin", b"")
        arguments = []
        for (level, _, number), code in ((target.partition("_"), code) for target, code in images.items()):
            kind, name = ("elf", "image.cubin") if level == "sm" else ("ptx", "image.ptx")
            arguments.append(f"--image3=kind={kind},sm={number},file={self.write(name, code)}")
        if messages := self._toolkit.run("fatbinary", ["-64", "--create", packed, *arguments]):
            warn(messages)
        return [read_file(packed)]

    @property
    def runtime_flags(self) -> list[str]:
        runtime = os.path.join(self._toolkit.libraries, "libcudart_static.a")
        if not os.path.exists(runtime):
            raise RabbetError(f"the CUDA toolkit has no '{runtime}'; install its runtime, cudart")
        return [f"--library-path={self._toolkit.libraries}", runtime, "-ldl", "-lrt", "-lpthread"]

    def _is_cuda(self, source: Input) -> bool:
        return self._takes_any_source or source.name.endswith(".cu")

    def _flags(self, source: Input, targets: Sequence[str]) -> list[str]:
        flags = [*self._toolkit.flags_for_clang, self.identity_flag(source), *["-fgpu-rdc"] * self.is_relocatable]
        return [*flags, *(f"--offload-arch={target}" for target in targets)]
