"""Plans are plain data, so these tests need no LLVM."""

from hypothesis import given
from hypothesis import strategies as st

from rabbet.cutter.model import PartFixups, Survey, SurveyedSymbol, Tie
from rabbet.cutter.plan.runs import balanced_plan, stable_plan


def survey_of(costs, ties=(), companions=()):
    symbols = [SurveyedSymbol(name, name, cost, cost, promoted=False) for name, cost in costs.items()]
    ties = [Tie(members, "they are tied") for members in ties]
    return Survey(symbols, ties, list(companions), PartFixups("", [], [], []), [], [], False, "")


def named(costs):
    return {f"f{number}": cost for number, cost in enumerate(costs)}


@given(st.lists(st.integers(1, 5000), min_size=1, max_size=200), st.integers(1, 20))
def test_no_part_is_far_above_its_share(costs, parts):
    plan = balanced_plan(survey_of(named(costs)), parts)
    assert len(plan) == parts
    assert sorted(name for share in plan for name in share.names) == sorted(named(costs))
    assert max(share.cost for share in plan) <= sum(costs) / parts + max(costs)


def test_many_small_symbols_balance_closely():
    plan = balanced_plan(survey_of(named(50 + number * 7919 % 900 for number in range(2000))), 16)
    assert max(share.cost for share in plan) < 1.03 * min(share.cost for share in plan)


@given(st.lists(st.tuples(st.integers(0, 39), st.integers(0, 39)), max_size=20))
def test_tied_symbols_share_a_part(pairs):
    ties = [(f"f{a}", f"f{b}") for a, b in pairs]
    survey = survey_of(named([700] * 40), ties)
    for plan in (balanced_plan(survey, 7), stable_plan(survey)):
        part_of = {name: index for index, share in enumerate(plan) for name in share.names}
        assert all(part_of[a] == part_of[b] for a, b in ties)


def test_companions_follow_each_other_unless_assigned_apart():
    survey = survey_of(named([10, 10]), companions=[("f0", "f1")])
    assert [share.names for share in balanced_plan(survey, 2, {"f0": 1}.get)] == [(), ("f0", "f1")]
    assert [share.names for share in balanced_plan(survey, 2, {"f0": 1, "f1": 0}.get)] == [("f1",), ("f0",)]


@given(st.integers(0, 2999), st.sampled_from(["grow", "remove", "insert"]))
def test_an_edit_moves_few_boundaries(position, edit):
    costs = list(named(100 + number * 7919 % 2000 for number in range(3000)).items())
    before = {share.names for share in stable_plan(survey_of(dict(costs)))}
    name, cost = costs[position]
    costs[position : position + 1] = {"grow": [(name, 3 * cost)], "remove": [], "insert": [("new", 900), (name, cost)]}[
        edit
    ]
    after = {share.names for share in stable_plan(survey_of(dict(costs)))}
    assert len(before) > 40
    assert len(after - before) <= 4
