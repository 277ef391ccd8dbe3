"""Removing the kernels, functions and variables that nothing reaches."""

from collections.abc import Collection, Sequence

from rabbet.llvm.context import Context
from rabbet.llvm.library_calls import all_library_calls
from rabbet.llvm.module import Module
from rabbet.llvm.values import Global, Kind, Linkage, Value
from rabbet.offload.abi.kernels import kernels_in
from rabbet.offload.abi.registration import entries_for, is_used_on_device, unregister, variables_of
from rabbet.offload.analysis.external_uses import ExternalUses

# With -fgpu-rdc, clang lists here what the other side of a source uses, so that the link takes it from an archive.
_REQUESTS = "__clang_gpu_used_external"


def without_requests(bitcode: bytes) -> bytes:
    """For a side that is linked. Those lists would keep every kernel in them general."""
    if _REQUESTS.encode() not in bitcode:
        return bitcode
    with Context() as context:
        module = context.read_bitcode(bitcode)
        requests = [variable for variable in module.variables() if variable.name.startswith(_REQUESTS)]
        module.drop_from_used_lists(requests)
        for variable in requests:
            variable.initializer = Value(0)
            variable.delete_variable()
        return module.to_bitcode()


def remove_from_device(device: Module, symbol: Global) -> None:
    """Make the symbol dead, for LLVM's `globaldce` to remove."""
    unregister(device, entries_for(symbol))
    device.drop_from_used_lists([symbol])
    symbol.make_internal()
    symbol.name = ""


def internalize_functions(devices: Sequence[Module], used_outside: Collection[str]) -> None:
    """Make each device function internal that no other module can refer to."""
    declared = {symbol.name for device in devices for symbol in device.globals() if symbol.is_declaration}
    # The code generator calls these by name.
    kept = {*declared, *used_outside, *all_library_calls(), "malloc", "free"}
    for device in devices:
        kernels = kernels_in(device)
        siblings = [other for other in devices if other is not device and other.triple == device.triple]
        for function in device.defined_functions():
            if (name := function.name) in kept or name in kernels:
                continue
            # Where one definition is weak, the linker chooses between them.
            namesakes = [function, *(each for other in siblings for each in other.find_all([name]))]
            may_lose = any(each.linkage in Linkage.INTERPOSABLE for each in namesakes)
            if not may_lose and function.linkage != Linkage.AVAILABLE_EXTERNALLY and not entries_for(function):
                function.make_internal()


def remove_unreached(host: Module, devices: Sequence[Module], external: ExternalUses) -> None:
    """Repeats until nothing changes: a variable may be all that reaches a function, which uses a further variable."""
    while True:
        for module in (host, *devices):
            module.run_passes("globaldce")
        if not external.whole_program or not _remove_variables(host, devices, external.undefined):
            return


def _remove_variables(host: Module, devices: Sequence[Module], used_outside: Collection[str]) -> bool:
    """Remove those that the host only registers, and no device uses. Returns whether there were any."""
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
