"""The device binaries that a CUDA or HIP host embeds. These run in a worker.

Clang emits the registration only if it is given a binary, so a placeholder holds the place until there is one.
"""

from collections.abc import Mapping, Sequence

from rabbet.llvm.context import Context
from rabbet.llvm.instructions import calls_in
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Global, Kind
from rabbet.offload.abi.kernels import processor_of
from rabbet.offload.abi.registration import BINARY_REGISTRATIONS, entries_of, kernels_of, variables_of
from rabbet.offload.abi.runtime_calls import calls_of
from rabbet.system.errors import ModuleError

_PLACEHOLDER = b"rabbet: no device binary yet"
_BINARY_IN_WRAPPER = 2


def placeholder(number: int) -> bytes:
    return b"%s (%d)" % (_PLACEHOLDER, number)


def discard_binaries(host: Module) -> None:
    """Put placeholders in their place: a binary from before the optimizer would get the wrong arguments.

    The runtime refuses a placeholder.
    """
    for number, binary in enumerate(_embedded_in(host)):
        if not _content_of(binary).startswith(_PLACEHOLDER):
            _replace(host, binary, placeholder(number))


def embed_binaries(host_bitcode: bytes, binaries: Mapping[bytes, bytes]) -> bytes:
    """Replace each placeholder with the binary that `binaries` has for it."""
    with Context() as context:
        host = context.read_bitcode(host_bitcode)
        for place in _embedded_in(host):
            if binary := binaries.get(_content_of(place)):
                _replace(host, place, binary)
        return host.to_bitcode()


def with_own_placeholder(host_bitcode: bytes, number: int) -> bytes:
    """For the host of one source, which has the first."""
    return embed_binaries(host_bitcode, {placeholder(0): placeholder(number)})


def pair_with_devices(host_bitcode: bytes, devices: Sequence[bytes]) -> tuple[bytes, list[list[int]]] | None:
    """For a merged module, which does not say from which source each device came.

    Returns the host with a new placeholder for each binary, and for each of those, the numbers of the devices that have
    every symbol that is registered with it. None if the host is from -fgpu-rdc, and so has no binary.
    """
    with Context() as context:
        host = context.read_bitcode(host_bitcode)
        modules = [context.read_bitcode(each, lazily=True) for each in devices]
        if not (places := _embedded_in(host)):
            if entries_of(host):
                return None
            raise ModuleError(
                "the host registers no kernels; emit it with -Xclang -fcuda-include-gpubinary -Xclang FILE"
            )
        paired = _devices_with([_registered_by(host, constructor) for constructor in places.values()], modules)
        for number, place in enumerate(places):
            _replace(host, place, placeholder(number))
        return host.to_bitcode(), paired


def _devices_with(registered: Sequence[set[str]], devices: Sequence[Module]) -> list[list[int]]:
    """Static symbols of several sources may share a name, so the binaries that fewest devices fit choose first."""
    fitting = [[at for at, d in enumerate(devices) if len(d.find_all(names)) == len(names)] for names in registered]
    taken: set[int] = set()
    for names, numbers in sorted(zip(registered, fitting, strict=True), key=lambda pair: len(pair[1])):
        numbers[:] = [at for at in numbers if at not in taken] if names else numbers[:1]
        if not numbers or len({processor_of(devices[at])[0] for at in numbers}) < len(numbers):
            raise ModuleError(f"it is not clear which device has {', '.join(sorted(names))}; build from the sources")
        taken.update(numbers if names else ())
    return fitting


def _registered_by(host: Module, constructor: Function) -> set[str]:
    functions = {constructor, *(call.callee for call in calls_in(constructor))}
    symbols = (*kernels_of(host), *variables_of(host))
    calls = ((symbol.name, record) for symbol in symbols for record in symbol.records if record.kind != Kind.VARIABLE)
    return {name for name, call in calls if call.function in functions}


def _embedded_in(host: Module) -> dict[Global, Function]:
    """The variable of each binary, and the constructor that registers it."""
    found: dict[Global, Function] = {}
    for call in calls_of(host, BINARY_REGISTRATIONS):
        wrapper = Global(call.operand(0))
        row = wrapper.initializer.elements() if wrapper.kind == Kind.VARIABLE and not wrapper.is_declaration else []
        binaries = row[_BINARY_IN_WRAPPER].globals_within() if len(row) > _BINARY_IN_WRAPPER else []
        found |= {binary: call.function for binary in binaries if not binary.is_declaration}
    return found


def _content_of(binary: Global) -> bytes:
    return binary.initializer.data if binary.initializer.kind == Kind.DATA_ARRAY else b""


def _replace(host: Module, binary: Global, content: bytes) -> None:
    with Builder(host) as builder:
        new = builder.constant("", builder.string(content))
    new.section, new.alignment = binary.section, binary.alignment
    binary.replace_uses_with(new)
    binary.delete_variable()
