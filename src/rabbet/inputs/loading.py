"""Bringing inputs to bitcode from our own LLVM, in parallel and through the cache."""

import itertools
import math
import os
from collections.abc import Sequence
from functools import partial

from rabbet.inputs import frontend
from rabbet.inputs.origins import origins_of, triple_of
from rabbet.inputs.source_fingerprints import Fingerprint, take_fingerprints
from rabbet.inputs.sources import Format, Input, NamedModule, needs_rewriting
from rabbet.llvm import reading
from rabbet.system.errors import RabbetError
from rabbet.tasks.flows import Flow, Promise, all_of
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task
from rabbet.toolchain.discovery import how_to_get, toolchain_of
from rabbet.toolchain.tools import Toolchain
from rabbet.toolchain.version import RELEASES

DEFAULT_CLANG_FLAGS = ("-O2", "-fPIC")

# Enough to share the cost of starting clang. The preprocessed text of a whole batch is in memory at once.
_LARGEST_BATCH = 16


def load_modules(
    inputs: Sequence[Input], session: Session, clang_flags: Sequence[str] = DEFAULT_CLANG_FLAGS, triple: str = ""
) -> Promise[list[NamedModule]]:
    return all_of(start_loading(inputs, session, clang_flags, triple))


def start_loading(
    inputs: Sequence[Input], session: Session, clang_flags: Sequence[str], triple: str = ""
) -> list[Promise[NamedModule]]:
    """For a caller that goes on with each module as soon as it is there. `triple` is for those that name none."""
    if native := next((item for item in inputs if item.format is Format.NATIVE), None):
        raise RabbetError(f"{native.name} is {native.format.value}, not LLVM IR; only `build` takes those")
    sources = [item for item in inputs if item.format is Format.SOURCE]
    prints = _start_fingerprints(sources, clang_flags, session) if sources and session.cache.store else {}

    def load(item: Input) -> Flow[NamedModule]:
        bitcode = item.content
        if item.format is Format.SOURCE:
            seen = (yield from prints[item]).get(item) if prints else None
            bitcode = yield from _compile(item, clang_flags, seen, session)
        elif needs_rewriting(item, session.toolchain.major) or (triple and not triple_of(item)):
            bitcode = yield from _rewrite(item, triple, session)
        return NamedModule(item.name, bitcode)

    return [session.start(load(item)) for item in inputs]


def _rewrite(item: Input, triple: str, session: Session) -> Flow[bytes]:
    task = Task(partial(reading.rewrite, item.content, triple), "read", item.name, len(item.content))
    try:
        return (yield from session.cached_call(task))
    except RabbetError as error:
        if item.format is Format.TEXT and (newer := _newer_reader(item, session.toolchain)):
            cure = f"LLVM {session.toolchain.major} has read it; if it is LLVM {newer}'s, {how_to_get(newer)}"
            raise RabbetError(f"{error}\n{cure}") from None
        raise


def _newer_reader(text: Input, toolchain: Toolchain) -> int | None:
    """A version that might take this text: one whose marks it has, or else one that is at hand."""
    marked = (origin.major for origin in origins_of([text]))
    at_hand = filter(toolchain_of, RELEASES)
    return next((major for major in itertools.chain(marked, at_hand) if major > toolchain.major), None)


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
