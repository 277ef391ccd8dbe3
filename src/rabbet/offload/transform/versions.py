"""Carrying a plan out: making each kernel's versions, and putting them in its place on both sides."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence

from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Global, Linkage, Value
from rabbet.offload.abi.kernels import CLONE_MARK, Argument, first_parameter
from rabbet.offload.abi.registration import entries_for, register_like, unregister
from rabbet.offload.abi.runtime_calls import OmpCall, arguments_operand, handle_operand
from rabbet.offload.analysis.kernel_uses import Definition, Kernel, Reports
from rabbet.offload.analysis.launches import Launch, address_of
from rabbet.offload.analysis.plan import Check, Version
from rabbet.offload.analysis.report import with_version
from rabbet.offload.transform.dead_symbols import remove_from_device
from rabbet.offload.transform.launch_checks import emit_check
from rabbet.offload.transform.specialization import specialize, without_parameters
from rabbet.offload.transform.templates import copy_kernels


def install_versions(host: Module, devices: Sequence[Module], kernels: Sequence[Kernel], reports: Reports) -> None:
    copies = _copy_templates(devices, kernels)
    for kernel in kernels:
        handle_names = [(each.stub or each.handle).name for each in kernel.registered]
        if not kernel.why_general:
            _release_names(kernel)
        for number, version in enumerate([*kernel.versions, *kernel.fast_versions]):
            made = [(device, copies[template][number]) for device, template in kernel.templates]
            _install(host, kernel, version, made, handle_names, reports, is_fast=number >= len(kernel.versions))
        if not kernel.why_general:
            for device, function in kernel.definitions:
                remove_from_device(device, function)
            unregister(host, [record for each in kernel.registered for record in each.records])


def _copy_templates(devices: Sequence[Module], kernels: Sequence[Kernel]) -> dict[Function, list[Function]]:
    """One function for each version. A copy costs as much for one kernel as for all, so they go in rounds."""
    copies = defaultdict(list)
    for device in devices:
        counts = ((kernel, len(kernel.versions) + len(kernel.fast_versions)) for kernel in kernels)
        wanted = {f: count for kernel, count in counts for each, f in kernel.templates if each is device}
        for round_ in range(1, max(wanted.values(), default=0)):
            templates = [template for template, count in wanted.items() if count > round_]
            for template, copy in zip(templates, copy_kernels(device, templates), strict=True):
                copies[template].append(copy)
        for template, count in wanted.items():
            copies[template].append(template)
            if not count:
                remove_from_device(device, template)
    return copies


def _release_names(kernel: Kernel) -> None:
    """Free the names of a general version that is about to go, so that its successor can take them."""
    on_host = [symbol for each in kernel.registered for symbol in (each.handle, each.stub) if symbol]
    for symbol in (*on_host, *(function for _, function in kernel.definitions)):
        symbol.name = ""


def _install(
    host: Module,
    kernel: Kernel,
    version: Version,
    made: list[Definition],
    handle_names: list[str],
    reports: Reports,
    *,
    is_fast: bool,
) -> None:
    """Specialize the copies in `made`, register them, and point the version's launches at them."""
    first, launches = first_parameter(kernel.name), [kernel.launches[number] for number in version.launches]
    for device, function in made:
        specialize(device, function, first, version.facts)
    dropped = [
        index
        for index, argument in enumerate(kernel.arguments)
        if not any(function.parameters()[first + index].is_used for _, function in made)
        and not any(launch.is_mapped(argument) for launch in launches)
    ]
    is_successor = len(kernel.versions) == 1 and not kernel.why_general and not is_fast
    suffix = "" if is_successor else _suffix_for(kernel, version, dropped)
    name = kernel.name + suffix
    for (device, function), (_, general) in zip(made, kernel.definitions, strict=True):
        final = without_parameters(device, function, [first + index for index in dropped])
        final.name = name
        for entry in entries_for(general):
            register_like(device, entry, final, final.name)
    for registered, handle_name in zip(kernel.registered, handle_names, strict=True):
        if own := [number for number in version.launches if kernel.launches[number].handle == registered.handle]:
            # A runtime only compares handles. This one is a variable, since a linker may fold constants and functions.
            handle = host.add_variable(handle_name + suffix, host.zero_byte(), Linkage.INTERNAL)
            for record in registered.records:
                register_like(host, record, handle, name)
            for number in own:
                launch, check = kernel.launches[number], kernel.checks[number] if is_fast else None
                _redirect_launch(host, launch, handle, kernel.arguments, dropped, check)
                report = reports[launch.call]
                if check:
                    labels = [kernel.arguments[fact.subject].label for fact in sorted(check.facts)]
                    reports[launch.call] = report._replace(noalias_if_checked=labels, fast_version=name)
                else:
                    reports[launch.call] = with_version(report, kernel.arguments, version.facts, dropped, name)


def _suffix_for(kernel: Kernel, version: Version, dropped: list[int]) -> str:
    """A clone's name ends in a hash of its facts, since clones that were made apart may be linked together."""
    content = repr((sorted(tuple(map(int, fact)) for fact in version.facts), dropped))
    while True:
        content = hashlib.sha256(content.encode()).hexdigest()
        suffix = CLONE_MARK + content[:10]
        if not any(device.find_all([kernel.name + suffix]) for device, _ in kernel.definitions):
            return suffix


def _redirect_launch(
    host: Module,
    launch: Launch,
    handle: Global,
    arguments: list[Argument],
    dropped: Collection[int],
    check: Check | None,
) -> None:
    """Have it launch this handle, without the dropped arguments. If there is a check and it fails, nothing changes."""
    call = launch.call
    with Builder(host) as builder:
        passes = emit_check(builder, launch, arguments, check) if check else None

        def choose(new: Value, old: Value) -> Value:
            return builder.before(call).select(passes, new, old) if passes else new

        call.set_operand(handle_operand(call), choose(handle, call.operand(handle_operand(call))))
        if launch.map_types and (dropped or check):
            # The lists stay as they are, and the runtime skips a number that is no parameter.
            entries = [launch.parameter_entries[index] for index in dropped]
            bits = [each & ~OmpCall.PARAMETER if at in entries else each for at, each in enumerate(launch.map_types)]
            table = builder.constant(".offload_maptypes", builder.array([builder.integer(each, 64) for each in bits]))
            place = builder.before(call).offset(launch.arguments, OmpCall.MAP_TYPES_AT)
            builder.store(choose(table, builder.load(table.type, place)), place)
        elif not launch.map_types and arguments:
            kept = [argument for index, argument in enumerate(arguments) if index not in dropped]
            addresses = builder.local(call.function, builder.array_type("ptr", max(len(kept), 1)))
            builder.before(call)
            for position, argument in enumerate(kept):
                builder.store(address_of(builder, launch.arguments, argument), builder.offset(addresses, 8 * position))
            call.set_operand(arguments_operand(call), choose(addresses, call.operand(arguments_operand(call))))
