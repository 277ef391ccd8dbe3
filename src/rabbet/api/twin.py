"""`rabbet.twin` and `rabbet.clone`."""

import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from rabbet.arch.triples import are_for_one_machine
from rabbet.inputs.loading import DEFAULT_CLANG_FLAGS, load_modules
from rabbet.inputs.origins import origins_of, triple_of
from rabbet.inputs.source_options import SourceOptions
from rabbet.inputs.sources import Format, Source, open_input
from rabbet.system.arguments import as_text
from rabbet.system.errors import RabbetError, UsageError
from rabbet.system.files import check_outputs, write_file
from rabbet.tasks.session import Session, SessionOptions
from rabbet.tasks.task import Task
from rabbet.toolchain.target import BuildTarget
from rabbet.twins.transform.control_points import Mode
from rabbet.twins.transform.parts import twin_module
from rabbet.twins.transform.pipeline import clone_module, optimize_source
from rabbet.twins.transform.preparation import TwinOptions

StrPath = str | os.PathLike[str]


def clone(
    source: Source,
    *,
    prefix: str = "__rabbet_clone_",
    emit_text: bool = False,
    include_dirs: Iterable[StrPath] = (),
    defines: Iterable[str] | Mapping[str, object] = (),
    std: str | None = None,
    debug: bool = False,
    target: str | None = None,
    sysroot: StrPath | None = None,
) -> bytes:
    """Give each function whose address is not taken a clone, named with the prefix. Clones call clones."""
    return run_clone(**locals())


def twin(
    source: Source,
    *,
    control_points: str = "loops",
    marker: str = "rabbet_control_point",
    stackmaps: bool = False,
    table: StrPath | None = None,
    emit_text: bool = False,
    include_dirs: Iterable[StrPath] = (),
    defines: Iterable[str] | Mapping[str, object] = (),
    std: str | None = None,
    debug: bool = False,
    target: str | None = None,
    sysroot: StrPath | None = None,
    jobs: int | None = None,
    no_cache: bool = False,
    stats: StrPath | None = None,
) -> bytes:
    """Give each function a traced version, and control points at which a running frame changes between the two.

    IR is twinned as it is, and a C or C++ source after -O2. `table` names a file for the table of indices, as JSON.
    A large module is twinned in parts, in parallel and through the cache.
    """
    return run_twin(**locals())


def run_clone(source: Source, prefix: str = "__rabbet_clone_", emit_text: bool = False, **keywords: Any) -> bytes:
    if not as_text("prefix", prefix) or prefix.startswith(("llvm.", "\1")):
        raise UsageError(f"the prefix must be the start of an ordinary name, not {prefix!r}")
    with _loaded(source, "", keywords | {"jobs": 1, "no_cache": True}) as (name, bitcode, session):
        return session.wait(Task(partial(clone_module, bitcode, prefix, as_text=emit_text), "clone", name))


def run_twin(
    source: Source,
    control_points: str = "loops",
    marker: str = "rabbet_control_point",
    stackmaps: bool = False,
    table: StrPath | None = None,
    emit_text: bool = False,
    stats: StrPath | None = None,
    **keywords: Any,
) -> bytes:
    if control_points not in (modes := [mode.value for mode in Mode]):
        raise UsageError(f"control_points must be one of {', '.join(modes)}, not {control_points!r}")
    options = TwinOptions(Mode(control_points), as_text("marker", marker), stackmaps=bool(stackmaps))
    paths = {kind: as_text(kind, path) for kind, path in (("table", table), ("stats", stats)) if path is not None}
    check_outputs(list(paths.values()), [os.fspath(source)] if isinstance(source, str | os.PathLike) else [])
    with _loaded(source, marker, keywords) as (name, bitcode, session):
        twinned = session.wait(twin_module(name, bitcode, options, session, as_text=bool(emit_text)))
    if "table" in paths:
        write_file(paths["table"], zlib.decompress(twinned.table))
    if "stats" in paths:
        write_file(paths["stats"], session.statistics.report())
    return twinned.module


@contextmanager
def _loaded(source: Source, marker: str, keywords: dict[str, Any]) -> Iterator[tuple[str, bytes, Session]]:
    """The input's name and bitcode, which is optimized if it is a source's."""
    sources, target = SourceOptions.from_keywords(**keywords), BuildTarget.from_keywords(**keywords)
    opened, flags = open_input(source), [*target.clang_flags, *DEFAULT_CLANG_FLAGS, *sources.clang_flags]
    if target.chosen and (own := triple_of(opened)) and not are_for_one_machine(own, target.chosen):
        raise RabbetError(f"{opened.name} is for {own}, and not for {target.chosen}; generate it for that")
    with Session(SessionOptions.from_keywords(origins_of([opened]), **keywords)) as session:
        ((name, bitcode),) = session.wait(load_modules([opened], session, flags, target.chosen))
        if opened.format is Format.SOURCE:
            optimizing = Task(partial(optimize_source, bitcode, marker), "optimize", name, takes_toolchain=True)
            bitcode = session.wait(session.cached_call(optimizing))
        yield name, bitcode, session
