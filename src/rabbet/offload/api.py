"""`rabbet.offload.build`."""

import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

from rabbet.arch import HOST_TRIPLE
from rabbet.arch.triples import are_for_one_machine
from rabbet.builder.options import BuildOptions
from rabbet.builder.result import BuildResult, result_of
from rabbet.inputs.sources import Format, Input, Source, open_any_input
from rabbet.linker.line import LinkLine
from rabbet.offload.analysis.plan import DEFAULT_BUDGET
from rabbet.offload.analysis.report import Report
from rabbet.offload.merged_module import MergedModule
from rabbet.offload.platforms.cuda import Cuda
from rabbet.offload.platforms.hip import Hip
from rabbet.offload.platforms.interface import GPU_SUFFIXES, Platform
from rabbet.offload.platforms.openmp import OpenMP
from rabbet.offload.program import build_offloaded
from rabbet.offload.sides import LaunchOptions
from rabbet.system.arguments import as_text, as_texts
from rabbet.system.errors import UsageError
from rabbet.system.files import Outputs, check_outputs
from rabbet.tasks.session import Session, SessionOptions

StrPath = str | os.PathLike[str]

SOURCE_FLAGS = re.compile(
    r"-f(openmp|openmp-version=\d+|fp-contract=\w+|fast-math|wrapv|no-(exceptions|rtti|strict-aliasing|math-errno))"
    r"|-w|-W[\w=+-]+"
)
"""The flags that may be passed on to clang: those whose whole effect is in the IR."""


class OffloadResult(BuildResult):
    """What `rabbet.offload.build` did. The counts are of the parts that run on a CPU."""

    def __init__(self, built: BuildResult, report: Report) -> None:
        super().__init__(built.output, built.parts, built.recompiled, built.fallbacks)
        self.report = report


def build(
    sources: "Source | Iterable[Source]",
    output: StrPath,
    *,
    offload_arch: str | Iterable[str],
    opt_level: int | str = 3,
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
    stats: StrPath | None = None,
) -> OffloadResult:
    """Build a CUDA or OpenMP program, or HIP's code object, optimizing across its launches.

    The options are those of `rabbet offload build`.
    """
    return run_build(**locals())


def run_build(
    sources: "Source | Iterable[Source]",
    output: StrPath,
    offload_arch: str | Iterable[str],
    source_flags: Iterable[str],
    cuda_path: StrPath | None,
    **keywords: Any,
) -> OffloadResult:
    flags = as_texts("source_flags", source_flags)
    if other := next((flag for flag in flags if not SOURCE_FLAGS.fullmatch(flag)), None):
        raise UsageError(f"'{other}' is not among the flags that can be passed to clang; see docs/offload.md")
    options, launch_options = BuildOptions.from_keywords(**keywords), LaunchOptions.from_keywords(**keywords)
    options = options._replace(sources=options.sources._replace(other_flags=tuple(flags)))
    architectures = list(dict.fromkeys(",".join(as_texts("offload_arch", offload_arch)).split(",")))
    toolkit = None if cuda_path is None else as_text("cuda_path", cuda_path)
    output = as_text("output", output)
    paths = {kind: as_text(kind, keywords[kind]) for kind in ("save_merged", "stats") if keywords[kind] is not None}
    line = LinkLine.from_keywords(sources, _open, **keywords)
    check_outputs([output, *paths.values()], line.paths)

    with (
        Session(SessionOptions.from_keywords(line.origins(), **keywords)) as session,
        tempfile.TemporaryDirectory(prefix="rabbet-") as scratch,
        Outputs() as outputs,
    ):
        platform = _platform_for(architectures, toolkit, options, session, scratch)
        linked, merged, report = session.wait(build_offloaded(line, platform, launch_options, paths.get("save_merged")))
        if merged:
            outputs.write(paths["save_merged"], merged)
        outputs.write(output, linked, executable=True)
        if "stats" in paths:
            outputs.write(paths["stats"], session.statistics.report(**report.as_json()))
    return OffloadResult(result_of(output, session.statistics), report)


def _open(source: Source, number: int) -> Input:
    """Also takes a `MergedModule`, and knows CUDA and HIP sources by their suffixes."""
    if isinstance(source, MergedModule):
        source = source.bitcode
    opened = open_any_input(source, number)
    is_source = opened.format is Format.TEXT and opened.name.endswith(GPU_SUFFIXES)
    return opened._replace(format=Format.SOURCE, content=b"") if is_source else opened


def _platform_for(
    names: list[str], cuda_path: str | None, options: BuildOptions, session: Session, scratch: str
) -> Platform:
    if all(re.fullmatch(r"sm_\d+[a-z]?", name) for name in names):
        return Cuda(names, cuda_path, options, session, scratch)
    if len(names) > 1:
        raise UsageError("only CUDA takes several architectures, and all must then be like sm_80")
    if re.fullmatch(r"gfx\w+(:\w+[+-])*", names[0]):
        return Hip(names[0], options, session, scratch)
    if are_for_one_machine(names[0], HOST_TRIPLE) and names[0].endswith("-gnu"):
        return OpenMP(options, session, scratch)
    raise UsageError(
        f"cannot build for '{names[0]}': choose one like sm_80 for CUDA, one like gfx90a for HIP, or {HOST_TRIPLE} "
        "for OpenMP (`merge`, `optimize` and `split` take OpenMP's IR for other devices too)"
    )
