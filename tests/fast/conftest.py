import pytest

from rabbet.llvm.context import Context, load_library


@pytest.fixture(scope="session")
def libllvm(toolchain):
    """Loads it into the tests' own process. Their input is valid, so it has no reason to abort."""
    load_library(toolchain.library)


@pytest.fixture
def context(libllvm):
    with Context() as opened:
        yield opened
