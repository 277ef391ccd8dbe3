"""Putting one module into this process: its stubs, and its eager part.

JITLink links an eager part that is plain data. Any other becomes a shared library, so that thread-locals, sections,
ifuncs and assembly are what the system's linker and loader make of them.
"""

import ctypes
from collections.abc import Mapping
from functools import cached_property, partial

from rabbet import arch
from rabbet.jit.client.connection import Connection
from rabbet.jit.client.ffi.runtime import Runtime
from rabbet.jit.client.libraries import Libraries, Library
from rabbet.jit.elf_writer import LOADED, ObjectSection, ObjectSymbol, Relocation, write_object
from rabbet.jit.files import ImageFile
from rabbet.jit.protocol import requests
from rabbet.jit.protocol.settings import JitSettings
from rabbet.jit.protocol.summary import EAGER, Adaptation, Instance, ModuleSummary
from rabbet.jit.protocol.wire import GATE, Chunk
from rabbet.llvm.module import OVERRIDDEN
from rabbet.llvm.values import Visibility
from rabbet.system import elf
from rabbet.system.errors import RabbetError

# For what the linker adds and aligns, and for the kernel, which aligns a large mapping to a huge page.
_SLACK = 4 << 20


class JitContext:
    """What all modules of a JIT share: its server, its libraries and the C runtime."""

    def __init__(self, settings: JitSettings, libraries: Libraries, arena: range) -> None:
        self.settings, self.libraries = settings, libraries
        needs_runtime = Runtime.loaded is None
        self.server = Connection(requests.Startup(settings, arena, libraries.library_calls(), needs_runtime))
        self.gates: list[int] = []
        """Their owners."""
        self._kept: dict[int, object] = {}

    def keep(self, value: object) -> None:
        """Keep a value alive as long as the JIT, since native code has been given its address."""
        if not isinstance(value, int | float | None):
            self._kept[id(value)] = value

    def gate_to(self, closure: int) -> int:
        """An address that leads to a callback's closure, unless the call from Python has been interrupted."""
        stubs = arch.host_stubs()
        owner, home = self.server.call(requests.Reserve(stubs.offset_of(1)))
        data = self.server.address._replace(password=closure.to_bytes(8, "little")).home_data(GATE)
        code = stubs.block(1, data, self.runtime.first_call)
        self.runtime.install(Chunk(owner, range(home, home + len(code)), code).message())
        self.gates.append(owner)
        return home + stubs.offset_of(0)

    @cached_property
    def runtime(self) -> Runtime:
        """The server compiles it beside the first module."""
        return Runtime.load(partial(self.server.call, requests.GetRuntime()))


class StubBlock:
    """A block of stubs. It outlives its module while any of them is the address of a symbol."""

    def __init__(self, context: JitContext, count: int, instance: int, owner: int, home: int) -> None:
        self.owner, self.home, self.count = owner, home, count
        self.fixed_count = 0
        code = arch.host_stubs().block(count, context.server.address.home_data(instance), context.runtime.first_call)
        context.runtime.install(Chunk(owner, range(home, home + len(code)), code).message())

    def address(self, number: int) -> int:
        return self.home + arch.host_stubs().offset_of(number)


class Placement:
    """One module's memory in this process."""

    def __init__(self, context: JitContext, name: str, summary: ModuleSummary, instance: Instance) -> None:
        self._context, self._name, self._summary = context, name, summary
        self.instance, self.owners = instance.number, [instance.number]
        self.stubs = StubBlock(context, len(summary.stubs), *instance)
        self.constructors: list[int] = []
        self.destructors: list[int] = []
        self.dso_handle = 0
        self._addresses: dict[str, int] = {}
        self._code = b""
        self._image = bytearray()
        self._file: ImageFile | None = None
        self._library: Library | None = None

    def address_of(self, name: str) -> int:
        """The address of the module's own definition, whether or not that prevails."""
        stub = self._summary.definitions[name].stub
        if stub is not None:
            return self.stubs.address(stub)
        # A replacement is renamed, since even its own module must use the address that the function had before.
        return self._addresses.get(name) or self._addresses.get(name + OVERRIDDEN, 0)

    def thread_local(self, name: str) -> int:
        assert self._library
        return self._library.find(name)

    def compile_for_loader(self, foreign: list[str]) -> list[str]:
        """Comes ahead of `lay_out` for an eager part that is more than data. Returns its undefined symbols."""
        adaptation = Adaptation(_unversioned(foreign), is_for_library=True)
        self._code = self._context.server.call(requests.CompileEagerPart(self.instance, adaptation))
        return elf.undefined_names(self._code)

    def lay_out(self, foreign: list[str], providers: list["Placement"]) -> None:
        """Find the addresses of the eager part.

        `foreign` is what it uses and is not to take from itself; `providers` have the thread-locals among that.
        """
        if self._summary.needs_loader:
            self._link_library(foreign, providers)
        elif wanted := self._own(foreign):
            adaptation = Adaptation([name for name in foreign if name in self._summary.definitions])
            self._addresses = self._context.server.call(requests.PlaceData(self.instance, adaptation, wanted))

    def load(self, addresses: Mapping[str, int]) -> None:
        if self._image:
            self._load_library(addresses)
        elif self._addresses and (message := self._context.server.call(requests.LinkData(self.instance))):
            self._context.runtime.install(message)

    def unload(self) -> None:
        """Unmap all but the stubs."""
        if self._library:
            self._library.close()
        if self._file:
            self._file.close()
        self._context.runtime.uninstall(self.instance)

    def _own(self, foreign: list[str]) -> list[str]:
        definitions, lost = self._summary.definitions.items(), set(foreign)
        return [name for name, found in definitions if found.part == EAGER and name not in lost]

    def _link_library(self, foreign: list[str], providers: list["Placement"]) -> None:
        # Most modules never come here, and these take a while to import.
        from rabbet.inputs.sources import Format, Input
        from rabbet.linker.driver import link_image
        from rabbet.linker.line import LinkLine, Object
        from rabbet.linker.options import LinkOptions, Product

        foreign, code, self._code = _unversioned(foreign), self._code, b""
        owner, base = self._context.server.call(requests.Reserve(elf.loaded_size(code) + 4 * len(code) + _SLACK))
        self.owners.append(owner)
        base += -base % arch.host().largest_page
        line = LinkLine([Object(self._name, code), Object(self._name, self._import_object(foreign))])
        flags = [f"--image-base={base:#x}", f"-soname=rabbet-{owner:x}.so", "-znow", "-zdefs", "--as-needed"]
        line += LinkLine.of_flags(flags)
        line += LinkLine(Input(provider._name, Format.NATIVE, bytes(provider._image)) for provider in providers)
        line += LinkLine(Input(path, Format.NATIVE, b"", path) for path in self._context.libraries.paths)
        try:
            image = link_image(line, LinkOptions(Product.SHARED_LIBRARY), self._context.settings.session.toolchain)
        except RabbetError as error:
            if self._summary.is_native:
                raise RabbetError(f"cannot load {self._name}; an object must be compiled with -fPIC\n{error}") from None
            raise
        self._addresses = {name: address for name, address, _ in elf.defined_symbols(image)}
        self._image = bytearray(image)

    def _import_object(self, foreign: list[str]) -> bytes:
        """An object that defines foreign symbols as absolute. Their values are patched in before the library loads."""
        known, own = self._summary.definitions | self._summary.imports, self._own(foreign)
        plain = (name for name in foreign if name not in known or not known[name].is_thread_local)
        symbols = [ObjectSymbol(name, elf.ABSOLUTE) for name in plain]
        symbols += [ObjectSymbol(name, visibility=Visibility.PROTECTED) for name in own]
        # A PC-relative reference makes lld give an ifunc a PLT entry, whose address is known before it is resolved.
        ifuncs = [name for name in own if self._summary.definitions[name].is_ifunc]
        references = [Relocation(4 * at, arch.host().relocations.relative, name) for at, name in enumerate(ifuncs)]
        return write_object([ObjectSection(".rodata", LOADED, bytes(4 * len(ifuncs)), references)], symbols)

    def _load_library(self, addresses: Mapping[str, int]) -> None:
        from rabbet.cutter.promoted_names import with_original_names

        elf.set_dynamic_values(self._image, addresses)
        # We run the constructors: the dynamic loader would hold its lock, and could not report a failure.
        elf.make_self_reliant(self._image)
        image = with_original_names(bytes(self._image))
        self._file = ImageFile(self._name, image, on_disk=self._context.settings.perf_map)
        try:
            self._library = Library(self._file.path)
        except OSError as error:
            raise RabbetError(f"cannot load {self._name}: {str(error).removeprefix(self._file.path + ': ')}") from None
        if self._library.dynamic_section != elf.addresses_of(image, ".dynamic").start:
            raise RabbetError(f"cannot load {self._name}: something else is mapped where the JIT puts its code")
        self.constructors = _pointers_in(elf.addresses_of(image, ".init_array"))
        self.destructors = _pointers_in(elf.addresses_of(image, ".fini_array"))[::-1]
        self.dso_handle = self._addresses.get("__dso_handle", 0)


def _unversioned(names: list[str]) -> list[str]:
    """Versioned names are left to the dynamic loader."""
    return [name for name in names if "@" not in name]


def _pointers_in(section: range) -> list[int]:
    return list((ctypes.c_uint64 * (len(section) // 8)).from_address(section.start)) if section else []
