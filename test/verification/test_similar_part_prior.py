"""The odds of a similar part, given the other parts in the bin."""

import math

import pytest

from robust_perception.verification.similar_part_prior import (
    MAX_PRIOR_FACTOR,
    SIMILAR_PART_PRIOR_ODDS,
    SORTED_BIN_ODDS,
    IdentityOdds,
    compute_prior_factors,
)


def make_odds(likelihood_ratio, clutter_odds=1e-4):
    similar_part_odds = SIMILAR_PART_PRIOR_ODDS * likelihood_ratio
    total_odds = similar_part_odds + clutter_odds
    return IdentityOdds(-math.log(total_odds), similar_part_odds / total_odds)


@pytest.mark.parametrize("likelihood_ratio", [0.01, 1, 1000])
def test_a_single_part_has_the_calibrated_prior(likelihood_ratio):
    assert compute_prior_factors(["a"], [make_odds(likelihood_ratio)]) == pytest.approx([1])


def test_correct_parts_lower_the_odds_to_those_of_a_sorted_bin():
    factors = [compute_prior_factors(["a"] * count, [make_odds(0.05)] * count)[0] for count in (1, 2, 5, 40)]
    assert factors == sorted(factors, reverse=True)
    assert factors[-1] == pytest.approx(SORTED_BIN_ODDS / SIMILAR_PART_PRIOR_ODDS, rel=1e-3)


def test_one_similar_part_raises_the_odds_of_the_others():
    factors = compute_prior_factors(["a"] * 4, [make_odds(1000), *[make_odds(0.05)] * 3])
    assert factors[1:] == [MAX_PRIOR_FACTOR] * 3


def test_clutter_and_other_models_are_no_evidence():
    odds = [make_odds(0.05), make_odds(1, clutter_odds=1e6), make_odds(1000)]
    assert compute_prior_factors(["a", "a", "b"], odds)[0] == pytest.approx(1, abs=1e-4)
    assert compute_prior_factors([], []) == []


def test_the_factor_scales_only_the_odds_of_a_similar_part():
    log_odds = make_odds(2, clutter_odds=0.01).compute_log_odds(0.25)
    assert math.exp(-log_odds) == pytest.approx(0.01 + 0.25 * 2 * SIMILAR_PART_PRIOR_ODDS)
