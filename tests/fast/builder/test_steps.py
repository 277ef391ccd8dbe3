"""The builder's steps one by one, on a module of two parts. Nothing is linked."""

from collections import namedtuple
from pathlib import Path

import pytest
from filecheck import assemble, check

from rabbet.builder.cutouts import CutModule
from rabbet.builder.options import BuildOptions
from rabbet.builder.part import Batch
from rabbet.builder.parts import compile_module, cut_parts, module_key, optimize_parts, plan_module
from rabbet.cutter.plan.sizes import PartSizes
from rabbet.inputs.sources import NamedModule
from rabbet.system import elf
from rabbet.tasks.session import Session, SessionOptions

TEXT = """
    ; CUT: define available_externally hidden i32 @small.rabbet.00000.part(
    ; OPTIMIZED: define {{.*}}i32 @second
    ; OPTIMIZED-NEXT: ret i32 21
    define internal i32 @small(i32 %n) {
      %result = mul i32 %n, 3
      ret i32 %result
    }
    define i32 @first() noinline {
      %result = call i32 @small(i32 5)
      ret i32 %result
    }
    define i32 @second() noinline {
      %result = call i32 @small(i32 7)
      ret i32 %result
    }
"""
BUILD = BuildOptions.from_keywords(part_sizes=PartSizes(largest=250))
OPTIONS = BUILD.for_parts(BUILD.backend())


@pytest.fixture
def session(libllvm):
    with Session(SessionOptions.from_keywords(jobs=1)) as opened:
        yield opened


def compiled(text, session):
    """The module, and the tasks that it took."""
    session.statistics.timeline.spans.clear()
    module = session.wait(compile_module(NamedModule("m", assemble(text)), OPTIONS, session))
    return module, sorted(span.action for span in session.statistics.timeline.spans)


def test_each_step(session):
    module = NamedModule("m", assemble(TEXT))
    planned = session.wait(plan_module(module, OPTIONS, session))
    assert [share.names for share in planned.plan] == [("small", "first"), ("second",)]
    batch = Batch.start(OPTIONS, len(planned.plan), session)
    parts = cut_parts(planned, CutModule(planned, session), batch)
    check(session.wait(session.wait(parts[1]).bitcode()), TEXT, "CUT")
    optimized = session.wait(optimize_parts(planned, parts, batch))
    check(session.wait(optimized[1][0].bitcode()), TEXT, "OPTIMIZED")
    assert [trimming.unwanted for _, trimming in optimized] == [["small.rabbet.00000.part"], []]


def test_the_higher_the_key_the_less_is_done(session):
    cold, tasks = compiled(TEXT, session)
    assert tasks == ["compile", "compile", "cut", "cut", "optimize", "optimize", "read"]
    assert [[name for name, _, _ in elf.function_symbols(code)] for code in cold.parts] == [["first"], ["second"]]

    unchanged, tasks = compiled(TEXT, session)
    assert (unchanged.parts, tasks) == (cold.parts, [])

    edited, tasks = compiled(TEXT.replace("(i32 7)", "(i32 8)"), session)
    assert tasks == ["compile", "cut", "optimize", "read"]
    assert (edited.parts[0], edited.counts.recompiled) == (cold.parts[0], {1: ("second",)})


def test_a_list_of_keys_is_of_no_use_without_its_results(session):
    cold, _ = compiled(TEXT, session)
    store = session.cache.store
    (entry,) = (path for path in Path(store.directory).rglob("?" * 64) if cold.parts[1] in path.read_bytes())
    entry.unlink()
    again, tasks = compiled(TEXT, session)
    assert (again.parts, tasks) == (cold.parts, ["compile", "read"])


def test_a_new_option_of_parts_is_in_their_listings_key(session):
    Extended = namedtuple("PartOptions", [*OPTIONS._fields, "new"])
    module = NamedModule("m", assemble(TEXT))
    assert len({module_key("objects", module, Extended(*OPTIONS, new), session) for new in (False, True)}) == 2
