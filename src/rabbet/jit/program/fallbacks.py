"""What keeps a program from running lazily and yet behaving as built. It is then compiled whole, as with `--eager`."""

import ctypes
import os
from collections.abc import Collection, Iterable

from rabbet.jit.protocol.summary import ModuleSummary
from rabbet.system import archives, elf
from rabbet.tasks.statistics import Fallback

_TOOLCHAINS_OWN = ("libgcc.a", "libc_nonshared.a", "libgcc_s.so.1")
_UNWINDER = "_Unwind_RaiseException"
_OTHER_UNWINDER = "it has an unwinder other than libgcc's, which would not find the frames of lazily compiled code"
_OWN_DEFINITIONS = {_UNWINDER: _OTHER_UNWINDER, "dlvsym": "it defines 'dlvsym', which the JIT's runtime calls"}


def obstacle_in_module(name: str, summary: ModuleSummary) -> Fallback | None:
    if summary.kept_whole:
        return Fallback(name, summary.kept_whole)
    # We always load libm and libgcc_s, which would satisfy a weak reference that a build may leave null.
    weak = [symbol for symbol, found in summary.imports.items() if found.is_weak and symbol.isascii()]
    if not weak:
        return None
    libc, *ours = map(ctypes.CDLL, ("libc.so.6", "libm.so.6", "libgcc_s.so.1"))
    for symbol in weak:
        if not hasattr(libc, symbol) and any(hasattr(library, symbol) for library in ours):
            return Fallback(name, f"it refers weakly to '{symbol}', of a library that only a lazy run is sure to load")
    return None


def obstacle_in_link(name: str, image: bytes, files: Iterable[str], library_calls: Collection[str]) -> Fallback | None:
    """`files` are those that the linker has read for the image."""
    for symbol, _, _ in elf.defined_symbols(image):
        if symbol in _OWN_DEFINITIONS:
            return Fallback(name, _OWN_DEFINITIONS[symbol])
    for path in files:
        if os.path.basename(path) not in _TOOLCHAINS_OWN and (reason := _obstacle_in_file(path, library_calls)):
            return Fallback(path, reason)
    return None


def _obstacle_in_file(path: str, library_calls: Collection[str]) -> str:
    if archives.is_archive(path):
        # Whether the linker would take such a member depends on code that has not been generated.
        defined = archives.indexed_symbols(path)
        if defined is None:
            return "it has no index, and so may define a function that code generation calls"
        found = next((name for name in library_calls if name.encode("utf-8", "surrogateescape") in defined), None)
        return f"it defines '{found}', which code generation may call" if found else ""
    with open(path, "rb") as file:
        content = file.read()
    may_unwind = elf.is_shared_library(content) and _UNWINDER.encode() in content
    return _OTHER_UNWINDER if may_unwind and _UNWINDER in elf.exported_names(content) else ""
