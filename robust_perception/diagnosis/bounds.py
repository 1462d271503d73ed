"""Error bounds, and the probability that a pose is within the tolerance, from its covariance.

The error is modelled as Student's t with 8 degrees of freedom and the given covariance, since the sigmas are estimates
and real errors have heavier tails than normal ones. It is integrated over fixed directions, and exactly along each.
"""

import math
from dataclasses import dataclass

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.tolerance import compute_normalized_errors, get_tolerance
from robust_perception.jit.compilation import kernel
from robust_perception.settings import Settings

CONFIDENCE = 0.99
DIRECTION_COUNT = 512
REGULARIZATION = 1e-14  # m² and rad². Keeps a covariance positive definite after the axial rotation is projected out.


def _sample_directions() -> FloatArray:
    """Return unit vectors (6, DIRECTION_COUNT) with the second moments of the uniform distribution."""
    directions = np.random.default_rng(0).standard_normal((6, DIRECTION_COUNT))
    for _ in range(8):
        directions = np.asarray(np.linalg.solve(np.linalg.cholesky(directions @ directions.T), directions))
        directions /= np.linalg.norm(directions, axis=0)
    return directions


_DIRECTIONS = _sample_directions()
_REGULARIZATION_MATRIX = REGULARIZATION * np.eye(6)


@dataclass(frozen=True)
class ErrorBounds:
    """The bounds hold with probability CONFIDENCE, at `tolerance_point` if it is set and else at every point."""

    error_bound_mm: float
    error_bound_deg: float
    tolerance_probability: float  # that the error is within the tolerance
    normalized_bound: float  # the bound as a fraction of the tolerance


def compute_error_bounds(covariance: FloatArray, pose: Pose, part: Part, settings: Settings) -> ErrorBounds:
    """`covariance` (6, 6) is of the centred part's `pose`. Rotation about a continuous symmetry's axis is ignored."""
    tolerance = get_tolerance(part, settings)
    projection = get_symmetry_projection(pose, part)
    errors = np.linalg.cholesky(projection @ covariance @ projection + _REGULARIZATION_MATRIX) @ _DIRECTIONS
    bound_m, bound_rad, exceedance, normalized_bound = _integrate_errors(
        errors, pose.matrix, tolerance.point_limits, tolerance.unit_limits, tolerance.angle_rad
    )
    return ErrorBounds(1000 * bound_m, math.degrees(bound_rad), 1 - exceedance, normalized_bound)


def get_symmetry_projection(pose: Pose, part: Part) -> FloatArray:
    """Return the (6, 6) projection that removes rotation about a continuous symmetry's axis from a pose error."""
    projection = np.eye(6)
    if part.symmetry.axis is not None:
        axis = pose.rotation @ part.symmetry.axis
        projection[3:, 3:] -= axis[:, None] * axis
    return projection


@kernel
def _integrate_errors(
    errors: FloatArray, pose: FloatArray, point_limits: FloatArray, unit_limits: FloatArray, angle_rad: float
) -> tuple[float, float, float, float]:
    """Return the bounds in metres and radians, the probability of exceeding the tolerance, and the normalised bound."""
    normalized_errors = compute_normalized_errors(errors, pose, point_limits, angle_rad)
    bound_m = _compute_quantile(compute_normalized_errors(errors, pose, unit_limits, np.inf))
    bound_rad = _compute_quantile(compute_normalized_errors(errors, pose, unit_limits[:0], 1.0))
    return bound_m, bound_rad, _compute_exceedance(normalized_errors, 1.0), _compute_quantile(normalized_errors)


@kernel
def _compute_exceedance(magnitudes: FloatArray, limit: float) -> float:
    """Compute P(error > limit) from the error's magnitude at a Mahalanobis distance of 1 in each direction.

    That distance r has P(r > R) = I_y(4, 3) with y = 6 / (6 + R²), which is a polynomial.
    """
    probability_sum = 0.0
    for i in range(len(magnitudes)):
        y = 6 * magnitudes[i] ** 2 / (6 * magnitudes[i] ** 2 + limit * limit)
        probability_sum += y**4 * (1 + 4 * (1 - y) + 10 * (1 - y) ** 2)
    return probability_sum / len(magnitudes)


@kernel
def _compute_quantile(magnitudes: FloatArray) -> float:
    """Find the limit that holds with probability CONFIDENCE, by bisection."""
    lower = 0.0
    upper = 0.0
    for i in range(len(magnitudes)):
        upper = max(upper, 6 * magnitudes[i])
    for _ in range(12):
        middle = (lower + upper) / 2
        if _compute_exceedance(magnitudes, middle) > 1 - CONFIDENCE:
            lower = middle
        else:
            upper = middle
    return upper
