"""`rabbet.twin` and `rabbet.clone`."""

import os
import zlib
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from rabbet.inputs.loading import DEFAULT_CLANG_FLAGS, load_modules
from rabbet.inputs.source_options import SourceOptions
from rabbet.inputs.sources import Format, NamedModule, Source, open_input
from rabbet.system.arguments import as_text
from rabbet.system.errors import UsageError
from rabbet.system.files import check_outputs, write_file
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session, SessionOptions
from rabbet.tasks.task import Task
from rabbet.twins.points import Mode
from rabbet.twins.twinning import Settings, clone_module, optimize_source, twin_module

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
) -> bytes:
    """Give each function a traced version, and control points at which a running frame changes between the two.

    IR is twinned as it is, and a C or C++ source after -O2. `table` names a file for the table of indices, as JSON.
    """
    return run_twin(**locals())


def run_clone(source: Source, prefix: str = "__rabbet_clone_", emit_text: bool = False, **keywords: Any) -> bytes:
    if not as_text("prefix", prefix) or prefix.startswith(("llvm.", "\1")):
        raise UsageError(f"the prefix must be the start of an ordinary name, not {prefix!r}")
    sources = SourceOptions.from_keywords(**keywords)
    with Session(SessionOptions.from_keywords(jobs=1, no_cache=True, **keywords)) as session:
        name, bitcode = session.wait(_load_optimized(source, "", sources, session))
        return session.wait(Task(partial(clone_module, bitcode, prefix, emit_text), "clone", name))


def run_twin(
    source: Source,
    control_points: str = "loops",
    marker: str = "rabbet_control_point",
    stackmaps: bool = False,
    table: StrPath | None = None,
    emit_text: bool = False,
    **keywords: Any,
) -> bytes:
    if control_points not in (modes := [mode.value for mode in Mode]):
        raise UsageError(f"control_points must be one of {', '.join(modes)}, not {control_points!r}")
    settings = Settings(Mode(control_points), as_text("marker", marker), bool(stackmaps))
    tables = [] if table is None else [as_text("table", table)]
    check_outputs(tables, [os.fspath(source)] if isinstance(source, str | os.PathLike) else [])
    sources = SourceOptions.from_keywords(**keywords)
    with Session(SessionOptions.from_keywords(jobs=1, no_cache=True, **keywords)) as session:
        name, bitcode = session.wait(_load_optimized(source, marker, sources, session))
        twinned, packed = session.wait(Task(partial(twin_module, bitcode, settings, emit_text), "twin", name))
    for path in tables:
        write_file(path, zlib.decompress(packed))
    return twinned


def _load_optimized(source: Source, marker: str, options: SourceOptions, session: Session) -> Flow[NamedModule]:
    """IR stays as it is."""
    opened = open_input(source)
    ((name, bitcode),) = yield from load_modules([opened], session, [*DEFAULT_CLANG_FLAGS, *options.clang_flags])
    if opened.format is Format.SOURCE:
        task = Task(partial(optimize_source, bitcode, marker), "optimize", name, takes_toolchain=True)
        bitcode = yield from session.run(task)
    return NamedModule(name, bitcode)
