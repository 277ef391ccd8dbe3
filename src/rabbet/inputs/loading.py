"""Bringing inputs to bitcode from our own LLVM, in parallel and through the cache."""

import os
from collections.abc import Sequence
from functools import partial

from rabbet.inputs import frontend
from rabbet.inputs.sources import Format, Input, NamedModule, needs_rewriting
from rabbet.llvm import reading
from rabbet.system.errors import RabbetError
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task

DEFAULT_CLANG_FLAGS = ("-O2", "-fPIC")


def load_modules(
    inputs: Sequence[Input], session: Session, clang_flags: Sequence[str] = DEFAULT_CLANG_FLAGS
) -> Promise[list[NamedModule]]:
    if native := next((item for item in inputs if item.format is Format.NATIVE), None):
        raise RabbetError(f"{native.name} is {native.format.value}, not LLVM IR; only `build` takes those")
    return session.gather(_load(item, clang_flags, session) for item in inputs)


def _load(item: Input, clang_flags: Sequence[str], session: Session) -> Flow[NamedModule]:
    bitcode = item.content
    if item.format is Format.SOURCE:
        bitcode = yield from _compile(item, clang_flags, session)
    elif needs_rewriting(item):
        bitcode = yield from session.cached_call(
            Task(partial(reading.rewrite, bitcode), "read", item.name, len(bitcode))
        )
    return NamedModule(item.name, bitcode)


def _compile(source: Input, flags: Sequence[str], session: Session) -> Flow[bytes]:
    arguments, size = (session.toolchain, source, list(flags)), os.path.getsize(source.name)
    task = Task(partial(frontend.compile_source, *arguments), "parse", source.name, size)
    if not session.cache.store:
        return (yield from session.run(task))
    seen = yield from session.run(Task(partial(frontend.fingerprint, *arguments), "preprocess", source.name, size))
    key = session.cache.key("source", seen.preprocessed, seen.contents)
    return (yield from session.cached(key, task, keep_if=seen.still_holds))
