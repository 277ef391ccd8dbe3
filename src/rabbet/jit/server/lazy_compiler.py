"""Compiling each part when it is needed, and speculatively, on idle cores, those that probably will be."""

import itertools
import math
import pickle
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial

from rabbet.cutter.extract.hollow_module import Content, HollowModule, Renaming
from rabbet.jit.protocol.settings import JitSettings
from rabbet.jit.protocol.summary import EAGER, Adaptation, Binding, ModuleSummary, ReadOptions
from rabbet.jit.server.bundles import Bundle
from rabbet.jit.server.lazy_module import LazyModule
from rabbet.jit.server.speculation import Speculator
from rabbet.jit.worker import part_codegen
from rabbet.jit.worker.input_module import SummarizedInput, read_and_compile, read_input
from rabbet.jit.worker.part_codegen import OPTIMIZED, QUICK
from rabbet.llvm.library_calls import library_calls_here
from rabbet.system.errors import RabbetError
from rabbet.tasks.cache.results import ResultCache
from rabbet.tasks.cache.tiers import private
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Outcome, Task

# Below this many bytes, reading a module again costs less than caching its summary.
_WORTH_KEEPING = 8 << 10
# A module of so few bytes is a REPL's line or a single kernel, so its function is compiled as it is added.
_SURE_TO_BE_CALLED = 4 << 10
_MOST_GUESSES_AT_ONCE = 8
_HEAT_OF_A_CONTINUATION = 6
_SECONDS_OF_STARTING = 0.02
# A sandbox could forbid asking for upgrades, and a small stack may have no room for quick code's frames.
_SANDBOXING = ("prctl", "seccomp_load")
_CHOOSING_STACKS = ("pthread_attr_setstacksize", "pthread_attr_setstack", "makecontext", "sigaltstack", "clone")
# Until a part is compiled, this is all that is known of its calls.
_ANY_CALLEE_PROBABILITY = 0.3

PartId = tuple[int, int]
"""A module's number, and a part's in it."""


class LazyCompiler:
    """Holds the server's modules, and has workers compile their parts."""

    def __init__(self, session: Session, settings: JitSettings) -> None:
        self.compiled = self.cached = 0
        self.on_compiled: Callable[[LazyModule, int], None] = lambda module, part: None
        self.on_upgraded: Callable[[], None] = lambda: None
        self.modules: dict[int, LazyModule] = {}
        self._session, self._cache, self._level = session, session.cache, settings.level
        self.jobs = settings.session.jobs or 1
        self._numbers = itertools.count()
        self._exporters: dict[str, LazyModule] = {}
        self._speculator: Speculator[PartId] = Speculator(self._count_callers)
        self._being_guessed: set[PartId] = set()
        self._dropped = 0
        self._tiers = settings.tiers
        self._hot: dict[tuple[LazyModule, int, int], int] = {}
        """Upgrades that wait for a core, each with how often it has been asked for."""
        self._upgrading = 0
        self._last_wait = -math.inf

    def add_module(self, name: str, content: bytes, options: ReadOptions, key: bytes) -> Flow[LazyModule]:
        """`key` stands for the content and the options."""
        is_kept = self._cache.store is not None and len(content) >= _WORTH_KEEPING
        reading = self._session.cached(private(key) if is_kept else None, self._read(name, content, options))
        is_new = is_kept and not reading.is_settled
        is_shared = is_kept and self._session.tiers.shared
        fetching = self._session.start(self._session.find_fields(self._bundle_key(key))) if is_shared else None
        summarized: SummarizedInput = pickle.loads((yield from reading))
        bitcode = summarized.bitcode or content
        module = LazyModule(next(self._numbers), name, key, summarized._replace(bitcode=bitcode), options)
        module.is_new = is_new
        if fetching:
            shortcuts = [self._shortcut(module, part) for part in range(len(module.summary.parts))]
            module.bundle = Bundle(self._bundle_key(key), shortcuts, self._session)
            if is_new and (bundled := (yield from fetching)):
                module.bundle.unpack(bundled)
                module.is_new = False
        if summarized.compiled:
            module.objects[EAGER + 1] = Promise.of(self._count(module, EAGER + 1, summarized.compiled))
        self.modules[module.number] = module
        self._tiers = self._tiers and _allows_tiers(module.summary)
        for exported, definition in module.summary.definitions.items():
            if definition.binding is Binding.STRONG:
                self._exporters[exported] = module
            elif definition.binding is not Binding.LOCAL:
                self._exporters.setdefault(exported, module)
        return module

    def _read(self, name: str, content: bytes, options: ReadOptions) -> Flow[bytes]:
        task = Task(partial(read_input, content, options, self.jobs), "read", name, math.inf, takes_toolchain=True)
        if options.is_unit and len(content) <= _SURE_TO_BE_CALLED:
            both = partial(read_and_compile, content, options, self._level, self._cache)
            with suppress(RabbetError):  # An error of the code generator is for the first call to report.
                return (yield from self._session.run(task._replace(call=both)))
        return (yield from self._session.run(task))

    def drop(self, number: int) -> None:
        module = self.modules.pop(number)
        for name in module.summary.definitions:
            if self._exporters.get(name) is module:
                del self._exporters[name]
        self._dropped += len(module.summary.parts)
        if self._dropped > len(self._exporters):  # Pruning visits all parts, so it is done seldom.
            self._dropped = 0
            self._speculator.forget(lambda part: part[0] not in self.modules)

    def object_of(self, module: LazyModule, part: int) -> Promise[bytes]:
        """For a part that is needed now."""
        self._being_guessed.discard((module.number, part))
        self._speculator.note_call((module.number, part))
        if part not in module.objects or module.objects[part].has_failed:
            self._start(module, part)
        if part != EAGER and not module.objects[part].is_settled:
            self._last_wait = time.monotonic()
            self.expect(module, module.summary.parts[part].uses, _ANY_CALLEE_PROBABILITY)
        self._speculate()
        return module.upgrades[part, OPTIMIZED] if self._is_upgraded(module, part) else module.objects[part]

    def optimized_now(self, module: LazyModule, part: int) -> Flow[bytes]:
        if part not in module.objects or module.objects[part].has_failed:
            self._start(module, part, OPTIMIZED)
        if not part_codegen.is_quick(code := (yield from self.object_of(module, part))):
            return code
        upgrade = self.optimized_soon(module, part, OPTIMIZED)
        if self._hot.pop(hot := (module, part, OPTIMIZED), None):
            self._upgrade(*hot)
        return (yield from upgrade)

    def optimized_soon(self, module: LazyModule, part: int, version: int) -> Promise[bytes]:
        """For a part that runs in its quick tier. It is compiled when a core is idle."""
        if (part, version) not in module.upgrades:
            module.upgrades[part, version] = Promise()
            # A frame that waits for its continuation may be all that the program runs.
            self._hot[module, part, version] = 0 if version == OPTIMIZED else _HEAT_OF_A_CONTINUATION
        if (module, part, version) in self._hot:
            self._hot[module, part, version] += 1
            self._speculate()
        return module.upgrades[part, version]

    def expect(self, module: LazyModule, names: Iterable[str], probability: float = 0.99) -> None:
        """Say that these functions are likely to be called soon."""
        for part in self._parts_of(module, dict.fromkeys(names, probability)):
            self._speculator.expect(part, probability)
        self._speculate()

    def cached_object(self, module: LazyModule, part: int, version: int = QUICK) -> bytes | None:
        """For `QUICK`, either version will do."""
        code = part_codegen.find_object(self._cache, self._shortcut(module, part)) if version <= OPTIMIZED else None
        return code if code and ((version == QUICK and self._tiers) or not part_codegen.is_quick(code)) else None

    def compile(self, module: LazyModule, part: int, adaptation: Adaptation, version: int = OPTIMIZED) -> Flow[bytes]:
        if module.summary.is_native:
            return module.content
        is_upgrade = (part, version) in module.upgrades
        # No key covers a file that assembly text includes.
        is_uncovered = part == EAGER and module.summary.reads_files
        cache = ResultCache(self._session.toolchain, None) if is_uncovered else self._cache
        # `rabbet run` links what the shortcuts lead to. A unit's eager part has none, as it depends on other units.
        has_shortcut = cache.store and (not module.options.is_unit or (part != EAGER and module.hollow))
        shortcut = self._shortcut(module, part) if has_shortcut else None
        if shortcut and not module.is_new and (code := self.cached_object(module, part, version)):
            self.cached += not is_upgrade
            return code
        summary = module.summary.parts[part]
        job = part_codegen.PartJob(summary.content, summary.operands, adaptation, self._level, cache, shortcut, version)
        if module.hollow is None:
            call, resident = partial(part_codegen.compile_from_own, module.make_hollow, job), None
        elif summary.shard is None:
            call, resident = partial(part_codegen.compile_from_resident, job=job), module.hollow
        else:
            shard = yield from self._shard(module, summary.shard)
            call, resident = partial(part_codegen.compile_from_own, shard, job), None
        task = Task(call, "compile", module.subject(part), resident=resident, takes_toolchain=True)
        compiled = yield from self._session.run(task)
        if is_upgrade:
            if version == OPTIMIZED:
                self.on_upgraded()
                if module.bundle:
                    module.bundle.note_growth()
            return compiled.code
        self._speculator.note_callees((module.number, part), self._parts_of(module, compiled.callees))
        self._speculate()
        return self._count(module, part, compiled)

    def compile_whole(self, module: LazyModule) -> Flow[bytes]:
        if module.summary.is_native:
            return module.content
        call = partial(part_codegen.compile_as_object, module.content, self._level)
        task = Task(call, "compile", module.name, takes_toolchain=True)
        return (yield from self._session.run(task) if module.summary.reads_files else self._session.cached_call(task))

    def _start(self, module: LazyModule, part: int, version: int = QUICK) -> Promise[bytes]:
        def first_version() -> Flow[bytes]:
            adaptation = part_codegen.usual_adaptation(module.summary, module.options, part)
            if version == QUICK and self._tiers and part != EAGER:
                with suppress(RabbetError):  # The optimizing code generator may cope, and its error is the one to give.
                    return (yield from self.compile(module, part, adaptation, QUICK))
            return (yield from self.compile(module, part, adaptation))

        module.objects[part] = self._session.start(first_version())
        return module.objects[part]

    def _upgrade(self, module: LazyModule, part: int, version: int) -> None:
        def finish(outcome: Outcome) -> None:
            self._upgrading -= 1
            module.upgrades[part, version].settle(outcome)
            if not compiling_at_once:
                self._speculate()

        self._upgrading += 1
        adaptation = part_codegen.usual_adaptation(module.summary, module.options, part)
        compiling = self._session.start(self.compile(module, part, adaptation, version))
        compiling_at_once = compiling.is_settled
        compiling.then(finish)

    def _is_upgraded(self, module: LazyModule, part: int) -> bool:
        upgrade = module.upgrades.get((part, OPTIMIZED))
        return upgrade is not None and upgrade.is_settled and not upgrade.has_failed

    def _count(self, module: LazyModule, part: int, compiled: part_codegen.CompiledPart) -> bytes:
        if compiled.was_cached:
            self.cached += 1
        else:
            self.compiled += 1
            self.on_compiled(module, part)
            if module.bundle:
                module.bundle.note_growth()
        return compiled.code

    def _shortcut(self, module: LazyModule, part: int) -> bytes:
        return self._cache.key(module.key, f"{self._level.name} {part}".encode())

    def _bundle_key(self, module_key: bytes) -> bytes:
        return self._cache.key("bundle", module_key, self._level.name)

    def _shard(self, module: LazyModule, shard: int) -> Flow[Callable[[], HollowModule]]:
        """Cuts the shard out, once. Returns what a worker calls to open it."""
        names = [name for member in module.recipe.shards[shard] for name in module.summary.parts[member].content]
        if shard not in module.shards or module.shards[shard].has_failed:
            extract = partial(HollowModule.extract, content=Content(names, []), is_last_cut=False)
            module.shards[shard] = self._session.run(Task(extract, "cut", module.name, resident=module.hollow))
        bitcode = yield from module.shards[shard]
        return module.recipe._replace(planned=names, renaming=Renaming(False, {}, set(names))).hollow_maker(bitcode)

    def _count_callers(self, part: PartId) -> int:
        module = self.modules.get(part[0])
        return module.summary.parts[part[1]].user_count if module else 0

    def _parts_of(self, caller: LazyModule, callees: Mapping[str, float]) -> dict[PartId, float]:
        """The same probabilities by lazy part, instead of by name."""
        found = {}
        for name, chance in callees.items():
            module = self._exporters.get(name, caller)
            if (definition := module.summary.definitions.get(name)) and definition.part != EAGER:
                found[module.number, definition.part] = chance
        return found

    def _speculate(self) -> None:
        # A program that keeps waiting for first calls gains more from guesses than from upgrades.
        if time.monotonic() - self._last_wait < _SECONDS_OF_STARTING:
            self._guess()
        self._upgrade_hottest()
        self._guess()

    @property
    def _idle_cores(self) -> int:
        """One is kept free, so that a first call never queues behind other work."""
        return self.jobs - 1 - len(self._being_guessed) - self._upgrading

    def _upgrade_hottest(self) -> None:
        while self._hot and (self._idle_cores > 0 or (self.jobs == 1 and not self._upgrading)):
            del self._hot[hot := max(self._hot, key=self._hot.__getitem__)]
            if hot[0].number in self.modules:
                self._upgrade(*hot)

    def _guess(self) -> None:
        while self._idle_cores > 0 and len(self._being_guessed) < _MOST_GUESSES_AT_ONCE:
            if not (guess := self._speculator.take()):
                return
            module, part = self.modules.get(guess[0]), guess[1]
            if module and part != EAGER and part not in module.objects:
                promise = self._start(module, part)
                if not promise.is_settled:
                    self._being_guessed.add(guess)
                    promise.then(partial(self._guess_is_done, guess))

    def _guess_is_done(self, guess: PartId, _: object) -> None:
        """A failure waits in its promise, and is met again only if the function is called."""
        self._being_guessed.discard(guess)
        self._speculate()


def _allows_tiers(summary: ModuleSummary) -> bool:
    """Quick code makes other libcalls, which a module could observe."""
    libcalls = (summary.definitions[name] for name in library_calls_here().intersection(summary.definitions))
    return not any(libcalls) and summary.imports.keys().isdisjoint((*_SANDBOXING, *_CHOOSING_STACKS))
