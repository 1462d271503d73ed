"""Fit distributions to matching errors, and test the fits with the Kolmogorov-Smirnov and chi-square tests."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri, ndtr, ndtri

from robust_perception.array_types import FloatArray

# In the order in which they are tried. The last two are skewed, for errors concentrated near zero.
FAMILY_NAMES = ("Gaussian", "Laplace", "square-root-normal", "log-normal")
GAUSSIAN, LAPLACE, SQRT_NORMAL, LOG_NORMAL = range(4)
SIGNIFICANCE_LEVEL = 0.01  # Probability that one test rejects the true distribution.
KOLMOGOROV_CRITICAL_VALUE = 1.035  # Of Stephens' modified statistic at that level, with estimated location and scale.
POSITIVITY_OFFSET = 0.01  # Added before a square root or a logarithm, since an error may be zero.
MIN_SCALE = 1e-3
MIN_SAMPLE_COUNT = 10  # A smaller sample is not tested.
MAX_Z_SCORE = 8.0  # A fit to a few dozen values does not constrain the tails beyond this.


class Distribution(NamedTuple):
    family: int  # index into FAMILY_NAMES
    location: float
    scale: float
    test_ratio: float  # the larger of the two test statistics, each divided by its critical value; passes below 1


def fit_distribution(values: FloatArray) -> Distribution:
    """Return the first family that passes both tests on `values` (n,), or else the one with the lowest test ratio."""
    if len(values) < 2:
        return Distribution(GAUSSIAN, float(values.sum()), 1.0, 0.0)
    fits = []
    for family in range(len(FAMILY_NAMES)):
        transformed = _transform_values(family, values)
        if family == LAPLACE:
            location = np.median(transformed)
            scale = np.abs(transformed - location).mean()
        else:
            location = transformed.mean()
            scale = transformed.std(ddof=1)
        scale = np.maximum(scale, MIN_SCALE)
        cdf_values = ndtr(convert_to_z_scores(family, location, scale, values))
        fits.append(Distribution(family, float(location), float(scale), _compute_test_ratio(cdf_values)))
        if fits[-1].test_ratio < 1:
            break
    return min(fits, key=lambda fit: fit.test_ratio)


def convert_to_z_scores(
    families: ArrayLike, locations: FloatArray | float, scales: FloatArray | float, values: FloatArray
) -> FloatArray:
    """Map each value to the standard normal quantile with the same tail probability. The arguments broadcast."""
    standardized = (_transform_values(families, values) - locations) / scales
    laplace_z_scores = -np.sign(standardized) * ndtri(0.5 * np.exp(-np.abs(standardized)))
    z_scores = np.where(np.equal(families, LAPLACE), laplace_z_scores, standardized)
    return np.asarray(z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE))


def _compute_test_ratio(cdf_values: FloatArray) -> float:
    """Test that `cdf_values` (n,), from a distribution with two estimated parameters, are uniform on [0, 1]."""
    count = len(cdf_values)
    if count < MIN_SAMPLE_COUNT:
        return 0.0
    distance = np.abs(np.sort(cdf_values) - (np.arange(count) + 0.5) / count).max() + 0.5 / count
    kolmogorov_ratio = distance * (np.sqrt(count) - 0.01 + 0.85 / np.sqrt(count)) / KOLMOGOROV_CRITICAL_VALUE
    bin_count = min(max(count // 5, 5), 12)
    histogram = np.bincount(np.minimum(cdf_values * bin_count, bin_count - 1).astype(int), minlength=bin_count)
    chi_square = ((histogram - count / bin_count) ** 2).sum() * bin_count / count
    return float(max(kolmogorov_ratio, chi_square / chdtri(bin_count - 3, SIGNIFICANCE_LEVEL)))


def _transform_values(families: ArrayLike, values: FloatArray) -> FloatArray:
    """Apply each family's transform: square root, logarithm or identity."""
    positive = np.maximum(values, 0) + POSITIVITY_OFFSET
    transformed = np.where(np.equal(families, LOG_NORMAL), np.log(positive), values)
    return np.where(np.equal(families, SQRT_NORMAL), np.sqrt(positive), transformed)
