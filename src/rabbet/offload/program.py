"""From CUDA, HIP or OpenMP sources to an object or a program: `build_object` and `build_offloaded` list the steps."""

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from rabbet.builder.program import build_program
from rabbet.inputs.loading import load_modules
from rabbet.inputs.sources import Format, Input, NamedModule, is_merged
from rabbet.linker.driver import Driver, LinkCommand
from rabbet.linker.line import LinkLine
from rabbet.linker.options import LinkOptions, Product
from rabbet.linker.scratch import link_scratch
from rabbet.offload.analysis.external_uses import ExternalUses, native_files
from rabbet.offload.analysis.report import NOTHING_DONE, Report
from rabbet.offload.objects import unlinked_objects_in, with_unit
from rabbet.offload.platforms.embedded_binaries import pair_with_devices
from rabbet.offload.platforms.gpu_codegen import describe_device
from rabbet.offload.platforms.interface import LINKED, OffloadProgram, Place, Platform
from rabbet.offload.selection import KEEP_ENTRIES, Selection
from rabbet.offload.sides import (
    LaunchOptions,
    check_sides,
    optimize_apart,
    optimize_together,
    print_module,
    split_sides,
)
from rabbet.offload.units import Unit, assemble, compile_unit, join_devices
from rabbet.system.errors import HandOver, RabbetError, UsageError, warn
from rabbet.system.files import write_in
from rabbet.tasks.flows import Flow
from rabbet.tasks.statistics import Fallback
from rabbet.tasks.task import Task
from rabbet.toolchain.tools import Toolchain


class Built(NamedTuple):
    """The content of an output, and how it came about."""

    content: bytes
    report: Report
    sides: Sequence[NamedModule]
    """After they were optimized across launches."""


def build_object(
    source: Input, platform: Platform, options: LaunchOptions, host_flags: Sequence[str] = ()
) -> Flow[Built]:
    """`-c`. The object carries the source's IR, and is also one that clang's own link could take."""
    session = platform.session
    stock = session.start(platform.compile_with_clang(source)) if platform.is_relocatable else None
    unit = yield from compile_unit(source, platform, host_flags)
    program = yield from assemble([unit], platform)
    if stock:
        yield from _keep_ir(program, platform, "original")
        built = Built((yield from stock), NOTHING_DONE, [program.host, *program.devices])
    else:
        built = yield from _to_object(program, platform, ExternalUses(whole_program=False), options)
    return built._replace(content=with_unit(built.content, unit, platform.scratch, session.toolchain))


def build_offloaded(line: LinkLine, platform: Platform, options: LaunchOptions) -> Flow[Built]:
    """For a line without objects that carry IR."""
    session = platform.session
    _check_line(line, session.toolchain)
    if any(map(is_merged, line.code_inputs)):
        program = yield from _read_merged(line, platform)
    else:
        program = yield from _read_sources(line, platform)
    before, after = line.around_code()
    external = platform.external_uses(before + after, whole_program=options.whole_program)
    program, report = yield from _optimize(program._replace(linker_flags=line.flags), platform, external, options)
    sides = [program.host, *program.devices]
    if platform.leaves_out_host:
        return Built((yield from platform.device_binary(program)), report, sides)
    hosts = LinkLine.of_modules((yield from platform.embed_devices(program)))
    if platform.temps is not None:
        yield from _compile_hosts(hosts, platform)
    line = before + hosts + after + LinkLine.of_flags([*platform.linker_flags, KEEP_ENTRIES])
    return Built((yield from build_program(line, program.host.name, platform.options, session)), report, sides)


def build_from_objects(line: LinkLine, platform: Platform, options: LaunchOptions) -> Flow[Built]:
    """For a line with objects that carry IR, and perhaps sources."""
    session = platform.session
    if any(map(is_merged, line.code_inputs)):
        raise UsageError("a merged module cannot go with objects from `-c`; give its sources instead")
    platform.check_product(whole_program=options.whole_program)
    files = list(filter(None, native_files(line, session.toolchain)))
    units = yield from _units_of(line.code_inputs, platform)
    sources = {write_in(platform.scratch, f"host-{at}.bc", unit.host): unit for at, unit in enumerate(units)}
    line = line.with_code([Input(unit.name, Format.NATIVE, b"", path)] for path, unit in sources.items())
    line += LinkLine.of_flags(platform.linker_flags)
    with Driver(line, platform.options.link, session.toolchain) as driver, link_scratch() as scratch:
        command = LinkCommand(line, driver, scratch)
        try:
            selection = Selection(command.arguments(), sources, scratch.directory, session)
            if not selection.chosen:
                raise UsageError("nothing refers to the code in the archives; give the source or the object of `main`")
            built = yield from join_selection(selection, platform, options, line.flags)
        except HandOver as error:
            reason = scratch.readable(str(error)).removeprefix("lld cannot join the bitcode: ")
            if sources or any(any(unlinked_objects_in(path, with_ir=True)) for path in files):
                raise RabbetError(f"cannot link: {reason}") from None
            linked = scratch.output_of(command.run())
            warn(f"the objects are linked as they are, and not optimized together: {reason}")
            session.statistics.fallbacks.append(Fallback("the link", reason))
            return Built(linked, NOTHING_DONE, [])
        run = session.toolchain.run_for_output("ld.lld", selection.arguments_with(built.content), scratch.printed)
        linked = scratch.output_of(run)
        selection.write_dependencies(platform.output)
        return built._replace(content=linked)


def join_selection(
    selection: Selection, platform: Platform, options: LaunchOptions, linker_flags: Sequence[str] = ()
) -> Flow[Built]:
    """One object for all the units of a link."""
    program = yield from assemble((yield from selection.take_units()), platform, is_library=selection.makes_library)
    external = selection.external_uses(is_sure=options.whole_program)
    return (yield from _to_object(program._replace(linker_flags=linker_flags), platform, external, options))


def _to_object(
    program: OffloadProgram, platform: Platform, external: ExternalUses, options: LaunchOptions
) -> Flow[Built]:
    program, report = yield from _optimize(program, platform, external, options)
    code = yield from _compile_hosts(LinkLine.of_modules((yield from platform.embed_devices(program))), platform)
    return Built(code, report, [program.host, *program.devices])


def _optimize(
    program: OffloadProgram, platform: Platform, external: ExternalUses, options: LaunchOptions
) -> Flow[tuple[OffloadProgram, Report]]:
    session = platform.session
    yield from _keep_ir(program, platform, "original")
    sides, report = yield from optimize_together([program.host, *program.devices], external, options, session)
    program = program._replace(host=sides[0], devices=sides[1:], unspecialized=program.devices)
    yield from _keep_ir(program, platform, "specialized")
    if platform.temps is not None:
        host, *devices = yield from optimize_apart(sides, options.level, session)
        yield from _keep_ir(program._replace(host=host, devices=devices), platform, "optimized")
    return program, report


def _compile_hosts(hosts: LinkLine, platform: Platform) -> Flow[bytes]:
    options = platform.options._replace(link=LinkOptions(Product.OBJECT))
    code = yield from build_program(hosts, hosts.modules[-1].name, options, platform.session)
    platform.keep("host.o", code)
    return code


def _keep_ir(program: OffloadProgram, platform: Platform, stage: str) -> Flow[None]:
    if platform.temps is not None:
        texts = yield from platform.session.gather(
            print_module(m, platform.session) for m in (program.host, *program.devices)
        )
        for stem, text in zip(["host", *program.stems], texts, strict=True):
            platform.keep(f"{stem}.{stage}.ll", text)


def _read_sources(line: LinkLine, platform: Platform) -> Flow[OffloadProgram]:
    sources = [item for item in line.code_inputs if item.format is Format.SOURCE]
    platform.check_sources(sources)
    is_library = platform.options.product is Product.SHARED_LIBRARY
    program = yield from assemble((yield from _units_of(line.code_inputs, platform)), platform, is_library=is_library)
    if len(sources) < len(line.code_inputs):
        yield from check_sides([program.host, *program.devices], platform.session)
    return program


def _units_of(inputs: Sequence[Input], platform: Platform) -> Flow[list[Unit]]:
    """An input that is IR is the host's."""

    def load(item: Input) -> Flow[Unit]:
        if item.format is Format.SOURCE:
            return (yield from compile_unit(item, platform))
        (module,) = yield from load_modules([item], platform.session)
        return Unit(*module, devices={})

    return (yield from platform.session.gather(map(load, inputs)))


def _read_merged(line: LinkLine, platform: Platform) -> Flow[OffloadProgram]:
    """The host of the line's merged module, and those of its devices that are for this platform."""
    if len(line.code_inputs) > 1:
        raise UsageError("a merged module goes only with objects and libraries; merge the other code into it")
    session = platform.session
    (merged,) = yield from load_modules(line.code_inputs, session)
    host, *found = yield from split_sides(merged, session)
    described = yield from session.gather(Task(partial(describe_device, code), "read", name) for name, code in found)
    devices, targets = list[NamedModule](), list[str]()
    for device, (triple, processor) in zip(found, described, strict=True):
        # A module with no functions does not name its processor. Each source has one module for each.
        if fitting := platform.targets_like(triple, processor):
            targets.append(fitting[len(devices) % len(fitting)])
            devices.append(device)
    if not devices:
        names = ", ".join(dict.fromkeys(processor or triple for triple, processor in described))
        raise RabbetError(f"{merged.name} has device code only for {names}; name that with --offload-arch")
    binaries = {LINKED: list(range(len(devices)))}
    if not platform.is_relocatable:
        pair = partial(pair_with_devices, host.bitcode, [device.bitcode for device in devices])
        if paired := (yield from session.run(Task(pair, "read", host.name))):
            host, binaries = host._replace(bitcode=paired[0]), dict(enumerate(paired[1]))
    places = [(at, Place(binary, targets[at])) for binary, members in binaries.items() for at in members]
    program = OffloadProgram(host, [devices[at] for at, _ in places], [place for _, place in places])
    yield from platform.check_host(host)
    return (yield from join_devices(program, session))


def _check_line(line: LinkLine, toolchain: Toolchain) -> None:
    if len(line.code_inputs) > 1 and any(re.match("--?wrap", flag) for flag in line.flags):
        raise RabbetError("the linker's --wrap would miss calls between the sources, which are joined before the link")
    # Clang's link would extract the device code of an object or an archive. In a shared library, that has been done.
    unlinked = (name for path in filter(None, native_files(line, toolchain)) for name in unlinked_objects_in(path))
    if (name := next(unlinked, None)) is not None:
        raise RabbetError(
            f"{name} has device code that is not linked yet; compile it with `rabbet offload build -c`, or make it a "
            "shared library"
        )
    if not line.code_inputs:
        raise UsageError(
            "no object or library has Rabbet's IR; give sources, or objects from `rabbet offload build -c`"
        )
