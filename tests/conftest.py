import compileall
import signal
from functools import partial

import hypothesis
import pytest
from support import FINEST

from rabbet.builder.options import BuildOptions
from rabbet.system import PACKAGE_DIRECTORY
from rabbet.toolchain.discovery import find_toolchain

pytest.register_assert_rewrite("drivers", "known_counts")
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


def pytest_sessionstart():
    # As pip does for a wheel. Under PYTHONDONTWRITEBYTECODE, every command would otherwise compile Rabbet anew.
    compileall.compile_dir(PACKAGE_DIRECTORY, quiet=1)
    # A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C would then wait for ever.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def toolchain():
    return find_toolchain()


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Every test runs in an empty directory, with an empty cache and its own place for temporary files."""
    for name in ("work", "temporary"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("RABBET_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    for name in (
        "RABBET_CACHE_SIZE",
        "RABBET_SHARED_CACHE",
        "RABBET_SHARED_CACHE_MODE",
        "MAKEFLAGS",
        "CARGO_MAKEFLAGS",
    ):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


@pytest.fixture
def part_sizes(monkeypatch):
    """Call it with the `PartSizes` that every build of this process is to have."""
    checked = BuildOptions.from_keywords
    return lambda sizes: monkeypatch.setattr(BuildOptions, "from_keywords", partial(checked, part_sizes=sizes))


@pytest.fixture
def finest_parts(part_sizes):
    """Have `rabbet.build` cut even a tiny program wherever it can be cut."""
    part_sizes(FINEST)


@pytest.fixture
def mandatory_offloading(monkeypatch):
    monkeypatch.setenv("OMP_TARGET_OFFLOAD", "MANDATORY")
