"""The server of a `rabbet.JIT`. It compiles and links; what each name means is the caller's to say."""

import itertools
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial

from rabbet.jit.client.connection import LIFELINE, LISTENER
from rabbet.jit.protocol.summary import RESIDENT, Adaptation, Added, Instance, Intake
from rabbet.jit.protocol.wire import Chunk
from rabbet.jit.server.arena import Arena
from rabbet.jit.server.chunk_linker import ChunkLinker, chunk_of
from rabbet.jit.server.lazy_compiler import LazyCompiler, LazyModule
from rabbet.jit.server.loop import FirstCall, Server, Settings, life_as_server
from rabbet.jit.x86_64 import stub_number, stub_offset
from rabbet.llvm.context import load_library
from rabbet.runtimes import compile_library
from rabbet.system import elf
from rabbet.system.errors import RabbetError
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task
from rabbet.tasks.workers import channel


def serve() -> None:
    settings, address, arguments = channel.receive(LIFELINE)
    with life_as_server(settings, (LISTENER, LIFELINE)) as session:
        server = Server(socket.socket(fileno=LISTENER), address, session, Service(settings, session, *arguments))
        while not server.serve([LIFELINE]):
            pass


class _Placed:
    """A module as one process has placed it."""

    def __init__(self, module: LazyModule) -> None:
        self.module = module
        self.addresses: dict[str, int] = {}
        self.places: dict[int, int] = {}
        self.data = b""


class Service:
    def __init__(
        self, settings: Settings, session: Session, arena: range, library_calls: Mapping[str, int], needs_runtime: bool
    ) -> None:
        self._settings, self._cache, self._arena, self._library_calls = (
            settings,
            session.cache,
            Arena(arena),
            library_calls,
        )
        self._compiler = LazyCompiler(session, settings.level, settings.jobs)
        # One runtime serves all JITs of a process, so these must be unique among them. No module's is so high.
        self._numbers = itertools.count(arena.start)
        self._instances: dict[int, _Placed] = {}
        with suppress(RabbetError):  # Each worker then fails alike, and says so.
            load_library(settings.toolchain.library)
        if needs_runtime:
            task = Task(partial(compile_library, "library"), "compile", "the JIT's runtime", takes_toolchain=True)
            self._runtime = session.cached(self._cache.key("runtime", "library"), task)

    def runtime(self) -> Flow[bytes]:
        return (yield from self._runtime)

    def take_in(self, name: str, content: bytes, intake: Intake, released: Sequence[int]) -> Flow[Added]:
        """Also does what is usually wanted just before and just after, which spares two exchanges."""
        self.release(released)
        module = yield from self._compiler.take_in(name, content, intake, self._cache.key("outline", intake, content))
        return Added(module.number, module.outline, self.instantiate(module.number))

    def instantiate(self, number: int) -> Instance:
        if (module := self._compiler.modules.get(number)) is None:
            raise RabbetError("the unit has been removed by the process that this one was forked from")
        self._instances[instance := next(self._numbers)] = _Placed(module)
        return Instance(instance, *self.reserve(stub_offset(len(module.outline.stubs))))

    def reserve(self, size: int) -> tuple[int, int]:
        return (owner := next(self._numbers)), self._arena.allocate(owner, size)

    def compile_resident(self, instance: int, adaptation: Adaptation) -> Flow[bytes]:
        return (yield from self._compiler.compile(self._instances[instance].module, RESIDENT, adaptation))

    def imports_of(self, parts: Sequence[tuple[int, int]]) -> Flow[list[list[str]]]:
        """For each part of a module, the undefined symbols of its object."""
        modules = self._compiler.modules
        imports = []
        for compiling in [self._compiler.object_of(modules[number], part) for number, part in parts]:
            try:
                imports.append(elf.undefined_names((yield from compiling)))
            except RabbetError:  # That is for its first call to report.
                imports.append([])
        return imports

    def place_data(self, instance: int, adaptation: Adaptation, wanted: list[str]) -> Flow[dict[str, int]]:
        """Data may point at data that points back, so it is linked once to learn its addresses, and then for good."""
        placed = self._instances[instance]
        placed.data = yield from self.compile_resident(instance, adaptation)
        place = partial(self._place, instance, RESIDENT)
        return self._linker.link(placed.module.name, placed.data, wanted, lambda _: instance, place).symbols

    def link_data(self, instance: int, wanted: list[str]) -> bytes:
        placed, place = self._instances[instance], partial(self._place, instance, RESIDENT)
        linked = self._linker.link(placed.module.name, placed.data, wanted, placed.addresses.get, place)
        return chunk_of(linked, instance).message() if linked.pages else b""

    def bind(self, addresses: Mapping[int, Mapping[str, int]], expected: Mapping[int, Sequence[str]]) -> None:
        """For each instance, what more of its names mean, and which of its functions are about to be called."""
        for instance, more in addresses.items():
            self._instances[instance].addresses.update(more)
        for instance, names in expected.items():
            self._compiler.expect(self._instances[instance].module, names)

    def release(self, numbers: Sequence[int]) -> None:
        """Forget these modules, instances and owners."""
        for number in numbers:
            if number in self._compiler.modules:
                self._compiler.drop(number)
            self._instances.pop(number, None)
            self._arena.release(number)

    def counts(self) -> tuple[int, int]:
        return self._compiler.compiled, self._compiler.cached

    def first_call(self, request: FirstCall) -> Flow[Chunk]:
        if (instance := self._instances.get(request.instance)) is None:
            raise RabbetError("a function was called whose unit has been removed")
        module = instance.module
        part = module.outline.definitions[module.outline.stubs[stub_number(request.stub)]].part
        code = yield from self._compiler.object_of(module, part)

        def resolve(name: str) -> int | None:
            return instance.addresses.get(name, self._library_calls.get(name))

        place = partial(self._place, request.instance, part)
        return self._linker.link_lazy_part(module, part, code, resolve, place, request.instance, request.process)

    @cached_property
    def _linker(self) -> ChunkLinker:
        return ChunkLinker(self._settings)

    def _place(self, instance: int, part: int, size: int) -> int:
        """The same for every thread and every forked process that asks."""
        places = self._instances[instance].places
        if part not in places:
            places[part] = self._arena.allocate(instance, size)
        return places[part]
