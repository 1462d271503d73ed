"""The TF links that apply a calibration, chosen so that no frame gets a second parent from the camera's driver."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from robust_perception.calibration.problem import CameraCalibration
from robust_perception.geometry.pose import Pose
from robust_perception.workcell.transforms import TransformBuffer


@dataclass(frozen=True)
class RobotFrames:
    base: str
    flange: str


@dataclass(frozen=True, eq=False)
class StaticTransform:
    parent_frame: str
    child_frame: str
    parent_from_child: Pose
    previous_parent_frame: str  # The child's parent in the recorded TF tree; empty if it had none.

    def format_arguments(self) -> str:
        """Return the arguments of tf2_ros's static_transform_publisher."""
        values = [*self.parent_from_child.translation, *self.parent_from_child.quaternion]
        names = ("x", "y", "z", "qx", "qy", "qz", "qw")
        pose_text = " ".join(f"--{name} {value:.7f}" for name, value in zip(names, values, strict=True))
        return f"{pose_text} {shlex.join(['--frame-id', self.parent_frame, '--child-frame-id', self.child_frame])}"


def list_ancestors(tree: TransformBuffer, frame: str) -> list[str]:
    """Return `frame` and its ancestors, in order. `tree` holds every link as a static transform."""
    parents = {history.child_frame: history.parent_frame for history in tree.get_static_histories()}
    ancestors = [frame.lstrip("/")]
    while ancestors[-1] in parents and parents[ancestors[-1]] not in ancestors:
        ancestors.append(parents[ancestors[-1]])
    return ancestors


def select_static_transforms(
    cameras: Sequence[CameraCalibration], optical_frames: Sequence[str], robot: RobotFrames, tree: TransformBuffer
) -> list[StaticTransform]:
    """Return one link per optical frame. If a camera shares an ancestor with an earlier one, that is its parent."""
    robot_frames = {*list_ancestors(tree, robot.base), *list_ancestors(tree, robot.flange)}
    mount_from_calibrated: dict[str, Pose] = {}
    transforms = []
    for camera, optical_frame in zip(cameras, optical_frames, strict=True):
        ancestors = list_ancestors(tree, optical_frame)
        own_frames = list(takewhile(lambda frame: frame not in mount_from_calibrated, ancestors))
        if not own_frames:
            continue
        if len(own_frames) < len(ancestors):
            parent_frame = ancestors[len(own_frames)]
            parent_from_mount = mount_from_calibrated[parent_frame].inverse()
        else:
            own_frames = _find_camera_frames(ancestors, robot_frames)
            parent_frame = robot.base if camera.mount == "base" else robot.flange
            parent_from_mount = Pose.identity()
        for frame in own_frames:
            camera_from_frame = tree.lookup_trajectory(optical_frame, frame, 0).target_from_camera
            mount_from_calibrated[frame] = camera.mount_from_camera @ camera_from_frame
        child_frame = own_frames[-1]
        previous_parent_frame = ancestors[len(own_frames)] if len(own_frames) < len(ancestors) else ""
        parent_from_child = parent_from_mount @ mount_from_calibrated[child_frame]
        transforms.append(StaticTransform(parent_frame, child_frame, parent_from_child, previous_parent_frame))
    return transforms


def _find_camera_frames(ancestors: Sequence[str], robot_frames: set[str]) -> list[str]:
    """Return the leading `ancestors` that belong to the camera.

    That is all of them if the camera is not connected to the robot. Otherwise it is those with the optical frame's
    first word, because drivers prefix their frames with the camera's name.
    """
    if ancestors[-1] not in robot_frames:
        return list(ancestors)
    prefix = _get_first_word(ancestors[0])
    return list(takewhile(lambda frame: frame not in robot_frames and _get_first_word(frame) == prefix, ancestors))


def _get_first_word(frame: str) -> str:
    return re.split(r"[_/]", frame)[0]
