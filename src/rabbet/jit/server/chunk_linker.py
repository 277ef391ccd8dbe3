"""From a part's object to a chunk that the runtime can map."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from rabbet import arch
from rabbet.cutter.promoted_names import SUFFIX, with_original_names
from rabbet.jit.protocol.settings import JitSettings
from rabbet.jit.protocol.summary import ITSELF
from rabbet.jit.protocol.wire import HOOK, Chunk, FirstCall
from rabbet.jit.server.lazy_module import LazyModule
from rabbet.jit.worker.part_codegen import is_quick
from rabbet.llvm.orc import Linked, ObjectLinker
from rabbet.system import elf
from rabbet.system.errors import ModuleError

Resolve = Callable[[str], int | None]
"""Gives the address of an undefined symbol."""
Place = Callable[[int], int]
"""Gives the address for a chunk of a size."""

_GOT = "_GLOBAL_OFFSET_TABLE_"
_LINE_BYTES, _LINES_IN_PAGE, _SCATTER = 64, 64, 25


class ChunkLinker:
    """Links objects with JITLink, at the addresses that they will have in the process that runs them."""

    def __init__(self, settings: JitSettings) -> None:
        self._linker = ObjectLinker(settings.session.toolchain.library)
        self._writes_perf_map = settings.perf_map

    def link_lazy_part(
        self, module: LazyModule, parts: Sequence[int], code: bytes, resolve: Resolve, place: Place, call: FirstCall
    ) -> Chunk:
        """There are several parts only in a pack."""
        part = parts[0]
        stubs = {number: module.summary.stubs[number] for each in parts for number in module.summary.parts[each].stubs}
        # If all functions began a page, they would compete for a few sets of the instruction cache.
        indent = (1 + part * _SCATTER % (_LINES_IN_PAGE - 1)) * _LINE_BYTES
        wanted = [*stubs.values(), *([HOOK] if is_quick(code) else [])]
        linked = self.link(module.subject(part), code, wanted, resolve, place, indent)
        chunk = chunk_of(linked, call.instance)._replace(hook=linked.symbols.get(HOOK, 0))
        chunk = chunk._replace(is_pack=len(parts) > 1)
        offset_of = arch.host_stubs().offset_of
        if self._writes_perf_map:
            _add_to_perf_map(call.process, chunk.debug_object)
        return chunk._replace(jumps=[(offset_of(number), linked.symbols[name]) for number, name in stubs.items()])

    def link(
        self, subject: str, code: bytes, wanted: list[str], resolve: Resolve, place: Place, indent: int = 0
    ) -> Linked:
        try:
            imports = {name: _address_of(name, resolve) for name in elf.undefined_names(code) if name != _GOT}
            return self._linker.link(code, imports, wanted, place, indent)
        except ModuleError as error:
            raise error.in_file(subject) from None


def chunk_of(linked: Linked, owner: int) -> Chunk:
    frames, debug_object = elf.addresses_of(linked.debug_object, ".eh_frame").start, linked.debug_object
    if SUFFIX.encode() in debug_object:
        debug_object = with_original_names(debug_object)
    return Chunk(owner, linked.pages, linked.content, linked.writable, frames, debug_object)


def _address_of(name: str, resolve: Resolve) -> int:
    if (address := resolve(name.removesuffix(ITSELF))) is not None:
        return address
    raise ModuleError(f"undefined symbol: {name}, which code generation has come to need; add a library that has it")


def _add_to_perf_map(process: int, debug_object: bytes) -> None:
    functions = elf.defined_symbols(debug_object, functions_only=True)
    lines = "".join(f"{address:x} {size:x} {' '.join(name.split())}\n" for name, address, size in functions)
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
    # perf looks nowhere else. A profile without names is no reason to stop the program.
    with suppress(OSError), open(os.open(f"/tmp/perf-{process}.map", flags, 0o644), "wb") as file:
        file.write(lines.encode("utf-8", "surrogateescape"))
