"""Förstner's table against closed forms, refits and Monte Carlo."""

import numpy as np
import pytest
from scipy import linalg, stats

from robust_perception.diagnosis.groups import examine_groups
from robust_perception.diagnosis.precision import compare_with_criterion, compute_correlations, compute_variance_p_value
from robust_perception.diagnosis.testability import (
    DELTA_0,
    compute_confusion_probability,
    compute_noncentrality,
    examine_errors,
)
from robust_perception.estimation.adjustment import adjust

DESIGN = np.random.default_rng(0).normal(size=(14, 3)) + [0, 0.7, 0]
OBSERVED = np.random.default_rng(1).normal(size=14)
FULL_ADJUSTMENT = adjust(DESIGN, OBSERVED)
GROUP_OFFSETS = np.array([0, 1, 5, 8, 14])
SUBSET = np.array([[1.0, 0.0, 0.5], [0.0, 1.0, 0.0]])


def adjust_without_rows(rows):
    return adjust(np.delete(DESIGN, rows, axis=0), np.delete(OBSERVED, rows))


def normalize_change(change, subset):
    return np.sqrt(subset @ change @ np.linalg.solve(subset @ FULL_ADJUSTMENT.covariance @ subset.T, subset @ change))


def simulate_adjustments(count, mean=0.0):
    return [adjust(DESIGN, mean + noise) for noise in np.random.default_rng(2).standard_normal((count, 14))]


def test_noncentrality_has_baardas_values():
    assert compute_noncentrality(0.001, 0.8) == pytest.approx(4.13, abs=0.005)
    assert compute_noncentrality(0.05, 0.8) == pytest.approx(2.80, abs=0.005)


def test_covariance_correlations_and_f_test_hold_in_monte_carlo():
    runs = simulate_adjustments(4000)
    parameters = np.array([run.parameters for run in runs]).T
    assert np.cov(parameters) == pytest.approx(FULL_ADJUSTMENT.covariance, abs=0.01)
    assert np.corrcoef(parameters) == pytest.approx(compute_correlations(FULL_ADJUSTMENT.covariance), abs=0.05)
    assert (
        stats.kstest([compute_variance_p_value(run.variance_factor, run.redundancy) for run in runs], "uniform").pvalue
        > 0.01
    )


def test_the_criterion_ratio_is_the_largest_generalised_eigenvalue():
    criterion = np.diag([0.2, 0.05, 1.0])
    ratio, error = compare_with_criterion(FULL_ADJUSTMENT.covariance, criterion)
    assert ratio**2 == pytest.approx(linalg.eigh(FULL_ADJUSTMENT.covariance, criterion)[0][-1])
    assert error @ np.linalg.solve(FULL_ADJUSTMENT.covariance, error) == pytest.approx(1)
    assert error @ np.linalg.solve(criterion, error) == pytest.approx(ratio**2)


def test_single_observations_follow_the_table():
    tests, r, z = (
        examine_errors(FULL_ADJUSTMENT),
        FULL_ADJUSTMENT.redundancy_numbers,
        FULL_ADJUSTMENT.standardised_residuals,
    )
    assert tests.redundancy_numbers == pytest.approx(r)
    assert tests.statistics == pytest.approx(z)
    assert tests.detectable_errors == pytest.approx(DELTA_0 / np.sqrt(r))
    assert tests.theoretical_sensitivity() == pytest.approx(DELTA_0 * np.sqrt((1 - r) / r))
    assert tests.empirical_sensitivity() == pytest.approx(np.abs(z) * np.sqrt((1 - r) / r))


@pytest.mark.parametrize("row", [0, 6, 13])
def test_single_observations_agree_with_leaving_one_out(row):
    tests, reduced = examine_errors(FULL_ADJUSTMENT), adjust_without_rows(row).parameters
    assert tests.estimated_errors[row] == pytest.approx(OBSERVED[row] - DESIGN[row] @ reduced)
    assert tests.estimated_effects[row] == pytest.approx(FULL_ADJUSTMENT.parameters - reduced)
    assert tests.empirical_sensitivity(SUBSET)[row] == pytest.approx(
        normalize_change(FULL_ADJUSTMENT.parameters - reduced, SUBSET)
    )


def test_the_smallest_detectable_error_is_found_four_times_in_five():
    error = examine_errors(FULL_ADJUSTMENT).detectable_errors[3] * np.eye(14)[3]
    assert np.mean(
        [abs(run.standardised_residuals[3]) > 3.29 for run in simulate_adjustments(3000, error)]
    ) == pytest.approx(0.8, abs=0.025)


def test_a_far_point_of_a_line_is_a_leverage_point():
    line = adjust(np.column_stack([np.ones(6), [0, 1, 2, 3, 4, 100]]), np.zeros(6))
    assert examine_errors(line).leverage_points.tolist() == [False] * 5 + [True]


def test_a_systematic_error_is_estimated_as_one_more_parameter():
    column = np.linspace(-1, 1, 14)[:, None] ** 2
    tests, extended = examine_errors(FULL_ADJUSTMENT, column), adjust(np.hstack([DESIGN, column]), OBSERVED)
    assert tests.estimated_errors[0] == pytest.approx(extended.parameters[3])
    assert tests.statistics[0] == pytest.approx(extended.parameters[3] / np.sqrt(extended.covariance[3, 3]))
    assert tests.estimated_effects[0] == pytest.approx(FULL_ADJUSTMENT.parameters - extended.parameters[:3])


def test_locatability_agrees_with_monte_carlo():
    first = np.linspace(-1, 1, 14) ** 2
    columns = np.column_stack([first, first + 0.5 * np.eye(14)[5]])
    tests = examine_errors(FULL_ADJUSTMENT, columns)
    runs = simulate_adjustments(3000, tests.detectable_errors[0] * first)
    confused = np.mean([np.abs(examine_errors(run, columns).statistics).argmax() for run in runs])
    assert 0.1 < confused == pytest.approx(compute_confusion_probability(DELTA_0, tests.correlations[0, 1]), abs=0.025)


def test_with_a_redundancy_of_one_no_error_can_be_located():
    assert np.abs(examine_errors(adjust(DESIGN[:4], OBSERVED[:4])).correlations) == pytest.approx(np.ones((4, 4)))
    assert compute_confusion_probability(10.0, 1.0) == pytest.approx(0.5)


@pytest.mark.parametrize("group", range(4))
def test_groups_agree_with_leaving_them_out(group):
    rows, tests = np.arange(*GROUP_OFFSETS[group : group + 2]), examine_groups(FULL_ADJUSTMENT, GROUP_OFFSETS)
    reduced = adjust_without_rows(rows)
    assert tests.statistics[group] == pytest.approx(
        FULL_ADJUSTMENT.residuals @ FULL_ADJUSTMENT.residuals - reduced.residuals @ reduced.residuals
    )
    assert tests.estimated_effects[group] == pytest.approx(FULL_ADJUSTMENT.parameters - reduced.parameters)
    assert tests.losses[group] == pytest.approx(reduced.covariance - FULL_ADJUSTMENT.covariance)
    normalized_change = normalize_change(FULL_ADJUSTMENT.parameters - reduced.parameters, SUBSET)
    assert tests.empirical_sensitivity(SUBSET)[group] == pytest.approx(normalized_change)


@pytest.mark.parametrize("group", range(4))
def test_a_groups_sensitivity_is_that_of_its_worst_error(group):
    rows, tests = np.arange(*GROUP_OFFSETS[group : group + 2]), examine_groups(FULL_ADJUSTMENT, GROUP_OFFSETS)
    columns = np.eye(14)[:, rows] @ np.random.default_rng(3).normal(size=(len(rows), 40_000))
    column_tests = examine_errors(FULL_ADJUSTMENT, columns)
    assert tests.theoretical_sensitivity(SUBSET)[group] == pytest.approx(
        column_tests.theoretical_sensitivity(SUBSET).max(), rel=0.03
    )
    assert tests.redundancy_numbers[group] == pytest.approx(column_tests.redundancy_numbers.min(), rel=0.05)


def test_the_test_of_a_group_has_its_stated_size():
    probabilities = [examine_groups(run, GROUP_OFFSETS).probabilities[1] for run in simulate_adjustments(2000)]
    assert stats.kstest(probabilities, "uniform").pvalue > 0.01
