"""Means and differences of poses, modulo a part's symmetry."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from robust_perception.array_types import FloatArray
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_max_displacement, compute_pose_error

MAX_STATIC_DISPLACEMENT_M = 0.0005  # Robot motion may displace the part by this much within one robot pose.
CLUSTER_RADIUS_DIAMETERS = 0.5  # A measurement further than this from an instance's centre is of another instance.


def has_moved(reference: Pose, pose: Pose, distance: float) -> bool:
    """Compare two poses of a frame at a point on each of its axes, `distance` metres from its origin."""
    return compute_max_displacement(reference, pose, distance * np.eye(3)) > MAX_STATIC_DISPLACEMENT_M


def compute_mean_pose(poses: Sequence[Pose], part: Part) -> Pose:
    """Average `poses`, taking for each the symmetric equivalent nearest to the first."""
    rotations = np.array([part.symmetry.find_nearest_equivalent(pose.rotation, poses[0].rotation) for pose in poses])
    mean_translation = np.mean([pose.translation for pose in poses], axis=0)
    return Pose(Rotation.from_matrix(rotations).mean().as_matrix(), mean_translation)


def compute_symmetric_error(reference: Pose, pose: Pose, part: Part) -> FloatArray:
    """Return the (6,) error of the symmetric equivalent of `pose` that is nearest to `reference`."""
    rotation = part.symmetry.find_nearest_equivalent(pose.rotation, reference.rotation)
    return compute_pose_error(reference, Pose(rotation, pose.translation))
