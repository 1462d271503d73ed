"""Parts that deviate from their CAD shape, tested over all instances of a view together.

A pose absorbs a part of any deformation, so one bent part can fit well at a wrong distance. The residuals of the
other parts of its batch still show the deformation.
"""

import math
from collections.abc import Sequence

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.geometry.pose import Pose

MIN_INSTANCE_COUNT = 3
ORDINARY_EXCESS_SIGMA_PX = 0.15  # Each pose's own covariance holds this much.
ABSORBED_DEVIATION_FACTOR = 1.2  # The pose's error at the part's rim, per pixel of deviation. Fitted on bent models.


def estimate_shape_deviation(excess_sigmas_px: Sequence[float]) -> float:
    """Return the pixels by which the median instance's edges scatter beyond those of ordinary parts."""
    if len(excess_sigmas_px) < MIN_INSTANCE_COUNT:
        return 0.0
    return math.sqrt(max(float(np.median(excess_sigmas_px)) ** 2 - ORDINARY_EXCESS_SIGMA_PX**2, 0.0))


def compute_deviation_covariance(
    deviation_px: float, pose: Pose, radius: float, focal: float, has_depth: bool
) -> FloatArray:
    """Return the covariance (6, 6) that `deviation_px` adds to the centred part's `pose`. `radius` is in metres."""
    sigma_m = ABSORBED_DEVIATION_FACTOR * deviation_px * pose.translation[2] / focal
    covariance = np.diag([sigma_m**2] * 3 + [(sigma_m / radius) ** 2] * 3)
    if not has_depth:  # The distance then follows from the apparent size.
        covariance[:3, :3] += (sigma_m / radius) ** 2 * np.outer(pose.translation, pose.translation)
    return covariance
