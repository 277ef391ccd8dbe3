from hypothesis import given, strategies

from rabbet.offload.analysis.plan import Fact, FactKind, plan_versions

facts = strategies.frozensets(
    strategies.builds(Fact, strategies.sampled_from(FactKind), *[strategies.integers(0, 1)] * 2), max_size=4
)


@given(
    strategies.lists(facts, min_size=1), strategies.integers(0, 50), strategies.booleans(), strategies.integers(1, 5)
)
def test_a_version_assumes_only_what_all_its_launches_know(launches, budget, needs_general, most):
    plan = plan_versions(launches, 10, budget, needs_general=needs_general, most=most)
    served = sorted(number for version in plan.versions for number in version.launches)
    assert all(version.facts <= launches[number] for version in plan.versions for number in version.launches)
    assert served == (sorted(set(served)) if needs_general else list(range(len(launches))))
    assert len({version.facts for version in plan.versions}) == len(plan.versions) <= most - needs_general
    assert plan.cost == 10 * (len(plan.versions) + needs_general - 1) <= budget


N, M, BLOCK = Fact(FactKind.CONSTANT, 0, 8), Fact(FactKind.CONSTANT, 0, 9), Fact(FactKind.BLOCK, 0, 32)


def test_equal_launches_share_a_version_and_the_first_is_free():
    plan = plan_versions([frozenset({M}), frozenset({N}), frozenset({N})], 10, 10, needs_general=False, most=8)
    assert plan == ([({N}, [1, 2]), ({M}, [0])], 10)


def test_launches_beyond_the_budget_keep_their_common_facts():
    plan = plan_versions([frozenset({N, BLOCK}), frozenset({M, BLOCK})], 10, 9, needs_general=False, most=8)
    assert plan == ([({BLOCK}, [0, 1])], 0)
