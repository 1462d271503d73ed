"""A linear adjustment with unknown noise levels, and Förstner's test of a group of observations."""

import numpy as np
from scipy.special import chdtri, fdtri

from robust_perception.array_types import BoolArray, FloatArray, IntArray
from robust_perception.estimation.adjustment import Adjustment, adjust
from robust_perception.estimation.robust import MEDIAN_TO_SIGMA

MAX_ITERATION_COUNT = 15
CONVERGENCE_TOLERANCE = 0.02  # Of the logarithm of a sigma.
MIN_TESTABLE_REDUNDANCY = 0.01
SIGNIFICANCE_LEVEL = 1e-4  # Per group.


def adjust_with_variance_components(
    design: FloatArray,
    observed: FloatArray,
    prior: FloatArray,
    components: IntArray,
    sigmas: FloatArray,
    min_sigmas: FloatArray,
    is_robust: bool,
) -> tuple[Adjustment, FloatArray]:
    """Return the adjustment and the estimated sigmas, starting from `sigmas`. Row i has sigmas[components[i]].

    A variance is scaled by its rows' sum of squared residuals over their redundancy (Förstner, 1979).
    With `is_robust`, the median of the standardised residuals is used, so that outliers do not mask themselves.
    """
    for iteration in range(MAX_ITERATION_COUNT):
        adjustment = adjust(design / sigmas[components, None], observed / sigmas[components], prior)
        factors = [_estimate_sigma_factor(adjustment, components == index, is_robust) for index in range(len(sigmas))]
        new_sigmas = np.maximum(sigmas * factors, min_sigmas)
        if np.abs(np.log(new_sigmas / sigmas)).max() < CONVERGENCE_TOLERANCE or iteration == MAX_ITERATION_COUNT - 1:
            break
        sigmas = new_sigmas
    return adjustment, sigmas


def compute_group_test_ratio(adjustment: Adjustment, rows: slice) -> float:
    """Return vᵀ Qvv⁺ v of `rows` over its critical value: above 1, the group is an outlier."""
    design = adjustment.design[rows]
    redundancies, directions = np.linalg.eigh(np.eye(len(design)) - design @ adjustment.covariance @ design.T)
    is_testable = redundancies > MIN_TESTABLE_REDUNDANCY
    if not is_testable.any():
        return 0.0
    residuals = adjustment.residuals[rows] @ directions[:, is_testable]
    return float(np.sum(residuals**2 / redundancies[is_testable]) / chdtri(len(residuals), SIGNIFICANCE_LEVEL))


def compute_covariance_inflation(redundancy: int) -> float:
    """Return the factor that keeps a pose's 95% ellipsoid valid if its variance factor is estimated: F over χ²."""
    return float(6 * fdtri(6, redundancy, 0.95) / chdtri(6, 0.05))


def _estimate_sigma_factor(adjustment: Adjustment, mask: BoolArray, is_robust: bool) -> float:
    if is_robust:
        return float(MEDIAN_TO_SIGMA * np.median(np.abs(adjustment.standardised_residuals[mask])))
    return float(np.sqrt(np.sum(adjustment.residuals[mask] ** 2) / adjustment.redundancy_numbers[mask].sum()))
