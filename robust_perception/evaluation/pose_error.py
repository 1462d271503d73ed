"""Pose errors against the ground truth, up to the symmetries that the dataset declares."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import chdtri

from robust_perception.array_types import FloatArray
from robust_perception.evaluation.dataset import ModelInfo
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose, make_rotation_to_z, translate_covariance
from robust_perception.geometry.pose_error import (
    compute_max_displacement,
    compute_max_reprojection_error,
    compute_pose_error,
    compute_rotation_angle,
)


@dataclass(frozen=True, eq=False)
class PoseErrorMetrics:
    """The error metrics of one part. Points are in the CAD frame, in meters, and poses are camera_from_cad."""

    points: FloatArray  # (n, 3) vertices of the convex hull
    center: FloatArray  # (3,) of the bounding box
    model_info: ModelInfo

    @classmethod
    def from_part(cls, part: Part, model_info: ModelInfo) -> "PoseErrorMetrics":
        center = part.centre + (part.vertices.min(0) + part.vertices.max(0)) / 2
        return cls(part.hull + part.centre, center, model_info)

    def find_nearest_equivalent(self, ground_truth: Pose, pose: Pose) -> Pose:
        """Return the symmetric equivalent of `ground_truth` with the lowest surface error to `pose`."""
        equivalents = [
            self._align_axial_rotation(ground_truth @ Pose.from_matrix(symmetry), pose)
            for symmetry in self.model_info.discrete_symmetries
        ]
        return min(equivalents, key=lambda equivalent: self.compute_surface_error(equivalent, pose))

    def compute_surface_error(self, ground_truth: Pose, pose: Pose) -> float:
        """Return the maximum point displacement in diameters: BOP's MSSD, given the nearest equivalent."""
        return compute_max_displacement(ground_truth, pose, self.points) / self.model_info.diameter

    def compute_projection_error(self, ground_truth: Pose, pose: Pose, camera: Camera) -> float:
        """Return the maximum reprojection error in pixels (BOP's MSPD), or NaN for a pose behind the camera."""
        return compute_max_reprojection_error(ground_truth, pose, self.points, camera)

    def compute_translation_error_mm(self, ground_truth: Pose, pose: Pose) -> float:
        return 1000 * compute_max_displacement(ground_truth, pose, self.center[None])

    def is_within_confidence_region(
        self, ground_truth: Pose, pose: Pose, covariance: FloatArray, confidence: float = 0.95
    ) -> bool:
        """Test whether the `confidence` ellipsoid of `pose` and `covariance` (6, 6) contains `ground_truth`.

        Rotation about the axis of a continuous symmetry is excluded.
        """
        point = self.model_info.axis_point
        projection = np.eye(6)
        if self.model_info.axis is not None:
            projection[3:, 3:] = make_rotation_to_z(pose.rotation @ self.model_info.axis)
            projection = projection[:5]
        error = projection @ compute_pose_error(ground_truth, pose, point)
        error_covariance = projection @ translate_covariance(covariance, pose.rotation @ point) @ projection.T
        return bool(error @ np.linalg.solve(error_covariance, error) < chdtri(len(error), 1 - confidence))

    def _align_axial_rotation(self, ground_truth: Pose, pose: Pose) -> Pose:
        """Rotate `ground_truth` about the continuous symmetry axis to minimize its rotation error to `pose`."""
        axis = self.model_info.axis
        if axis is None:
            return ground_truth
        relative = ground_truth.rotation.T @ pose.rotation
        skew_vector = (relative - relative.T)[[2, 0, 1], [1, 2, 0]]
        angle = np.arctan2(axis @ skew_vector, np.trace(relative) - axis @ relative @ axis)
        rotation = Rotation.from_rotvec(angle * axis).as_matrix()
        point = self.model_info.axis_point
        return ground_truth @ Pose(rotation, point - rotation @ point)


def compute_rotation_error_deg(ground_truth: Pose, pose: Pose) -> float:
    return float(np.degrees(compute_rotation_angle(ground_truth.rotation, pose.rotation)))
