"""Compiling parts when they are called for, and on idle cores those that probably will be. This runs in the server."""

import itertools
import math
import pickle
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial

from rabbet import arch
from rabbet.cutter.extract.hollow_module import Content, HollowModule, Renaming
from rabbet.cutter.model import is_users
from rabbet.jit.protocol.options import Settings
from rabbet.jit.protocol.summary import RESIDENT, Adaptation, Binding, Intake
from rabbet.jit.server.speculation import Guesser
from rabbet.jit.worker import part_codegen
from rabbet.jit.worker.input_module import TakenIn, read_and_compile, read_input
from rabbet.linker.promoted_names import SUFFIX
from rabbet.system.errors import RabbetError
from rabbet.tasks.cache.results import ResultCache
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Resident, Task

# Below this, taking a module in again costs less than keeping its outline.
_WORTH_KEEPING = 8 << 10
# A module of so few bytes is a REPL's line, or a single kernel.
_SURE_TO_BE_CALLED = 4 << 10
_WORTH_A_RESIDENT = 16 << 10
_MOST_GUESSES_AT_ONCE = 8
# Until a part is compiled, this is all that is known of its calls.
_ODDS_OF_ANY_CALLEE = 0.3

Part = tuple[int, int]
"""A module's number, and a part's in it."""


class LazyModule:
    def __init__(self, number: int, name: str, key: bytes, content: bytes, taken: TakenIn, intake: Intake) -> None:
        self.number, self.name, self.key, self.intake = number, name, key, intake
        self.outline, self.recipe, bitcode = taken.outline, taken.recipe, taken.bitcode or content
        self.make_hollow = self.recipe.hollow_maker(bitcode)
        self.hollow = Resident(self.make_hollow) if len(bitcode) >= _WORTH_A_RESIDENT else None
        self.is_new = False
        """The cache has not seen it, and so has no shortcut to any of its parts."""
        self.shards: dict[int, Promise[bytes]] = {}
        self.objects: dict[int, Promise[bytes]] = {}

    def part_behind(self, stub_offset: int) -> int:
        return self.outline.definitions[self.outline.stubs[arch.host_stubs().number_at(stub_offset)]].part

    def names_in(self, part: int) -> list[str]:
        return [name.removesuffix(SUFFIX) for name in self.outline.parts[part].content if is_users(name)]

    def subject(self, part: int) -> str:
        return self.name if part == RESIDENT else f"{self.name} (function '{self.names_in(part)[0]}')"


class LazyCompiler:
    def __init__(self, session: Session, options: Settings) -> None:
        self.compiled = self.cached = 0
        self.on_compiled: Callable[[LazyModule, int], None] = lambda module, part: None
        self.modules: dict[int, LazyModule] = {}
        self._session, self._cache, self._level = session, session.cache, options.level
        self.jobs = options.session.jobs or 1
        self._numbers = itertools.count()
        self._exporters: dict[str, LazyModule] = {}
        self._guesser: Guesser[Part] = Guesser(self._count_callers)
        self._being_guessed: set[Part] = set()
        self._dropped = 0

    def take_in(self, name: str, content: bytes, intake: Intake, key: bytes) -> Flow[LazyModule]:
        is_kept = self._cache.store is not None and len(content) >= _WORTH_KEEPING
        reading = self._session.cached(key if is_kept else None, self._read(name, content, intake))
        is_new = is_kept and not reading.is_settled
        taken: TakenIn = pickle.loads((yield from reading))
        module = LazyModule(next(self._numbers), name, key, content, taken, intake)
        module.is_new = is_new
        if taken.compiled:
            module.objects[RESIDENT + 1] = Promise.of(self._count(module, RESIDENT + 1, taken.compiled))
        self.modules[module.number] = module
        for exported, definition in module.outline.definitions.items():
            if definition.binding is Binding.STRONG:
                self._exporters[exported] = module
            elif definition.binding is not Binding.LOCAL:
                self._exporters.setdefault(exported, module)
        return module

    def _read(self, name: str, content: bytes, intake: Intake) -> Flow[bytes]:
        task = Task(partial(read_input, content, intake, self.jobs), "read", name, math.inf, takes_toolchain=True)
        if intake.joins_process and len(content) <= _SURE_TO_BE_CALLED:
            both = partial(read_and_compile, content, intake, self._level, self._cache)
            with suppress(RabbetError):  # An error of the code generator is for the first call to report.
                return (yield from self._session.run(task._replace(call=both)))
        return (yield from self._session.run(task))

    def drop(self, number: int) -> None:
        module = self.modules.pop(number)
        for name in module.outline.definitions:
            if self._exporters.get(name) is module:
                del self._exporters[name]
        self._dropped += len(module.outline.parts)
        if self._dropped > len(self._exporters):  # Seldom enough to cost nothing beside a large module.
            self._dropped = 0
            self._guesser.forget(lambda part: part[0] not in self.modules)

    def object_of(self, module: LazyModule, part: int) -> Promise[bytes]:
        """For a part that is needed now."""
        self._being_guessed.discard((module.number, part))
        self._guesser.note_call((module.number, part))
        if part not in module.objects or module.objects[part].has_failed:
            self._start(module, part)
        if part != RESIDENT and not module.objects[part].is_settled:
            self.expect(module, module.outline.parts[part].uses, _ODDS_OF_ANY_CALLEE)
        self._guess()
        return module.objects[part]

    def expect(self, module: LazyModule, names: Iterable[str], odds: float = 0.99) -> None:
        for part in self._parts_of(module, dict.fromkeys(names, odds)):
            self._guesser.expect(part, odds)
        self._guess()

    def cached_object(self, module: LazyModule, part: int) -> bytes | None:
        return part_codegen.find_object(self._cache, self._shortcut(module, part))

    def compile(self, module: LazyModule, part: int, adaptation: Adaptation) -> Flow[bytes]:
        # No key covers a file that assembly text includes. A unit's resident part depends on the other units.
        is_uncovered = part == RESIDENT and module.outline.reads_files
        cache = ResultCache(self._session.toolchain, None) if is_uncovered else self._cache
        # `rabbet run` needs a shortcut to every part, to link it into the next executable.
        has_shortcut = cache.store and (not module.intake.joins_process or (part != RESIDENT and module.hollow))
        shortcut = self._shortcut(module, part) if has_shortcut else None
        if shortcut and not module.is_new and (code := part_codegen.find_object(cache, shortcut)):
            self.cached += 1
            return code
        outline = module.outline.parts[part]
        job = part_codegen.Job(outline.content, outline.operands, adaptation, self._level, cache, shortcut)
        if module.hollow and outline.shard is None:
            call, resident = partial(part_codegen.compile_from_resident, job=job), module.hollow
        else:
            make_hollow = module.make_hollow
            if module.hollow and outline.shard is not None:
                make_hollow = yield from self._shard(module, outline.shard)
            call, resident = partial(part_codegen.compile_from_own, make_hollow, job), None
        task = Task(call, "compile", module.subject(part), resident=resident, takes_toolchain=True)
        compiled = yield from self._session.run(task)
        self._guesser.note_callees((module.number, part), self._parts_of(module, compiled.odds))
        self._guess()
        return self._count(module, part, compiled)

    def _start(self, module: LazyModule, part: int) -> Promise[bytes]:
        adaptation = part_codegen.usual_adaptation(module.outline, module.intake, part)
        module.objects[part] = self._session.start(self.compile(module, part, adaptation))
        return module.objects[part]

    def _count(self, module: LazyModule, part: int, compiled: part_codegen.Compiled) -> bytes:
        if compiled.was_cached:
            self.cached += 1
        else:
            self.compiled += 1
            self.on_compiled(module, part)
        return compiled.code

    def _shortcut(self, module: LazyModule, part: int) -> bytes:
        return self._cache.key(module.key, self._level.name, part)

    def _shard(self, module: LazyModule, shard: int) -> Flow[Callable[[], HollowModule]]:
        names = [name for member in module.recipe.shards[shard] for name in module.outline.parts[member].content]
        if shard not in module.shards or module.shards[shard].has_failed:
            extract = partial(HollowModule.extract, content=Content(names, []), is_last_cut=False)
            module.shards[shard] = self._session.run(Task(extract, "cut", module.name, resident=module.hollow))
        bitcode = yield from module.shards[shard]
        return module.recipe._replace(planned=names, renaming=Renaming(False, {}, set(names))).hollow_maker(bitcode)

    def _count_callers(self, part: Part) -> int:
        module = self.modules.get(part[0])
        return module.outline.parts[part[1]].user_count if module else 0

    def _parts_of(self, caller: LazyModule, odds: Mapping[str, float]) -> dict[Part, float]:
        found = {}
        for name, chance in odds.items():
            module = self._exporters.get(name, caller)
            if (definition := module.outline.definitions.get(name)) and definition.part != RESIDENT:
                found[module.number, definition.part] = chance
        return found

    def _guess(self) -> None:
        # One core is kept free, so that a first call never waits for a guess.
        while len(self._being_guessed) < min(self.jobs - 1, _MOST_GUESSES_AT_ONCE) and (guess := self._guesser.take()):
            module, part = self.modules.get(guess[0]), guess[1]
            if module and part != RESIDENT and part not in module.objects:
                promise = self._start(module, part)
                if not promise.is_settled:
                    self._being_guessed.add(guess)
                    promise.then(partial(self._guess_is_done, guess))

    def _guess_is_done(self, guess: Part, _: object) -> None:
        """A failure waits in its promise, and is met again only if the function is called."""
        self._being_guessed.discard(guess)
        self._guess()
