"""OpenMP: the device code of all sources becomes one image for each target, which the host embeds.

For the host's own processor, that is a shared library. For a GPU, clang links it with LLVM's device runtime.
"""

import os
from collections.abc import Mapping, Sequence
from functools import partial

from rabbet.arch import HOST_TRIPLE
from rabbet.arch.triples import are_for_one_machine
from rabbet.builder.program import build_program
from rabbet.inputs.sources import Input
from rabbet.linker.line import LinkLine
from rabbet.linker.options import LinkOptions, Product
from rabbet.offload.platforms.interface import GPU_SUFFIXES, Device, Platform, Setting, SideFlags, run_for_file
from rabbet.system.errors import RabbetError, UsageError
from rabbet.tasks.flows import Flow
from rabbet.tasks.task import Task
from rabbet.toolchain.cuda import find_cuda
from rabbet.toolchain.rocm import find_rocm

_NVIDIA, _AMD = "nvptx64-nvidia-cuda", "amdgcn-amd-amdhsa"
_DEVICE_RUNTIMES = {_NVIDIA: "libomptarget-nvptx.bc", _AMD: "libomptarget-amdgpu.bc"}


class OpenMP(Platform):
    """Needs LLVM's libomp and libomptarget, and its tools that wrap a device image."""

    name = "openmp"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting._replace(is_relocatable=True))
        toolchain, self._cuda_path = self.session.toolchain, setting.toolkit
        self._directory = os.path.join(toolchain.prefix, "lib")
        self._libraries = [os.path.join(self._directory, f"lib{name}.so") for name in ("omp", "omptarget")]
        needed = [*self._libraries, toolchain.tool("llvm-offload-binary"), toolchain.tool("llvm-offload-wrapper")]
        if missing := next((path for path in needed if not os.path.exists(path)), None):
            raise RabbetError(
                f"OpenMP offloading needs '{missing}', which is missing; on Debian or Ubuntu, install "
                f"{toolchain.release.debian_packages} libomp-{toolchain.major}-dev liboffload-{toolchain.major}-dev"
            )
        if _NVIDIA in map(_triple_of, self.targets):
            self.toolkit = find_cuda(self._cuda_path).prefix

    def check_sources(self, sources: Sequence[Input]) -> None:
        if not sources:
            raise UsageError("there is no C or C++ source; merge IR first, with `rabbet offload merge`")

    def flags_for(self, source: Input) -> SideFlags:
        if source.name.endswith(GPU_SUFFIXES):
            raise UsageError(f"{source.name} is for a GPU; give only an --offload-arch like sm_80, or like gfx90a")
        devices = [[*self._flags([target]), "-fPIC", "--offload-device-only"] for target in self.targets]
        return SideFlags([*self._flags(self.targets), "--offload-host-only"], devices, source.language)

    def flags_for_all_sides(self, source: Input) -> list[str]:
        return self._flags(self.targets)

    def targets_like(self, triple: str, processor: str) -> list[str]:
        own = (each for each in self.targets if are_for_one_machine(triple, _triple_of(each)))
        return [each for each in own if processor in ("", each.partition(":")[0])]

    def compile_device(self, device: Device, linker_flags: Sequence[str]) -> Flow[dict[str, bytes]]:
        step = self._compile_for_host if device.place.target == HOST_TRIPLE else self._compile_for_gpu
        return {device.place.target: (yield from step(device, linker_flags))}

    def _compile_for_host(self, device: Device, linker_flags: Sequence[str]) -> Flow[bytes]:
        # Like clang, we offer the device the program's libraries, but not its objects.
        libraries = [flag for flag in linker_flags if flag.startswith(("-l", "-L", "-rpath="))]
        flags = [*libraries, *self.runtime_flags, "-Bsymbolic", "--no-undefined"]
        line = LinkLine.of_modules([device.module]) + LinkLine.of_flags(flags)
        shared = self.options._replace(link=LinkOptions(Product.SHARED_LIBRARY))
        self.keep(f"{device.stem}.so", image := (yield from build_program(line, "the device", shared, self.session)))
        return image

    def pack(self, images: Mapping[str, bytes]) -> list[bytes]:
        packed = []
        for target, image in images.items():
            fields = f"file={self.write('image', image)},triple={_triple_of(target)},kind=openmp"
            processor = "" if _triple_of(target) == HOST_TRIPLE else f",arch={target}"
            packed.append(self.run("llvm-offload-binary", f"--image={fields}{processor}"))
        return packed

    @property
    def runtime_flags(self) -> list[str]:
        return [f"-rpath={self._directory}", f"--library-path={self._directory}", *self._libraries]

    def _flags(self, targets: Sequence[str]) -> list[str]:
        triples = list(dict.fromkeys(map(_triple_of, targets)))
        flags = ["-fopenmp", f"-fopenmp-targets={','.join(triples)}"]
        for target in (target for target in targets if _triple_of(target) != HOST_TRIPLE):
            # With this, the device runtime joins only at the link.
            flags += [f"-Xopenmp-target={_triple_of(target)}", f"--offload-arch={target}", "-foffload-lto"]
        if _NVIDIA in triples:
            flags += [f"--cuda-path={self.toolkit}", "-Wno-unknown-cuda-version"]
        if _AMD in triples:
            flags += [f"--rocm-path={rocm}"] if (rocm := find_rocm()) else [f"-Xopenmp-target={_AMD}", "-nogpulib"]
        return flags

    def _compile_for_gpu(self, device: Device, linker_flags: Sequence[str]) -> Flow[bytes]:
        target, is_nvidia = device.place.target, _triple_of(device.place.target) == _NVIDIA
        flags = [f"--target={_triple_of(target)}", "-flto", f"-O{self.options.level.name}", "-w"]
        if is_nvidia:
            flags += [f"-march={target}", f"--cuda-path={find_cuda(self._cuda_path).prefix}"]
        else:
            flags += [f"-mcpu={target}", "-nogpulib", "-Wl,--no-undefined"]
        runtime = self._device_runtime(_triple_of(target), linker_flags)
        flags += [self.write("device.bc", device.module.bitcode), "-Xlinker", runtime]

        def linked(*more: str) -> Flow[bytes]:
            call = partial(run_for_file, "clang", [*flags, *more], self.write("image", b""))
            try:
                return (yield from self.session.run(Task(call, "compile", device.module.name, takes_toolchain=True)))
            except RabbetError as error:
                if "undefined symbol: __oc" in str(error):
                    raise RabbetError(
                        "the device code needs ROCm's device libraries; install them, or set ROCM_PATH"
                    ) from None
                raise

        self.keep(f"{device.stem}.{'cubin' if is_nvidia else 'hsaco'}", image := (yield from linked()))
        if self.temps is not None:
            self.keep(f"{device.stem}.{'ptx' if is_nvidia else 's'}", (yield from linked("-Wl,--lto-emit-asm")))
        return image

    def _device_runtime(self, triple: str, linker_flags: Sequence[str]) -> str:
        name, named = _DEVICE_RUNTIMES[triple], [flag[2:] for flag in linker_flags if flag.startswith("-L")]
        directories = [*named, *os.environ.get("LIBRARY_PATH", "").split(os.pathsep)]
        directories += [os.path.join(self._directory, triple), self._directory]
        if found := next(filter(os.path.exists, (os.path.join(each, name) for each in directories if each)), None):
            return os.path.abspath(found)
        raise RabbetError(
            f"OpenMP on this GPU needs LLVM {self.session.toolchain.major}'s device runtime, {name}, which is "
            f"neither in '{self._directory}' nor in a directory of -L or LIBRARY_PATH; see docs/offload.md"
        )


def _triple_of(target: str) -> str:
    return _NVIDIA if target.startswith("sm_") else _AMD if target.startswith("gfx") else HOST_TRIPLE
