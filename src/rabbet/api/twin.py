"""`rabbet.twin` and `rabbet.clone`."""

import os
import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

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
from rabbet.twins.transform.pipeline import TwinOptions, clone_module, optimize_source, twin_module

StrPath = str | os.PathLike[str]
T = TypeVar("T")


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
) -> bytes:
    """Give each function a traced version, and control points at which a running frame changes between the two.

    IR is twinned as it is, and a C or C++ source after -O2. `table` names a file for the table of indices, as JSON.
    """
    return run_twin(**locals())


def run_clone(source: Source, prefix: str = "__rabbet_clone_", emit_text: bool = False, **keywords: Any) -> bytes:
    if not as_text("prefix", prefix) or prefix.startswith(("llvm.", "\1")):
        raise UsageError(f"the prefix must be the start of an ordinary name, not {prefix!r}")
    return _transform(source, "", partial(clone_module, prefix=prefix, as_text=emit_text), "clone", keywords)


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
    options = TwinOptions(Mode(control_points), as_text("marker", marker), stackmaps=bool(stackmaps))
    tables = [] if table is None else [as_text("table", table)]
    check_outputs(tables, [os.fspath(source)] if isinstance(source, str | os.PathLike) else [])
    call = partial(twin_module, options=options, as_text=emit_text)
    twinned, packed = _transform(source, marker, call, "twin", keywords)
    for path in tables:
        write_file(path, zlib.decompress(packed))
    return twinned


def _transform(source: Source, marker: str, call: Callable[[bytes], T], action: str, keywords: dict[str, Any]) -> T:
    """Load the input, optimize it if it is a source, and give its bitcode to `call` in a worker."""
    sources, target = SourceOptions.from_keywords(**keywords), BuildTarget.from_keywords(**keywords)
    opened, flags = open_input(source), [*target.clang_flags, *DEFAULT_CLANG_FLAGS, *sources.clang_flags]
    if target.chosen and (own := triple_of(opened)) and not are_for_one_machine(own, target.chosen):
        raise RabbetError(f"{opened.name} is for {own}, and not for {target.chosen}; generate it for that")
    with Session(SessionOptions.from_keywords(origins_of([opened]), jobs=1, no_cache=True, **keywords)) as session:
        ((name, bitcode),) = session.wait(load_modules([opened], session, flags, target.chosen))
        if opened.format is Format.SOURCE:
            bitcode = session.wait(
                Task(partial(optimize_source, bitcode, marker), "optimize", name, takes_toolchain=True)
            )
        return session.wait(Task(partial(call, bitcode), action, name))
