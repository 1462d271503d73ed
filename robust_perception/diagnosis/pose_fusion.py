"""The adjustment of one part's pose to several views, with each view as one group of observations.

Each view enters with its own adjusted pose and covariance, which to first order equals one adjustment of all the
residuals. A view with a gross error then remains one testable group, instead of many outliers.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.spatial.transform import Rotation

from robust_perception.array_types import FloatArray
from robust_perception.diagnosis.bounds import get_symmetry_projection
from robust_perception.diagnosis.covariance_factors import load_covariance_factors
from robust_perception.diagnosis.groups import examine_groups
from robust_perception.diagnosis.pose_diagnosis import AXIAL_ROTATION_VARIANCE, compute_shape_sigmas
from robust_perception.diagnosis.systematic_errors import ErrorEstimate
from robust_perception.diagnosis.testability import examine_errors
from robust_perception.estimation.adjustment import adjust
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_pose_error

NUMERICAL_PRIOR = np.full(6, 1e-6)  # Keeps the normal matrix regular when a single view is left out.


@dataclass(frozen=True, eq=False)
class PoseObservation:
    """One view's estimate, in the frame of the fusion."""

    pose: Pose  # of the centred part
    covariance: FloatArray  # (6, 6) including the uncertainty of the camera's pose
    focal_effect: FloatArray  # (3,) the translation for a focal length that is too long by 100%


@dataclass(frozen=True, eq=False)
class FusedPose:
    pose: Pose
    covariance: FloatArray  # (6, 6)
    variance_factor: float
    view_statistics: FloatArray  # (views,) χ² with 6 degrees of freedom, of each view against the others
    view_probabilities: FloatArray  # (views,) of so large a statistic
    focal_error: ErrorEstimate  # relative, common to all views
    focal_effect: FloatArray  # (6,) the pose error for a focal error of 1


def fuse_poses(observations: Sequence[PoseObservation], part: Part, size_sigma: float = 0.0) -> FusedPose:
    """Adjust about the first observation's pose. Each observation's covariance includes that of `size_sigma`."""
    reference = observations[0].pose
    rows = []
    for observation in observations:
        rotation = part.symmetry.find_nearest_equivalent(observation.pose.rotation, reference.rotation)
        error = compute_pose_error(reference, Pose(rotation, observation.pose.translation))
        system = np.column_stack([np.eye(6), error, np.r_[observation.focal_effect, 0, 0, 0]])
        rows.append(linalg.solve_triangular(np.linalg.cholesky(observation.covariance), system, lower=True))
    whitened = np.vstack(rows)
    adjustment = adjust(whitened[:, :6], whitened[:, 6], NUMERICAL_PRIOR)
    groups = examine_groups(adjustment, np.arange(0, len(whitened) + 1, 6))
    focal_test = examine_errors(adjustment, whitened[:, 7:])
    update = adjustment.parameters
    pose = Pose(Rotation.from_rotvec(update[3:]).as_matrix() @ reference.rotation, reference.translation + update[:3])
    is_redundant = len(observations) > 1
    variance_factor = adjustment.variance_factor if is_redundant else 1.0
    inflation_factor = load_covariance_factors()["views"] if is_redundant else 1.0
    projection = get_symmetry_projection(pose, part)
    # All views share the part's shape error, so the fraction that the adjustment has averaged away is restored.
    shape_covariance = (1 - 1 / len(observations)) * np.diag(compute_shape_sigmas(part, size_sigma) ** 2)
    covariance = inflation_factor * (max(variance_factor, 1.0) * adjustment.covariance + shape_covariance)
    covariance = projection @ covariance @ projection
    return FusedPose(
        pose=pose,
        covariance=covariance + AXIAL_ROTATION_VARIANCE * (np.eye(6) - projection),
        variance_factor=variance_factor,
        view_statistics=groups.statistics,
        view_probabilities=groups.probabilities if is_redundant else np.ones(1),
        focal_error=ErrorEstimate(float(focal_test.estimated_errors[0]), float(focal_test.weights[0] ** -0.5)),
        focal_effect=projection @ focal_test.influence[0],
    )
