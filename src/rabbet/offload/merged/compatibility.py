"""Checking that a host and its devices belong together. This runs in a worker."""

from collections import defaultdict
from collections.abc import Sequence

from rabbet.llvm.module import Module
from rabbet.llvm.values import Function
from rabbet.offload.abi.call_tree import CallTree
from rabbet.offload.abi.kernels import is_device, is_openmp, kernels_in
from rabbet.offload.abi.registration import Registered, kernels_of
from rabbet.offload.abi.runtime_calls import readable
from rabbet.offload.merged.type_layouts import HostTypes, Mismatch
from rabbet.system.errors import RabbetError

_SAME_SOURCES = "compile both sides from the same sources, with the same flags"


def check_match(names: Sequence[str], modules: Sequence[Module]) -> None:
    """Raise an error unless they fit together. The host comes first. This runs SROA on the kernels."""
    (host_name, *device_names), (host, *devices) = names, modules
    if is_device(host):
        raise RabbetError(f"{host_name} is device code, for {host.triple}; name the host first")
    known, definitions = kernels_of(host), defaultdict(list)
    for name, device in zip(device_names, devices, strict=True):
        if not is_device(device):
            raise RabbetError(
                f"{host_name} and {name} are both host modules; a merged module has one host, so join them first "
                "with `rabbet link`, and emit the devices with --offload-device-only"
            )
        if reason := _why_foreign(host, {kernel.name for kernel in known}, device):
            raise RabbetError(f"{name} does not belong to {host_name}: {reason}; {_SAME_SOURCES}")
        for kernel_name, kernel in kernels_in(device).items():
            definitions[kernel_name].append((name, device, kernel))
    types = HostTypes(host)
    for registered in known:
        if registered.name not in definitions:
            raise RabbetError(
                f"{host_name} has the kernel {readable(registered.name)}, which no device defines; "
                f"give every device module that belongs to it, and {_SAME_SOURCES}"
            )
        namesakes = sum(other.name == registered.name for other in known)
        _check_layouts(host, types, registered, definitions[registered.name], namesakes)


def _why_foreign(host: Module, known: set[str], device: Module) -> str:
    """Why the device cannot be from the host's sources, or else nothing. `known` are the host's kernels."""
    defined = kernels_in(device)
    # A device may have instances of templates that the host has not, and a host may launch kernels by their names.
    strangers = sorted(name for name in defined.keys() - known if not defined[name].comdat or is_openmp(name))
    is_unrelated = known or (host.named_metadata("llvm.ident") and host.source_filename != device.source_filename)
    if strangers and (is_openmp(strangers[0]) or (is_unrelated and not defined.keys() & known)):
        return f"the host does not know its kernel {readable(strangers[0])}"
    return ""


def _check_layouts(
    host: Module, types: HostTypes, kernel: Registered, definitions: list[tuple[str, Module, Function]], namesakes: int
) -> None:
    mismatches = [(name, device, _compare(types, kernel, device, function)) for name, device, function in definitions]
    failures = [(name, device, mismatch) for name, device, mismatch in mismatches if mismatch]
    # Several files may each have a static kernel of this name, and then only one is this one.
    if failures and (namesakes == 1 or len(failures) == len(mismatches)):
        name, device, mismatch = failures[0]
        raise RabbetError(
            f"{name}: in the kernel {readable(kernel.name)}, {mismatch.what} is laid out differently on the two sides\n"
            f"  host ({host.triple}): {mismatch.host}\n"
            f"  device ({device.triple}): {mismatch.device}\n"
            "use types of fixed size and alignment, and the same definition on both sides"
        )


def _compare(types: HostTypes, registered: Registered, device: Module, kernel: Function) -> Mismatch | None:
    if (stub := registered.stub) and (mismatch := types.compare_passed(stub, device, kernel)):
        return mismatch
    for function in CallTree(kernel).functions:
        device.run_passes_on(function, "sroa")
    return types.compare_pointed_to(device, kernel)
