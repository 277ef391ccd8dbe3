import os

import pytest
from elftools.elf.elffile import ELFFile

from rabbet.llvm._capi import ffi
from tools.generate_bindings import PACKAGE, called_functions, enums_module


def test_every_function_that_we_call_is_declared_and_exists(toolchain):
    called = called_functions()
    assert len(called) > 100
    assert set(called) <= set(dir(ffi.dlopen(None))), "run `make bindings`"
    with open(toolchain.library, "rb") as file:
        names = ELFFile(file).get_section_by_name(".dynstr").data()
    assert [name for name in called if name.encode() + b"\0" not in names] == []


def test_the_enums_are_those_of_llvms_headers(toolchain):
    if not os.path.exists(f"{toolchain.prefix}/include/llvm-c/Core.h"):
        pytest.skip("LLVM's headers are not installed")
    assert (PACKAGE / "enums.py").read_text() == enums_module(), "run `make bindings`"
