"""Bringing inputs to bitcode from our own LLVM, in parallel and through the cache."""

import os
from collections.abc import Callable, Sequence
from functools import partial

from rabbet.cache.cached_pool import CachedPool
from rabbet.errors import RabbetError
from rabbet.inputs import frontend
from rabbet.inputs.sources import Format, Input, NamedModule, needs_rewriting
from rabbet.llvm import reading
from rabbet.workers.task import Task

DEFAULT_CLANG_FLAGS = ("-O2", "-fPIC")


def load_modules(
    inputs: Sequence[Input], work: CachedPool, clang_flags: Sequence[str] = DEFAULT_CLANG_FLAGS
) -> list[NamedModule]:
    bitcodes = [item.content for item in inputs]
    for position, item in enumerate(inputs):
        deliver = partial(bitcodes.__setitem__, position)
        if item.format is Format.NATIVE:
            raise RabbetError(f"{item.name} is {item.format.value}, not LLVM IR; only `build` takes those")
        if item.format is Format.SOURCE:
            _compile(item, clang_flags, work, deliver)
        elif needs_rewriting(item):
            task = Task(partial(reading.rewrite, item.content), "read", item.name, len(item.content))
            work.submit(work.key("rewrite", item.content), task, deliver)
    work.pool.drain()
    return [NamedModule(item.name, bitcode) for item, bitcode in zip(inputs, bitcodes, strict=True)]


def _compile(source: Input, flags: Sequence[str], work: CachedPool, deliver: Callable[[bytes], None]) -> None:
    arguments = (work.pool.toolchain, source, list(flags))
    size = os.path.getsize(source.name)
    task = Task(partial(frontend.compile_source, *arguments), "parse", source.name, size)

    def look_up(seen: frontend.Fingerprint, _: list[str]) -> None:
        work.submit(work.key("source", seen.preprocessed, seen.contents), task, deliver, seen.still_holds)

    if work.store:
        work.pool.submit(Task(partial(frontend.fingerprint, *arguments), "preprocess", source.name, size), look_up)
    else:
        work.pool.submit(task, lambda bitcode, _: deliver(bitcode))
