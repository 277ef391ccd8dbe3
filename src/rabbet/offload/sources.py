"""Compiling offloading sources to unoptimized IR, once for the host and once for each device."""

import os
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from rabbet.inputs import frontend
from rabbet.inputs.sources import Input, NamedModule
from rabbet.offload import tasks
from rabbet.offload.platforms.base import Platform
from rabbet.tasks.flows import Flow
from rabbet.tasks.task import Task


class Unit(NamedTuple):
    host: NamedModule
    devices: list[NamedModule]


def compile_units(sources: Sequence[Input], platform: Platform) -> list[Unit]:
    """Not through the cache: OpenMP names a kernel after its source file's inode."""
    session = platform.session

    def parse(source: Input, flags: list[str], language: str, side: int) -> Task[bytes]:
        # The report calls a kernel's arguments by their names.
        names = ["-fno-discard-value-names"] if side else []
        call = partial(
            frontend.compile_source,
            session.toolchain,
            source,
            [*platform.options.clang_flags, *names, *flags],
            language,
        )
        return Task(call, "parse", source.name, os.path.getsize(source.name) + side)

    def compile_unit(number: int, source: Input) -> Flow[Unit]:
        recipe = platform.recipe_for(source, number)
        sides = enumerate([recipe.host, *recipe.devices])
        bitcodes = yield from session.gather(parse(source, flags, recipe.language, side) for side, flags in sides)
        host, *devices = (NamedModule(source.name, bitcode) for bitcode in bitcodes)
        if devices:
            # Each by itself, since joining hosts loses the names of types.
            yield from session.run(Task(partial(tasks.check, [host, *devices]), "check", host.name))
        return Unit(host, devices)

    return session.wait(session.gather(compile_unit(number, source) for number, source in enumerate(sources)))
