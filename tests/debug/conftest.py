import shutil

import pytest

from rabbet.builder import parts
from rabbet.cutter.plan.sizes import PartSizes
from rabbet.debug.objects import DWARF_HELPER
from rabbet.debug.stand_ins import BITCODE_HELPER
from rabbet.tasks.session import Session, SessionOptions


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch, part_sizes, cached_helpers):
    """Even a small program has stand-ins here, and a part for nearly each function."""
    monkeypatch.setattr(parts, "SMALLEST_WITH_STAND_INS", 0)
    part_sizes(PartSizes(parts_wanted=16, smallest=0, largest_tree=0, heeds_overhead=False))


@pytest.fixture(scope="session")
def helpers_only(tmp_path_factory, toolchain):
    """A cache with nothing but the C helpers."""
    directory = tmp_path_factory.mktemp("helpers")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RABBET_CACHE_DIR", str(directory))
        with Session(SessionOptions.from_keywords()) as session:
            session.wait(session.gather(session.helper(*each) for each in (BITCODE_HELPER, DWARF_HELPER)))
    return directory


@pytest.fixture
def cached_helpers(scratch, helpers_only):
    shutil.copytree(helpers_only, scratch / "cache")
