"""CUDA: each source's device code becomes a fat binary, which the host embeds."""

import os
from collections.abc import Sequence
from functools import partial

from rabbet.arch import HOST_TRIPLE
from rabbet.builder.options import BuildOptions
from rabbet.inputs.sources import Input
from rabbet.offload.platforms.embedded_binaries import embed_binaries, pair_with_devices, placeholder
from rabbet.offload.platforms.interface import DEVICE_ONLY, HOST_ONLY, OffloadProgram, Platform, SideFlags, read
from rabbet.offload.platforms.ptxas import Image, Ptxas
from rabbet.system.errors import RabbetError, UsageError, warn
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task
from rabbet.toolchain.cuda import find_cuda


class Cuda(Platform):
    """Needs NVIDIA's toolkit, for `ptxas`, `fatbinary` and the runtime."""

    def __init__(
        self, processors: list[str], path: str | None, options: BuildOptions, session: Session, scratch: str
    ) -> None:
        super().__init__(options, session, scratch)
        self._processors, self._toolkit = processors, find_cuda(path)
        self._runtime = os.path.join(self._toolkit.libraries, "libcudart_static.a")
        if not os.path.exists(self._runtime):
            raise RabbetError(f"the CUDA toolkit has no '{self._runtime}'; install its runtime, cudart")

    def check_sources(self, sources: Sequence[Input]) -> None:
        if hip := next((source for source in sources if source.name.endswith(".hip")), None):
            raise UsageError(f"{hip.name} is a HIP source; give an --offload-arch like gfx90a")
        if not any(source.name.endswith(".cu") for source in sources):
            raise UsageError(f"there is no CUDA source (.cu); for OpenMP, give --offload-arch {HOST_TRIPLE}")

    def flags_for(self, source: Input, number: int) -> SideFlags:
        headers = os.path.join(self._toolkit.prefix, "include")
        flags = ["-isystem", headers, "-isystem", os.path.join(headers, "cccl")]
        if not source.name.endswith(".cu"):
            return SideFlags(flags, [], source.language)
        # Clang's own header includes this one of cuRAND's, which a toolkit need not have.
        self.write("curand_mtgp32_kernel.h", b"")
        flags = [*flags[2:], "-idirafter", self.scratch, f"--cuda-path={self._toolkit.prefix}"]
        flags += ["-Wno-unknown-cuda-version", f"-cuid={number}"]
        each = [f"--offload-arch={processor}" for processor in self._processors]
        binary = self.write(f"{number}.fatbin", placeholder(number))
        host = [*flags, *each, HOST_ONLY, "-Xclang", "-fcuda-include-gpubinary", "-Xclang", binary]
        return SideFlags(host, [[*flags, one, DEVICE_ONLY] for one in each], "cuda")

    def takes(self, triple: str, processor: str) -> bool:
        return triple.startswith("nvptx64") and processor in ("", *self._processors)

    def finish(self, program: OffloadProgram) -> Flow[bytes]:
        session, host, level = self.session, program.host, self.options.level
        assembling = []
        for number, (name, bitcode) in enumerate(program.devices):
            # A module with no functions does not name its processor. Each source has one module for each.
            fallback = self._processors[number % len(self._processors)]
            ptxas = Ptxas(self._toolkit, level, os.path.join(self.scratch, str(number)))
            call = partial(ptxas.compile, bitcode, program.unspecialized[number].bitcode, fallback)
            assembling.append(Task(call, "compile", name, len(bitcode), takes_toolchain=True))
        images = yield from session.gather(assembling)
        if sources := program.sources:
            members = {source: [at for at, each in enumerate(sources) if each == source] for source in sources}
        else:
            pair = partial(pair_with_devices, host.bitcode, [device.bitcode for device in program.devices])
            bitcode, paired = yield from session.run(Task(pair, "read", host.name))
            host, members = host._replace(bitcode=bitcode), dict(enumerate(paired))
        packed = {placeholder(key): self._pack([images[at] for at in each]) for key, each in members.items()}
        bitcode = yield from session.run(Task(partial(embed_binaries, host.bitcode, packed), "read", host.name))
        runtime = [f"--library-path={self._toolkit.libraries}", self._runtime, "-ldl", "-lrt", "-lpthread"]
        return (yield from self.link(program, [host._replace(bitcode=bitcode)], runtime))

    def _pack(self, images: Sequence[Image]) -> bytes:
        """One fat binary of them all."""
        packed = os.path.join(self.scratch, "packed.fatbin")
        arguments = [
            f"--image3=kind=elf,sm={processor.removeprefix('sm_')},file={self.write(f'{processor}.cubin', code)}"
            for processor, code in images
        ]
        if messages := self._toolkit.run("fatbinary", ["-64", "--create", packed, *arguments]):
            warn(messages)
        return read(packed)
