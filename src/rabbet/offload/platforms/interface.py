"""What a platform is given, and what it must do."""

import itertools
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import ClassVar, NamedTuple

from rabbet.arch import HOST_TRIPLE
from rabbet.builder.options import BuildOptions
from rabbet.inputs.frontend import flags_for
from rabbet.inputs.sources import Input, NamedModule
from rabbet.linker.line import LinkLine
from rabbet.linker.options import Product
from rabbet.offload.analysis.external_uses import ExternalUses, uses_by_link
from rabbet.offload.platforms.embedded_binaries import embed_binaries, placeholder
from rabbet.system.errors import RabbetError, UsageError
from rabbet.system.files import read_file, write_in
from rabbet.tasks.cache.keys import digest
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task
from rabbet.toolchain.tools import Toolchain, as_operand

GPU_SUFFIXES = (".cu", ".hip")
LINKED = -1
"""The number of the binary into which all relocatable device code is linked."""


class SideFlags(NamedTuple):
    """Clang's flags for each side of one source, beside those of any build."""

    host: list[str]
    devices: list[list[str]]
    language: str


class Place(NamedTuple):
    """Where a device module belongs: the number of its binary, and its target there."""

    binary: int
    target: str
    has_ptx: bool = False
    """CUDA's driver can then compile it for a later GPU."""
    may_fuse: bool = True


class OffloadProgram(NamedTuple):
    """A program as IR."""

    host: NamedModule
    devices: list[NamedModule]
    places: list[Place]
    """For each of the devices."""
    unspecialized: Sequence[NamedModule] = ()
    """The devices as they came, once `devices` are optimized across launches."""
    linker_flags: Sequence[str] = ()

    @property
    def stems(self) -> list[str]:
        """How the names of each device's files begin."""
        stems, seen = [], Counter[str]()
        for device, (binary, target, *_) in zip(self.devices, self.places, strict=True):
            source = os.path.basename(device.name).rstrip(")").rpartition("(")[2]
            stem = f"{source if binary != LINKED and '.' in source else 'device'}.{target}"
            seen[stem] += 1
            stems.append(stem if seen[stem] == 1 else f"{stem}-{seen[stem]}")
        return stems


class Device(NamedTuple):
    """One module that is to become machine code."""

    module: NamedModule
    unspecialized: bytes
    place: Place
    stem: str


class Setting(NamedTuple):
    """What every platform is made with."""

    targets: list[str]
    """As `--offload-arch` names them. Empty for a link that takes those of each object."""
    options: BuildOptions
    session: Session
    scratch: str
    is_relocatable: bool = False
    toolkit: str | None = None
    temps: dict[str, bytes] | None = None
    """Gets the files of `--save-temps`, by their names."""
    takes_any_source: bool = False
    """As with clang's `-x`, a source's suffix does not count."""
    with_ptx: Sequence[str] = ()
    output: str = ""


class Platform(ABC):
    """CUDA, HIP or OpenMP, for the length of one build."""

    name: ClassVar[str]
    leaves_out_host = False
    """The output is `device_binary`."""
    toolkit = ""

    def __init__(self, setting: Setting) -> None:
        self.targets, self.options, self.session = setting.targets, setting.options, setting.session
        self.scratch, self.is_relocatable = setting.scratch, setting.is_relocatable
        self.temps, self._takes_any_source = setting.temps, setting.takes_any_source
        self.with_ptx, self.output = list(setting.with_ptx), setting.output
        self._file_numbers = itertools.count()

    @abstractmethod
    def check_sources(self, sources: Sequence[Input]) -> None:
        """Raise an error if they are not those of a program for this platform."""

    @abstractmethod
    def flags_for(self, source: Input) -> SideFlags: ...

    @abstractmethod
    def flags_for_all_sides(self, source: Input) -> list[str]:
        """Those with which clang compiles the source by itself."""

    @abstractmethod
    def targets_like(self, triple: str, processor: str) -> list[str]:
        """Those of this build that a merged module's device may be for."""

    @abstractmethod
    def compile_device(self, device: Device, linker_flags: Sequence[str]) -> Flow[dict[str, bytes]]:
        """Optimize it, and make the images that the runtime loads, by their targets."""

    @abstractmethod
    def pack(self, images: Mapping[str, bytes]) -> list[bytes]:
        """What the host embeds of one binary, which has an image for each target."""

    @property
    @abstractmethod
    def runtime_flags(self) -> list[str]:
        """For lld."""

    @property
    def linker_flags(self) -> list[str]:
        """Those of the runtime, and LLVM's libomp if a source may use OpenMP on the host."""
        directory = os.path.join(self.session.toolchain.prefix, "lib")
        wanted = ["--push-state", "--as-needed", library := os.path.join(directory, "libomp.so"), "--pop-state"]
        has_openmp = "-fopenmp" in self.options.sources.other_flags and os.path.exists(library)
        return [*self.runtime_flags, *([f"-rpath={directory}", *wanted] if has_openmp else [])]

    def check_host(self, host: NamedModule) -> Flow[None]:
        """Raise an error if its sources cannot be joined."""
        yield from ()

    def check_product(self, *, whole_program: bool) -> None:
        if whole_program and self.options.product is Product.SHARED_LIBRARY:
            raise UsageError("a shared library is no whole program; leave out --whole-program, and make kernels static")

    def external_uses(self, rest: LinkLine, *, whole_program: bool) -> ExternalUses:
        """What the rest of the link, and the users of its output, may do with the kernels."""
        self.check_product(whole_program=whole_program)
        if self.options.product is not Product.SHARED_LIBRARY:
            return uses_by_link(rest, self.session.toolchain, is_sure=whole_program)
        return ExternalUses(whole_program=False)

    def embed_devices(self, program: OffloadProgram) -> Flow[list[NamedModule]]:
        """The host's modules, with the devices' machine code in them."""
        host, binaries = program.host, (yield from self.compile_binaries(program))
        wrappers = [self._wrap(self.pack(binaries.pop(LINKED)))] if LINKED in binaries else []
        if packed := {placeholder(number): self.pack(images)[0] for number, images in binaries.items()}:
            embedding = Task(partial(embed_binaries, host.bitcode, packed), "read", host.name)
            host = host._replace(bitcode=(yield from self.session.run(embedding)))
        return [*wrappers, host]

    def device_binary(self, program: OffloadProgram) -> Flow[bytes]:
        """A lone image stands by itself."""
        (images,) = (yield from self.compile_binaries(program)).values()
        return self.pack(images)[0] if len(images) > 1 else next(iter(images.values()))

    def compile_binaries(self, program: OffloadProgram) -> Flow[dict[int, dict[str, bytes]]]:
        devices = map(
            Device, program.devices, (m.bitcode for m in program.unspecialized), program.places, program.stems
        )
        images = yield from self.session.gather(self.compile_device(each, program.linker_flags) for each in devices)
        binaries: dict[int, dict[str, bytes]] = {}
        for place, own in zip(program.places, images, strict=True):
            binaries.setdefault(place.binary, {}).update(own)
        return binaries

    def compile_with_clang(self, source: Input) -> Flow[bytes]:
        flags = flags_for(
            self.flags_for(source).language, [*self.options.clang_flags, *self.flags_for_all_sides(source)]
        )
        # The messages would be those that we have had from the front end.
        arguments = ["-c", "-w", *flags, as_operand(source.name)]
        call = partial(run_for_file, "clang", arguments, os.path.join(self.scratch, "stock.o"))
        return (yield from self.session.run(Task(call, "compile", source.name, takes_toolchain=True)))

    def identity_flag(self, source: Input) -> str:
        """Tells static symbols apart, and must be the same for all sides."""
        return f"-cuid={digest(os.path.realpath(source.name), self.options.clang_flags, self.output).hex()[:16]}"

    def placeholder_flags(self) -> list[str]:
        """Clang emits the code that registers kernels only if it has a binary to embed."""
        return ["-Xclang", "-fcuda-include-gpubinary", "-Xclang", self.write("placeholder", placeholder(0))]

    def keep(self, name: str, content: bytes) -> None:
        if self.temps is not None:
            self.temps[name] = content

    def write(self, name: str, content: bytes) -> str:
        """Write a new scratch file whose name ends like this, and return its path."""
        return write_in(self.scratch, f"{next(self._file_numbers)}-{name}", content)

    def run(self, tool: str, *arguments: str) -> bytes:
        return run_for_file(tool, arguments, self.write("output", b""), self.session.toolchain)

    def _wrap(self, packed: Sequence[bytes]) -> NamedModule:
        """A module that embeds these, and registers the kernels and variables that the host lists."""
        paths = [self.write("binary", each) for each in packed]
        wrapper = self.run("llvm-offload-wrapper", f"--kind={self.name}", f"--triple={HOST_TRIPLE}", *paths)
        return NamedModule("the device's image", wrapper)


def run_for_file(tool: str, arguments: Sequence[str], output: str, toolchain: Toolchain) -> bytes:
    """Run one of LLVM's tools, and return what it has written."""
    if not os.path.exists(toolchain.tool(tool)):
        raise RabbetError(f"{toolchain.lack_of(tool, 'offloading')}; Debian has it in clang-tools-{toolchain.major}")
    run = toolchain.run(tool, [*arguments, *([f"-output={output}"] if "bundler" in tool else ["-o", output])])
    if run.status:
        raise RabbetError(run.messages or f"{tool} ended with status {run.status}")
    return read_file(output)
