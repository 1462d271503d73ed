"""Assignment of observations to physical parts, given approximate camera poses."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.spatial.distance import cdist

from robust_perception.array_types import FloatArray
from robust_perception.calibration.pose_statistics import CLUSTER_RADIUS_DIAMETERS, compute_mean_pose
from robust_perception.calibration.problem import CalibrationProblem, CameraMounting, Instance, Observation, RobotFrame
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_symmetric_angle

MAX_ASSOCIATION_ANGLE_RAD = np.radians(10)


def locate_observation(
    problem: CalibrationProblem, observation: Observation, mounting: CameraMounting, anchor: RobotFrame
) -> Pose:
    """Return anchor_from_center."""
    anchor_from_mount = problem.compute_transform(anchor, mounting.mount, observation)
    return anchor_from_mount @ mounting.mount_from_camera @ observation.camera_from_center


def compute_proximity(distances: FloatArray, diameters: FloatArray | float) -> FloatArray:
    """Return a weight that falls from 1 at distance 0 to 0 at the cluster radius."""
    return np.asarray(np.maximum(1 - distances / (CLUSTER_RADIUS_DIAMETERS * diameters), 0))


def find_instances(
    problem: CalibrationProblem, mountings: Mapping[int, CameraMounting], anchor: RobotFrame
) -> list[Instance]:
    """Cluster the observations of the cameras in `mountings`, largest first. Unmatched observations are omitted."""
    observations = [observation for observation in problem.observations if observation.camera_index in mountings]
    poses = [locate_observation(problem, item, mountings[item.camera_index], anchor) for item in observations]
    affinities = _compute_affinities(observations, poses)
    instances: list[Instance] = []
    while True:
        seed_index = int(np.argmax(affinities.sum(axis=1)))
        nearest_by_view: dict[tuple[int, int], int] = {}
        for index in np.argsort(-affinities[seed_index])[: np.count_nonzero(affinities[seed_index])]:
            nearest_by_view.setdefault((observations[index].camera_index, observations[index].robot_pose_index), index)
        indices = list(nearest_by_view.values())
        if not indices:
            return instances
        affinities[indices] = 0
        affinities[:, indices] = 0
        if len(indices) > 1:
            part = observations[seed_index].part
            mean_pose = compute_mean_pose([poses[index] for index in indices], part)
            instances.append(Instance(part, mean_pose, [observations[index] for index in indices]))


def _compute_affinities(observations: Sequence[Observation], poses: Sequence[Pose]) -> FloatArray:
    """Return the (n, n) proximities, which are 0 between different parts or orientations."""
    positions = np.array([pose.translation for pose in poses])
    rotations = np.array([pose.rotation for pose in poses])
    part_names = np.array([observation.part.name for observation in observations])
    diameters = np.array([observation.part.diameter for observation in observations])
    affinities = compute_proximity(cdist(positions, positions), diameters) * (part_names[:, None] == part_names)
    for index, observation in enumerate(observations):
        neighbors = np.flatnonzero(affinities[index])
        angles = compute_symmetric_angle(observation.part.symmetry, rotations[index], rotations[neighbors])
        affinities[index, neighbors[angles > MAX_ASSOCIATION_ANGLE_RAD]] = 0
    return affinities
