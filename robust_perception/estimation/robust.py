"""Estimators that withstand gross errors (Förstner, section 1.3.2).

Each takes a whitened problem, as `adjust` does, and returns the parameters. Residuals that all exceed their sigmas
widen the scale of the weights; smaller residuals do not narrow it.
"""

from collections.abc import Callable

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.estimation.adjustment import adjust, solve_weighted
from robust_perception.jit.compilation import kernel

Estimator = Callable[[FloatArray, FloatArray, FloatArray], FloatArray]

CONVEX_WIDTH_SIGMAS = 1.0
REDESCENDING_WIDTH_SIGMAS = 3.0  # Gives 95% of the efficiency of least squares on normal errors.
CONVEX_ITERATION_COUNT = 4
REDESCENDING_ITERATION_COUNT = 2
L1_ITERATION_COUNT = 60
L1_SMOOTHING_SIGMAS = 0.01  # |x| is smoothed below this value, so that the weights stay finite.
M_SCALE_CONSTANT = 0.3745  # c in E[x² / (x² + c)] = 1/2 for a standard normal x: a breakdown point of 50%.
MIN_SCALE = 1e-12  # Returned for residuals that are all zero.
MEDIAN_TO_SIGMA = 1.4826
CRITICAL_Z = 3.29  # Two-sided, at a significance of 0.001.
MAX_MINIMAL_SET_SIZE = 9  # Further parameters are nuisance parameters, which their priors determine.
LMEDS_TRIAL_COUNT = 1200  # Finds a clean set of 9 with 90% probability when half of the observations are outliers.
MAX_SNOOPING_FRACTION = 0.5  # Of the redundancy.


def estimate_reweighted(design: FloatArray, observed: FloatArray, prior: FloatArray) -> FloatArray:
    """Iterate with convex weights 1 / sqrt(1 + x²), which have one minimum, then redescending weights exp(-x²)."""
    columns = design.T.copy()
    return _reweight(
        columns, observed, prior, CONVEX_WIDTH_SIGMAS, CONVEX_ITERATION_COUNT, REDESCENDING_ITERATION_COUNT
    )


def estimate_least_absolute(design: FloatArray, observed: FloatArray, prior: FloatArray) -> FloatArray:
    """Minimise the L1 norm, as the limit of the convex weights."""
    return _reweight(design.T.copy(), observed, prior, L1_SMOOTHING_SIGMAS, L1_ITERATION_COUNT, 0)


def estimate_least_median(design: FloatArray, observed: FloatArray, prior: FloatArray) -> FloatArray:
    """Find the least median of squares over random minimal sets, then adjust that solution's inliers."""
    set_size = min(design.shape[1], MAX_MINIMAL_SET_SIZE)
    random_keys = np.random.default_rng(0).random((LMEDS_TRIAL_COUNT, len(design)))
    minimal_sets = random_keys.argpartition(set_size - 1, axis=1)[:, :set_size]
    transposed = design[minimal_sets].transpose(0, 2, 1)
    inverses = np.linalg.pinv(transposed @ design[minimal_sets] + np.diag(prior), hermitian=True)
    solutions = (inverses @ transposed @ observed[minimal_sets, None])[..., 0]
    residuals = np.abs(solutions @ design.T - observed)
    medians = np.median(residuals, axis=1)
    best = medians.argmin()
    is_inlier = residuals[best] <= CRITICAL_Z * max(MEDIAN_TO_SIGMA * medians[best], 1.0)
    return adjust(design[is_inlier], observed[is_inlier], prior).parameters


def estimate_with_snooping(design: FloatArray, observed: FloatArray, prior: FloatArray) -> FloatArray:
    """Baarda's data snooping: reject the largest standardised residual and adjust again, until all pass the test."""
    adjustment = adjust(design, observed, prior)
    for _ in range(int(MAX_SNOOPING_FRACTION * adjustment.redundancy)):
        statistics = np.abs(adjustment.standardised_residuals)
        if statistics.max() <= CRITICAL_Z:
            break
        design = np.delete(design, statistics.argmax(), axis=0)
        observed = np.delete(observed, statistics.argmax())
        adjustment = adjust(design, observed, prior)
    return adjustment.parameters


ESTIMATORS: dict[str, Estimator] = {
    "reweighted": estimate_reweighted,
    "l1": estimate_least_absolute,
    "lmeds": estimate_least_median,
    "snooping": estimate_with_snooping,
}


@kernel
def _reweight(
    columns: FloatArray,
    observed: FloatArray,
    prior: FloatArray,
    convex_width: float,
    convex_iteration_count: int,
    redescending_iteration_count: int,
) -> FloatArray:
    """Run iteratively reweighted least squares, with w = ρ'(x) / x. `columns` is the transposed design."""
    weights = np.full(len(observed), 1.0)
    parameters, _covariance, residuals = solve_weighted(columns, observed, weights, prior)
    for _ in range(convex_iteration_count):
        scale = max(compute_robust_scale(residuals), 1.0)
        for i in range(len(observed)):
            weights[i] = 1 / np.sqrt(convex_width**2 + (residuals[i] / scale) ** 2)
        parameters, _covariance, residuals = solve_weighted(columns, observed, weights, prior)
    for _ in range(redescending_iteration_count):
        weights = compute_redescending_weights(residuals)
        parameters, _covariance, residuals = solve_weighted(columns, observed, weights, prior)
    return parameters


@kernel
def compute_redescending_weights(residuals: FloatArray) -> FloatArray:
    """Compute exp(-x²) of standardised residuals: near 1 for an inlier, and 0 for an outlier."""
    weights = np.empty(len(residuals))
    width = REDESCENDING_WIDTH_SIGMAS * max(compute_robust_scale(residuals), 1.0)
    for i in range(len(residuals)):
        weights[i] = np.exp(-min((residuals[i] / width) ** 2, 20.0))
    return weights


@kernel
def compute_robust_scale(values: FloatArray) -> float:
    """Estimate the standard deviation of `values` about zero with an M-estimator, which needs no sorting."""
    variance = MIN_SCALE
    for i in range(len(values)):
        variance += abs(values[i]) / len(values)
    variance *= variance
    for _ in range(12):
        loss = 0.0
        for i in range(len(values)):
            loss += values[i] ** 2 / (values[i] ** 2 + M_SCALE_CONSTANT * variance)
        variance = max(variance * (2 * loss / len(values)) ** 2, MIN_SCALE**2)
    return float(np.sqrt(variance))


@kernel
def estimate_excess_sigma(residuals: FloatArray, sigmas: FloatArray) -> float:
    """Find, by bisection, the sigma to add to all `sigmas` in quadrature for a robust scale of at most 1."""
    lower = 0.0
    upper = 0.0
    for i in range(len(residuals)):
        upper += 4 * abs(residuals[i]) / len(residuals)
    for _ in range(12):
        middle = (lower + upper) / 2
        loss = 0.0
        for i in range(len(residuals)):
            loss += residuals[i] ** 2 / (residuals[i] ** 2 + M_SCALE_CONSTANT * (sigmas[i] ** 2 + middle**2))
        if 2 * loss > len(residuals):
            lower = middle
        else:
            upper = middle
    return lower
