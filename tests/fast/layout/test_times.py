"""What `tune` concludes from its runs."""

import random

import pytest

from rabbet.layout.profile.times import LOOKS, Change, Times


def measured(chance, gain, noise):
    """As `tune` does it."""
    times = Times([], [], [])
    for rounds in range(1, max(LOOKS) + 1):
        spell = chance.uniform(1, 2)
        times.plain.append(spell * chance.lognormvariate(0, noise))
        times.tuned.append(spell * chance.lognormvariate(0, noise) * (1 - gain))
        if rounds in LOOKS and times.change.is_settled:
            break
    return times.change


def test_noise_is_seldom_taken_for_a_change_and_a_gain_is_found():
    chance = random.Random(0)
    assert sum(measured(chance, 0, 0.1).is_significant for _ in range(200)) <= 10
    assert sum(measured(chance, 0.11, 0.1).high < 0 for _ in range(200)) >= 190


@pytest.mark.parametrize(
    ("after", "said"),
    [
        ([1.668], "too few runs to tell"),
        ([1.6, 0.9, 0.9], "not significant (-83.7% to +631.5%)"),
        ([0.89, 0.9, 0.91], "-10.0% (-15.6% to -4.1%)"),
    ],
)
def test_a_change_is_given_only_if_it_is_significant(after, said):
    assert str(Change.between([1] * len(after), after)) == said
