"""Testability, sensitivity and locatability: the effect of gross and systematic errors (Förstner's table, r ≥ 1).

A suspected error is a column h, whitened like the design: an error of size s adds s * h to the observations. A gross
error in one observation is a column of the identity, and a lens distortion is a dense column.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from robust_perception.array_types import BoolArray, FloatArray
from robust_perception.estimation.adjustment import MIN_REDUNDANCY, Adjustment

SIGNIFICANCE = 0.001  # Baarda's values.
POWER = 0.8
MAX_LEVERAGE_POINT_REDUNDANCY = 0.1  # Below this, 90% of an error goes into the parameters instead of the residual.


def compute_noncentrality(significance: float = SIGNIFICANCE, power: float = POWER) -> float:
    """δ0: the shift of a test statistic that the two-sided test finds with the probability `power`."""
    return float(special.ndtri(1 - significance / 2) + special.ndtri(power))


DELTA_0 = compute_noncentrality()


@dataclass(frozen=True, eq=False)
class ErrorTests:
    """One entry for each suspected error. Sizes are in the unit of its column: sigmas, for single observations."""

    adjustment: Adjustment
    columns: FloatArray  # (n, m)
    influence: FloatArray  # (m, u) what an error of size 1 adds to the parameters
    weights: FloatArray  # (m,) hᵀ R h, the inverse variance of the estimated error; r_i for a single observation
    statistics: FloatArray  # (m,) z, standard normal when there is no error

    @property
    def redundancy_numbers(self) -> FloatArray:
        """The fraction of each error that appears in the residuals."""
        return np.asarray(self.weights / np.square(self.columns).sum(axis=0))

    @property
    def leverage_points(self) -> BoolArray:
        return self.redundancy_numbers < MAX_LEVERAGE_POINT_REDUNDANCY

    @property
    def detectable_errors(self) -> FloatArray:
        """The smallest errors that the test finds: δ0 / sqrt(r)."""
        return np.asarray(DELTA_0 / np.sqrt(self.weights))

    @property
    def estimated_errors(self) -> FloatArray:
        """z / sqrt(r)."""
        return np.asarray(self.statistics / np.sqrt(self.weights))

    @property
    def estimated_effects(self) -> FloatArray:
        """What the estimated errors have added to the parameters: for one observation, the effect of leaving it in."""
        return np.asarray(self.estimated_errors[:, None] * self.influence)

    def theoretical_sensitivity(self, subset: FloatArray | None = None) -> FloatArray:
        """The most that an undetectable error moves `subset @ parameters`, in its sigmas: δ0 sqrt(u / r)."""
        return np.asarray(self.detectable_errors * self._normalize_influence(subset))

    def empirical_sensitivity(self, subset: FloatArray | None = None) -> FloatArray:
        """The same for the estimated error: |z| sqrt(u / r)."""
        return np.asarray(np.abs(self.estimated_errors) * self._normalize_influence(subset))

    def _normalize_influence(self, subset: FloatArray | None) -> FloatArray:
        subset = np.eye(self.influence.shape[1]) if subset is None else subset
        displacements = subset @ self.influence.T
        covariance = subset @ self.adjustment.covariance @ subset.T
        return np.asarray(np.sqrt((displacements * np.linalg.solve(covariance, displacements)).sum(axis=0)))

    @property
    def correlations(self) -> FloatArray:
        """Between the test statistics. Near ±1, two errors leave the same residuals and cannot be told apart."""
        cross_weights = self.columns.T @ (self.columns - self.adjustment.design @ self.influence.T)
        return np.asarray(cross_weights / np.sqrt(np.outer(self.weights, self.weights)))


def examine_errors(adjustment: Adjustment, columns: FloatArray | None = None) -> ErrorTests:
    """Test the errors in `columns`, or else a gross error in each single observation."""
    columns = np.eye(len(adjustment.residuals)) if columns is None else columns
    projections = columns.T @ adjustment.design
    influence = projections @ adjustment.covariance
    weights = np.maximum(np.square(columns).sum(axis=0) - (projections * influence).sum(axis=1), MIN_REDUNDANCY)
    return ErrorTests(adjustment, columns, influence, weights, -(adjustment.residuals @ columns) / np.sqrt(weights))


def compute_confusion_probability(statistic: float, correlation: float) -> float:
    """Locatability: how often an error that shifts its own test by `statistic` makes another test the larger one.

    The sum and the difference of two test statistics are independent, and the wrong one wins when their signs differ.
    """
    magnitude = min(abs(correlation), 1.0)
    same, opposite = special.ndtr(abs(statistic) * np.sqrt([(1 + magnitude) / 2, (1 - magnitude) / 2]))
    return float(same * (1 - opposite) + opposite * (1 - same))
