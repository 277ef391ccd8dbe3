"""The device binaries that a CUDA or HIP host embeds. These run in a worker.

Clang emits the registration only if it is given a binary, so a placeholder holds the place until there is one.
"""

from collections.abc import Mapping, Sequence

from rabbet.errors import ModuleError
from rabbet.llvm.building import Builder
from rabbet.llvm.context import Context
from rabbet.llvm.module import Module
from rabbet.llvm.values import Global, Kind, Linkage
from rabbet.offload.interfaces import BINARY_REGISTRATIONS, calls_of

_PLACEHOLDER = b"rabbet: no device binary yet"
_WRAPPED = 2


def placeholder(number: int) -> bytes:
    return b"%s (%d)" % (_PLACEHOLDER, number)


def void_embedded(host: Module) -> None:
    """A binary that was made before would be launched with other arguments. The runtime refuses a placeholder."""
    for number, binary in enumerate(_embedded_in(host)):
        if not _content_of(binary).startswith(_PLACEHOLDER):
            _replace(host, binary, placeholder(number))


def embed(host_bitcode: bytes, binaries: Mapping[bytes, bytes] | bytes) -> bytes:
    """`binaries` are by their placeholders, or the only one."""
    with Context() as context:
        host = context.read_bitcode(host_bitcode)
        places: Sequence[Global] = _embedded_in(host)
        if isinstance(binaries, bytes) and len(places) != 1:
            raise ModuleError(
                f"the host registers {len(places)} device binaries, and can be built only with one; build from the "
                "sources, or emit the host of one source with -Xclang -fcuda-include-gpubinary -Xclang FILE"
            )
        for place in places:
            if binary := binaries if isinstance(binaries, bytes) else binaries.get(_content_of(place)):
                _replace(host, place, binary)
        return host.to_bitcode()


def _embedded_in(host: Module) -> list[Global]:
    wrappers = [Global(call.operand(0)) for call in calls_of(host, BINARY_REGISTRATIONS)]
    rows = [each.initializer.elements() for each in wrappers if each.kind == Kind.VARIABLE and not each.is_declaration]
    binaries = [binary for row in rows if len(row) > _WRAPPED for binary in row[_WRAPPED].globals_within()]
    return [binary for binary in dict.fromkeys(binaries) if not binary.is_declaration]


def _content_of(binary: Global) -> bytes:
    return binary.initializer.data if binary.initializer.kind == Kind.DATA_ARRAY else b""


def _replace(host: Module, binary: Global, content: bytes) -> None:
    with Builder(host) as builder:
        new = host.add_variable("", builder.string(content), Linkage.PRIVATE)
    new.mark_constant()
    new.section, new.alignment = binary.section, binary.alignment
    binary.replace_uses_with(new)
    binary.delete_variable()
