"""Making JITLink link at an address of our choice, and taking the debug object that it registers.

The C API offers only the memory manager that links for this process, wherever the kernel puts the memory. So for the
length of a link we answer libLLVM's calls of `mmap` ourselves, with pages at the address that the other process will
use. This relies on the order of its allocations: first the debuggers' copy of the object, and then all segments at
once. It also relies on JITLink's taking whatever `mmap` returns for the start of a page.
"""

import ctypes
import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rabbet.llvm.hacks.import_table import LIBC, ImportPatch, variable_in_use
from rabbet.llvm.library import ffi, lib
from rabbet.system.errors import ModuleError

_FIXED_NOREPLACE = 0x100000
_WORD, _INT = ctypes.c_ssize_t, ctypes.c_int
_MAP = ctypes.CFUNCTYPE(_WORD, _WORD, _WORD, _INT, _INT, _INT, _WORD)
_PROTECT = ctypes.CFUNCTYPE(_INT, _WORD, _WORD, _INT)
_UNMAP = ctypes.CFUNCTYPE(_INT, _WORD, _WORD)


class LinkMemory:
    """Replaces `mmap`, `mprotect` and `munmap` for libLLVM, and notes where the last link's segments lie."""

    def __init__(self, library: str) -> None:
        self._map, self._unmap = _MAP(("mmap", LIBC)), _UNMAP(("munmap", LIBC))
        hooks = {"mmap": _MAP(self._on_map), "mprotect": _PROTECT(self._on_protect), "munmap": _UNMAP(self._on_unmap)}
        self._patch = ImportPatch(library, hooks)
        # GDB's JIT interface has three words: version and action, the entry concerned, the first entry.
        # Python 3.15 has such a list too.
        self._debugger_list = (ctypes.c_uint64 * 3).from_address(variable_in_use(library, "__jit_debug_descriptor"))

    @contextmanager
    def placed_by(self, place: Callable[[int], int], indent: int) -> Iterator[None]:
        """For the length of one link. See `ObjectLinker.link`."""
        self._place, self._indent, self._calls = place, indent, 0
        self._failure: Exception | None = None
        self.pages = self.writable = range(0)
        try:
            with self._patch.applied():
                yield
        finally:
            if self._failure:
                raise self._failure

    def content(self) -> bytes:
        """Without the zeros at its end."""
        return ctypes.string_at(self.pages.start, len(self.pages)).rstrip(b"\0") if self.pages else b""

    def take_debug_object(self) -> bytes:
        """LLVM never takes an entry off the debuggers' list, so we do. It allocated the entry with `new`."""
        entry = self._debugger_list[2]
        _, _, start, size = (ctypes.c_uint64 * 4).from_address(entry)
        self._debugger_list[1:] = [0, 0]
        lib.LLVMDisposeMessage(ffi.cast("char *", entry))  # The `free` of whichever allocator libLLVM has.
        return ctypes.string_at(start, size)

    def _on_map(self, anywhere: int, size: int, protection: int, flags: int, descriptor: int, offset: int) -> int:
        self._calls += 1
        if self._calls > 1:  # The first is for the debuggers' copy of the object.
            try:
                start = self._place(whole := size + mmap.PAGESIZE if self._indent else size)
                if self._map(start, whole, protection, flags | _FIXED_NOREPLACE, descriptor, offset) != start:
                    raise ModuleError(f"cannot map {whole:,} bytes to link it in")
                self.pages = range(start, start + whole)
                return start + self._indent
            except Exception as error:
                self._failure = error  # JITLink mishandles a failed `mmap`, so it goes on in memory of its own.
        return int(self._map(anywhere, size, protection, flags, descriptor, offset))

    def _on_protect(self, address: int, size: int, protection: int) -> int:
        """The code never runs in this process, so the protection is only noted."""
        if protection & mmap.PROT_WRITE and address in self.pages and not self._indent:
            self.writable = range(address, address + size)
        return 0

    def _on_unmap(self, address: int, size: int) -> int:
        if address in self.pages:
            address, size = self.pages.start, len(self.pages)
        return int(self._unmap(address, size))
