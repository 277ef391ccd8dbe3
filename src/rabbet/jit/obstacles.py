"""What keeps a program from running lazily and yet behaving as built. It is then compiled whole, as with `--eager`."""

import ctypes
import os
from collections.abc import Iterable

from rabbet import archives, elf
from rabbet.jit.model import Outline
from rabbet.llvm.library_calls import all_library_calls

_TOOLCHAINS_OWN = ("libgcc.a", "libc_nonshared.a", "libgcc_s.so.1")
_UNWINDER = "_Unwind_RaiseException"
# The runtime's call would reach the program's own.
_RUNTIMES_IMPORT = "dlvsym"


def sees_our_libraries(outlines: Iterable[Outline]) -> bool:
    """We always load libm and libgcc_s, which would satisfy a weak reference that a build may leave null."""
    weak = [name for outline in outlines for name, found in outline.imports.items() if found.is_weak and name.isascii()]
    if not weak:
        return False
    libc, *ours = map(ctypes.CDLL, ("libc.so.6", "libm.so.6", "libgcc_s.so.1"))
    return any(hasattr(library, name) and not hasattr(libc, name) for name in weak for library in ours)


def has_obstacle(image: bytes, files: Iterable[str]) -> bool:
    """`files` are those that the linker has read for it."""
    if any(name in (_UNWINDER, _RUNTIMES_IMPORT) for name, _, _ in elf.defined_symbols(image)):
        return True
    return any(_is_obstacle(path) for path in files if os.path.basename(path) not in _TOOLCHAINS_OWN)


def _is_obstacle(path: str) -> bool:
    if archives.is_archive(path):
        # Whether the linker would take such a member depends on code that has not been generated.
        defined = archives.indexed_symbols(path)
        return defined is None or not defined.isdisjoint(name.encode() for name in all_library_calls())
    with open(path, "rb") as file:
        content = file.read()
    # Only libgcc's unwinder asks the runtime for frames.
    may_unwind = elf.is_shared_library(content) and _UNWINDER.encode() in content
    return may_unwind and _UNWINDER in elf.exported_names(content)
