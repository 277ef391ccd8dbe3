"""Removing the kernels, functions and variables that nothing reaches."""

from collections.abc import Collection, Sequence

from rabbet.llvm.library_calls import all_library_calls
from rabbet.llvm.module import USED_LISTS, Module
from rabbet.llvm.values import Global, Kind, Linkage, holders_of
from rabbet.offload.closure import Outside
from rabbet.offload.interfaces import ENTRY_SECTION
from rabbet.offload.kernels import kernels_in
from rabbet.offload.registry import entries_for, unregister, variables_of


def is_used_on_device(symbol: Global, devices: Sequence[Module]) -> bool:
    """By more than its entry. Another module that has its name may link to it."""
    namesakes = [each for device in devices for each in device.find_all([symbol.name])]
    holders = holders_of(namesakes)
    return any(h.section != ENTRY_SECTION and h.name not in USED_LISTS for h in holders)


def remove_from_device(device: Module, symbol: Global) -> None:
    """Leaves the rest to LLVM's `globaldce`."""
    unregister(device, entries_for(symbol))
    device.drop_from_used_lists([symbol])
    symbol.make_internal()
    symbol.name = ""


def internalize_functions(devices: Sequence[Module], used_outside: Collection[str]) -> None:
    declared = {symbol.name for device in devices for symbol in device.globals() if symbol.is_declaration}
    # The code generator calls these by name.
    kept = {*declared, *used_outside, *all_library_calls(), "malloc", "free"}
    for device in devices:
        kernels = kernels_in(device)
        siblings = [other for other in devices if other is not device and other.triple == device.triple]
        for function in device.defined_functions():
            name = function.name
            if name in kept or name in kernels:
                continue
            # A weak one may lose to another module's.
            may_lose = function.linkage in Linkage.INTERPOSABLE or any(
                each.linkage in Linkage.INTERPOSABLE for other in siblings for each in other.find_all([name])
            )
            if not may_lose and function.linkage != Linkage.AVAILABLE_EXTERNALLY and not entries_for(function):
                function.make_internal()


def remove_unreached(host: Module, devices: Sequence[Module], outside: Outside) -> None:
    """A variable may be all that reaches a function, which in turn uses a variable."""
    while True:
        for module in (host, *devices):
            module.run_passes("globaldce")
        if not outside.whole_program or not _remove_variables(host, devices, outside.undefined):
            return


def _remove_variables(host: Module, devices: Sequence[Module], used_outside: Collection[str]) -> bool:
    """Those that the host only registers, and no device uses. True if there were any."""
    variables = variables_of(host)
    needed = {each.name for each in variables if each.users() or each.handle.linkage not in Linkage.LOCAL}
    needed.update(used_outside)
    removed = False
    for variable in variables:
        copies = [(device, each) for device in devices for each in device.find_all([variable.name])]
        if variable.name not in needed and not any(is_used_on_device(each, devices) for _, each in copies):
            unregister(host, variable.records)
            for device, each in copies:
                if not each.is_declaration:
                    remove_from_device(device, each)
            removed = True
    return removed


def exports_of(devices: Sequence[Module]) -> tuple[set[str], set[str]]:
    """The functions and the variables that a user could miss: inline and private ones come and go in any build."""
    kernels = {name for device in devices for name in kernels_in(device)}
    symbols = [each for device in devices for each in device.globals() if not each.is_declaration]
    named = [each for each in symbols if each.linkage == Linkage.EXTERNAL and not each.section]
    functions = {each.name for each in named if each.kind == Kind.FUNCTION} - kernels
    return functions, {each.name for each in named if each.kind == Kind.VARIABLE}


def missing_from(devices: Sequence[Module], names: set[str]) -> list[str]:
    return sorted(names - {symbol.name for device in devices for symbol in device.find_all(names)})
