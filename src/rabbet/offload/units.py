"""One source as unoptimized IR for each side, and the way from several of those to one program."""

import os
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from rabbet.inputs.frontend import compile_source
from rabbet.inputs.joining import link_members
from rabbet.inputs.sources import Input, NamedModule
from rabbet.linker.options import Product
from rabbet.llvm.context import Context
from rabbet.llvm.values import Linkage
from rabbet.offload.abi.registration import entries_of, kernels_of, variables_of
from rabbet.offload.platforms.embedded_binaries import with_own_placeholder
from rabbet.offload.platforms.interface import LINKED, OffloadProgram, Place, Platform, Setting
from rabbet.offload.sides import check_sides
from rabbet.offload.transform.dead_symbols import without_requests
from rabbet.system.errors import RabbetError
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task
from rabbet.toolchain.cuda import is_toolkit, named_in_environment

_IN_ANY_DEVICE = ("llvm.", "__omp_rtl_", "__hip_cuid_", "__oclc_")


class Unit(NamedTuple):
    """What the front end makes of one source."""

    name: str
    host: bytes
    """Empty for an archive's member that only device code has asked for."""
    devices: dict[str, bytes]
    """By their targets, as `--offload-arch` names them. Empty if the source is only for the host."""
    platform: str = ""
    is_relocatable: bool = False
    """Its device code is linked with that of the other such units. Otherwise it has a binary of its own."""
    level: str = "3"
    toolkit: str = ""
    """Where the platform's tools were, for a link that does not say."""
    with_ptx: Sequence[str] = ()
    may_fuse: bool = True
    """False if `-ffp-contract` limits which multiplications and additions become one instruction."""


def compile_unit(source: Input, platform: Platform, host_flags: Sequence[str] = ()) -> Flow[Unit]:
    """It is not cached: OpenMP names a kernel after its source file's inode."""
    session, flags, tasks = platform.session, platform.flags_for(source), []
    # The report calls a kernel's arguments by their names.
    each_side = [[*flags.host, *host_flags], *(["-fno-discard-value-names", *each] for each in flags.devices)]
    for side, own in enumerate(each_side):
        call = partial(compile_source, session.toolchain, source, [*platform.options.clang_flags, *own], flags.language)
        tasks.append(Task(call, "parse", source.name, os.path.getsize(source.name) + side))
    host, *devices = sides = yield from session.gather(tasks)
    level = platform.options.level.name
    is_object = platform.options.product is Product.OBJECT
    # Its object can then join a program for any platform.
    if not devices or (
        is_object and (yield from session.run(Task(partial(_is_only_for_host, sides), "read", source.name)))
    ):
        return Unit(source.name, host, {}, level=level)
    # Now, since joining the hosts loses the names of their types.
    yield from check_sides([NamedModule(source.name, side) for side in sides], session)
    by_target = dict(zip(platform.targets, devices, strict=True))
    contracts = [flag for flag in platform.options.sources.other_flags if flag.startswith("-ffp-contract=")]
    may_fuse = contracts[-1:] in ([], ["-ffp-contract=fast"])
    how = platform.name, platform.is_relocatable, level, platform.toolkit, platform.with_ptx, may_fuse
    return Unit(source.name, host, by_target, *how)


def with_toolkit_of(unit: Unit | None, setting: Setting) -> Setting:
    """The one that compiled it, unless the user names another, or that is gone."""
    is_named = setting.toolkit or named_in_environment()
    return setting._replace(toolkit=unit.toolkit) if unit and not is_named and is_toolkit(unit.toolkit) else setting


def assemble(units: Sequence[Unit], platform: Platform, *, is_library: bool = False) -> Flow[OffloadProgram]:
    """Join the hosts, and for each target the relocatable devices."""
    session = platform.session
    if other := next((unit for unit in units if unit.devices and unit.platform != platform.name), None):
        raise RabbetError(f"{other.name} is for {other.platform}, and cannot join a program for {platform.name}")
    hosts = yield from session.gather(_numbered(unit, n, session) for n, unit in enumerate(units) if unit.host)
    host = yield from _join(hosts, session, is_library=is_library)
    yield from platform.check_host(host)
    devices, places = list[NamedModule](), list[Place]()
    for number, unit in enumerate(units):
        for target in (platform.targets or unit.devices) if unit.devices and not unit.is_relocatable else ():
            devices.append(_device_of(unit, target))
            places.append(Place(number, target, target in unit.with_ptx, unit.may_fuse))
    linked = [unit for unit in units if unit.is_relocatable]
    for target in (platform.targets or linked[0].devices) if linked else ():
        devices.append((yield from _join([_device_of(unit, target) for unit in linked], session)))
        places.append(Place(LINKED, target, may_fuse=all(unit.may_fuse for unit in linked)))
    return OffloadProgram(host, devices, places)


def join_devices(program: OffloadProgram, session: Session) -> Flow[OffloadProgram]:
    """Those of one place become one module."""
    places, devices = list(dict.fromkeys(program.places)), []
    for place in places:
        own = [device for device, each in zip(program.devices, program.places, strict=True) if each == place]
        devices.append((yield from _join(own, session)))
    return program._replace(devices=devices, places=places)


def _device_of(unit: Unit, target: str) -> NamedModule:
    if target not in unit.devices:
        raise RabbetError(
            f"{unit.name} has device code only for {', '.join(unit.devices)}; compile it for {target} too"
        )
    return NamedModule(unit.name, unit.devices[target])


def _numbered(unit: Unit, number: int, session: Session) -> Flow[NamedModule]:
    if not unit.devices or unit.is_relocatable or not number:
        return NamedModule(unit.name, unit.host)
    task = Task(partial(with_own_placeholder, unit.host, number), "read", unit.name)
    return NamedModule(unit.name, (yield from session.run(task)))


def _join(modules: Sequence[NamedModule], session: Session, *, is_library: bool = False) -> Flow[NamedModule]:
    name = f"{modules[0].name} and {len(modules) - 1} more" if modules[1:] else modules[0].name
    return NamedModule(
        name, (yield from session.run(Task(partial(_linked, modules, is_library=is_library), "link", name)))
    )


def _linked(modules: Sequence[NamedModule], *, is_library: bool) -> bytes:
    if len(modules) == 1:
        return without_requests(modules[0].bitcode)
    return without_requests(link_members(modules, as_text=False, keeps_exports_replaceable=is_library))


def _is_only_for_host(sides: Sequence[bytes]) -> bool:
    with Context() as context:
        host, *devices = (context.read_bitcode(side) for side in sides)
        symbols = (symbol for device in devices for symbol in device.globals() if not symbol.is_declaration)
        is_empty = all(each.linkage in Linkage.DROPPABLE or each.name.startswith(_IN_ANY_DEVICE) for each in symbols)
        return is_empty and not (kernels_of(host) or variables_of(host) or entries_of(host))
