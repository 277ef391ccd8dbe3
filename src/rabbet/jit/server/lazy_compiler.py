"""Compiling parts when they are called for, and on idle cores those that probably will be. This runs in the server."""

import itertools
import math
import pickle
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial

from rabbet.codegen.levels import Level
from rabbet.cutter.extract.hollow_module import Content, HollowModule, Renaming
from rabbet.cutter.model import is_users
from rabbet.jit.protocol.summary import RESIDENT, Adaptation, Binding, Intake, Outline
from rabbet.jit.server.speculation import Guesser
from rabbet.jit.worker.input_module import TakenIn, take_in, take_in_and_compile
from rabbet.jit.worker.part_codegen import (
    STYLE,
    Compiled,
    Job,
    Tools,
    compile_from_own,
    compile_from_resident,
    find_object,
    hollow_maker,
    usual_adaptation,
)
from rabbet.system.errors import RabbetError, warn
from rabbet.tasks.cache.results import Entry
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
    def __init__(self, number: int, name: str, key: bytes, bitcode: bytes, outline: Outline, intake: Intake) -> None:
        self.number, self.name, self.key, self.outline, self.intake = number, name, key, outline, intake
        self.make_hollow = hollow_maker(bitcode, outline.recipe)
        self.hollow = Resident(self.make_hollow) if len(bitcode) >= _WORTH_A_RESIDENT else None
        self.is_new = False
        """The cache has not seen it, and so has no shortcut to any of its parts."""
        self.shards: dict[int, Promise[bytes]] = {}
        self.objects: dict[int, Promise[bytes]] = {}

    def names_in(self, part: int) -> list[str]:
        return [name.removesuffix(STYLE.suffix) for name in self.outline.parts[part].content if is_users(name)]

    def subject(self, part: int) -> str:
        return self.name if part == RESIDENT else f"{self.name} (function '{self.names_in(part)[0]}')"


class LazyCompiler:
    def __init__(self, session: Session, level: Level, jobs: int) -> None:
        self.compiled = self.cached = 0
        self.on_compiled: Callable[[LazyModule, int], None] = lambda module, part: None
        self.modules: dict[int, LazyModule] = {}
        self._session, self._cache, self._level, self._jobs = session, session.cache, level, jobs
        self._tools = Tools(level, session.cache.store, session.cache.software if session.cache.store else b"")
        self._numbers = itertools.count()
        self._exporters: dict[str, LazyModule] = {}
        self._guesser: Guesser[Part] = Guesser(self._count_callers)
        self._being_guessed: set[Part] = set()
        self._dropped = 0

    def take_in(self, name: str, content: bytes, intake: Intake, key: bytes) -> Flow[LazyModule]:
        is_kept = self._cache.store is not None and len(content) >= _WORTH_KEEPING
        entry = self._cache.find(key) if is_kept else None
        if entry:
            outline, bitcode, compiled = pickle.loads(entry.value)
            for message in entry.warnings:
                warn(message)
        else:
            outline, bitcode, compiled = taken = yield from (
                reading := self._session.start(self._read(name, content, intake))
            )
            if is_kept and reading.outcome:
                self._session.keep(key, Entry(pickle.dumps(taken), reading.outcome.warnings))
        module = LazyModule(next(self._numbers), name, key, bitcode or content, outline, intake)
        module.is_new = is_kept and not entry
        if compiled:
            module.objects[RESIDENT + 1] = Promise.of(self._count(module, RESIDENT + 1, compiled))
        self.modules[module.number] = module
        for exported, definition in outline.definitions.items():
            if definition.binding is Binding.STRONG:
                self._exporters[exported] = module
            elif definition.binding is not Binding.LOCAL:
                self._exporters.setdefault(exported, module)
        return module

    def _read(self, name: str, content: bytes, intake: Intake) -> Flow[TakenIn]:
        task = Task(partial(take_in, content, intake, self._jobs), "read", name, math.inf, takes_toolchain=True)
        if intake.joins_process and len(content) <= _SURE_TO_BE_CALLED:
            with suppress(RabbetError):  # The code generator's errors are for the first call.
                return TakenIn(
                    *(
                        yield from self._session.run(
                            task._replace(call=partial(take_in_and_compile, content, intake, self._tools))
                        )
                    )
                )
        return TakenIn(*(yield from self._session.run(task)))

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
            module.objects[part] = self._session.start(
                self.compile(module, part, usual_adaptation(module.outline, module.intake, part))
            )
        if part != RESIDENT and module.objects[part].outcome is None:
            self.expect(module, module.outline.parts[part].uses, _ODDS_OF_ANY_CALLEE)
        self._guess()
        return module.objects[part]

    def expect(self, module: LazyModule, names: Iterable[str], odds: float = 0.99) -> None:
        for part in self._parts_of(module, dict.fromkeys(names, odds)):
            self._guesser.expect(part, odds)
        self._guess()

    def cached_object(self, module: LazyModule, part: int) -> bytes | None:
        return find_object(self._cache.store, self._shortcut(module, part)) if self._cache.store else None

    def compile(self, module: LazyModule, part: int, adaptation: Adaptation) -> Flow[bytes]:
        # No key covers a file that assembly text includes. A unit's resident part depends on the other units.
        store = None if part == RESIDENT and module.outline.reads_files else self._cache.store
        # A program is linked from what its shortcuts lead to.
        has_shortcut = store and (not module.intake.joins_process or (part != RESIDENT and module.hollow))
        shortcut = self._shortcut(module, part) if has_shortcut else None
        if store and shortcut and not module.is_new and (code := find_object(store, shortcut)):
            self.cached += 1
            return code
        outline = module.outline.parts[part]
        job = Job(outline.content, outline.operands, adaptation, self._tools._replace(store=store), shortcut)
        task = Task(partial(compile_from_resident, job=job), "compile", module.subject(part), takes_toolchain=True)
        if module.hollow is None:
            task = task._replace(call=partial(compile_from_own, module.make_hollow, job))
        elif outline.shard is None:
            task = task._replace(resident=module.hollow)
        else:
            task = task._replace(call=partial(compile_from_own, (yield from self._shard(module, outline.shard)), job))
        compiled: Compiled = yield from self._session.run(task)
        self._guesser.note_callees((module.number, part), self._parts_of(module, compiled.odds))
        self._guess()
        return self._count(module, part, compiled)

    def _count(self, module: LazyModule, part: int, compiled: Compiled) -> bytes:
        self.cached += compiled.was_cached
        if not compiled.was_cached:
            self.compiled += 1
            self.on_compiled(module, part)
        return compiled.code

    def _shortcut(self, module: LazyModule, part: int) -> bytes:
        return self._cache.key(module.key, self._level.name, part)

    def _shard(self, module: LazyModule, shard: int) -> Flow[Callable[[], HollowModule]]:
        recipe = module.outline.recipe
        names = [name for member in recipe.shards[shard] for name in module.outline.parts[member].content]
        if shard not in module.shards or module.shards[shard].has_failed:
            extract = partial(HollowModule.extract, content=Content(names, []), is_last_cut=False)
            module.shards[shard] = self._session.run(Task(extract, "cut", module.name, resident=module.hollow))
        bitcode = yield from module.shards[shard]
        return partial(HollowModule, bitcode, names, Renaming(False, {}, set(names)), recipe.fittings, STYLE)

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
        while len(self._being_guessed) < min(self._jobs - 1, _MOST_GUESSES_AT_ONCE) and (guess := self._guesser.take()):
            module, part = self.modules.get(guess[0]), guess[1]
            if module and part != RESIDENT and part not in module.objects:
                promise = module.objects[part] = self._session.start(
                    self.compile(module, part, usual_adaptation(module.outline, module.intake, part))
                )
                if promise.outcome is None:
                    self._being_guessed.add(guess)
                    promise.then(partial(self._guess_is_done, guess))

    def _guess_is_done(self, guess: Part, _: object) -> None:
        """A failure waits in its promise, and is met again only if the function is called."""
        self._being_guessed.discard(guess)
        self._guess()
