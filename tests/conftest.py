import hypothesis
import pytest

from rabbet.builder import compilation
from rabbet.cutter import call_plan
from rabbet.cutter.plan import balanced_plan
from rabbet.toolchain.discovery import find_toolchain

pytest.register_assert_rewrite("drivers")
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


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
    for name in ("RABBET_CACHE_SIZE", "MAKEFLAGS", "CARGO_MAKEFLAGS"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


@pytest.fixture
def finest_parts(monkeypatch):
    """Have `rabbet.build` cut even a tiny program wherever it can be cut."""

    def plan(survey, _):
        return [share for share in balanced_plan(survey, min(len(survey.symbols), 60)) if share.symbols]

    monkeypatch.setattr(compilation, "stable_plan", plan)
    monkeypatch.setattr(call_plan, "part_limit", lambda total, _: total // 60)
    monkeypatch.setattr(call_plan, "_SMALLEST_PART_LIMIT", 0)
    monkeypatch.setattr(call_plan, "_LARGEST_TREE", 0)
