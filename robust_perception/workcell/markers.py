"""Markers for RViz and Foxglove: each part's box, id and 95% ellipsoid, the best grasp and the bin."""

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.geometry.pose import Pose
from robust_perception.workcell import messages
from robust_perception.workcell.messages import MessageFields
from robust_perception.workcell.report import FrameResult, TrackedDetection
from robust_perception.workcell.stamps import SECOND_NS

# Constants of visualization_msgs/Marker.
CUBE_TYPE = 1
SPHERE_TYPE = 2
TEXT_TYPE = 9
DELETE_ALL_ACTION = 3

MARKER_LIFETIME_NS = SECOND_NS  # Removes stale poses from the display when the camera stops.
ELLIPSOID_RADIUS_SIGMAS = 2.7955  # Square root of the 95% quantile of chi-square with 3 degrees of freedom.
LIGHT_COLORS = {"green": {"r": 0.1, "g": 0.8, "b": 0.2}, "yellow": {"r": 1.0, "g": 0.8, "b": 0.0}}
GRIPPER_COLOR = {"r": 0.2, "g": 0.5, "b": 1.0, "a": 0.6}
BIN_COLOR = {"r": 0.6, "g": 0.6, "b": 0.6, "a": 0.3}


def build_markers(frame_result: FrameResult) -> MessageFields:
    """Build a MarkerArray that replaces the previous frame's markers."""
    header = messages.build_result_header(frame_result)
    markers = [{"header": header, "action": DELETE_ALL_ACTION}]
    for tracked in frame_result.tracked_detections:
        markers += _build_detection_markers(header, tracked)
    if frame_result.bin:
        markers += _build_box_markers(header, "bin", frame_result.bin.make_boxes(), BIN_COLOR)
    greens = frame_result.result.greens
    if frame_result.gripper and greens and greens[0].grasps:
        grasp = greens[0].grasps[0]
        boxes = [
            (grasp.pose @ Pose(np.eye(3), corners.mean(axis=0)), corners[1] - corners[0])
            for corners in frame_result.gripper.make_boxes(grasp.opening)
        ]
        markers += _build_box_markers(header, "gripper", boxes, GRIPPER_COLOR)
    return {"markers": markers}


def _build_box_markers(
    header: MessageFields, namespace: str, boxes: list[tuple[Pose, FloatArray]], color: dict[str, float]
) -> list[MessageFields]:
    return [
        _build_marker(header, namespace, index, CUBE_TYPE, pose, size) | {"color": color}
        for index, (pose, size) in enumerate(boxes)
    ]


def _build_detection_markers(header: MessageFields, tracked: TrackedDetection) -> list[MessageFields]:
    detection = tracked.detection
    variances, axes = np.linalg.eigh(detection.covariance[:3, :3])
    axes[:, 2] = np.cross(axes[:, 0], axes[:, 1])
    ellipsoid_pose = Pose(axes, detection.pose.translation)
    ellipsoid_size = 2 * ELLIPSOID_RADIUS_SIGMAS * np.sqrt(variances)
    label_size = np.array([0, 0, tracked.box_size.max() / 5])
    shapes = [
        ("boxes", CUBE_TYPE, tracked.box_pose, tracked.box_size, 0.3),
        ("ellipsoids", SPHERE_TYPE, ellipsoid_pose, ellipsoid_size, 1.0),
        ("labels", TEXT_TYPE, tracked.box_pose, label_size, 1.0),
    ]
    return [
        _build_marker(header, namespace, tracked.track_id, marker_type, pose, size)
        | {
            "color": {**LIGHT_COLORS[detection.light], "a": opacity},
            "text": f"{detection.part} {tracked.track_id}" if marker_type == TEXT_TYPE else "",
        }
        for namespace, marker_type, pose, size, opacity in shapes
    ]


def _build_marker(
    header: MessageFields, namespace: str, marker_id: int, marker_type: int, pose: Pose, size: FloatArray
) -> MessageFields:
    return {
        "header": header,
        "ns": namespace,
        "id": marker_id,
        "type": marker_type,
        "pose": messages.build_pose(pose),
        "scale": messages.build_vector(size),
        "lifetime": messages.build_time(MARKER_LIFETIME_NS),
    }
