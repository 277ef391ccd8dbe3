"""Linking one object with ORC and JITLink, to run at a chosen address in another process.

`hacks/jitlink.py` has JITLink allocate at that address here. What it leaves there is copied out, and ORC then forgets
the object.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from rabbet.arch import HOST_TRIPLE
from rabbet.llvm.enums import JIT_SYMBOL_EXPORTED
from rabbet.llvm.hacks.jitlink import LinkMemory
from rabbet.llvm.library import enable_backend, encode, error_message, ffi, lib
from rabbet.system.errors import ModuleError


class Linked(NamedTuple):
    """A linked object, ready to be copied to its address in another process."""

    pages: range
    writable: range
    content: bytes
    """Without the zeros at its end."""
    symbols: dict[str, int]
    debug_object: bytes
    """The object again, with each section's address filled in, as debuggers want it."""


class ObjectLinker:
    """An LLJIT that links one object at a time, and keeps none."""

    def __init__(self, library: str) -> None:
        enable_backend(HOST_TRIPLE)
        self._reports: list[str] = []
        created = ffi.new("uintptr_t *")
        self._check(lib.LLVMOrcCreateLLJIT(created, 0))
        self._jit = created[0]
        self._check(lib.LLVMOrcLLJITEnableDebugSupport(self._jit))
        self._session = lib.LLVMOrcLLJITGetExecutionSession(self._jit)
        self._names = lib.LLVMOrcExecutionSessionGetSymbolStringPool(self._session)
        self._dylib = lib.LLVMOrcLLJITGetMainJITDylib(self._jit)
        self._check(lib.LLVMOrcJITDylibClear(self._dylib))  # It comes with its own `atexit` and `__dso_handle`.
        self._reporter = ffi.callback("void(void *, uintptr_t)", self._on_error)
        lib.LLVMOrcExecutionSessionSetErrorReporter(self._session, ffi.cast("void *", self._reporter), ffi.NULL)
        self._memory = LinkMemory(library)

    def link(
        self, code: bytes, imports: Mapping[str, int], wanted: Sequence[str], place: Callable[[int], int], indent: int
    ) -> Linked:
        """`imports` has every undefined symbol's address. `wanted` names at least one definition.

        `place` chooses the address, given the size.
        An `indent` starts each segment that far into its page. Segments then share pages, so none is writable.
        """
        self._reports.clear()
        with (memory := self._memory).placed_by(place, indent):
            try:
                if imports:
                    self._define(imports)
                buffer = lib.LLVMCreateMemoryBufferWithMemoryRange(code, len(code), b"part", False)
                self._check(lib.LLVMOrcLLJITAddObjectFile(self._jit, self._dylib, buffer))
                symbols = {name: self._look_up(name) for name in wanted}
                return Linked(memory.pages, memory.writable, memory.content(), symbols, memory.take_debug_object())
            finally:
                self._check(lib.LLVMOrcJITDylibClear(self._dylib))
                lib.LLVMOrcSymbolStringPoolClearDeadEntries(self._names)

    def _define(self, addresses: Mapping[str, int]) -> None:
        rows = [
            word
            for name, address in addresses.items()
            for word in (lib.LLVMOrcExecutionSessionIntern(self._session, encode(name)), address, JIT_SYMBOL_EXPORTED)
        ]
        unit = lib.LLVMOrcAbsoluteSymbols(ffi.new("uint64_t[]", rows), len(addresses))
        self._check(lib.LLVMOrcJITDylibDefine(self._dylib, unit))

    def _look_up(self, name: str) -> int:
        address = ffi.new("uint64_t *")
        self._check(lib.LLVMOrcLLJITLookup(self._jit, address, encode(name)))
        return int(address[0])

    def _on_error(self, _: object, error: int) -> None:
        self._reports.append(error_message(error))

    def _check(self, error: int) -> None:
        if error:
            summary = error_message(error)
            raise ModuleError(f"JITLink cannot link it: {self._reports[0] if self._reports else summary}")
