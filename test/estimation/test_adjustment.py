import numpy as np
import pytest

from robust_perception.estimation.adjustment import adjust, decorrelate
from robust_perception.estimation.robust import ESTIMATORS, compute_robust_scale, estimate_excess_sigma


def make_line_problem(count=40, seed=0):
    rng = np.random.default_rng(seed)
    design = np.column_stack([np.ones(count), np.linspace(-1, 1, count)])
    return design, design @ [3.0, -5.0] + rng.standard_normal(count)


def run_estimator(name, design, observed):
    return ESTIMATORS[name](design, observed, np.zeros(design.shape[1]))


def test_a_line_has_the_textbook_estimate_and_redundancy():
    design, observed = make_line_problem()
    x, adjustment = design[:, 1], adjust(design, observed)
    assert adjustment.parameters == pytest.approx([observed.mean(), x @ observed / (x @ x)])
    assert adjustment.covariance == pytest.approx(np.diag([1 / 40, 1 / (x @ x)]))
    assert adjustment.redundancy_numbers == pytest.approx(1 - 1 / 40 - x**2 / (x @ x))
    assert adjustment.redundancy == pytest.approx(38)


def test_a_prior_is_one_more_observation():
    design, observed = make_line_problem()
    expected = np.linalg.lstsq(np.vstack([design, [0, 3]]), np.r_[observed, 0], rcond=None)[0]
    assert adjust(design, observed, np.array([0, 9.0])).parameters == pytest.approx(expected)


def test_decorrelation_equals_division_by_the_cholesky_factor():
    rng = np.random.default_rng(1)
    rows, independent, correlated = rng.normal(size=(9, 3)), rng.uniform(0.5, 1, 9), rng.uniform(0.5, 2, 9)
    correlations = np.array([0, 0.9, 0.5, 0.8, 0, 1, 1, 1, 0])
    chain = np.array([[np.prod(correlations[min(i, j) + 1 : max(i, j) + 1]) for j in range(9)] for i in range(9)])
    cholesky_factor = np.linalg.cholesky(np.diag(independent**2) + chain * np.outer(correlated, correlated))
    assert decorrelate(rows, independent, correlated, correlations) == pytest.approx(
        np.linalg.solve(cholesky_factor, rows)
    )


def test_l1_of_one_parameter_is_the_median():
    observed = np.array([-3.0, 0.5, 2.0, 2.5, 90.0])
    assert run_estimator("l1", np.ones((5, 1)), observed) == pytest.approx([2.0], abs=0.02)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_withstands_a_fifth_of_outliers(name):
    design, observed = make_line_problem()
    observed[::5] += 30
    assert abs(adjust(design, observed).parameters[0] - 3) > 5
    assert run_estimator(name, design, observed) == pytest.approx([3, -5], abs=0.8)


def test_only_the_least_median_withstands_wrong_leverage_points():
    design, observed = make_line_problem()
    design[-4:, 1], observed[-4:] = 30, 300
    assert run_estimator("lmeds", design, observed) == pytest.approx([3, -5], abs=0.8)
    assert run_estimator("l1", design, observed)[1] > 5


def test_reweighting_loses_little_on_clean_data():
    slopes = np.array(
        [
            [
                run_estimator("reweighted", *make_line_problem(seed=k))[1],
                adjust(*make_line_problem(seed=k)).parameters[1],
            ]
            for k in range(400)
        ]
    )
    robust, least_squares = slopes.var(axis=0)
    assert least_squares / robust > 0.88


def test_robust_scales_recover_the_sigma_that_was_drawn():
    values = np.random.default_rng(2).normal(0, 5, 20_000)
    assert compute_robust_scale(values) == pytest.approx(5, rel=0.03)
    assert estimate_excess_sigma(values, np.full(len(values), 3.0)) == pytest.approx(4, rel=0.04)
    assert estimate_excess_sigma(values, np.full(len(values), 6.0)) == 0
    assert compute_robust_scale(np.zeros(5)) < 1e-9
