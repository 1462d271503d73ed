import numpy as np
import pytest
from scipy import stats

from robust_perception.prediction import distributions, statistics
from robust_perception.prediction.distributions import SIGNIFICANCE_LEVEL, convert_to_z_scores, fit_distribution
from robust_perception.prediction.view_classes import ViewClasses

TRUE_DISTRIBUTIONS = {
    distributions.GAUSSIAN: stats.norm(20, 3),
    distributions.LAPLACE: stats.laplace(20, 2),
    distributions.SQRT_NORMAL: stats.ncx2(1, 16),
    distributions.LOG_NORMAL: stats.lognorm(0.7, scale=5),
}


@pytest.mark.parametrize("family", TRUE_DISTRIBUTIONS)
def test_fit_recovers_family_and_z_scores(family):
    distribution = TRUE_DISTRIBUTIONS[family]
    probabilities = np.array([0.02, 0.3, 0.5, 0.9, 0.99])
    fit = fit_distribution(distribution.rvs(3000, random_state=0))
    assert fit.family == family
    assert fit.test_ratio < 1
    z_scores = convert_to_z_scores(fit.family, fit.location, fit.scale, distribution.ppf(probabilities))
    assert z_scores == pytest.approx(stats.norm.ppf(probabilities), abs=0.12)


def test_gaussian_samples_are_rejected_at_significance_level():
    samples = np.random.default_rng(0).normal(20, 3, (1500, 60))
    rejection_rate = np.mean([fit_distribution(sample).family != distributions.GAUSSIAN for sample in samples])
    assert 0.5 * SIGNIFICANCE_LEVEL < rejection_rate < 3.5 * SIGNIFICANCE_LEVEL


def test_no_family_fits_bimodal_sample():
    assert fit_distribution(np.random.default_rng(0).normal([10, 30], 1, (40, 2)).ravel()).test_ratio > 1


@pytest.mark.parametrize("values", [[], [3.0], [0.0] * 50])
def test_degenerate_samples_give_finite_z_scores(values):
    fit = fit_distribution(np.array(values))
    assert np.isfinite(convert_to_z_scores(fit.family, fit.location, fit.scale, np.array([0.0, 1e9]))).all()


def fit_synthetic_classes(bimodal_class_count):
    """Fit 20 classes of 8 views along a meridian. In a bimodal class, the last 4 views have larger errors."""
    view_indices = np.arange(160, dtype=np.int32)
    errors = np.zeros((160, 8, len(statistics.ERROR_NAMES)))
    errors += np.resize(stats.norm(20, 2).ppf((np.arange(32) + 0.5) / 32), (160, 8))[..., None]
    errors[(view_indices % 8 >= 4) & (view_indices < 8 * bimodal_class_count)] += 40
    counts = np.random.default_rng(0).poisson([30, 10, 2, 5], (160, 8, 4))
    classes = ViewClasses(view_indices[::8], np.full(20, 0.05), view_indices // 8)
    angles = 0.01 * view_indices
    directions = np.column_stack([np.cos(angles), np.sin(angles), np.zeros(160)])
    return statistics.fit_statistics(classes, errors, counts, directions, np.full(160, 1 / 160))


def test_bimodal_class_is_split_between_its_modes():
    classes, fitted = fit_synthetic_classes(bimodal_class_count=1)
    assert list(classes.class_indices[:9]) == [0, 0, 0, 0, 20, 20, 20, 20, 1]
    assert list(classes.class_indices[classes.representative_views]) == list(range(21))
    assert classes.priors[[0, 1, 20]] == pytest.approx([0.025, 0.05, 0.025])
    assert list(fitted.outcomes[[0, 20]]) == [statistics.SPLIT] * 2
    assert (fitted.outcomes[1:20] == statistics.PASSED).all()
    assert fitted.count_means.mean(0) == pytest.approx([30, 10, 2, 5], rel=0.05)
    assert np.diag(fitted.count_covariances.mean(0)) == pytest.approx([30, 10, 2, 5], rel=0.15)
    z_scores = statistics.compute_z_scores(fitted, np.array([0, 20]), np.array([24.0, 60]), np.array([16.0, 64]))
    assert z_scores == pytest.approx(np.array([[2, -2], [0, 2]]), abs=0.8)


def test_splits_are_limited_and_remaining_failures_are_reported():
    classes, fitted = fit_synthetic_classes(bimodal_class_count=6)
    assert len(classes.representative_views) == 22
    assert fitted.describe().endswith("4 passed after a split, 4 failed")
