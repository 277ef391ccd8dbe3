"""The compiling side of `rabbet run`'s server. It is needed if the cache has no executable, or for a first call."""

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial

from rabbet.jit.program import executable
from rabbet.jit.program.executable_cache import BASE, Executable, ExecutableCache
from rabbet.jit.program.fallbacks import obstacle_in_module
from rabbet.jit.protocol.settings import JitSettings
from rabbet.jit.protocol.summary import EAGER, ReadOptions
from rabbet.jit.protocol.wire import Chunk, FirstCall
from rabbet.jit.server.chunk_linker import ChunkLinker
from rabbet.jit.server.lazy_compiler import LazyCompiler
from rabbet.jit.server.lazy_module import LazyModule
from rabbet.jit.server.upgrades import Upgrades
from rabbet.jit.worker.part_codegen import warm_up
from rabbet.linker.driver import Driver
from rabbet.linker.line import LinkLine, Object
from rabbet.linker.options import LinkOptions
from rabbet.llvm.context import load_library
from rabbet.llvm.fast_calls import speed_up_calls
from rabbet.llvm.library_calls import all_library_calls, may_come_to_call
from rabbet.system.errors import ModuleError
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.statistics import Fallback
from rabbet.tasks.task import Task

_ARENA_BYTES = 1 << 30


class LazyProgram:
    """A program's modules. It links them with stubs, and then links each function at its first call."""

    def __init__(self, line: LinkLine, keys: Sequence[bytes], settings: JitSettings, session: Session) -> None:
        """`keys` stand for the modules of the line."""
        load_library(session.toolchain.library)  # The workers are forks, and inherit it.
        self.compiler = LazyCompiler(session, settings)
        self._line, self._settings, self._session = line, settings, session
        self._readings = [
            session.start(self.compiler.add_module(*module, ReadOptions(is_unit=False), key))
            for module, key in zip(line.modules, keys, strict=True)
        ]
        self._linker = cache(partial(ChunkLinker, settings))
        self._lowest = BASE
        self._places: dict[tuple[int, int, int], int] = {}
        """By module, part, and the hash of its object."""
        self._upgrades = Upgrades(self.compiler, self._link, packs_in=session)

    def link(self, name: str, kept: ExecutableCache, runtime: Callable[[], bytes]) -> Flow[Executable | Fallback]:
        """The executable, or why the program cannot run lazily. `runtime` gives the object of `runtimes/program.c`."""
        self._get_ready()
        modules = yield from self._modules()
        for module in modules:
            if obstacle := obstacle_in_module(module.name, module.summary):
                return obstacle
        eager_objects = [self.compiler.object_of(module, EAGER) for module in modules]
        with Driver(self._line, LinkOptions(), self._session.toolchain) as asking:
            compiled = [self._cached_objects(module) for module in modules]
            if not any(compiled):
                for module in modules:
                    self.compiler.expect(module, [*module.summary.constructors, "main"])
            self._session.pool.hand_out()
            shares = []
            for number, (module, eager, found) in enumerate(zip(modules, eager_objects, compiled, strict=True)):
                lazy = executable.lazy_objects(module.summary, number, found)
                codes = [executable.eager_object((yield from eager), number), *lazy]
                shares.append([Object(module.name, code) for code in codes])
            driver = asking.answered()

        own = (runtime(), executable.library_call_object())
        order = self._line.with_code(shares) + LinkLine(Object("the JIT's runtime", code) for code in own)
        names = [known for module in modules for known in (module.summary.imports, module.summary.definitions)]
        calls = [call for call in all_library_calls() if may_come_to_call(call, *names)]
        link = partial(executable.link_executable, name, order, calls, driver)
        linked = yield from self._session.run(Task(link, "link", "the program", math.inf))
        if isinstance(linked, Fallback):
            return linked
        self.compiler.cached += (reused := sum(map(len, compiled)))
        program = Executable(linked.image, sum(len(m.summary.parts) for m in modules), len(modules) + reused)
        # With nothing linked in, the program's first call is about to make this executable obsolete.
        is_worth_keeping = reused or program.linked_in == program.parts
        if is_worth_keeping and linked.files is not None and not any(m.summary.reads_files for m in modules):
            kept.keep(program, linked.files)
        return program

    def first_call(self, request: FirstCall) -> Flow[Chunk]:
        modules = yield from self._modules()
        return (yield from self._upgrades.answer(modules[request.instance - 1], request))

    def _link(self, request: FirstCall, code: bytes, packed: Sequence[int]) -> Chunk:
        number = request.instance - 1
        module = self._readings[number].result()
        part, (*tables, library_calls) = module.part_behind(request.stub), self._tables
        addresses = memoryview(request.table).cast("Q")

        def resolve(name: str) -> int | None:
            if name in tables[number]:
                return addresses[tables[number][name]]
            return (addresses[library_calls[name]] or None) if name in library_calls else None

        place = partial(self._place, (number, part, hash(code)))
        return self._linker().link_lazy_part(module, [part, *packed], code, resolve, place, request)

    def _get_ready(self) -> None:
        """Warm up a worker and JITLink while the modules are being read, which mostly takes one core."""
        if all(reading.is_settled for reading in self._readings):
            return
        speed_up_calls()
        if self.compiler.jobs > 1:
            self._session.run(Task(partial(warm_up, self._settings.level), "prepare", "the code generator"))
            self._session.pool.hand_out()
            self._linker()

    def _modules(self) -> Flow[list[LazyModule]]:
        modules = []
        for reading in self._readings:
            modules.append((yield from reading))
        return modules

    def _cached_objects(self, module: LazyModule) -> dict[int, bytes]:
        if module.is_new or not self._session.cache.store:
            return {}
        parts = range(EAGER + 1, len(module.summary.parts))
        return {part: code for part in parts if (code := self.compiler.cached_object(module, part))}

    @cached_property
    def _tables(self) -> list[dict[str, int]]:
        """Where each name is in the program's table: those of each module, and last the library calls."""
        summaries = (reading.result().summary for reading in self._readings)
        tables, start = [], 0
        for names in (*map(executable.table_of, summaries), all_library_calls()):
            tables.append({name: position for position, name in enumerate(names, start)})
            start += len(names)
        return tables

    def _place(self, part: tuple[int, int, int], size: int) -> int:
        """Parts go downwards from the executable. Each keeps its address, whichever thread or fork asks for it."""
        if part not in self._places:
            if BASE - self._lowest + size > _ARENA_BYTES:
                raise ModuleError(f"the JIT has no room for more than {_ARENA_BYTES >> 30} GiB of code; use --eager")
            self._lowest = self._places[part] = self._lowest - size
        return self._places[part]
