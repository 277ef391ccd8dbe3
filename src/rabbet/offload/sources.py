"""Compiling offloading sources to unoptimized IR, once for the host and once for each device."""

import os
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from rabbet.builder.preparation import clang_flags
from rabbet.inputs import frontend
from rabbet.inputs.sources import Input, NamedModule
from rabbet.offload import tasks
from rabbet.offload.platforms.base import Platform
from rabbet.workers.task import Task


class Unit(NamedTuple):
    host: NamedModule
    devices: list[NamedModule]


def compile_units(sources: Sequence[Input], platform: Platform) -> list[Unit]:
    """Not through the cache: OpenMP names a kernel after its source file's inode."""
    pool, recipes = platform.work.pool, [platform.recipe_for(source, number) for number, source in enumerate(sources)]
    results = [[b""] * (1 + len(recipe.devices)) for recipe in recipes]

    def unit_of(number: int) -> Unit:
        host, *devices = (NamedModule(sources[number].name, bitcode) for bitcode in results[number])
        return Unit(host, devices)

    def deliver(number: int, side: int, bitcode: bytes, _: list[str]) -> None:
        results[number][side] = bitcode
        if all(results[number]) and recipes[number].devices:
            # Each by itself, since joining hosts loses the names of types.
            host, devices = unit_of(number)
            pool.submit(Task(partial(tasks.check, [host, *devices]), "check", host.name), lambda *_: None)

    for number, (source, recipe) in enumerate(zip(sources, recipes, strict=True)):
        for side, flags in enumerate([recipe.host, *recipe.devices]):
            # The report calls a kernel's arguments by their names.
            common = [*clang_flags(platform.options), *["-fno-discard-value-names"] * bool(side)]
            call = partial(frontend.compile_source, pool.toolchain, source, [*common, *flags], recipe.language)
            task = Task(call, "parse", source.name, os.path.getsize(source.name) + side)
            pool.submit(task, partial(deliver, number, side))
    pool.drain()
    return [unit_of(number) for number in range(len(sources))]
