"""The initial pose of a camera that moves relative to the parts, without known correspondences.

A search over the camera's rotation finds which detections, and which of their symmetric equivalents, can correspond.
RANSAC then solves AX = XB for three of them at a time, with OpenCV's `calibrateHandEye`.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from robust_perception.array_types import FloatArray
from robust_perception.calibration.association import MAX_ASSOCIATION_ANGLE_RAD, compute_proximity
from robust_perception.calibration.motion import has_sufficient_rotation
from robust_perception.calibration.problem import Observation
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_symmetric_angle

ROTATION_SAMPLE_COUNT = 2000  # Every rotation is within about 20° of a sample.
ROTATION_SEARCH_SCALES = (1.0, 0.15, 0.06, 0.02)  # Of the samples' angles, about the best rotations so far.
ROTATION_CANDIDATE_COUNT = 10  # Refined at the next scale, because a coarse sample can miss the minimum.
MAX_SEARCH_VIEW_COUNT = 12
MAX_SEARCH_DETECTION_COUNT = 2  # Per view, compared with all detections of the next view.
RANSAC_ITERATION_COUNT = 400  # Finds one instance three times among 10 of equal orientation with probability 0.98.


@dataclass(frozen=True, eq=False)
class _RobotView:
    anchor_from_mount: Pose
    observations: list[Observation]


def estimate_hand_eye(observations: Sequence[Observation], anchor_from_mount: Sequence[Pose]) -> Pose | None:
    """Return mount_from_camera, or None. `anchor_from_mount` is indexed by robot pose."""
    observations_by_pose = defaultdict(list)
    for observation in observations:
        observations_by_pose[observation.robot_pose_index].append(observation)
    views = [_RobotView(anchor_from_mount[index], items) for index, items in observations_by_pose.items()]
    if not has_sufficient_rotation([view.anchor_from_mount for view in views]):
        return None
    rng = np.random.default_rng(0)
    rotation = _search_rotation([views[index] for index in rng.permutation(len(views))[:MAX_SEARCH_VIEW_COUNT]], rng)
    samples = (_solve_random_sample(views, rotation, rng) for _ in range(RANSAC_ITERATION_COUNT))
    return max(filter(None, samples), key=lambda pose: _compute_consensus(views, pose), default=None)


def _search_rotation(views: Sequence[_RobotView], rng: np.random.Generator) -> FloatArray:
    """Return the rotation of mount_from_camera that best keeps the parts' orientations constant in the anchor frame."""
    rotation_vectors = Rotation.from_quat(rng.normal(size=(ROTATION_SAMPLE_COUNT, 4))).as_rotvec()
    best_rotations = np.eye(3)[None]
    for scale in ROTATION_SEARCH_SCALES:
        offsets = Rotation.from_rotvec(scale * rotation_vectors[:: len(best_rotations)]).as_matrix()
        rotations = (offsets[:, None] @ best_rotations).reshape(-1, 3, 3)
        costs = sum(_compute_orientation_costs(first, second, rotations) for first, second in pairwise(views))
        best_rotations = rotations[np.argsort(costs)[:ROTATION_CANDIDATE_COUNT]]
    return np.asarray(best_rotations[0])


def _compute_orientation_costs(first: _RobotView, second: _RobotView, rotations: FloatArray) -> FloatArray:
    """Sum, for each of `rotations`, the truncated angles from detections of `first` to their nearest in `second`."""
    mount_motion = second.anchor_from_mount.rotation.T @ first.anchor_from_mount.rotation
    camera_motions = rotations.swapaxes(1, 2) @ mount_motion @ rotations
    costs = np.zeros(len(rotations))
    for reference in first.observations[:MAX_SEARCH_DETECTION_COUNT]:
        predicted = camera_motions @ reference.camera_from_center.rotation
        angles = np.full(len(rotations), MAX_ASSOCIATION_ANGLE_RAD)
        for observation in second.observations:
            if observation.part is reference.part:
                observed = observation.camera_from_center.rotation
                angles = np.minimum(angles, compute_symmetric_angle(reference.part.symmetry, observed, predicted))
        costs += angles
    return costs


def _solve_random_sample(views: Sequence[_RobotView], rotation: FloatArray, rng: np.random.Generator) -> Pose | None:
    """Solve for a random detection, and a detection of equal orientation in each of two other random views."""
    sampled_views = [views[index] for index in rng.choice(len(views), 3, replace=False)]
    first_view = sampled_views[0]
    reference = first_view.observations[rng.integers(len(first_view.observations))]
    orientation = first_view.anchor_from_mount.rotation @ rotation @ reference.camera_from_center.rotation
    part_poses = [reference.camera_from_center]
    for view in sampled_views[1:]:
        candidates = _find_candidates(view, reference, (view.anchor_from_mount.rotation @ rotation).T @ orientation)
        if not candidates:
            return None
        part_poses.append(candidates[rng.integers(len(candidates))])
    if not has_sufficient_rotation([view.anchor_from_mount for view in sampled_views]):
        return None
    solved_rotation, translation = cv2.calibrateHandEye(
        [view.anchor_from_mount.rotation for view in sampled_views],
        [view.anchor_from_mount.translation for view in sampled_views],
        [pose.rotation for pose in part_poses],
        [pose.translation for pose in part_poses],
        method=cv2.CALIB_HAND_EYE_HORAUD,
    )
    pose = Pose(np.array(solved_rotation, float), np.array(translation, float).ravel())
    return pose if np.isfinite(pose.matrix).all() else None


def _find_candidates(view: _RobotView, reference: Observation, predicted_rotation: FloatArray) -> list[Pose]:
    """Return the poses in `view` of the part of `reference` that have an equivalent near `predicted_rotation`."""
    candidates = []
    for observation in view.observations:
        if observation.part is reference.part:
            pose = observation.camera_from_center
            equivalent = reference.part.symmetry.find_nearest_equivalent(pose.rotation, predicted_rotation)
            if np.vdot(equivalent, predicted_rotation) > 1 + 2 * np.cos(MAX_ASSOCIATION_ANGLE_RAD):
                candidates.append(Pose(equivalent, pose.translation))
    return candidates


def _compute_consensus(views: Sequence[_RobotView], mount_from_camera: Pose) -> float:
    """Sum the proximities of all pairs of detections in the anchor frame."""
    positions = []
    for view in views:
        centers = np.array([observation.camera_from_center.translation for observation in view.observations])
        positions.append((view.anchor_from_mount @ mount_from_camera).apply(centers))
    return float(compute_proximity(pdist(np.vstack(positions)), views[0].observations[0].part.diameter).sum())
