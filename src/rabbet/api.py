"""The public functions. Each imports its job when it is called, because start-up time counts."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from rabbet.arguments import as_text
from rabbet.builder.result import BuildResult, Progress
from rabbet.cache.cached_pool import CachedPool
from rabbet.cache.store import Store
from rabbet.cutter.part import Part
from rabbet.errors import UsageError, warn
from rabbet.files import check_outputs, write_file
from rabbet.inputs.loading import DEFAULT_CLANG_FLAGS, load_modules
from rabbet.inputs.sources import Format, Input, NamedModule, Source, as_list, open_input
from rabbet.toolchain.discovery import find_toolchain
from rabbet.toolchain.tools import Toolchain
from rabbet.workers.pool import Pool, RemoteRunner, check_jobs
from rabbet.workers.task import Task

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from rabbet.builder.options import LinkerFlag
    from rabbet.layout.profile import Profile
    from rabbet.layout.tuning import TuneResult

StrPath = str | os.PathLike[str]

MOST_PARTS = 100_000


def build(
    inputs: "Source | Iterable[Source]",
    output: StrPath,
    *,
    opt_level: int | str = 2,
    optimize: str = "parts",
    compile_only: bool = False,
    shared: bool = False,
    static: bool = False,
    nostdlib: bool = False,
    nostartfiles: bool = False,
    jobs: int | None = None,
    executor: "Executor | None" = None,
    scheduler: str | None = None,
    libraries: Iterable[str] = (),
    library_dirs: Iterable[StrPath] = (),
    linker_flags: Iterable[str] = (),
    include_dirs: Iterable[StrPath] = (),
    defines: Iterable[str] | Mapping[str, object] = (),
    std: str | None = None,
    debug: bool = False,
    march: str | None = None,
    lto: bool = False,
    interleave: bool = False,
    clone_paths: bool = True,
    address_map: bool = False,
    instrument: bool = False,
    profile: "StrPath | Profile | None" = None,
    no_cache: bool = False,
    stats: StrPath | None = None,
    time_trace: StrPath | None = None,
    progress: Progress | None = None,
) -> BuildResult:
    """Build an executable, a shared library or one object, compiling in parallel and through the cache.

    The options are those of `rabbet build`. `progress` is called with the parts done and the parts known so far.
    An `executor` optimizes and compiles the parts that the cache does not have.
    """
    from rabbet.builder import options
    from rabbet.builder.compiler import Compiler
    from rabbet.builder.program import build_program

    chosen = options.check_options(
        opt_level, optimize, compile_only, shared, march, options.source_flags(include_dirs, defines, std, debug), lto
    )
    reports = {kind: as_text(kind, path) for kind, path in (("stats", stats), ("time_trace", time_trace)) if path}
    if isinstance(profile, str | os.PathLike):
        profile = as_text("profile", profile)
    if (layouts := bool(address_map) + bool(instrument) + (profile is not None)) > 1:
        raise UsageError("choose one of --address-map, --instrument and --profile")
    if not layouts and (interleave or not clone_paths):
        raise UsageError("--interleave and --no-clone-paths go only with --profile")
    if profile is None and (interleave or not clone_paths):
        warn("--interleave and --no-clone-paths have no effect here; give them to the build with --profile")
    output = as_text("output", output)
    items = _link_items(inputs, [output, *reports.values()], progress, profile if isinstance(profile, str) else None)
    items += options.linker_flags(libraries, library_dirs, linker_flags)
    items += options.driver_flags(chosen.product, static=static, nostdlib=nostdlib, nostartfiles=nostartfiles)
    with _working(jobs, executor, scheduler, no_cache) as work:
        if layouts:
            from rabbet.layout.building import build_for_layout
            from rabbet.layout.plan import Features

            features = Features(bool(interleave), bool(clone_paths))
            result = build_for_layout(items, output, chosen, work, progress, bool(instrument), profile, features)
        else:
            result = build_program(items, output, chosen, Compiler(work, progress), work)
    if reports:
        from rabbet.builder.reports import write_reports

        write_reports(result, work.pool.timeline, **reports)
    return result


def tune(
    inputs: "Source | Iterable[Source]",
    output: StrPath,
    *,
    train: str,
    save_profile: StrPath | None = None,
    opt_level: int | str = 2,
    optimize: str = "parts",
    shared: bool = False,
    static: bool = False,
    nostdlib: bool = False,
    nostartfiles: bool = False,
    jobs: int | None = None,
    executor: "Executor | None" = None,
    scheduler: str | None = None,
    libraries: Iterable[str] = (),
    library_dirs: Iterable[StrPath] = (),
    linker_flags: Iterable[str] = (),
    include_dirs: Iterable[StrPath] = (),
    defines: Iterable[str] | Mapping[str, object] = (),
    std: str | None = None,
    debug: bool = False,
    march: str | None = None,
    lto: bool = False,
    interleave: bool = False,
    clone_paths: bool = True,
    no_cache: bool = False,
    progress: Progress | None = None,
) -> "TuneResult":
    """Build with LLVM's profile-guided optimization, and lay the result's blocks out by a second profile.

    `train` is a shell command, with `{}` for the program. It runs four times. The other options are those of `build`.
    """
    from rabbet.builder import options
    from rabbet.layout.plan import Features
    from rabbet.layout.tuning import tune_program

    chosen = options.check_options(
        opt_level, optimize, False, shared, march, options.source_flags(include_dirs, defines, std, debug), lto
    )
    features = Features(bool(interleave), bool(clone_paths))
    outputs = [as_text("output", output), *([] if save_profile is None else [as_text("save_profile", save_profile)])]
    items = _link_items(inputs, outputs, progress) + options.linker_flags(libraries, library_dirs, linker_flags)
    items += options.driver_flags(chosen.product, static=static, nostdlib=nostdlib, nostartfiles=nostartfiles)
    with _working(jobs, executor, scheduler, no_cache) as work:
        result = tune_program(items, outputs[0], as_text("train", train), chosen, features, work, progress)
    for path in outputs[1:]:
        result.profile.save(path)
    return result


def split(
    source: Source,
    parts: int,
    *,
    assign: Callable[[str], int | None] | None = None,
    preserve_locals: bool = False,
    emit_text: bool = False,
    jobs: int | None = None,
) -> Iterator[Part]:
    """Cut a module into exactly `parts` modules of about equal cost, and yield each as soon as it is ready.

    `assign` is given each symbol's name, and returns its part's index, or None for anywhere. Closing the iterator
    stops the work.
    """
    from rabbet.cutter.splitting import split_module

    if not isinstance(parts, int) or not 1 <= parts <= MOST_PARTS:
        raise UsageError(f"the number of parts must be from 1 to {MOST_PARTS:,}, not {parts!r}")
    if assign is not None and not callable(assign):
        raise UsageError("assign must be a function of a symbol's name; for a dict, pass its `get`")
    opened, pool = open_input(source), _new_pool(jobs)

    def cut() -> Iterator[Part]:
        with pool:
            (module,) = load_modules([opened], CachedPool(pool, None))
            yield from split_module(pool, *module, parts, assign, preserve_locals, emit_text)

    return cut()


def link(sources: "Source | Iterable[Source]", *, emit_text: bool = False) -> bytes:
    """Join modules by the static linker's rules. The result is bitcode, or IR text with `emit_text`."""
    from rabbet.inputs.joining import link_members

    inputs = [open_input(source, number) for number, source in enumerate(as_list(sources), 1)]
    with _new_pool(None) as pool:
        modules = load_modules(inputs, CachedPool(pool, None))
        subject = modules[0].name + (f" and {len(modules) - 1} more" if len(modules) > 1 else "")
        return pool.run(Task(partial(link_members, modules, emit_text), "link", subject))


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
    from rabbet.builder.options import source_flags
    from rabbet.twins.twinning import clone_module

    if not as_text("prefix", prefix) or prefix.startswith(("llvm.", "\1")):
        raise UsageError(f"the prefix must be the start of an ordinary name, not {prefix!r}")
    with _working(1, None, None, no_cache=True) as work:
        name, bitcode = _optimized(source, "", source_flags(include_dirs, defines, std, debug), work)
        return work.pool.run(Task(partial(clone_module, bitcode, prefix, emit_text), "clone", name))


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
    import zlib

    from rabbet.builder.options import source_flags
    from rabbet.twins.points import Mode
    from rabbet.twins.twinning import Settings, twin_module

    if control_points not in (modes := [mode.value for mode in Mode]):
        raise UsageError(f"control_points must be one of {', '.join(modes)}, not {control_points!r}")
    settings = Settings(Mode(control_points), as_text("marker", marker), bool(stackmaps))
    tables = [] if table is None else [as_text("table", table)]
    check_outputs(tables, [os.fspath(source)] if isinstance(source, str | os.PathLike) else [])
    with _working(1, None, None, no_cache=True) as work:
        name, bitcode = _optimized(source, marker, source_flags(include_dirs, defines, std, debug), work)
        twinned, packed = work.pool.run(Task(partial(twin_module, bitcode, settings, emit_text), "twin", name))
    for path in tables:
        write_file(path, zlib.decompress(packed))
    return twinned


def _optimized(source: Source, marker: str, flags: list[str], work: CachedPool) -> NamedModule:
    from rabbet.twins.twinning import optimize_source

    ((name, bitcode),) = load_modules([opened := open_input(source)], work, [*DEFAULT_CLANG_FLAGS, *flags])
    if opened.format is Format.SOURCE:
        bitcode = work.pool.run(Task(partial(optimize_source, bitcode, marker), "optimize", name, takes_toolchain=True))
    return NamedModule(name, bitcode)


def _link_items(
    inputs: "Source | Iterable[Source]", outputs: list[str], progress: object, also_read: str | None = None
) -> "list[Input | LinkerFlag]":
    """Also checks, before any work is spent, what could go wrong only at its end."""
    from rabbet.builder.options import LinkerFlag

    numbered = enumerate(as_list(inputs), 1)
    items = [source if isinstance(source, LinkerFlag) else open_input(source, number) for number, source in numbered]
    if outputs[0].endswith((".ll", ".bc")):
        raise UsageError(
            f"'{outputs[0]}' is named like IR, but a build makes native code; to get IR, use `rabbet link`"
        )
    if progress is not None and not callable(progress):
        raise UsageError("progress must be a function of the parts done and the parts known")
    check_outputs(outputs, list(filter(None, [also_read, *(item.path for item in items if isinstance(item, Input))])))
    return items


@contextmanager
def _working(
    jobs: int | None, executor: "Executor | None", scheduler: str | None, no_cache: bool
) -> Iterator[CachedPool]:
    store = None if no_cache else Store.from_environment()
    with (
        _new_pool(jobs) as pool,
        _remote_runner(executor, scheduler, pool.toolchain) as pool.remote,
        CachedPool(pool, store) as work,
    ):
        yield work


def _new_pool(jobs: int | None) -> Pool:
    check_jobs(jobs)
    return Pool(find_toolchain(), jobs)


def _remote_runner(
    executor: "Executor | None", scheduler: str | None, toolchain: Toolchain
) -> AbstractContextManager[RemoteRunner | None]:
    if executor is not None and scheduler is not None:
        raise UsageError("give either an executor or a scheduler, not both")
    if scheduler is not None:
        from rabbet.cluster.scheduler import on_dask

        return on_dask(as_text("scheduler", scheduler), toolchain)
    if executor is None:
        return nullcontext()
    if not callable(getattr(executor, "submit", None)):
        raise UsageError(f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}")
    from rabbet.cluster.scheduler import on_executor

    return on_executor(executor, toolchain)
