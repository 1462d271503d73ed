"""How an image's TF frame relates to its lens: body frames, the cameras of a stereo pair, and rectification."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.errors import InputError
from robust_perception.geometry.camera import IDENTITY_ROTATION, Camera
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_rotation_angle
from robust_perception.io.calibration import convert_camera_info
from robust_perception.workcell.report import FrameRejectedError
from robust_perception.workcell.transform_history import TransformHistory

BODY_FROM_OPTICAL = np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]])  # REP 103.
MAX_MOUNTING_ANGLE_RAD = np.radians(5)  # Between nominally parallel sensors of one camera.
MAX_SENSOR_OFFSET_M = 0.15  # From a camera's body frame to one of its sensors.
BASELINE_TOLERANCE = 0.1  # Relative difference between the baselines in TF and in P.
LEFT_NAME_TOKENS = {"left", "infra1", "ir1"}
RIGHT_NAME_TOKENS = {"right", "infra2", "ir2"}


def parse_camera_info(camera_info: Any, rectified: bool) -> Camera:
    """Convert a CameraInfo message. Raises FrameRejectedError if it is None, uncalibrated or invalid."""
    if camera_info is None:
        message = "No CameraInfo has been received. Check the topic camera_info."
        raise FrameRejectedError("not_ready", "no_calibration", message)
    try:
        return convert_camera_info(camera_info, rectified)
    except InputError as error:
        if not np.any(camera_info.k):
            raise FrameRejectedError("not_ready", "uncalibrated", str(error)) from None
        raise FrameRejectedError("fault", "bad_calibration", str(error)) from None


def find_rigid_frames(frame_id: str, static_histories: Sequence[TransformHistory]) -> dict[str, Pose]:
    """Return frame_from_other for each other frame that static transforms connect to `frame_id`."""
    frame_id = frame_id.lstrip("/")
    poses = {frame_id: Pose.identity()}
    pending_frames = [frame_id]
    while pending_frames:
        frame = pending_frames.pop()
        for history in static_histories:
            is_parent = history.parent_frame == frame
            other_frame = history.child_frame if is_parent else history.parent_frame
            if (is_parent or history.child_frame == frame) and other_frame not in poses:
                sample = np.array(history.samples[0])
                parent_from_child = Pose.from_quaternion(sample[:3], sample[3:])
                poses[other_frame] = poses[frame] @ (parent_from_child if is_parent else parent_from_child.inverse())
                pending_frames.append(other_frame)
    del poses[frame_id]
    return poses


def validate_optical_frame(frame_id: str, rigid_frames: Mapping[str, Pose], is_declared: bool) -> None:
    """Raise FrameRejectedError if `frame_id` is a body frame (x forward), by its neighbours in TF or by its name.

    The name is ignored if the user has declared the frame as optical.
    """
    tokens = _split_name(frame_id)
    if "optical" in tokens:
        return
    optical_frames = [
        f"'{name}'"
        for name, pose in rigid_frames.items()
        if np.linalg.norm(pose.translation) <= (MAX_SENSOR_OFFSET_M if "optical" in _split_name(name) else 0)
        and compute_rotation_angle(BODY_FROM_OPTICAL, pose.rotation) < MAX_MOUNTING_ANGLE_RAD
    ]
    if optical_frames:
        message = (
            f"The image's frame '{frame_id}' is a body frame, with x forward. "
            f"Set the parameter frame_id to the optical frame: {' or '.join(sorted(optical_frames))}."
        )
        raise FrameRejectedError("fault", "not_optical_frame", message)
    if tokens[-1] == "link" and not is_declared:
        message = (
            f"The image's frame '{frame_id}' has the name of a body frame, with x forward. Set the parameter frame_id "
            f"to the optical frame, with z forward and x right. If that is '{frame_id}', set frame_id to this name."
        )
        raise FrameRejectedError("fault", "not_optical_frame", message)


def make_frame_camera(
    camera_info: Any, rectified: bool, frame_id: str, frame_axes: str, rigid_frames: Mapping[str, Pose]
) -> tuple[Camera, FloatArray]:
    """Return the camera whose `lens_from_camera` starts from `frame_id`, and a rotation that its axes may be off by.

    Raw and rectified axes differ by R, and a TF frame may have been calibrated with either. With `frame_axes` auto,
    the frame has the image's own axes, as in image_geometry for rectified images and in solvePnP for raw ones.
    """
    camera = parse_camera_info(camera_info, rectified)
    offset = _compute_stereo_offset(camera_info)
    has_rectification = np.any(camera_info.r) and tuple(camera_info.r) != IDENTITY_ROTATION
    if not (has_rectification or offset.any() or any(camera.offset)) and camera.rotation == IDENTITY_ROTATION:
        return camera, np.eye(3)  # A monocular camera. Each `replace` below would validate it again.
    try:
        rectified_from_raw = (
            replace(camera, rotation=camera_info.r).lens_from_camera.rotation if has_rectification else np.eye(3)
        )
    except InputError as error:
        raise FrameRejectedError("fault", "bad_calibration", str(error)) from None
    if offset.any() and _is_own_frame(frame_id, camera_info.header.frame_id, offset, rigid_frames):
        offset = np.zeros(3)
    lens_from_rectified = np.eye(3) if rectified else rectified_from_raw.T
    # The left camera's R is not in the right camera's CameraInfo, so a shared frame is taken as rectified.
    has_rectified_axes = offset.any() or frame_axes == "rectified" or (frame_axes == "auto" and rectified)
    if has_rectified_axes:
        camera = replace(camera, rotation=lens_from_rectified, offset=lens_from_rectified @ offset)
    else:
        camera = replace(camera, rotation=rectified_from_raw if rectified else np.eye(3), offset=offset)
    is_ambiguous = frame_axes == "auto" or (frame_axes == "raw" and offset.any())
    return camera, rectified_from_raw if is_ambiguous else np.eye(3)


def _compute_stereo_offset(camera_info: Any) -> FloatArray:
    """Return the left camera's position in this camera's rectified axes, from Tx and Ty of P. Zero if it is mono."""
    projection = np.reshape(camera_info.p, (3, 4))
    if not (np.isfinite(projection).all() and np.linalg.det(projection[:, :3])):
        return np.zeros(3)
    return np.asarray(np.linalg.solve(projection[:, :3], projection[:, 3]))


def _is_own_frame(frame_id: str, info_frame_id: str, offset: FloatArray, rigid_frames: Mapping[str, Pose]) -> bool:
    """Return whether `frame_id` is at the right camera of a stereo pair, so that TF already contains the baseline.

    By ROS convention both cameras name the left frame. realsense-ros names the right frame in the image and the left
    one in the CameraInfo, and Orbbec's driver names the right frame in both.
    """

    def has_frame_at(position: FloatArray) -> bool:
        return any(
            np.linalg.norm(pose.translation - position) < BASELINE_TOLERANCE * np.linalg.norm(offset)
            and compute_rotation_angle(np.eye(3), pose.rotation) < MAX_MOUNTING_ANGLE_RAD
            for pose in rigid_frames.values()
        )

    side_tokens = [token for token in _split_name(frame_id) if token in LEFT_NAME_TOKENS | RIGHT_NAME_TOKENS]
    if offset[0] < 0 and has_frame_at(offset) != has_frame_at(-offset):
        return has_frame_at(offset)
    if side_tokens:
        return side_tokens[-1] in RIGHT_NAME_TOKENS
    return bool(info_frame_id) and frame_id.lstrip("/") != info_frame_id.lstrip("/")


def _split_name(frame_id: str) -> list[str]:
    return re.split(r"[^a-z0-9]+", frame_id.lower())
