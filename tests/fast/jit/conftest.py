from textwrap import dedent

import pytest

from rabbet.jit.protocol.summary import ReadOptions
from rabbet.jit.worker.input_module import summarize_input


@pytest.fixture
def read(libllvm, toolchain):
    """Reads IR text as a worker does."""

    def read(text, *, is_unit=True, **options):
        return summarize_input(dedent(text).encode(), ReadOptions(is_unit, **options), 1, toolchain)

    return read
