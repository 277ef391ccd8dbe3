"""`MergedModule` and `merge`: a host and its devices as one module."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, Self, TypeVar

from rabbet.inputs.bitcode_files import origin_of_bitcode
from rabbet.inputs.loading import load_modules
from rabbet.inputs.origins import origins_of
from rabbet.inputs.sources import Format, Input, NamedModule, Source, as_list, is_merged, open_any_input
from rabbet.offload.analysis.plan import DEFAULT_BUDGET
from rabbet.offload.analysis.report import Report
from rabbet.offload.merged.format import prefix_of
from rabbet.offload.platforms.interface import GPU_SUFFIXES
from rabbet.offload.sides import (
    Contents,
    LaunchOptions,
    merge_inputs,
    optimize_merged,
    print_module,
    read_contents,
    split_merged,
)
from rabbet.system.arguments import as_text
from rabbet.system.errors import RabbetError, UsageError
from rabbet.system.files import write_file
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session, SessionOptions
from rabbet.toolchain.discovery import Origin

T = TypeVar("T")


class Target(NamedTuple):
    """The target of one side."""

    triple: str
    data_layout: str


class Modules(NamedTuple):
    """The sides of a merged module."""

    host: bytes
    devices: list[bytes]


class MergedModule:
    """A host and its devices as one module, made by `merge` or `load`. Each symbol has its own side's target."""

    def __init__(self, name: str, bitcode: bytes) -> None:
        self._name, self._may_fork = name, False
        self._contents: Contents | None = None
        self.bitcode = bitcode
        self.report: Report | None = None
        """What `optimize` has done."""

    @classmethod
    def load(cls, source: Source) -> Self:
        """Read a merged module, as bitcode or as text."""
        return run_load(cls, source)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it, as text if the name ends in `.ll`."""
        path = as_text("path", path)
        write_file(path, self._wait(partial(print_module, self._module)) if path.endswith(".ll") else self.bitcode)

    @property
    def symbols(self) -> list[str]:
        """The symbols' names in the merged module, where a device's begin with `rabbet.device.N.`."""
        return list(self._read_contents()[1])

    def target_of(self, symbol: str, *, device: int | None = None) -> Target:
        """A name that several sides have is the host's, unless `device` gives a number, from 1."""
        sides, symbols = self._read_contents()
        numbers = range(1, len(sides)) if device is None else [device]
        on_devices = [n for n in numbers if f"{prefix_of(n)}.{symbol}" in symbols]
        as_spelled = [n for n in symbols.get(symbol, []) if device in (None, n)]
        targets = {Target(sides[n].triple, sides[n].data_layout) for n in as_spelled or on_devices}
        if not targets:
            where = "" if device is None else f" on device {device}"
            raise RabbetError(f"{self._name} has no symbol {symbol!r}{where}")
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
        options = LaunchOptions.from_keywords(**locals())
        self.bitcode, self.report = self._wait(partial(optimize_merged, self._module, options), jobs)
        self._contents = None
        return self

    def split(self, *, emit_text: bool = False) -> Modules:
        """The host and the devices, as bitcode or as text."""
        host, *devices = self._wait(partial(split_merged, self._module, emit_text=emit_text))
        return Modules(host, devices)

    @property
    def _module(self) -> NamedModule:
        return NamedModule(self._name, self.bitcode)

    def _read_contents(self) -> Contents:
        self._contents = self._contents or self._wait(partial(read_contents, self._module))
        return self._contents

    def _wait(self, step: Callable[[Session], Flow[T] | Promise[T]], jobs: int | None = None) -> T:
        """Run one step in a session of its own: no worker stays between the calls of methods."""
        with _new_session(origin_of_bitcode(*self._module), jobs=jobs, may_fork=self._may_fork) as session:
            return session.wait(step(session))


M = TypeVar("M", bound=MergedModule)


def run_load(kind: type[M], source: Source, *, may_fork: bool = False) -> M:
    opened = open_any_input(source)
    if not is_merged(opened):
        raise RabbetError(f"{opened.name} is not a merged module; make one with `rabbet offload merge`")
    with _new_session(origins_of([opened]), may_fork=may_fork) as session:
        (module,) = session.wait(load_modules([opened], session))
        merged = kind(*module)
        # Reading the contents now finds a damaged module at once.
        merged._may_fork, merged._contents = may_fork, session.wait(read_contents(module, session))
    return merged


def merge(host: Source, devices: "Source | Iterable[Source]") -> MergedModule:
    """Hold a host's IR and that of its devices in one module."""
    return run_merge(host, devices)


def run_merge(host: Source, devices: "Source | Iterable[Source]", *, may_fork: bool = False) -> MergedModule:
    inputs = [_open_side(source, number) for number, source in enumerate([host, *as_list(devices)], 1)]
    with _new_session(origins_of(inputs), may_fork=may_fork) as session:
        merged = MergedModule("the merged module", session.wait(merge_inputs(inputs, session)))
    merged._may_fork = may_fork
    return merged


def _open_side(source: Source, number: int) -> Input:
    opened = open_any_input(source, number)
    if is_merged(opened):
        raise RabbetError(f"{opened.name} is merged already; split it, and merge all its modules anew")
    if opened.format is Format.SOURCE or opened.name.endswith(GPU_SUFFIXES):
        raise RabbetError(
            f"{opened.name} is a source, and `merge` takes IR; use `rabbet offload build`, or compile it with clang "
            "-emit-llvm, once with --offload-host-only and once with --offload-device-only"
        )
    return opened


def _new_session(origins: Iterable[Origin], *, may_fork: bool, jobs: int | None = None) -> Session:
    return Session(SessionOptions.from_keywords(origins, jobs=jobs, no_cache=True, may_fork=may_fork))
