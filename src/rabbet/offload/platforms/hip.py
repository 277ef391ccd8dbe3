"""HIP: device code becomes bundles of code objects, which the host embeds, or else one code object by itself."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from rabbet.arch import HOST_TRIPLE
from rabbet.inputs.sources import Input, NamedModule
from rabbet.linker.line import LinkLine
from rabbet.llvm.context import Context
from rabbet.offload.abi.kernels import general_name_of
from rabbet.offload.abi.registration import kernels_of
from rabbet.offload.abi.runtime_calls import readable
from rabbet.offload.analysis.external_uses import ExternalUses
from rabbet.offload.platforms.gpu_codegen import compile_for_gpu
from rabbet.offload.platforms.interface import Device, Platform, Setting, SideFlags
from rabbet.system.errors import ModuleError, RabbetError, UsageError
from rabbet.system.files import read_file
from rabbet.tasks.flows import Flow
from rabbet.tasks.task import Task
from rabbet.toolchain.rocm import find_rocm, hip_runtime_in

INCLUDES_HIP = re.compile(rb"(?m)^#\s*include\s*<hip/")


class Hip(Platform):
    """A target is a processor with any features, such as `gfx90a:xnack+`."""

    name = "hip"

    def __init__(self, setting: Setting, *, leaves_out_host: bool = False) -> None:
        super().__init__(setting)
        self.leaves_out_host, self._rocm = leaves_out_host, find_rocm()
        self._has_entries = self.is_relocatable and not leaves_out_host
        # One code object has the device code of all sources.
        self.is_relocatable |= leaves_out_host

    def check_sources(self, sources: Sequence[Input]) -> None:
        if all(source.name.endswith(".c") for source in sources):
            raise UsageError(f"there is no HIP source; for OpenMP, give -fopenmp, or --offload-arch {HOST_TRIPLE}")

    def flags_for(self, source: Input) -> SideFlags:
        if not self._is_hip(source):
            return SideFlags([], [], source.language)
        # With this driver, the host lists its kernels, and leaves it to the link to register them.
        driver = ["--offload-new-driver"] * self._has_entries
        host = [*self.flags_for_all_sides(source), *driver, "--offload-host-only"]
        only_device = [*driver, "--offload-device-only", "--no-gpu-bundle-output"]
        devices = [[*self._flags(source, [target]), *only_device] for target in self.targets]
        return SideFlags(host if self.is_relocatable else [*host, *self.placeholder_flags()], devices, "hip")

    def flags_for_all_sides(self, source: Input) -> list[str]:
        return self._flags(source, self.targets) if self._is_hip(source) else []

    def targets_like(self, triple: str, processor: str) -> list[str]:
        return [each for each in self.targets if triple.startswith("amdgcn") and processor in ("", _processor_of(each))]

    def check_host(self, host: NamedModule) -> Flow[None]:
        if self.leaves_out_host:
            yield from self.session.run(Task(partial(_check_static_kernels, host.bitcode), "check", host.name))

    def external_uses(self, rest: LinkLine, *, whole_program: bool) -> ExternalUses:
        if self.leaves_out_host:
            return ExternalUses(whole_program, keeps_every_kernel=not whole_program)
        return super().external_uses(rest, whole_program=whole_program)

    def compile_device(self, device: Device, linker_flags: Sequence[str]) -> Flow[dict[str, bytes]]:
        def compiled(*, as_text: bool) -> Flow[bytes]:
            name, bitcode = device.module
            call = partial(
                compile_for_gpu, bitcode, self.options.level, _processor_of(device.place.target), as_text=as_text
            )
            return (yield from self.session.cached_call(Task(call, "compile", name, takes_toolchain=True)))

        code = self.write("device.o", (yield from compiled(as_text=False)))
        try:
            linked = self.run("ld.lld", "-shared", "--no-undefined", code)
        except RabbetError as error:
            cure = "" if self.is_relocatable else "\nif another source defines it, compile both with -fgpu-rdc"
            raise RabbetError(str(error).replace(code, device.module.name) + cure) from None
        if self.temps is not None:
            self.keep(f"{device.stem}.s", (yield from compiled(as_text=True)))
            self.keep(f"{device.stem}.hsaco", linked)
        return {device.place.target: linked}

    def pack(self, images: Mapping[str, bytes]) -> list[bytes]:
        targets = ",".join(["host-x86_64-unknown-linux-gnu", *(f"hipv4-amdgcn-amd-amdhsa--{each}" for each in images)])
        inputs = [f"-input={path}" for path in (os.devnull, *(self.write("image", each) for each in images.values()))]
        return [self.run("clang-offload-bundler", "-type=o", "-bundle-align=4096", f"-targets={targets}", *inputs)]

    @property
    def runtime_flags(self) -> list[str]:
        """None without ROCm: the line may have a runtime of its own."""
        runtime = hip_runtime_in(self._rocm)
        return [f"-rpath={os.path.dirname(runtime)}", runtime] if runtime else []

    def _is_hip(self, source: Input) -> bool:
        return self._takes_any_source or not source.name.endswith(".c")

    def _flags(self, source: Input, targets: Sequence[str]) -> list[str]:
        flags = [*self._rocm_flags(source), self.identity_flag(source), *["-fgpu-rdc"] * self._has_entries]
        return [*flags, *(f"--offload-arch={target}" for target in targets)]

    def _rocm_flags(self, source: Input) -> list[str]:
        if self._takes_any_source:  # The command is clang's, and so is the search for ROCm.
            return []
        if self._rocm:
            return [f"--rocm-path={self._rocm}"]
        own = (os.path.join(directory, "hip") for directory in self.options.sources.include_dirs)
        if not any(map(os.path.isdir, own)) and INCLUDES_HIP.search(read_file(source.name)):
            raise RabbetError(f"{source.name} needs HIP's headers; install ROCm, or set ROCM_PATH to where it is")
        return ["-nogpuinc", "-nogpulib"]


def _processor_of(target: str) -> str:
    return target.partition(":")[0]


def _check_static_kernels(host: bytes) -> None:
    """The host would find only one of two static kernels that have the same name."""
    with Context() as context:
        names = Counter(kernel.name for kernel in kernels_of(context.read_bitcode(host)))
    if name := next((name for name, count in names.items() if count > 1), None):
        raise ModuleError(
            f"several sources have a static kernel {readable(general_name_of(name))}, which one code object "
            "cannot hold; rename one, or build a program, with -lamdhip64"
        )
