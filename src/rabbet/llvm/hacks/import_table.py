"""Redirecting libLLVM's calls of the C library, by patching its table of imports (the GOT)."""

import ctypes
import mmap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rabbet import arch
from rabbet.system import elf
from rabbet.system.errors import ModuleError

LIBC = ctypes.CDLL(None)

_ANY_EXPORT = "LLVMOrcCreateLLJIT"


class ImportPatch:
    """Replacements for some of libLLVM's imports. No other library's calls are affected."""

    def __init__(self, library: str, replacements: Mapping[str, Any]) -> None:
        """Each replacement is a ctypes callback, under the name of the function that it replaces."""
        self._slots = _slots_of(library, replacements)
        if len(self._slots) < len(replacements):
            raise ModuleError(f"'{library}' does not import mmap, as the JIT needs; use another build of LLVM")
        self._replacements = [ctypes.c_void_p.from_buffer(callback).value for callback in replacements.values()]
        self._callbacks = replacements  # The addresses last only as long as these.
        for slot in self._slots:  # RELRO may have made them read-only.
            page = ctypes.c_void_p(ctypes.addressof(slot) & -mmap.PAGESIZE)
            LIBC.mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_WRITE)

    @contextmanager
    def applied(self) -> Iterator[None]:
        originals = [slot.value for slot in self._slots]
        self._point_at(self._replacements)
        try:
            yield
        finally:
            self._point_at(originals)

    def _point_at(self, addresses: list[int | None]) -> None:
        for slot, address in zip(self._slots, addresses, strict=True):
            slot.value = address


def variable_in_use(library: str, name: str) -> int:
    """The address that the library has for a variable that it exports. The program's own may have taken its place."""
    slots = _slots_of(library, [name]) if hasattr(LIBC, name) else []
    return (slots[0].value or 0) if slots else ctypes.addressof(ctypes.c_char.in_dll(ctypes.CDLL(library), name))


def _slots_of(library: str, names: Iterable[str]) -> list[ctypes.c_void_p]:
    """For those of the names that have one."""
    kinds = arch.host().relocations.jump_slot, arch.host().relocations.global_data
    with open(library, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
        offsets = [offset for name in names if (offset := elf.import_slot(image, name.encode(), *kinds))]
    info = (ctypes.c_uint64 * 4)()  # A `Dl_info`, whose second field is where the library is loaded.
    LIBC.dladdr(ctypes.CDLL(library)[_ANY_EXPORT], info)
    return [ctypes.c_void_p.from_address(info[1] + offset) for offset in offsets]
