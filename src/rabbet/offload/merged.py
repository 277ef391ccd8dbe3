"""A host and its devices as one module."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import NamedTuple, Self

from rabbet.codegen.levels import Level, level_named
from rabbet.inputs.loading import load_modules
from rabbet.inputs.sources import Format, Input, NamedModule, Source, as_list, is_merged, open_any_input
from rabbet.llvm.reading import disassemble
from rabbet.offload import encoding, tasks
from rabbet.offload.closure import Outside
from rabbet.offload.optimizing import Settings
from rabbet.offload.plan import DEFAULT_BUDGET
from rabbet.offload.report import Report
from rabbet.system.arguments import as_text
from rabbet.system.errors import RabbetError, UsageError
from rabbet.system.files import write_file
from rabbet.tasks.session import Session, SessionOptions
from rabbet.tasks.task import Task


class Target(NamedTuple):
    triple: str
    data_layout: str


class Modules(NamedTuple):
    host: bytes
    devices: list[bytes]


class MergedModule:
    """Made by `merge` or `load`. It has no target of its own: each of its symbols has."""

    def __init__(self, name: str, bitcode: bytes, may_fork: bool = False) -> None:
        self._name, self._may_fork = name, may_fork
        self.bitcode = bitcode
        self.report: Report | None = None
        """What `optimize` has done."""

    @classmethod
    def load(cls, source: Source) -> "MergedModule":
        return load_merged(source, may_fork=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As text if the name ends in `.ll`."""
        path = as_text("path", path)
        write_file(path, self._content_for(path))

    def _content_for(self, path: str) -> bytes:
        return self._as_text([self.bitcode])[0] if path.endswith(".ll") else self.bitcode

    @property
    def symbols(self) -> list[str]:
        """By their names in the merged module, where a device's begin with `rabbet.device.N.`."""
        return list(self._contents[1])

    def target_of(self, symbol: str, *, device: int | None = None) -> Target:
        """A name that several sides have is the host's, unless `device` gives a number, from 1."""
        sides, symbols = self._contents
        numbers = range(1, len(sides)) if device is None else [device]
        on_devices = [n for n in numbers if f"{encoding.prefix_of(n)}.{symbol}" in symbols]
        as_spelled = [n for n in symbols.get(symbol, []) if device in (None, n)]
        targets = {Target(sides[n].triple, sides[n].data_layout) for n in as_spelled or on_devices}
        if not targets:
            raise RabbetError(f"{self._name} has no symbol {symbol!r}" + f" on device {device}" * (device is not None))
        if len(targets) > 1:
            raise UsageError(f"{symbol!r} is on several targets; choose one with device=")
        return targets.pop()

    def optimize(
        self,
        *,
        whole_program: bool = False,
        opt_level: int | str = 3,
        clone_budget: int = DEFAULT_BUDGET,
        jobs: int | None = None,
    ) -> Self:
        """Optimize across launches, and then each side under its own target. Changes this module, and returns it."""
        level, settings = level_named(opt_level), settings_for(Outside(bool(whole_program)), clone_budget)
        with _new_session(self._may_fork, jobs) as session:
            sides, report = optimize_together(sides_in(self, session), level, settings, session)
            sides = optimize_apart(sides, level, session)
            self.bitcode = session.wait(Task(partial(tasks.merge, sides), "merge", self._name))
        self.report = report
        vars(self).pop("_contents", None)
        return self

    def split(self, *, emit_text: bool = False) -> Modules:
        """The host and the devices, as bitcode or as text."""
        with _new_session(self._may_fork) as session:
            bitcodes = [side.bitcode for side in sides_in(self, session)]
        host, *devices = self._as_text(bitcodes) if emit_text else bitcodes
        return Modules(host, devices)

    @cached_property
    def _contents(self) -> tasks.Contents:
        with _new_session(self._may_fork) as session:
            return session.wait(Task(partial(tasks.survey, self.bitcode), "read", self._name))

    def _as_text(self, bitcodes: Sequence[bytes]) -> list[bytes]:
        with _new_session(self._may_fork) as session:
            texts = [session.wait(Task(partial(disassemble, each), "print", self._name)) for each in bitcodes]
        return [text.encode("utf-8", "surrogateescape") for text in texts]


def load_merged(source: Source, *, may_fork: bool) -> MergedModule:
    opened = open_any_input(source)
    if not is_merged(opened):
        raise RabbetError(f"{opened.name} is not a merged module; make one with `rabbet offload merge`")
    with _new_session(may_fork) as session:
        ((name, bitcode),) = session.wait(load_modules([opened], session))
        merged = MergedModule(name, bitcode, may_fork)
        merged._contents = session.wait(Task(partial(tasks.survey, bitcode), "read", name))
    return merged


def merge(host: Source, devices: "Source | Iterable[Source]") -> MergedModule:
    """Hold a host's IR and that of its devices in one module."""
    return run_merge(host, devices, may_fork=False)


def run_merge(host: Source, devices: "Source | Iterable[Source]", *, may_fork: bool) -> MergedModule:
    inputs = [_open_side(source, number) for number, source in enumerate([host, *as_list(devices)], 1)]
    with _new_session(may_fork) as session:
        sides = session.wait(load_modules(inputs, session))
        session.wait(Task(partial(tasks.check, sides), "check", sides[0].name))
        bitcode = session.wait(Task(partial(tasks.merge, sides), "merge", sides[0].name))
    return MergedModule("the merged module", bitcode, may_fork)


def settings_for(outside: Outside, clone_budget: object) -> Settings:
    if not isinstance(clone_budget, int) or clone_budget < 0:
        raise UsageError(f"the budget for clones must be a number of instructions, not {clone_budget!r}")
    return Settings(outside, clone_budget)


def sides_in(merged: MergedModule, session: Session) -> list[NamedModule]:
    bitcodes = session.wait(Task(partial(tasks.split, merged.bitcode), "split", merged._name))
    names = ["host", *(f"device {number}" for number in range(1, len(bitcodes)))]
    return [NamedModule(f"{merged._name} ({name})", bitcode) for name, bitcode in zip(names, bitcodes, strict=True)]


def optimize_together(
    sides: Sequence[NamedModule], level: Level, settings: Settings, session: Session
) -> tuple[list[NamedModule], Report]:
    if level.name == "0":
        return list(sides), Report([], {}, [], [], [])
    bitcodes, report = session.wait(Task(partial(tasks.optimize_together, sides, settings), "optimize", sides[0].name))
    return [side._replace(bitcode=bitcode) for side, bitcode in zip(sides, bitcodes, strict=True)], report


def optimize_apart(sides: Sequence[NamedModule], level: Level, session: Session) -> list[NamedModule]:
    optimizing = []
    for name, bitcode in sides:
        task = Task(partial(tasks.optimize_side, bitcode, level), "optimize", name, len(bitcode))
        optimizing.append(session.cached(session.cache.key("offload side", level, bitcode), task))
    bitcodes = session.wait(session.gather(optimizing))
    return [side._replace(bitcode=bitcode) for side, bitcode in zip(sides, bitcodes, strict=True)]


def _open_side(source: Source, number: int) -> Input:
    opened = open_any_input(source, number)
    if is_merged(opened):
        raise RabbetError(f"{opened.name} is merged already; split it, and merge all its modules anew")
    if opened.format is Format.SOURCE or opened.name.endswith((".cu", ".hip")):
        raise RabbetError(
            f"{opened.name} is a source, and `merge` takes IR; use `rabbet offload build`, or compile it with clang "
            "-emit-llvm, once with --offload-host-only and once with --offload-device-only"
        )
    return opened


def _new_session(may_fork: bool, jobs: int | None = None) -> Session:
    return Session(SessionOptions.from_keywords(jobs=jobs, no_cache=True, may_fork=may_fork))
