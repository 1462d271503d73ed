"""Initial values of a calibration: the parts' anchor, and each camera's mount and pose."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial.distance import cdist

from robust_perception.calibration.association import MAX_ASSOCIATION_ANGLE_RAD, compute_proximity, find_instances
from robust_perception.calibration.hand_eye import estimate_hand_eye
from robust_perception.calibration.motion import MIN_ROBOT_POSE_COUNT
from robust_perception.calibration.problem import CalibrationProblem, CameraMounting, Instance, Observation, RobotFrame
from robust_perception.errors import InputError
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_rotation_angle
from robust_perception.geometry.symmetry import make_axis_rotations

MAX_STATIONARY_DIFFERENCE = 0.01  # Of each entry of two poses' matrices: 10 mm, or about 0.6°.
MIN_CONSISTENT_FRACTION = 0.5  # Of a camera's robot poses.
AXIS_SAMPLE_COUNT = 180  # Of a continuous symmetry.
MIN_CONSENSUS_MARGIN = 0.5  # In matched parts, between a camera's best pose and any other.


def initialize_mountings(problem: CalibrationProblem) -> tuple[RobotFrame, dict[int, CameraMounting]]:
    """Return the anchor that explains more observations, and the mountings by camera index."""
    camera_indices = range(len(problem.cameras))
    moving_observations = [_select_moving_observations(problem, index) for index in camera_indices]
    anchors: tuple[RobotFrame, ...] = ("base", "flange")
    hypotheses = [(anchor, _estimate_moving_cameras(problem, moving_observations, anchor)) for anchor in anchors]
    hypotheses = [(anchor, mountings) for anchor, mountings in hypotheses if mountings]
    if not hypotheses:
        raise InputError(
            "No camera pose makes the detections agree with the robot's motion. Check --flange-frame and "
            "--base-frame, and that the parts either lie still under a wrist camera or are held by the gripper."
        )
    anchor, mountings = max(hypotheses, key=lambda item: _count_matches(find_instances(problem, item[1], item[0])))
    instances = find_instances(problem, mountings, anchor)
    for index in camera_indices:
        if index not in mountings:
            observations = [item for item in problem.observations if item.camera_index == index]
            stationary_observations = [item for item in observations if item not in moving_observations[index]]
            pose = _locate_stationary_camera(problem.camera_names[index], stationary_observations, instances)
            mountings[index] = CameraMounting(anchor, pose)
    return anchor, mountings


def _select_moving_observations(problem: CalibrationProblem, camera_index: int) -> list[Observation]:
    """Omit the detections that recur at the same pose in the camera's frame at most of its robot poses."""
    observations = [observation for observation in problem.observations if observation.camera_index == camera_index]
    pose_count = len({observation.robot_pose_index for observation in observations})
    moving_observations = []
    for observation in observations:
        pose = observation.camera_from_center
        recurrence_count = sum(_is_same_pose(pose, other) for other in observations if other.part is observation.part)
        if recurrence_count <= pose_count / 2:
            moving_observations.append(observation)
    return moving_observations


def _is_same_pose(pose: Pose, observation: Observation) -> bool:
    other = observation.camera_from_center
    if np.abs(other.translation - pose.translation).max() > MAX_STATIONARY_DIFFERENCE:
        return False
    rotation = observation.part.symmetry.find_nearest_equivalent(other.rotation, pose.rotation)
    return bool(np.abs(rotation - pose.rotation).max() < MAX_STATIONARY_DIFFERENCE)


def _estimate_moving_cameras(
    problem: CalibrationProblem, moving_observations: Sequence[Sequence[Observation]], anchor: RobotFrame
) -> dict[int, CameraMounting]:
    """Return the mountings of the cameras whose detections agree with the robot's motion relative to `anchor`."""
    mount: RobotFrame = "flange" if anchor == "base" else "base"
    anchor_from_mount = [pose if anchor == "base" else pose.inverse() for pose in problem.robot_poses]
    mountings = {}
    for index, observations in enumerate(moving_observations):
        if mount_from_camera := estimate_hand_eye(observations, anchor_from_mount):
            mounting = CameraMounting(mount, mount_from_camera)
            instances = find_instances(problem, {index: mounting}, anchor)
            consistent_count = len({item.robot_pose_index for instance in instances for item in instance.observations})
            pose_count = len({observation.robot_pose_index for observation in observations})
            has_long_track = any(len(instance.observations) >= MIN_ROBOT_POSE_COUNT for instance in instances)
            if has_long_track and consistent_count > MIN_CONSISTENT_FRACTION * pose_count:
                mountings[index] = mounting
    return mountings


def _count_matches(instances: Sequence[Instance]) -> int:
    return sum(len(instance.observations) - 1 for instance in instances)


def _locate_stationary_camera(name: str, observations: Sequence[Observation], instances: Sequence[Instance]) -> Pose:
    """Return anchor_from_camera of a camera that is fixed relative to the parts, by matching one of its views."""
    pose_indices = [observation.robot_pose_index for observation in observations]
    best_pose_index = max(pose_indices, key=pose_indices.count, default=-1)
    view = [observation for observation in observations if observation.robot_pose_index == best_pose_index]
    candidates = list(_generate_camera_poses(view, instances))
    if not candidates:
        raise InputError(
            f"{name} has too few detections of the parts that the other cameras see. "
            f"Keep the parts in its view at {MIN_ROBOT_POSE_COUNT} or more robot poses."
        )
    scores = np.array([_score_camera_pose(candidate, view, instances) for candidate in candidates])
    best_pose = candidates[int(np.argmax(scores))]
    for index in np.flatnonzero(scores > scores.max() - MIN_CONSENSUS_MARGIN):
        angle = compute_rotation_angle(best_pose.rotation, candidates[index].rotation)
        center = view[0].camera_from_center.translation
        distance = np.linalg.norm(best_pose.apply(center) - candidates[index].apply(center))
        if angle > 3 * MAX_ASSOCIATION_ANGLE_RAD or distance > view[0].part.diameter / 2:
            raise InputError(
                f"{name} has several poses that explain its detections. "
                "Put three or more parts, arranged irregularly, in the view of all cameras."
            )
    return best_pose


def _generate_camera_poses(view: Sequence[Observation], instances: Sequence[Instance]) -> Iterator[Pose]:
    """Yield anchor_from_camera for each match of a detection with a symmetric equivalent of an instance."""
    for instance in instances:
        symmetry = instance.part.symmetry
        rotations = symmetry.rotations
        if symmetry.axis is not None:
            angles = np.linspace(0, 2 * np.pi, AXIS_SAMPLE_COUNT, endpoint=False)
            rotations = (rotations[:, None] @ make_axis_rotations(symmetry.axis, angles)).reshape(-1, 3, 3)
        for observation in view:
            if observation.part is instance.part:
                center_from_camera = observation.camera_from_center.inverse()
                for rotation in rotations:
                    yield instance.anchor_from_center @ Pose(rotation, np.zeros(3)) @ center_from_camera


def _score_camera_pose(anchor_from_camera: Pose, view: Sequence[Observation], instances: Sequence[Instance]) -> float:
    centers = anchor_from_camera.apply(np.array([observation.camera_from_center.translation for observation in view]))
    distances = cdist(centers, [instance.anchor_from_center.translation for instance in instances])
    return float(compute_proximity(distances.min(axis=1), view[0].part.diameter).sum())
