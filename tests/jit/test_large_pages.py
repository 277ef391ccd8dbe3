"""Kernels with pages of 16 or 64 KiB. None is at hand, and LLVM crashes under qemu's, so the C library claims them."""

import os
import subprocess
import sys

import pytest
from support import cli, llvm, write

CLAIM = """
    #include <unistd.h>
    #include <sys/auxv.h>
    long __sysconf(int), __getauxval(long);
    unsigned long getauxval(unsigned long name) { return name == AT_PAGESZ ? PAGE : __getauxval(name); }
    long sysconf(int name) { return name == _SC_PAGESIZE ? PAGE : __sysconf(name); }
    int getpagesize(void) { return PAGE; }
"""
# Prints where the mappings near a function's stub start. A kernel would round their ends.
PROGRAM = r"""
    #include <stdio.h>
    volatile int calls = 1;
    __attribute__((noinline)) const char *format(void) { return calls++ ? "%lx-%lx%*[^\n]" : 0; }
    int main(void) {
      FILE *maps = (format(), fopen("/proc/self/maps", "r"));
      for (unsigned long start, end; fscanf(maps, format(), &start, &end) == 2;)
        if (end - 1 - ((unsigned long)main + ABOVE - (1 << 30)) < 1 << 30) printf("%lu ", start);
      return fflush(stdout);
    }
"""


@pytest.fixture(params=[16 << 10, 64 << 10])
def page(request, monkeypatch):
    llvm("clang", "-shared", "-fPIC", f"-DPAGE={request.param}", write("claim.c", CLAIM), "-o", "claim.so")
    monkeypatch.setenv("LD_PRELOAD", os.path.abspath("claim.so"))
    monkeypatch.setenv("RABBET_NO_TUNED_LLVM", "1")  # It is bound to the C library itself.
    return request.param


def assert_whole_pages(output, page):
    assert {int(start) % page for start in output.split()} == {0}


def test_a_programs_code_is_mapped_in_whole_pages(page):
    """It lies below the executable."""
    source = PROGRAM.replace("(unsigned long)main + ABOVE", "(unsigned long)__ehdr_start")
    assert_whole_pages(cli("run", write("a.c", f"extern char __ehdr_start[];{source}")).stdout, page)


def test_a_units_code_and_data_are_mapped_in_whole_pages(page):
    script = "import rabbet; jit = rabbet.JIT(defines=['ABOVE=(1 << 29)']); jit.add('a.c'); jit.function('main')()"
    write("a.c", PROGRAM)
    assert_whole_pages(subprocess.check_output([sys.executable, "-c", script]), page)
