import pytest

import rabbet


@pytest.fixture
def jit():
    with rabbet.JIT() as made:
        yield made
