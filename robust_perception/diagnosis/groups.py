"""Testability and sensitivity for groups of observations that fail together, such as those of one edge.

With Q the covariance, and Q' the covariance without the group, every figure follows from Q' - Q, so the cost does not
grow with the square of a group's size.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from robust_perception.array_types import FloatArray, IntArray
from robust_perception.diagnosis.testability import DELTA_0
from robust_perception.estimation.adjustment import MIN_REDUNDANCY, Adjustment, invert_in_place, multiply_vector
from robust_perception.jit.compilation import kernel


@dataclass(frozen=True, eq=False)
class GroupTests:
    """One entry for each of g groups, in an adjustment of u parameters."""

    adjustment: Adjustment
    sizes: IntArray  # (g,) observation counts
    statistics: FloatArray  # (g,) χ² with `sizes` degrees of freedom when the group has no error
    estimated_effects: FloatArray  # (g, u) the parameters minus the parameters without the group
    losses: FloatArray  # (g, u, u) Q' - Q. An undetectable error moves the parameters within the ellipsoid δ0² (Q' - Q)

    @property
    def probabilities(self) -> FloatArray:
        """The probability of so large a statistic when the group has no error."""
        return np.asarray(special.chdtrc(self.sizes, self.statistics))

    @property
    def redundancy_numbers(self) -> FloatArray:
        """The fraction that appears in the residuals, for each group's least detectable error."""
        return np.asarray(1 / (1 + (self.theoretical_sensitivity() / DELTA_0) ** 2))

    def theoretical_sensitivity(
        self, subset: FloatArray | None = None, criterion: FloatArray | None = None
    ) -> FloatArray:
        """The largest effect of an undetectable error on `subset @ parameters`.

        It is measured in the sigmas of the `criterion` matrix, or else in the subset's own.
        """
        normalizer = self._compute_normalizer(subset, criterion)
        eigenvalues = np.linalg.eigvalsh(normalizer @ self.losses @ normalizer.T)
        return np.asarray(DELTA_0 * np.sqrt(np.abs(eigenvalues[:, -1])))

    def empirical_sensitivity(self, subset: FloatArray | None = None) -> FloatArray:
        """The change of `subset @ parameters` when the group is left out, in its sigmas."""
        return np.asarray(np.linalg.norm(self.estimated_effects @ self._compute_normalizer(subset, None).T, axis=1))

    def _compute_normalizer(self, subset: FloatArray | None, criterion: FloatArray | None) -> FloatArray:
        if subset is None:
            subset = np.eye(len(self.adjustment.parameters))
        if criterion is None:
            criterion = subset @ self.adjustment.covariance @ subset.T
        return np.asarray(np.linalg.solve(np.linalg.cholesky(criterion), subset), float)


def examine_groups(adjustment: Adjustment, bounds: IntArray) -> GroupTests:
    """Test each group. Group g holds the observations from bounds[g] up to bounds[g + 1]."""
    figures = _leave_groups_out(adjustment.design, adjustment.residuals, adjustment.covariance, bounds)
    return GroupTests(adjustment, bounds[1:] - bounds[:-1], *figures)


@kernel
def _leave_groups_out(
    design: FloatArray, residuals: FloatArray, covariance: FloatArray, group_offsets: IntArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """With b = Aᵀ e over each group, return the statistic eᵀ e + bᵀ Q' b, the effect -Q' b, and the loss Q' - Q."""
    group_count = len(group_offsets) - 1
    parameter_count = len(covariance)
    statistics = np.zeros(group_count)
    effects = np.zeros((group_count, parameter_count))
    losses = np.zeros((group_count, parameter_count, parameter_count))
    normal_matrix = covariance.copy()
    invert_in_place(normal_matrix, len(normal_matrix))
    for group in range(group_count):
        reduced = normal_matrix.copy()
        gradient = np.zeros(parameter_count)
        for i in range(group_offsets[group], group_offsets[group + 1]):
            statistics[group] += residuals[i] ** 2
            for j in range(parameter_count):
                gradient[j] += design[i, j] * residuals[i]
                for k in range(j + 1):
                    reduced[j, k] -= (1 - MIN_REDUNDANCY) * design[i, j] * design[i, k]
        invert_in_place(reduced, parameter_count)
        update = multiply_vector(reduced, gradient)
        for j in range(parameter_count):
            statistics[group] += gradient[j] * update[j]
            effects[group, j] = -update[j]
            for k in range(parameter_count):
                losses[group, j, k] = reduced[j, k] - covariance[j, k]
    return statistics, effects, losses
