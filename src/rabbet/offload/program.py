"""From CUDA, HIP or OpenMP sources to a program: `build_offloaded` lists the steps."""

import mmap
import os
import re
from collections.abc import Sequence
from functools import partial

from rabbet.inputs.frontend import compile_source
from rabbet.inputs.joining import link_members
from rabbet.inputs.loading import load_modules
from rabbet.inputs.sources import Format, Input, NamedModule, is_merged
from rabbet.linker.line import LinkLine
from rabbet.offload.analysis.external_uses import native_files
from rabbet.offload.analysis.report import Report
from rabbet.offload.platforms.gpu_codegen import describe_device
from rabbet.offload.platforms.interface import OffloadProgram, Platform
from rabbet.offload.sides import LaunchOptions, check_sides, merge_sides, optimize_together, print_module, split_sides
from rabbet.system.errors import RabbetError, UsageError
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task
from rabbet.toolchain.tools import Toolchain


def build_offloaded(
    line: LinkLine, platform: Platform, options: LaunchOptions, save_merged: str | None
) -> Flow[tuple[bytes, bytes | None, Report]]:
    """Returns the content of the output, that of the file `save_merged` if it is named, and the report."""
    session, merged = platform.session, None
    _check_line(line, session.toolchain)
    program = yield from (read_merged if any(map(is_merged, line.code_inputs)) else compile_sources)(line, platform)
    external = platform.external_uses(program, whole_program=options.whole_program)
    sides, report = yield from optimize_together([program.host, *program.devices], external, options, session)
    if save_merged:
        merged = yield from merge_sides(sides, sides[0].name, session)
        if save_merged.endswith(".ll"):
            merged = yield from print_module(NamedModule(save_merged, merged), session)
    linked = yield from platform.finish(
        program._replace(host=sides[0], devices=sides[1:], unspecialized=program.devices)
    )
    return linked, merged, report


def compile_sources(line: LinkLine, platform: Platform) -> Flow[OffloadProgram]:
    """Compile each source to unoptimized IR, once for each side. The hosts are joined, with any inputs that are IR."""
    inputs, session = line.code_inputs, platform.session
    sources = [item for item in inputs if item.format is Format.SOURCE]
    platform.check_sources(sources)
    loaded = yield from load_modules([item for item in inputs if item.format is not Format.SOURCE], session)
    compiled = yield from session.gather(_compile(source, number, platform) for number, source in enumerate(sources))
    from_sources, from_ir = (sides[0] for sides in compiled), iter(loaded)
    host = yield from _join([next(from_sources if i.format is Format.SOURCE else from_ir) for i in inputs], session)
    devices = [device for sides in compiled for device in sides[1:]]
    numbers = [number for number, sides in enumerate(compiled) for _ in sides[1:]]
    if platform.joins_devices:
        devices = [(yield from _join(devices, session))]
    if loaded:
        yield from check_sides([host, *devices], session)
    return OffloadProgram(host, devices, numbers, *line.around_code())


def read_merged(line: LinkLine, platform: Platform) -> Flow[OffloadProgram]:
    """The host of the line's merged module, and those of its devices that are for this platform."""
    if len(line.code_inputs) > 1:
        raise UsageError("a merged module goes only with objects and libraries; merge the other code into it")
    session = platform.session
    (merged,) = yield from load_modules(line.code_inputs, session)
    host, *devices = yield from split_sides(merged, session)
    targets = yield from session.gather(Task(partial(describe_device, code), "read", name) for name, code in devices)
    if not (chosen := [device for device, target in zip(devices, targets, strict=True) if platform.takes(*target)]):
        names = ", ".join(dict.fromkeys(processor or triple for triple, processor in targets))
        raise RabbetError(f"{merged.name} has device code only for {names}; name that with --offload-arch")
    return OffloadProgram(host, chosen, [], *line.around_code())


def _check_line(line: LinkLine, toolchain: Toolchain) -> None:
    if not line.code_inputs:
        raise UsageError("there are only objects and libraries; give the sources that have the kernels")
    if len(line.code_inputs) > 1 and any(re.match("--?wrap", flag) for flag in line.flags):
        raise RabbetError("the linker's --wrap would miss calls between the sources, which are joined before the link")
    # Clang's link would extract the device code of an object or an archive. In a shared library, that has been done.
    for path in filter(None, native_files(line, toolchain)):
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
            if ".so" not in os.path.basename(path) and image.find(b".llvm.offloading\0") >= 0:
                raise RabbetError(
                    f"{path} has device code that is not linked yet; give its source, or make it a shared library"
                )


def _compile(source: Input, number: int, platform: Platform) -> Flow[list[NamedModule]]:
    """One source's sides. They are not cached: OpenMP names a kernel after its source file's inode."""
    session, flags, tasks = platform.session, platform.flags_for(source, number), []
    # The report calls a kernel's arguments by their names.
    for side, own in enumerate([flags.host, *(["-fno-discard-value-names", *each] for each in flags.devices)]):
        call = partial(compile_source, session.toolchain, source, [*platform.options.clang_flags, *own], flags.language)
        tasks.append(Task(call, "parse", source.name, os.path.getsize(source.name) + side))
    sides = [NamedModule(source.name, bitcode) for bitcode in (yield from session.gather(tasks))]
    if flags.devices:
        # Now, since joining the hosts loses the names of their types.
        yield from check_sides(sides, session)
    return sides


def _join(modules: Sequence[NamedModule], session: Session) -> Flow[NamedModule]:
    if len(modules) == 1:
        return modules[0]
    name = f"{modules[0].name} and {len(modules) - 1} more"
    bitcode = yield from session.run(Task(partial(link_members, modules, as_text=False), "link", name))
    return NamedModule(name, bitcode)
