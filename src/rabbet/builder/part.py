"""One part, on its way from cutouts to an object. Each step goes through the cache, by digests:

    the digests of its cutouts  -> the optimized part's digest, and what that needs of other parts
    that digest                -> the optimized part
    that digest, and trimming  -> the object

So an unchanged part costs two small records and its object. And an edit to a function that a part imports but does not
inline costs that part only the optimizer.
"""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from rabbet.builder.cutouts import TYPES, Cutout
from rabbet.builder.model import PartObject, part_name
from rabbet.builder.options import PartOptions
from rabbet.codegen.tasks import compile_part, split_needs
from rabbet.cutter.extract.trimming import Needs, Trimming
from rabbet.system.errors import RabbetError
from rabbet.tasks.cache.keys import DIGEST_BYTES, digest
from rabbet.tasks.cache.results import Entry
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.statistics import PartCounts
from rabbet.tasks.task import Task


class Batch(NamedTuple):
    """What the parts of one module, or of one link, have in common."""

    options: PartOptions
    counts: PartCounts
    warnings: list[str]
    """All that they have given so far."""
    session: Session

    @classmethod
    def start(cls, options: PartOptions, parts: int, session: Session) -> "Batch":
        counts = session.statistics.add_module()
        counts.total = parts
        session.show_progress()
        return cls(options, counts, [], session)


class Label(NamedTuple):
    """What the pool and the statistics must know of a part."""

    number: int
    names: Sequence[str] = ()
    cost: int = 0
    reads_files: bool = False
    """Its assembly text includes some. No key covers those, and no other machine has them."""


class Part:
    """Call `optimize` if it is to be optimized apart, and then `generate`."""

    def __init__(self, label: Label, cutouts: Sequence[Cutout], batch: Batch) -> None:
        """The first cutout is its own, and any others are imported."""
        self.cutouts, self.digest = cutouts, cutouts[0].digest
        """The digest is that of `bitcode`."""
        self._label, self._batch, self._session = label, batch, batch.session
        self._optimizer: partial[bytes] | None = None
        self._optimized = self._key = b""

    def optimize(self, optimizer: "partial[bytes]") -> Flow[Needs]:
        """`optimizer` is a task that lacks only the bitcode of the cutouts."""
        self._optimizer = optimizer
        self._key = self._session.cache.key_of_call(optimizer, *(cutout.digest for cutout in self.cutouts))
        summary = yield from self._cached(self._key, self._optimize_anew)
        self.digest = summary[:DIGEST_BYTES]
        self._batch.counts.optimized += 1
        self._session.show_progress()
        needs: Needs = json.loads(summary[DIGEST_BYTES:])
        return needs

    def bitcode(self) -> Flow[bytes]:
        """As it is now. Ask once: it is not kept beyond that."""
        if not self._optimizer:
            return (yield from self.cutouts[0].bitcode())
        if not self._optimized:
            if entry := self._session.cache.find(self._session.cache.key("optimized", self.digest)):
                return entry.value
            yield from self._optimize_anew()
        bitcode, self._optimized = self._optimized, b""
        return bitcode

    def generate(self, trimming: Trimming | None = None, *, optimizes: bool = False) -> Flow[PartObject]:
        """A part that has been optimized gets its trimming. One that needs none may be optimized on the way."""
        (options, counts, *_), reads_files = self._batch, self._label.reads_files
        backend = options.backend.searching(options.include_dirs) if reads_files else options.backend
        generator = partial(compile_part, backend, trimming=trimming, optimizes=optimizes)
        key = self._session.cache.key_of_call(generator, self.digest)

        def generate_anew() -> Flow[Entry]:
            bitcode = yield from self.bitcode()
            task = Task(partial(generator, bitcode), "compile", "", may_run_remotely=not reads_files, key=key)
            return (yield from self._run(task, len(bitcode) if trimming or not self._label.cost else None))

        code = yield from self._cached(None if reads_files else key, generate_anew)
        self._optimized = b""
        counts.finished += 1
        self._session.show_progress()
        tokens = [(cutout.source.number, cutout.tokens) for cutout in self.cutouts if cutout.source.real]
        return PartObject(key, code, tokens, defines_types=self.cutouts[0].place == TYPES)

    def _optimize_anew(self) -> Flow[Entry]:
        assert self._optimizer
        bitcodes = yield from self._session.gather(cutout.bitcode() for cutout in self.cutouts)
        key = self._session.cache.key("optimizer's output", self._key)
        task = Task(partial(self._optimizer, *bitcodes), "optimize", "", may_run_remotely=True, key=key)
        packed, warnings = yield from self._run(task)
        needs, self._optimized = split_needs(packed)
        name = digest(self._optimized)
        self._session.keep(self._session.cache.key("optimized", name), Entry(self._optimized, []))
        return Entry(name + needs, warnings)

    def _cached(self, key: bytes | None, work: Callable[[], Flow[Entry]]) -> Flow[bytes]:
        """Unlike the session's, this words the warnings only now: the lines that they mean may have moved."""
        entry = (yield from self._session.find(key)) if key else None
        if not entry:
            entry = yield from work()
            if key:
                self._session.keep(key, entry, shares=True)
        if warnings := self._with_real_lines(entry.warnings):
            self._batch.warnings.extend(warnings)
            self._session.warn_once(self.cutouts[0].source.name, warnings)
        return (yield from Promise.of(entry.value, warnings))

    def _run(self, task: Task[bytes], size: int | None = None) -> Flow[Entry]:
        """`size` is its priority, if the plan's cost no longer tells."""
        label, counts = self._label, self._batch.counts
        # The first miss is the costliest part of a cold build, or the edited one, so it overtakes the cuts.
        priority = size or (label.cost if counts.recompiled else math.inf)
        counts.recompiled[label.number] = tuple(label.names)
        subject = part_name(self.cutouts[0].source.name, label.number, counts)
        running = self._session.pool.submit(task._replace(subject=subject, priority=priority, takes_toolchain=True))
        del task  # It holds the bitcode.
        try:
            value = yield from running
        except RabbetError as error:
            error.args = tuple(self._with_real_lines([str(error)]))
            raise
        assert running.outcome
        return Entry(value, running.outcome.warnings)

    def _with_real_lines(self, messages: Sequence[str]) -> list[str]:
        if not messages or not any(cutout.source.real for cutout in self.cutouts):
            return list(messages)
        from rabbet.debug.messages import with_real_lines
        from rabbet.debug.objects import Origin

        origins = [Origin(cutout.source.real, 0, cutout.tokens) for cutout in self.cutouts if cutout.source.real]
        return [with_real_lines(message, origins) for message in messages]
