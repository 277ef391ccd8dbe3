import pytest
from filecheck import assemble

from rabbet.cutter.model import CutStyle, SurveyResources
from rabbet.cutter.plan.across_inputs import Demands, LinkPlan, outline_of, plan_input
from rabbet.cutter.plan.sizes import DEFAULT_SIZES
from rabbet.cutter.survey.surveying import survey_module

pytestmark = pytest.mark.usefixtures("libllvm")
MAIN = """
    declare void @small()
    declare void @dead()
    define void @main() { call void @small()  ret void }
    define void @unused() { call void @dead()  ret void }
"""
LIBRARY = """
    @state = internal global i8 0
    define void @small() { store i8 1, ptr @state  call void @large()  ret void }
    define void @large() noinline { call void @helper()  ret void }
    define void @helper() noinline { ret void }
    define void @dead() { ret void }
"""
PREVAILING = [{"main", "unused"}, {"small", "large", "helper", "dead"}]


@pytest.fixture
def surveys():
    style = CutStyle(".x", final=True, for_optimizer=True)
    return [survey_module(assemble(text), style, SurveyResources())[0] for text in (MAIN, LIBRARY)]


@pytest.fixture
def link(surveys):
    owners = {name: at for at, names in enumerate(PREVAILING) for name in names}
    return LinkPlan([outline_of(*each, {}) for each in zip(surveys, PREVAILING, strict=True)], owners, {"main"})


def test_only_living_code_makes_demands(link):
    assert link.demands == [Demands(["main"], [], [], []), Demands([], ["large", "small"], ["small"], [])]


def test_what_a_snippet_refers_to_is_shared_and_all_else_is_local(surveys, link):
    (cutout, snippet), (roles,) = plan_input(surveys[1], PREVAILING[1], link.demands[1], DEFAULT_SIZES, ".x")
    assert set(cutout.names) == {"state", "small", "large", "helper"}
    assert (roles.internal, sorted(roles.optional)) == (["helper"], ["large", "small", "state.x"])
    assert (snippet.symbols, [symbol.name for symbol in snippet.imports]) == ([], ["small"])


def test_a_cutout_imports_the_small_functions_that_it_calls(surveys, link):
    _, (roles,) = plan_input(surveys[0], PREVAILING[0], link.demands[0], DEFAULT_SIZES, ".x")
    assert link.imports_of(roles) == ["small"]
