"""OpenMP on the host's own processor: the device code becomes a shared library, which the host embeds."""

import os
from collections.abc import Sequence

from rabbet.builder.options import LinkerFlag, Options, Product
from rabbet.builder.program import compile_and_link
from rabbet.cache.cached_pool import CachedPool
from rabbet.errors import RabbetError, UsageError
from rabbet.inputs.sources import Input, NamedModule
from rabbet.offload.platforms.base import DEVICE_ONLY, HOST_ONLY, Platform, Program, Recipe, as_input
from rabbet.toolchain import version
from rabbet.toolchain.tools import HOST_ARCHITECTURE, HOST_TRIPLE


class OpenMP(Platform):
    joins_devices = True

    def __init__(self, options: Options, work: CachedPool, scratch: str) -> None:
        super().__init__(options, work, scratch)
        toolchain = work.pool.toolchain
        directory = os.path.join(toolchain.prefix, "lib")
        libraries = [os.path.join(directory, f"lib{name}.so") for name in ("omp", "omptarget")]
        needed = [*libraries, toolchain.tool("llvm-offload-binary"), toolchain.tool("llvm-offload-wrapper")]
        if missing := next((path for path in needed if not os.path.exists(path)), None):
            raise RabbetError(
                f"OpenMP offloading needs '{missing}', which is missing; on Debian or Ubuntu, install "
                f"{version.DEBIAN_PACKAGES} {version.DEBIAN_OFFLOAD_PACKAGES}"
            )
        self._runtime = [f"-rpath={directory}", f"--library-path={directory}", *libraries]

    def check_sources(self, sources: Sequence[Input]) -> None:
        if other := next((source for source in sources if source.name.endswith((".cu", ".hip"))), None):
            raise UsageError(f"{other.name} is for a GPU; give an --offload-arch like sm_80 or gfx90a")
        if not sources:
            raise UsageError("there is no C or C++ source; merge IR first, with `rabbet offload merge`")

    def recipe_for(self, source: Input, number: int) -> Recipe:
        flags = ["-fopenmp", f"-fopenmp-targets={HOST_TRIPLE}"]
        return Recipe([*flags, HOST_ONLY], [[*flags, "-fPIC", DEVICE_ONLY]], source.language)

    def takes(self, triple: str, processor: str) -> bool:
        return triple.startswith(HOST_ARCHITECTURE)

    def finish(self, program: Program) -> bytes:
        # Like clang, we offer the device the program's libraries, but not its objects.
        given = [item for item in (*program.before, *program.after) if isinstance(item, LinkerFlag)]
        libraries = [flag for flag in given if flag.text.startswith(("-l", "-L", "-rpath="))]
        flags = map(LinkerFlag, [*self._runtime, "-Bsymbolic", "--no-undefined"])
        items: list[Input | LinkerFlag] = [*map(as_input, program.devices), *libraries, *flags]
        shared = self.options._replace(product=Product.SHARED_LIBRARY)
        image = self.write("device.so", compile_and_link(items, "the device", shared, self.compiler, self.work))
        packed = self.run("llvm-offload-binary", f"--image=file={image},triple={HOST_TRIPLE},kind=openmp")
        wrap = ("--kind=openmp", f"--triple={HOST_TRIPLE}", self.write("device.bin", packed))
        wrapper = NamedModule("the device's image", self.run("llvm-offload-wrapper", *wrap))
        return self.link(program, [wrapper, program.host], self._runtime)
