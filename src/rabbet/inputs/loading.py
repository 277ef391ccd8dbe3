"""Bringing inputs to bitcode from our own LLVM, in parallel and through the cache."""

import math
import os
from collections.abc import Sequence
from functools import partial

from rabbet.inputs import frontend
from rabbet.inputs.source_fingerprints import Fingerprint, take_fingerprints
from rabbet.inputs.sources import Format, Input, NamedModule, needs_rewriting
from rabbet.llvm import reading
from rabbet.system.errors import RabbetError
from rabbet.tasks.flows import Flow, Promise, all_of
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task

DEFAULT_CLANG_FLAGS = ("-O2", "-fPIC")

# Enough to share the cost of starting clang. The preprocessed text of a whole batch is in memory at once.
_LARGEST_BATCH = 16


def load_modules(
    inputs: Sequence[Input], session: Session, clang_flags: Sequence[str] = DEFAULT_CLANG_FLAGS
) -> Promise[list[NamedModule]]:
    return all_of(start_loading(inputs, session, clang_flags))


def start_loading(inputs: Sequence[Input], session: Session, clang_flags: Sequence[str]) -> list[Promise[NamedModule]]:
    """For a caller that goes on with each module as soon as it is there."""
    if native := next((item for item in inputs if item.format is Format.NATIVE), None):
        raise RabbetError(f"{native.name} is {native.format.value}, not LLVM IR; only `build` takes those")
    sources = [item for item in inputs if item.format is Format.SOURCE]
    prints = _start_fingerprints(sources, clang_flags, session) if sources and session.cache.store else {}

    def load(item: Input) -> Flow[NamedModule]:
        bitcode = item.content
        if item.format is Format.SOURCE:
            seen = (yield from prints[item]).get(item) if prints else None
            bitcode = yield from _compile(item, clang_flags, seen, session)
        elif needs_rewriting(item):
            task = Task(partial(reading.rewrite, bitcode), "read", item.name, len(bitcode))
            bitcode = yield from session.cached_call(task)
        return NamedModule(item.name, bitcode)

    return [session.start(load(item)) for item in inputs]


def _start_fingerprints(
    sources: Sequence[Input], flags: Sequence[str], session: Session
) -> dict[Input, Promise[dict[Input, Fingerprint]]]:
    """For each source, those of its batch."""
    size = min(math.ceil(len(sources) / session.pool.spare_cores), _LARGEST_BATCH)
    started: dict[Input, Promise[dict[Input, Fingerprint]]] = {}
    for language in dict.fromkeys(source.language for source in sources):
        alike = [source for source in sources if source.language == language]
        for batch in (alike[start : start + size] for start in range(0, len(alike), size)):
            call = partial(take_fingerprints, session.toolchain, batch, list(flags))
            started |= dict.fromkeys(batch, session.run(Task(call, "preprocess", batch[0].name, math.inf)))
    return started


def _compile(source: Input, flags: Sequence[str], seen: Fingerprint | None, session: Session) -> Promise[bytes]:
    call = partial(frontend.compile_source, session.toolchain, source, list(flags))
    task = Task(call, "parse", source.name, os.path.getsize(source.name))
    if seen is None:
        return session.run(task)
    return session.cached(session.cache.key("source", seen.preprocessed, seen.contents), task, seen.still_holds)
