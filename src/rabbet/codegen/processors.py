"""`-march`: rewriting the processor that each function is compiled for.

A function's attributes win over the code generator's settings, so they are what must change. Only clang knows
which features a processor's name implies, so we ask it to compile an empty function.
"""

import re
from functools import cache
from typing import NamedTuple

from rabbet.arch import HOST_TRIPLE
from rabbet.llvm.context import Context
from rabbet.llvm.reading import read_module
from rabbet.llvm.target import effective_triple
from rabbet.system.errors import RabbetError
from rabbet.toolchain.tools import Toolchain

_CPU, _FEATURES, _TUNING = "target-cpu", "target-features", "tune-cpu"


class Processor(NamedTuple):
    """The attributes `target-cpu`, `target-features` and `tune-cpu` that a `-march` stands for."""

    cpu: str
    features: list[str]
    tuning: str


def describe_processor(toolchain: Toolchain, triple: str, name: str) -> Processor:
    """Raises for a name that the target does not know."""
    complaint = ""
    # Outside x86, `-march` takes an architecture and `-mcpu` a processor.
    for flag in ("-march", "-mcpu"):
        command = [f"--target={triple}", f"{flag}={name}", "-Werror", "-S", "-emit-llvm", "-xc", "-", "-o", "-"]
        run = toolchain.run("clang", command, b"void probe(void) {}")
        if not run.status:
            attributes = dict(re.findall(r'"([\w-]+)"="([^"]*)"', run.output.decode()))
            features = attributes.get(_FEATURES, "").split(",")
            return Processor(attributes.get(_CPU, ""), list(filter(None, features)), attributes.get(_TUNING, ""))
        complaint = complaint or run.messages.replace("error: ", "").removeprefix("clang: ")
    raise RabbetError(f"-march={name}: {complaint}")


@cache
def meaning_of(march: str | None, toolchain: Toolchain) -> Processor | str | None:
    """For cache keys: `native` is a different processor on each machine that shares the cache."""
    return describe_processor(toolchain, HOST_TRIPLE, march) if march == "native" else march


def retarget(march: str, bitcode: bytes, toolchain: Toolchain) -> bytes:
    with Context(keep_value_names=False) as context:
        module = read_module(context, bitcode)
        triple = effective_triple(module)
        wanted = describe_processor(toolchain, triple, march)

        @cache
        def implied_by(cpu: str) -> list[str]:
            try:
                return describe_processor(toolchain, triple, cpu).features if cpu else []
            except RabbetError:
                return []

        for function in module.defined_functions():
            # What a function asks for beyond its processor, as `target("avx2")` does, it still needs.
            features = function.string_attribute(_FEATURES).split(",")
            implied = {*implied_by(function.string_attribute(_CPU)), *implied_by(_architecture_level(features))}
            extra = [feature for feature in features if feature and feature not in implied]
            function.set_string_attribute(_CPU, wanted.cpu)
            function.set_string_attribute(_FEATURES, ",".join([*wanted.features, *extra]))
            function.set_string_attribute(_TUNING, wanted.tuning)
        return module.to_bitcode()


def _architecture_level(features: list[str]) -> str:
    """Arm's `-march` leaves the processor generic, and shows only in a feature such as `+v8.2a`."""
    levels = [found[1] for feature in features if (found := re.fullmatch(r"\+v(\d(?:\.\d)?)a", feature))]
    return f"armv{max(levels)}-a" if levels else ""
