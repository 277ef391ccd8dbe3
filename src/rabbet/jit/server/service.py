"""The server of a `rabbet.JIT`. It compiles and links, and leaves symbol resolution to the client."""

import itertools
import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial

from rabbet import arch
from rabbet.jit.protocol import requests
from rabbet.jit.protocol.summary import EAGER, Instance
from rabbet.jit.protocol.wire import LIFELINE, LISTENER, Chunk, FirstCall, Want
from rabbet.jit.server.arena import Arena
from rabbet.jit.server.chunk_linker import ChunkLinker, Resolve, chunk_of
from rabbet.jit.server.lazy_compiler import LazyCompiler
from rabbet.jit.server.lazy_module import LazyModule
from rabbet.jit.server.loop import ServerLoop, server_process
from rabbet.jit.server.upgrades import Upgrades
from rabbet.llvm.context import load_library
from rabbet.llvm.fast_calls import speed_up_calls
from rabbet.llvm.orc import Linked
from rabbet.runtimes import compile_library
from rabbet.system import elf
from rabbet.system.errors import RabbetError
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task
from rabbet.tasks.workers import channel


def serve() -> None:
    """The server's `main`."""
    address, startup = channel.receive(LIFELINE)
    with server_process(startup.settings.session, (LISTENER, LIFELINE)) as session:
        service = Service(startup, session)
        server = ServerLoop(address, socket.socket(fileno=LISTENER), session, service.first_call, service.answer)
        while not server.serve([LIFELINE]):
            pass


class _Placed:
    """One instance of a module: the addresses that its names are bound to, and those of its linked parts."""

    def __init__(self, module: LazyModule) -> None:
        self.module = module
        self.addresses: dict[str, int] = {}
        self.places: dict[tuple[int, int], int] = {}
        """By part, and the hash of its object."""
        self.relinked: set[int] = set()
        """Parts whose running frames may have other addresses than a continuation would get now."""
        self.data, self.data_symbols = b"", list[str]()


class Service:
    """Answers one JIT's requests and first calls."""

    def __init__(self, startup: requests.Startup, session: Session) -> None:
        self._startup, self._cache, self._arena = startup, session.cache, Arena(startup.arena)
        self._compiler = LazyCompiler(session, startup.settings)
        self._upgrades = Upgrades(self._compiler, self._link)
        # Instances and owners must be unique among a process's JITs, which share a runtime, and above modules' numbers.
        self._numbers = itertools.count(startup.arena.start)
        self._instances: dict[int, _Placed] = {}
        with suppress(RabbetError):  # Each worker then fails alike, and says so.
            load_library(session.toolchain.library)
        if startup.needs_runtime:
            task = Task(partial(compile_library, "library"), "compile", "the JIT's runtime", takes_toolchain=True)
            self._runtime = session.cached_call(task)
            session.pool.hand_out()
        speed_up_calls()

    def answer(self, request: object) -> Flow[requests.Reply]:
        match request:
            case requests.AddModule():
                self._release(request.released)
                key = self._cache.key("summary", request.options, request.content)
                module = yield from self._compiler.add_module(request.name, request.content, request.options, key)
                return request.reply((module.number, module.summary, self._instantiate(module.number)))
            case requests.Bind():
                for instance, more in request.addresses.items():
                    self._instances[instance].addresses.update(more)
                for instance, names in request.expected.items():
                    self._compiler.expect(self._instances[instance].module, names)
                return request.reply(None)
            case requests.Release():
                self._release(request.numbers)
                return request.reply(None)
            case requests.Instantiate():
                return request.reply(self._instantiate(request.module))
            case requests.Reserve():
                return request.reply(self._reserve(request.size))
            case requests.CompileEagerPart():
                module = self._instances[request.instance].module
                return request.reply((yield from self._compiler.compile(module, EAGER, request.adaptation)))
            case requests.PlaceData():
                placed = self._instances[request.instance]
                placed.data = yield from self._compiler.compile(placed.module, EAGER, request.adaptation)
                placed.data_symbols = request.wanted
                # This link only finds the addresses, so any address will do for an import.
                return request.reply(self._link_data(request.instance, lambda _: request.instance).symbols)
            case requests.LinkData():
                linked = self._link_data(request.instance, self._instances[request.instance].addresses.get)
                return request.reply(chunk_of(linked, request.instance).message() if linked.pages else b"")
            case requests.CompileModule():
                return request.reply((yield from self._compiler.compile_whole(self._compiler.modules[request.module])))
            case requests.Relink():
                placed = self._instances[request.instance]
                placed.addresses.update(request.addresses)
                if request.keeps_old_code:
                    placed.places = {key: start for key, start in placed.places.items() if key[0] not in request.parts}
                    placed.relinked.update(request.parts)
                return request.reply(None)
            case requests.ListImports():
                return request.reply((yield from self._imports_of(request.parts)))
            case requests.GetCounts():
                return request.reply((self._compiler.compiled, self._compiler.cached))
            case requests.GetRuntime():
                return request.reply((yield from self._runtime))
        raise NotImplementedError(request)

    def first_call(self, request: FirstCall) -> Flow[Chunk]:
        instance = self._instance_of(request)
        if request.want == Want.ANY_CODE and instance.module.part_behind(request.stub) in instance.relinked:
            request = request._replace(want=Want.OPTIMIZED)
        return (yield from self._upgrades.answer(instance.module, request))

    def _instance_of(self, request: FirstCall) -> _Placed:
        if (instance := self._instances.get(request.instance)) is None:
            raise RabbetError("a function was called whose unit has been removed")
        return instance

    def _link(self, request: FirstCall, code: bytes, _: Sequence[int]) -> Chunk:
        instance = self._instance_of(request)
        module, part = instance.module, instance.module.part_behind(request.stub)

        if request.want > Want.EXIT and part in instance.relinked:
            raise RabbetError("the frame stays in its quick code")

        def resolve(name: str) -> int | None:
            return instance.addresses.get(name, self._startup.library_calls.get(name))

        place = partial(self._place, request.instance, (part, hash(code)))
        return self._linker.link_lazy_part(module, [part], code, resolve, place, request)

    def _instantiate(self, number: int) -> Instance:
        if (module := self._compiler.modules.get(number)) is None:
            raise RabbetError("the unit has been removed by the process that this one was forked from")
        self._instances[instance := next(self._numbers)] = _Placed(module)
        return Instance(instance, *self._reserve(arch.host_stubs().offset_of(len(module.summary.stubs))))

    def _reserve(self, size: int) -> tuple[int, int]:
        return (owner := next(self._numbers)), self._arena.allocate(owner, size)

    def _release(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            if number in self._compiler.modules:
                self._compiler.drop(number)
            self._instances.pop(number, None)
            self._arena.release(number)

    def _imports_of(self, parts: Sequence[tuple[int, int]]) -> Flow[list[list[str]]]:
        imports = []
        for compiling in [self._compiler.object_of(self._compiler.modules[number], part) for number, part in parts]:
            try:
                imports.append(elf.undefined_names((yield from compiling)))
            except RabbetError:  # Its first call will report that.
                imports.append([])
        return imports

    def _link_data(self, instance: int, resolve: Resolve) -> Linked:
        placed, place = self._instances[instance], partial(self._place, instance, (EAGER, 0))
        return self._linker.link(placed.module.name, placed.data, placed.data_symbols, resolve, place)

    @cached_property
    def _linker(self) -> ChunkLinker:
        return ChunkLinker(self._startup.settings)

    def _place(self, instance: int, part: tuple[int, int], size: int) -> int:
        """A part keeps its address, whichever thread or forked process asks for it."""
        places = self._instances[instance].places
        if part not in places:
            places[part] = self._arena.allocate(instance, size)
        return places[part]
