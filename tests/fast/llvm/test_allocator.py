"""Canaries for `llvm.allocator.py`. They need the tuned library."""

import ctypes
import os

import pytest
from support import llvm

from rabbet.llvm.library import ffi, lib
from rabbet.toolchain import tuned
from rabbet.toolchain.discovery import find_toolchain

pytestmark = pytest.mark.skipif(not find_toolchain().tuned, reason="needs `rabbet toolchain install --fast`")


@pytest.fixture
def mimalloc(libllvm, toolchain):
    return ctypes.CDLL(os.path.join(toolchain.tuned, tuned.ALLOCATOR))


def test_libllvm_allocates_with_mimalloc_and_nothing_else_does(mimalloc, context):
    def is_mimallocs(pointer):
        return bool(mimalloc.mi_is_in_heap_region(ctypes.c_void_p(int(ffi.cast("uintptr_t", pointer)))) & 0xFF)

    assert is_mimallocs(context.handle)
    assert is_mimallocs(lib.LLVMNormalizeTargetTriple(b"x86_64"))
    assert not is_mimallocs(ffi.new("char[]", 4096))


def test_the_loader_has_every_allocating_function_that_libllvm_imports(toolchain):
    def names(path, *flags):
        listing = llvm("llvm-nm", "-D", "-j", *flags, path).decode()
        return {name.partition("@")[0] for name in listing.split()}

    allocating = {"free", "strdup", "strndup", "wcsdup", "asprintf", "vasprintf", "getline", "getdelim", "scandir"}
    imported = {name for name in names(toolchain.library, "-u") if name in allocating or "alloc" in name}
    imported |= {name for name in names(toolchain.library, "-u") if "memalign" in name}
    assert imported == names(os.path.join(toolchain.tuned, tuned.LOADER), "--defined-only")


def test_the_numbers_of_the_options(mimalloc):
    lines = []
    collect = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)(lambda text, _: lines.append(text.decode()))
    mimalloc.mi_options_print_out(collect, None)
    for setting in ("'purge_delay': 100 ", "'arena_reserve': 65536 ", "'allow_thp': 0 "):
        assert setting in "".join(lines)
