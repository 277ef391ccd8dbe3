"""The server of a `rabbet.JIT`. It compiles and links; what each name means is the caller's to say."""

import itertools
import socket
from collections.abc import Mapping, Sequence
from functools import partial

from rabbet.errors import RabbetError
from rabbet.jit.arena import Arena
from rabbet.jit.compiler import LazyCompiler, LazyModule
from rabbet.jit.connection import LIFELINE, LISTENER
from rabbet.jit.flows import Flow, Flows
from rabbet.jit.linking import ChunkLinker, chunk_of
from rabbet.jit.model import RESIDENT, Adaptation, Intake, Outline
from rabbet.jit.server import FirstCall, Server, Settings, life_as_server
from rabbet.jit.wire import Chunk
from rabbet.jit.x86_64 import stub_number
from rabbet.llvm.context import load_library
from rabbet.workers import channel


def serve() -> None:
    settings, address, arena = channel.receive(LIFELINE)
    with life_as_server(settings, (LISTENER, LIFELINE)) as flows:
        server = Server(socket.socket(fileno=LISTENER), address, flows, Service(settings, flows, arena))
        while not server.serve([LIFELINE]):
            pass


class _Instance:
    """A module as one process has placed it."""

    def __init__(self, module: LazyModule) -> None:
        self.module = module
        self.addresses: dict[str, int] = {}
        self.places: dict[int, int] = {}
        self.data = b""


class Service:
    def __init__(self, settings: Settings, flows: Flows, arena: range) -> None:
        self._settings, self._work, self._arena = settings, flows.work, Arena(arena)
        self._compiler = LazyCompiler(flows, settings.level, settings.jobs)
        self._linker: ChunkLinker
        # One runtime serves all JITs of a process, so these must be unique among them. No module's is so high.
        self._numbers = itertools.count(arena.start)
        self._instances: dict[int, _Instance] = {}
        self._library_calls: Mapping[str, int] = {}

    def begin(self, library_calls: Mapping[str, int]) -> None:
        load_library(self._settings.toolchain.library)  # The workers are forks, and have it from here.
        self._work.pool.start_workers(2)
        self._linker, self._library_calls = ChunkLinker(self._settings), library_calls

    def take_in(self, name: str, content: bytes, intake: Intake) -> Flow[tuple[int, Outline]]:
        module = yield from self._compiler.take_in(name, content, intake, self._work.key("outline", intake, content))
        return module.number, module.outline

    def instantiate(self, module: int, stubs_size: int) -> tuple[int, int, int]:
        """Returns the instance, the owner of its stubs, which may outlive it, and their address."""
        if module not in self._compiler.modules:
            raise RabbetError("the unit has been removed by the process that this one was forked from")
        self._instances[instance := next(self._numbers)] = _Instance(self._compiler.modules[module])
        return (instance, *self.reserve(stubs_size))

    def reserve(self, size: int) -> tuple[int, int]:
        return (owner := next(self._numbers)), self._arena.allocate(owner, size)

    def compile_resident(self, instance: int, adaptation: Adaptation) -> Flow[bytes]:
        return (yield from self._compiler.compile(self._instances[instance].module, RESIDENT, adaptation))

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
        code = yield self._compiler.object_of(module, part)

        def resolve(name: str) -> int | None:
            return instance.addresses.get(name, self._library_calls.get(name))

        place = partial(self._place, request.instance, part)
        return self._linker.link_lazy_part(module, part, code, resolve, place, request.instance, request.process)

    def _place(self, instance: int, part: int, size: int) -> int:
        """The same for every thread and every forked process that asks."""
        places = self._instances[instance].places
        if part not in places:
            places[part] = self._arena.allocate(instance, size)
        return places[part]
