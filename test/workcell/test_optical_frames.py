import json
import subprocess

import cv2
import numpy as np
import pytest
from workcell_fixtures import build_camera_info_fields, make_pose

from robust_perception.geometry.pose import Pose
from robust_perception.replay.types import make_message
from robust_perception.workcell.optical_frames import make_frame_camera, validate_optical_frame
from robust_perception.workcell.report import FrameRejectedError
from robust_perception.workcell.topics import CAMERA_INFO_TYPE

SYSTEM_PYTHON = "/usr/bin/python3"
IMAGE_GEOMETRY_SCRIPT = """
import json, sys, image_geometry, sensor_msgs.msg
fields, point = json.load(sys.stdin)
model = image_geometry.PinholeCameraModel()
model.fromCameraInfo(sensor_msgs.msg.CameraInfo(**fields))
json.dump(model.project3dToPixel(point), sys.stdout)
"""
BASELINE_M = 0.05
POINT = np.array([0.06, -0.03, 0.5])
K = np.array([[900, 0, 319.5], [0, 900, 239.5], [0, 0, 1]])
D = np.array([-0.1, 0.02, 0.001, 0, 0])
R = make_pose(rotation_vector=(0.01, -0.02, 0.005)).rotation
BODY_FROM_OPTICAL = Pose.from_quaternion([0, 0.015, 0], [-0.5, 0.5, -0.5, 0.5])


def make_info(frame_id="camera", baseline_m=0.0, rotation=None):
    projection = np.column_stack([K, [-K[0, 0] * baseline_m, 0, 0]])
    fields = {"k": K, "d": D, "p": projection, "r": np.eye(3) if rotation is None else rotation}
    info = make_message(CAMERA_INFO_TYPE, build_camera_info_fields() | fields)
    info.header.frame_id = frame_id
    return info


@pytest.mark.parametrize("baseline_m", [0, BASELINE_M])
def test_rectified_projection_matches_image_geometry(baseline_m):
    if subprocess.run([SYSTEM_PYTHON, "-c", "import image_geometry"], capture_output=True).returncode:
        pytest.skip("Debian's python3-image-geometry is not installed")
    info = make_info(baseline_m=baseline_m, rotation=R)
    fields = {"width": 640, "height": 480} | {name.upper(): getattr(info, name).tolist() for name in "kdrp"}
    arguments = json.dumps([fields, POINT.tolist()])
    output = subprocess.check_output([SYSTEM_PYTHON, "-c", IMAGE_GEOMETRY_SCRIPT], input=arguments, text=True)
    camera, _ = make_frame_camera(info, True, "camera", "auto", {})
    assert np.allclose(camera.project(POINT), json.loads(output))


@pytest.mark.parametrize("frame_axes, baseline_m", [("raw", 0), ("rectified", 0), ("auto", BASELINE_M)])
def test_raw_and_rectified_cameras_agree_with_opencv_rectification(frame_axes, baseline_m):
    info = make_info(baseline_m=baseline_m, rotation=R)
    raw_camera, ambiguity = make_frame_camera(info, False, "camera", frame_axes, {})
    rectified_camera, _ = make_frame_camera(info, True, "camera", frame_axes, {})
    expected = cv2.undistortPoints(raw_camera.project(POINT).reshape(1, 1, 2), K, D, R=R, P=K).ravel()
    assert np.allclose(rectified_camera.project(POINT), expected, atol=0.01)
    assert np.allclose(ambiguity, R if frame_axes == "auto" else np.eye(3))


@pytest.mark.parametrize("rectified", [False, True])
@pytest.mark.parametrize(
    "image_frame, info_frame, neighbor_x, is_left_frame",
    [
        ("camera_infra1_optical_frame", "camera_infra1_optical_frame", None, True),  # ROS convention
        ("camera_infra2_optical_frame", "camera_infra1_optical_frame", None, False),  # realsense-ros
        ("camera_right_ir_optical_frame", "camera_right_ir_optical_frame", None, False),  # Orbbec
        ("right_arm_left_optical", "right_arm_left_optical", None, True),
        ("stereo", "stereo", None, True),
        ("second", "first", None, False),
        ("second", "second", -BASELINE_M, False),
        ("right_arm_optical", "right_arm_optical", BASELINE_M, True),
    ],
)
def test_stereo_baseline_counts_once(image_frame, info_frame, neighbor_x, is_left_frame, rectified):
    rigid_frames = {} if neighbor_x is None else {"neighbor": make_pose((neighbor_x, 0, 0))}
    camera, _ = make_frame_camera(make_info(info_frame, BASELINE_M), rectified, image_frame, "auto", rigid_frames)
    point_on_axis = np.array([BASELINE_M if is_left_frame else 0, 0, 0.5])
    assert np.allclose(camera.project(point_on_axis), K[:2, 2])


@pytest.mark.parametrize(
    "frame_id, rigid_frames, is_declared, expected_message",
    [
        ("camera", {"color_optical_frame": BODY_FROM_OPTICAL}, False, "'color_optical_frame'"),
        ("camera_link", {"color_optical_frame": BODY_FROM_OPTICAL}, True, "'color_optical_frame'"),
        ("camera", {"lens": Pose(BODY_FROM_OPTICAL.rotation, np.zeros(3))}, False, "'lens'"),
        ("camera_link", {}, False, "name of a body frame"),
        ("camera_link", {}, True, None),
        ("camera_link_optical", {"camera_link": BODY_FROM_OPTICAL.inverse()}, False, None),
        ("camera", {"tool": BODY_FROM_OPTICAL}, False, None),
    ],
)
def test_body_frames_are_rejected(frame_id, rigid_frames, is_declared, expected_message):
    if expected_message is None:
        assert validate_optical_frame(frame_id, rigid_frames, is_declared) is None
    else:
        with pytest.raises(FrameRejectedError, match=expected_message):
            validate_optical_frame(frame_id, rigid_frames, is_declared)
