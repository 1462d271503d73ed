import numpy as np
import pytest
from workcell_fixtures import make_pose, make_transforms

from robust_perception.calibration.problem import CameraCalibration, Estimate
from robust_perception.calibration.static_transforms import RobotFrames, select_static_transforms
from robust_perception.workcell.transforms import TransformBuffer

ROBOT_LINKS = [("base", "wrist"), ("wrist", "tool0")]
DRIVER_LINKS = [("camera_link", "camera_color"), ("camera_color", "camera_optical"), ("camera_link", "camera_infra")]


def make_tree(transforms):
    tree = TransformBuffer()
    for child, (parent, pose) in transforms.items():
        tree.add_transforms(make_transforms(0, parent, child, pose), static=True)
    return tree


@pytest.mark.parametrize(
    "mounting_links, previous_parent",
    [([], ""), ([("tool0", "camera_link")], "tool0"), ([("wrist", "bracket"), ("bracket", "camera_link")], "bracket")],
)
def test_published_links_give_the_calibrated_poses(mounting_links, previous_parent):
    rng = np.random.default_rng(0)
    links = ROBOT_LINKS + DRIVER_LINKS + mounting_links
    transforms = {child: (parent, make_pose(*rng.normal(size=(2, 3)))) for parent, child in links}
    optical_frames = ["camera_optical", "camera_infra"]
    poses = [make_pose(*rng.normal(size=(2, 3))) for _ in optical_frames]
    cameras = [CameraCalibration("flange", pose, np.eye(6), Estimate(1, 0), None) for pose in poses]
    selected = select_static_transforms(cameras, optical_frames, RobotFrames("base", "tool0"), make_tree(transforms))
    assert [(item.parent_frame, item.child_frame, item.previous_parent_frame) for item in selected] == [
        ("tool0", "camera_link", previous_parent),
        ("camera_link", "camera_infra", "camera_link"),
    ]
    tree = make_tree(transforms | {item.child_frame: (item.parent_frame, item.parent_from_child) for item in selected})
    for frame, pose in zip(optical_frames, poses, strict=True):
        assert np.allclose(tree.lookup_trajectory("tool0", frame, 0).target_from_camera.matrix, pose.matrix)
