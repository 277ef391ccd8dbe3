"""Tests of one step: IR text goes in, and LLVM's FileCheck reads what comes out.

The checks stand in the input itself, as `; CHECK:` comments. These tests need the fixture `context`, or `libllvm`.
"""

import subprocess
import tempfile
from textwrap import dedent

from rabbet.llvm.context import Context
from rabbet.llvm.module import Module
from rabbet.llvm.reading import read_module, rewrite
from rabbet.toolchain.discovery import find_toolchain


def parse(context, text):
    return read_module(context, dedent(text).encode())


def assemble(text):
    """Its bitcode."""
    return rewrite(dedent(text).encode())


def check(result, checks, prefix="CHECK"):
    """`result` is a module or bitcode, which must also be valid, or any text."""
    if isinstance(result, bytes):
        with Context() as context:
            return check(context.read_bitcode(result), checks, prefix)
    if isinstance(result, Module):
        result.verify()
        result = result.to_text()
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(checks)
        file.flush()
        command = [find_toolchain().tool("FileCheck"), f"--check-prefix={prefix}", file.name]
        done = subprocess.run(command, input=result, capture_output=True, text=True, errors="surrogateescape")
    assert done.returncode == 0, done.stderr
    return None
