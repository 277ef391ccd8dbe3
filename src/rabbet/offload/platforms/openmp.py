"""OpenMP on the host's own processor: the device code becomes a shared library, which the host embeds."""

import os
from collections.abc import Sequence

from rabbet.arch import HOST_TRIPLE
from rabbet.arch.triples import are_for_one_machine
from rabbet.builder.options import BuildOptions
from rabbet.builder.program import build_program
from rabbet.inputs.sources import Input, NamedModule
from rabbet.linker.line import LinkLine
from rabbet.linker.options import LinkOptions, Product
from rabbet.offload.platforms.interface import DEVICE_ONLY, GPU_SUFFIXES, HOST_ONLY, OffloadProgram, Platform, SideFlags
from rabbet.system.errors import RabbetError, UsageError
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session


class OpenMP(Platform):
    """Needs LLVM's libomp and libomptarget, and its tools that wrap a device image."""

    joins_devices = True

    def __init__(self, options: BuildOptions, session: Session, scratch: str) -> None:
        super().__init__(options, session, scratch)
        toolchain = session.toolchain
        directory = os.path.join(toolchain.prefix, "lib")
        libraries = [os.path.join(directory, f"lib{name}.so") for name in ("omp", "omptarget")]
        needed = [*libraries, toolchain.tool("llvm-offload-binary"), toolchain.tool("llvm-offload-wrapper")]
        if missing := next((path for path in needed if not os.path.exists(path)), None):
            raise RabbetError(
                f"OpenMP offloading needs '{missing}', which is missing; on Debian or Ubuntu, install "
                f"{toolchain.release.debian_packages} libomp-{toolchain.major}-dev liboffload-{toolchain.major}-dev"
            )
        self._runtime = [f"-rpath={directory}", f"--library-path={directory}", *libraries]

    def check_sources(self, sources: Sequence[Input]) -> None:
        if other := next((source for source in sources if source.name.endswith(GPU_SUFFIXES)), None):
            raise UsageError(f"{other.name} is for a GPU; give an --offload-arch like sm_80 or gfx90a")
        if not sources:
            raise UsageError("there is no C or C++ source; merge IR first, with `rabbet offload merge`")

    def flags_for(self, source: Input, number: int) -> SideFlags:
        flags = ["-fopenmp", f"-fopenmp-targets={HOST_TRIPLE}"]
        return SideFlags([*flags, HOST_ONLY], [[*flags, "-fPIC", DEVICE_ONLY]], source.language)

    def takes(self, triple: str, processor: str) -> bool:
        return are_for_one_machine(triple, HOST_TRIPLE)

    def finish(self, program: OffloadProgram) -> Flow[bytes]:
        # Like clang, we offer the device the program's libraries, but not its objects.
        rest = program.before + program.after
        libraries = [flag for flag in rest.flags if flag.startswith(("-l", "-L", "-rpath="))]
        flags = [*libraries, *self._runtime, "-Bsymbolic", "--no-undefined"]
        line = LinkLine.of_modules(program.devices) + LinkLine.of_flags(flags)
        shared = self.options._replace(link=LinkOptions(Product.SHARED_LIBRARY))
        image = self.write("device.so", (yield from build_program(line, "the device", shared, self.session)))
        packed = self.run("llvm-offload-binary", f"--image=file={image},triple={HOST_TRIPLE},kind=openmp")
        wrap = ("--kind=openmp", f"--triple={HOST_TRIPLE}", self.write("device.bin", packed))
        wrapper = NamedModule("the device's image", self.run("llvm-offload-wrapper", *wrap))
        return (yield from self.link(program, [wrapper, program.host], self._runtime))
