"""Linking one object with ORC and JITLink, to run at a chosen address in another process.

The C API offers only the memory manager that links for this process, wherever the kernel puts the memory. So for the
length of a link we answer libLLVM's calls of `mmap` ourselves, with pages at the address that the other process will
use. What JITLink leaves there is copied out, and ORC then forgets the object.
"""

import ctypes
import mmap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from rabbet.llvm.backends import enable_backend
from rabbet.llvm.library import borrowed_string, encode, ffi, lib
from rabbet.system import elf
from rabbet.system.errors import ModuleError
from rabbet.toolchain.tools import HOST_TRIPLE

_EXPORTED = 1
_FIXED_NOREPLACE = 0x100000
_WORD, _INT = ctypes.c_ssize_t, ctypes.c_int
_MAP = ctypes.CFUNCTYPE(_WORD, _WORD, _WORD, _INT, _INT, _INT, _WORD)
_PROTECT = ctypes.CFUNCTYPE(_INT, _WORD, _WORD, _INT)
_UNMAP = ctypes.CFUNCTYPE(_INT, _WORD, _WORD)
_HOOKED = {"mmap": _MAP, "mprotect": _PROTECT, "munmap": _UNMAP}
_ANCHOR = "LLVMOrcCreateLLJIT"


class Linked(NamedTuple):
    pages: range
    writable: range
    content: bytes
    """Without the zeros at its end."""
    symbols: dict[str, int]
    debug_object: bytes
    """The object again, with each section's address filled in, as debuggers want it."""


class ObjectLinker:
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
        self._reporter = ffi.callback("void(void *, uintptr_t)", lambda _, error: self._reports.append(_text(error)))
        lib.LLVMOrcExecutionSessionSetErrorReporter(self._session, ffi.cast("void *", self._reporter), ffi.NULL)
        self._memory = _Memory(library)
        # The head of the list that debuggers read: version and action, the entry concerned, the first entry.
        self._debugger_list = (ctypes.c_uint64 * 3).in_dll(ctypes.CDLL(library), "__jit_debug_descriptor")

    def link(
        self, code: bytes, imports: Mapping[str, int], wanted: Sequence[str], place: Callable[[int], int], indent: int
    ) -> Linked:
        """`imports` has every undefined symbol, and `wanted` at least one defined. `place` is told the size.

        An `indent` starts each segment that far into its page. Segments then share pages, so none is writable.
        """
        self._reports.clear()
        with self._memory.placed_by(place, indent):
            try:
                if imports:
                    self._define(imports)
                buffer = lib.LLVMCreateMemoryBufferWithMemoryRange(code, len(code), b"part", False)
                self._check(lib.LLVMOrcLLJITAddObjectFile(self._jit, self._dylib, buffer))
                symbols = {name: self._look_up(name) for name in wanted}
                pages = self._memory.pages
                content = ctypes.string_at(pages.start, len(pages)).rstrip(b"\0") if pages else b""
                return Linked(pages, self._memory.writable, content, symbols, self._take_debug_object())
            finally:
                self._check(lib.LLVMOrcJITDylibClear(self._dylib))
                lib.LLVMOrcSymbolStringPoolClearDeadEntries(self._names)

    def _define(self, addresses: Mapping[str, int]) -> None:
        rows = [
            word
            for name, address in addresses.items()
            for word in (lib.LLVMOrcExecutionSessionIntern(self._session, encode(name)), address, _EXPORTED)
        ]
        unit = lib.LLVMOrcAbsoluteSymbols(ffi.new("uint64_t[]", rows), len(addresses))
        self._check(lib.LLVMOrcJITDylibDefine(self._dylib, unit))

    def _look_up(self, name: str) -> int:
        address = ffi.new("uint64_t *")
        self._check(lib.LLVMOrcLLJITLookup(self._jit, address, encode(name)))
        return int(address[0])

    def _take_debug_object(self) -> bytes:
        """LLVM never takes an entry off the list, so we do."""
        entry = self._debugger_list[2]
        _, _, start, size = (ctypes.c_uint64 * 4).from_address(entry)
        self._debugger_list[1:] = [0, 0]
        self._memory.libc.free(ctypes.c_void_p(entry))
        return ctypes.string_at(start, size)

    def _check(self, error: int) -> None:
        if error:
            summary = _text(error)
            raise ModuleError(f"JITLink cannot link it: {self._reports[0] if self._reports else summary}")


class _Memory:
    """Stands in for `mmap`, `mprotect` and `munmap`, in libLLVM's table of imports."""

    def __init__(self, library: str) -> None:
        self.libc = ctypes.CDLL(None)
        self.pages = self.writable = range(0)
        real = [prototype((name, self.libc)) for name, prototype in _HOOKED.items()]
        self._map, protect, self._unmap = real
        self._hooks = _MAP(self._on_map), _PROTECT(self._on_protect), _UNMAP(self._on_unmap)
        self._real, self._ours = ([ctypes.cast(f, ctypes.c_void_p).value for f in each] for each in (real, self._hooks))
        self._slots = _import_slots(library, [name.encode() for name in _HOOKED])
        for slot in self._slots:
            protect(ctypes.addressof(slot) & -mmap.PAGESIZE, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE)

    @contextmanager
    def placed_by(self, place: Callable[[int], int], indent: int) -> Iterator[None]:
        self._place, self._indent, self._calls = place, indent, 0
        self._failure: Exception | None = None
        self.pages = self.writable = range(0)
        self._point_at(self._ours)
        try:
            yield
        finally:
            self._point_at(self._real)
            if self._failure:
                raise self._failure

    def _point_at(self, addresses: Sequence[int | None]) -> None:
        for slot, address in zip(self._slots, addresses, strict=True):
            slot.value = address

    def _on_map(self, anywhere: int, size: int, protection: int, flags: int, descriptor: int, offset: int) -> int:
        self._calls += 1
        if self._calls > 1:  # The first is for the debuggers' copy of the object.
            try:
                start = self._place(whole := size + mmap.PAGESIZE * bool(self._indent))
                if self._map(start, whole, protection, flags | _FIXED_NOREPLACE, descriptor, offset) != start:
                    raise ModuleError(f"cannot map {whole:,} bytes to link it in")
                self.pages = range(start, start + whole)
                return start + self._indent
            except Exception as error:
                self._failure = error  # JITLink goes on in memory of its own, since it mishandles a refusal.
        return int(self._map(anywhere, size, protection, flags, descriptor, offset))

    def _on_protect(self, address: int, size: int, protection: int) -> int:
        """Nothing runs here, so only the wish is noted."""
        if protection & mmap.PROT_WRITE and address in self.pages and not self._indent:
            self.writable = range(address, address + size)
        return 0

    def _on_unmap(self, address: int, size: int) -> int:
        return int(
            self._unmap(self.pages.start, len(self.pages)) if address in self.pages else self._unmap(address, size)
        )


def _import_slots(library: str, names: Sequence[bytes]) -> list[ctypes.c_void_p]:
    with open(library, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
        offsets = [offset for name in names if (offset := elf.import_slot(image, name))]
    if len(offsets) < len(names):
        raise ModuleError(f"'{library}' does not import mmap, as the JIT needs; use another build of LLVM")
    found = (ctypes.c_uint64 * 4)()  # A `Dl_info`, whose second field is where the library is loaded.
    ctypes.CDLL(None).dladdr(ctypes.CDLL(library)[_ANCHOR], found)
    return [ctypes.c_void_p.from_address(found[1] + offset) for offset in offsets]


def _text(error: int) -> str:
    message = lib.LLVMGetErrorMessage(error)
    text = borrowed_string(message)
    lib.LLVMDisposeErrorMessage(message)
    return text
