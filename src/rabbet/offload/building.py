"""From CUDA, HIP or OpenMP sources to a program, step by step."""

import mmap
import os
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from rabbet.builder.options import BuildOptions
from rabbet.builder.result import BuildResult, result_of
from rabbet.inputs.joining import link_members
from rabbet.inputs.loading import load_modules
from rabbet.inputs.sources import Format, Input, NamedModule, Source, is_merged, open_any_input
from rabbet.linker.line import LinkLine
from rabbet.linker.options import Product
from rabbet.offload import tasks
from rabbet.offload.closure import Outside, native_files, outside_of_executable
from rabbet.offload.merged import MergedModule, optimize_together, settings_for, sides_in
from rabbet.offload.plan import DEFAULT_BUDGET
from rabbet.offload.platforms.base import Platform, Program
from rabbet.offload.platforms.cuda import Cuda
from rabbet.offload.platforms.hip import Hip
from rabbet.offload.platforms.openmp import OpenMP
from rabbet.offload.report import Report
from rabbet.offload.sources import Unit, compile_units
from rabbet.system.arguments import as_text, as_texts
from rabbet.system.errors import RabbetError, UsageError
from rabbet.system.files import Outputs, check_outputs
from rabbet.tasks.session import Session, SessionOptions
from rabbet.tasks.task import Task
from rabbet.toolchain.tools import HOST_TRIPLE, Toolchain

StrPath = str | os.PathLike[str]

SOURCE_FLAGS = re.compile(
    r"-f(openmp|openmp-version=\d+|fp-contract=\w+|fast-math|wrapv|no-(exceptions|rtti|strict-aliasing|math-errno))"
    r"|-w|-W[\w=+-]+"
)
"""Those whose whole effect is in the IR."""

_GPU_SUFFIXES = (".cu", ".hip")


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
    *,
    offload_arch: str | Iterable[str],
    whole_program: bool,
    clone_budget: int,
    cuda_path: StrPath | None,
    source_flags: Iterable[str],
    save_merged: StrPath | None,
    stats: StrPath | None,
    **keywords: Any,
) -> OffloadResult:
    flags = as_texts("source_flags", source_flags)
    if other := next((flag for flag in flags if not SOURCE_FLAGS.fullmatch(flag)), None):
        raise UsageError(f"'{other}' is not among the flags that can be passed to clang; see docs/offload.md")
    options = BuildOptions.from_keywords(**keywords)
    options = options._replace(sources=options.sources._replace(other_flags=tuple(flags)))
    architectures = list(dict.fromkeys(",".join(as_texts("offload_arch", offload_arch)).split(",")))
    given = {"output": output, "save_merged": save_merged, "stats": stats}
    paths = {kind: as_text(kind, path) for kind, path in given.items() if path is not None}
    line = LinkLine.from_keywords(sources, _open, **keywords)
    check_outputs(list(paths.values()), line.paths)

    with (
        Session(SessionOptions.from_keywords(**keywords)) as session,
        tempfile.TemporaryDirectory(prefix="rabbet-") as scratch,
        Outputs() as outputs,
    ):
        toolkit = None if cuda_path is None else as_text("cuda_path", cuda_path)
        platform = _platform_for(architectures, toolkit, options, session, scratch)
        program = _read_program(line, platform)
        outside = _outside_of(program, platform, bool(whole_program))
        sides = [program.host, *program.devices]
        sides, report = optimize_together(sides, options.level, settings_for(outside, clone_budget), session)
        if path := paths.get("save_merged"):
            merged = session.wait(Task(partial(tasks.merge, sides), "merge", sides[0].name))
            outputs.write(path, MergedModule(path, merged, keywords.get("may_fork", False))._content_for(path))
        linked = platform.finish(program._replace(host=sides[0], devices=sides[1:]))
        outputs.write(paths["output"], linked, executable=True)
        if path := paths.get("stats"):
            outputs.write(path, session.statistics.report(**report.as_json()))
    return OffloadResult(result_of(paths["output"], session.statistics), report)


def _open(source: Source, number: int) -> Input:
    if isinstance(source, MergedModule):
        source = source.bitcode
    opened = open_any_input(source, number)
    is_source = opened.format is Format.TEXT and opened.name.endswith(_GPU_SUFFIXES)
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
    if re.fullmatch(HOST_TRIPLE.replace("-pc-", "(-pc|-unknown)?-"), names[0]):
        return OpenMP(options, session, scratch)
    raise UsageError(
        f"cannot build for '{names[0]}': choose one like sm_80 for CUDA, one like gfx90a for HIP, or {HOST_TRIPLE} "
        "for OpenMP (`merge`, `optimize` and `split` take OpenMP's IR for other devices too)"
    )


def _read_program(line: LinkLine, platform: Platform) -> Program:
    inputs, session = line.code_inputs, platform.session
    if not inputs:
        raise UsageError("there are only objects and libraries; give the sources that have the kernels")
    before, after = line.around_code()
    if len(inputs) > 1 and any(re.match("--?wrap", flag) for flag in line.flags):
        raise RabbetError("the linker's --wrap would miss calls between the sources, which are joined before the link")
    _refuse_embedded_device_code(before + after, session.toolchain)
    if any(map(is_merged, inputs)):
        return Program(*_read_merged(inputs, platform), [], before, after)
    sources = [item for item in inputs if item.format is Format.SOURCE]
    platform.check_sources(sources)
    modules = iter(session.wait(load_modules([item for item in inputs if item.format is not Format.SOURCE], session)))
    units = iter(compiled := compile_units(sources, platform))
    hosts = [next(units).host if item.format is Format.SOURCE else next(modules) for item in inputs]
    devices = [device for unit in compiled for device in unit.devices]
    numbers = [number for number, unit in enumerate(compiled) for _ in unit.devices]
    host, devices = _joined(hosts, session), [_joined(devices, session)] if platform.joins_devices else devices
    if len(sources) < len(inputs):
        session.wait(Task(partial(tasks.check, [host, *devices]), "check", host.name))
    return Program(host, devices, numbers, before, after)


def _refuse_embedded_device_code(line: LinkLine, toolchain: Toolchain) -> None:
    """Clang's link would extract it. A shared library has had that done."""
    for path in filter(None, native_files(line, toolchain)):
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
            if ".so" not in os.path.basename(path) and image.find(b".llvm.offloading\0") >= 0:
                raise RabbetError(
                    f"{path} has device code that is not linked yet; give its source, or make it a shared library"
                )


def _read_merged(inputs: Sequence[Input], platform: Platform) -> Unit:
    if len(inputs) > 1:
        raise UsageError("a merged module goes only with objects and libraries; merge the other code into it")
    session = platform.session
    host, *devices = sides_in(MergedModule(*session.wait(load_modules(inputs, session))[0]), session)
    targets = [session.wait(Task(partial(tasks.describe_device, each.bitcode), "read", each.name)) for each in devices]
    if not (chosen := [device for device, target in zip(devices, targets, strict=True) if platform.takes(*target)]):
        names = ", ".join(dict.fromkeys(processor or triple for triple, processor in targets))
        raise RabbetError(f"{inputs[0].name} has device code only for {names}; name that with --offload-arch")
    return Unit(host, chosen)


def _joined(modules: Sequence[NamedModule], session: Session) -> NamedModule:
    if len(modules) == 1:
        return modules[0]
    name = f"{modules[0].name} and {len(modules) - 1} more"
    return NamedModule(name, session.wait(Task(partial(link_members, modules, False), "link", name)))


def _outside_of(program: Program, platform: Platform, whole_program: bool) -> Outside:
    if isinstance(platform, Hip):
        return Outside(whole_program, keeps_every_kernel=not whole_program)
    if platform.options.product is Product.SHARED_LIBRARY:
        if whole_program:
            raise UsageError("a shared library is no whole program; leave out --whole-program, and make kernels static")
        return Outside(False)
    return outside_of_executable(program.before + program.after, platform.session.toolchain, whole_program)
