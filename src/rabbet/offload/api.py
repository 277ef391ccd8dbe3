"""`rabbet.offload.build`."""

import os
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from rabbet.arch import HOST_TRIPLE
from rabbet.builder.options import BuildOptions
from rabbet.builder.result import BuildResult, result_of
from rabbet.inputs.sources import Format, Input, NamedModule, Source, open_any_input
from rabbet.linker.line import LinkLine
from rabbet.linker.options import Product
from rabbet.offload.analysis.external_uses import native_files
from rabbet.offload.analysis.plan import DEFAULT_BUDGET
from rabbet.offload.analysis.report import Report
from rabbet.offload.merged_module import MergedModule
from rabbet.offload.objects import units_in_file
from rabbet.offload.platforms.choosing import checked_targets, platform_for
from rabbet.offload.platforms.interface import GPU_SUFFIXES, Setting
from rabbet.offload.program import Built, build_from_objects, build_object, build_offloaded
from rabbet.offload.sides import LaunchOptions, merge_sides, print_module
from rabbet.offload.units import with_toolkit_of
from rabbet.system.arguments import as_text, as_texts
from rabbet.system.errors import UsageError
from rabbet.system.files import Outputs, check_outputs, output_directory
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session, SessionOptions
from rabbet.toolchain.dependency_files import DEPENDENCY_FLAGS, flags_for_host

StrPath = str | os.PathLike[str]

SOURCE_FLAGS = re.compile(
    r"-f(openmp|openmp-version=\d+|fp-contract=\w+|fast-math|wrapv|no-(exceptions|rtti|strict-aliasing|math-errno))"
    r"|-isystem.+|-M(M?D|P|[FTQ].+)|-fPIC|-fvisibility=\w+|-mcode-object-version=\d|-w|-W[\w=+-]+"
)
"""The flags that may be passed on to clang: those whose whole effect is in the IR."""
_PATHS = ("cuda_path", "save_merged", "save_temps", "stats")


class OffloadResult(BuildResult):
    """What `rabbet.offload.build` did. The counts are of the parts that run on a CPU."""

    def __init__(self, built: BuildResult, report: Report) -> None:
        super().__init__(built.output, built.parts, built.recompiled, built.fallbacks)
        self.report = report


def build(
    sources: "Source | Iterable[Source]",
    output: StrPath,
    *,
    offload_arch: str | Iterable[str] = (),
    opt_level: int | str = 3,
    compile_only: bool = False,
    gpu_rdc: bool = False,
    shared: bool = False,
    whole_program: bool = False,
    clone_budget: int = DEFAULT_BUDGET,
    cuda_path: StrPath | None = None,
    jobs: int | None = None,
    libraries: Iterable[str] = (),
    library_dirs: Iterable[StrPath] = (),
    linker_flags: Iterable[str] = (),
    include_dirs: Iterable[StrPath] = (),
    defines: Iterable[str] | Mapping[str, object] = (),
    std: str | None = None,
    source_flags: Iterable[str] = (),
    debug: bool = False,
    march: str | None = None,
    no_cache: bool = False,
    save_merged: StrPath | None = None,
    save_temps: StrPath | None = None,
    stats: StrPath | None = None,
) -> OffloadResult:
    """Build a CUDA, HIP or OpenMP program, or one of its objects, optimizing across its launches.

    The options are those of `rabbet offload build`.
    """
    return run_build(**locals())


def run_build(
    sources: "Source | Iterable[Source]",
    output: StrPath,
    offload_arch: str | Iterable[str],
    source_flags: Iterable[str],
    gpu_rdc: bool,
    **keywords: Any,
) -> OffloadResult:
    flags = as_texts("source_flags", source_flags)
    if other := next((flag for flag in flags if not SOURCE_FLAGS.fullmatch(flag)), None):
        raise UsageError(f"'{other}' is not among the flags that can be passed to clang; see docs/offload.md")
    options, launch_options = BuildOptions.from_keywords(**keywords), LaunchOptions.from_keywords(**keywords)
    dependencies = list(filter(DEPENDENCY_FLAGS.fullmatch, flags))
    if dependencies and options.product is not Product.OBJECT:
        raise UsageError(f"{dependencies[0]} goes only with -c")
    other_flags = tuple(flag for flag in flags if flag not in dependencies)
    options = options._replace(sources=options.sources._replace(other_flags=other_flags))
    targets, output = checked_targets(as_texts("offload_arch", offload_arch)), as_text("output", output)
    paths = {kind: as_text(kind, keywords[kind]) for kind in _PATHS if keywords[kind] is not None}
    line = LinkLine.from_keywords(sources, _open, **keywords)
    check_outputs([output, *(paths[kind] for kind in ("save_merged", "stats") if kind in paths)], line.paths)
    temps: dict[str, bytes] | None = {} if "save_temps" in paths else None

    with (
        Session(SessionOptions.from_keywords(line.origins(), **keywords)) as session,
        tempfile.TemporaryDirectory(prefix="rabbet-") as scratch,
        nullcontext() if temps is None else output_directory(paths["save_temps"]),
        Outputs() as outputs,
    ):
        setting = Setting(
            targets, options, session, scratch, bool(gpu_rdc), paths.get("cuda_path"), temps, output=output
        )
        built = session.wait(_build(line, setting, launch_options, flags_for_host(dependencies, output)))
        if path := paths.get("save_merged"):
            if len(built.sides) < 2:
                raise UsageError("there is no device code to save as a merged module")
            outputs.write(path, session.wait(_merged(built.sides, path, session)))
        for name, content in (temps or {}).items():
            check_outputs([path := os.path.join(paths["save_temps"], name)], line.paths)
            outputs.write(path, content)
        outputs.write(output, built.content, executable=options.product is not Product.OBJECT)
        if "stats" in paths:
            outputs.write(paths["stats"], session.statistics.report(**built.report.as_json()))
    return OffloadResult(result_of(output, session.statistics), built.report)


def _build(line: LinkLine, setting: Setting, options: LaunchOptions, host_flags: Sequence[str]) -> Flow[Built]:
    is_object = setting.options.product is Product.OBJECT
    if is_object and (len(line.inputs) > 1 or line.inputs[0].format is not Format.SOURCE or line.libraries):
        raise UsageError("-c takes one source, and no object or library")
    if is_object and options.whole_program:
        raise UsageError("an object is no whole program; give --whole-program to the link")
    files = filter(None, native_files(line, setting.session.toolchain))
    units = [unit for path in files for unit in units_in_file(path)]
    first = next((unit for unit in units if unit.devices), None)
    if not setting.targets and (line.code_inputs or not first):
        if not first:
            raise UsageError(
                f"no object has device code as IR, so give --offload-arch, like sm_80, gfx90a or {HOST_TRIPLE}"
            )
        setting = setting._replace(targets=list(first.devices))
    platform = platform_for(line, with_toolkit_of(first, setting), first.platform if first else "")
    if is_object:
        return build_object(line.inputs[0], platform, options, host_flags)
    return (build_from_objects if units else build_offloaded)(line, platform, options)


def _merged(sides: Sequence[NamedModule], path: str, session: Session) -> Flow[bytes]:
    merged = yield from merge_sides(sides, sides[0].name, session)
    return (yield from print_module(NamedModule(path, merged), session)) if path.endswith(".ll") else merged


def _open(source: Source, number: int) -> Input:
    """Also takes a `MergedModule`, and knows CUDA and HIP sources by their suffixes."""
    if isinstance(source, MergedModule):
        source = source.bitcode
    opened = open_any_input(source, number)
    is_source = opened.format is Format.TEXT and opened.name.endswith(GPU_SUFFIXES)
    return opened._replace(format=Format.SOURCE, content=b"") if is_source else opened
