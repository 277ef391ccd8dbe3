"""Carrying a plan out: making each kernel's versions, and putting them in its place on both sides."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

from rabbet.llvm.module import Module
from rabbet.llvm.values import Function
from rabbet.offload import pruning
from rabbet.offload.binding import Definition, Kernel, Reports
from rabbet.offload.kernels import first_parameter
from rabbet.offload.plan import Version
from rabbet.offload.registry import entries_for, register_like, unregister
from rabbet.offload.relaunching import add_handle, relaunch
from rabbet.offload.report import describe
from rabbet.offload.specializing import specialize, without_parameters
from rabbet.offload.templates import copy_kernels


def install_versions(host: Module, devices: Sequence[Module], kernels: Sequence[Kernel], reports: Reports) -> None:
    copies = _copy_templates(devices, kernels)
    for kernel in kernels:
        handle_names = [(each.stub or each.handle).name for each in kernel.registered]
        if not kernel.why_general:
            _release_names(kernel)
        for number, version in enumerate(kernel.plan.versions):
            made = [(device, copies[template][number]) for device, template in kernel.templates]
            _install(host, kernel, version, made, handle_names, reports)
        if not kernel.why_general:
            for device, function in kernel.definitions:
                pruning.remove_from_device(device, function)
            unregister(host, [record for each in kernel.registered for record in each.records])


def _copy_templates(devices: Sequence[Module], kernels: Sequence[Kernel]) -> dict[Function, list[Function]]:
    """One for each version. Copying costs as much for one kernel as for all."""
    copies = defaultdict(list)
    for device in devices:
        wanted = {f: len(kernel.plan.versions) for kernel in kernels for each, f in kernel.templates if each is device}
        for round_ in range(1, max(wanted.values(), default=0)):
            templates = [template for template, count in wanted.items() if count > round_]
            for template, copy in zip(templates, copy_kernels(device, templates), strict=True):
                copies[template].append(copy)
        for template, count in wanted.items():
            copies[template].append(template)
            if not count:
                pruning.remove_from_device(device, template)
    return copies


def _release_names(kernel: Kernel) -> None:
    """Of a general version that is to go."""
    on_host = [symbol for each in kernel.registered for symbol in (each.handle, each.stub) if symbol]
    for symbol in (*on_host, *(function for _, function in kernel.definitions)):
        symbol.name = ""


def _install(
    host: Module, kernel: Kernel, version: Version, made: list[Definition], handle_names: list[str], reports: Reports
) -> None:
    first, launches = first_parameter(kernel.name), [kernel.launches[number] for number in version.launches]
    for device, function in made:
        specialize(device, function, first, version.facts)
    dropped = [
        index
        for index, argument in enumerate(kernel.arguments)
        if not any(function.parameters()[first + index].is_used for _, function in made)
        and not any(launch.is_mapped(argument) for launch in launches)
    ]
    suffix = _suffix_for(kernel, version, dropped)
    for (device, function), (_, general) in zip(made, kernel.definitions, strict=True):
        final = without_parameters(device, function, [first + index for index in dropped])
        final.name = kernel.name + suffix
        for entry in entries_for(general):
            register_like(device, entry, final, final.name)
    for registered, name in zip(kernel.registered, handle_names, strict=True):
        if own := [launch for launch in launches if launch.handle == registered.handle]:
            handle = add_handle(host, registered, name + suffix, kernel.name + suffix)
            for launch in own:
                relaunch(host, launch, handle, kernel.arguments, dropped)
                report = reports[launch.call]
                reports[launch.call] = describe(report, kernel.arguments, version.facts, dropped, kernel.name + suffix)


def _suffix_for(kernel: Kernel, version: Version, dropped: list[int]) -> str:
    """It stands for the clone's content, since clones that were made apart may be linked together."""
    if len(kernel.plan.versions) == 1 and not kernel.why_general:
        return ""
    content = repr((sorted(tuple(map(int, fact)) for fact in version.facts), dropped))
    while True:
        content = hashlib.sha256(content.encode()).hexdigest()
        suffix = f"_rabbet_{content[:10]}"
        if not any(device.find_all([kernel.name + suffix]) for device, _ in kernel.definitions):
            return suffix
