"""The input and the output of a calibration.

A camera's "mount" and the parts' "anchor" are the robot frame to which each is fixed: the base or the flange.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from robust_perception.array_types import FloatArray
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose

RobotFrame = Literal["base", "flange"]


@dataclass(frozen=True, eq=False)
class Observation:
    """One detection by one camera at one robot pose."""

    camera_index: int
    robot_pose_index: int
    part: Part
    camera_from_center: Pose
    covariance: FloatArray  # (6, 6) in the camera's axes, without the errors of the calibration and the part's size.
    depth_ratio: float | None = None  # The measured depth over that of `camera_from_center`.


@dataclass(frozen=True, eq=False)
class CalibrationProblem:
    cameras: Sequence[Camera]
    camera_names: Sequence[str]
    robot_poses: Sequence[Pose]  # base_from_flange
    observations: Sequence[Observation]

    def compute_transform(self, target: RobotFrame, source: RobotFrame, observation: Observation) -> Pose:
        """Return target_from_source at the robot pose of `observation`."""
        if target == source:
            return Pose.identity()
        base_from_flange = self.robot_poses[observation.robot_pose_index]
        return base_from_flange if target == "base" else base_from_flange.inverse()


@dataclass(frozen=True, eq=False)
class CameraMounting:
    mount: RobotFrame
    mount_from_camera: Pose


@dataclass(frozen=True, eq=False)
class Instance:
    """One physical part, and its observations."""

    part: Part
    anchor_from_center: Pose
    observations: list[Observation]


class Estimate(NamedTuple):
    value: float
    sigma: float


@dataclass(frozen=True, eq=False)
class CameraCalibration:
    mount: RobotFrame
    mount_from_camera: Pose
    covariance: FloatArray  # (6, 6): the camera's position and rotation vector, in the mount's axes.
    focal_factor: Estimate  # The true focal length over the calibrated one.
    depth_factor: Estimate | None  # The true depth over the measured one.


@dataclass(frozen=True, eq=False)
class CellCalibration:
    anchor: RobotFrame
    cameras: list[CameraCalibration]
    size_factors: dict[str, Estimate]  # By part name: the true size over the CAD file's.
    robot_sigma_m: float  # Of the reported robot poses, for each axis.
    robot_sigma_rad: float
    inliers: list[Observation]
    outlier_pose_indices: list[int]  # The robot poses that disagree with the images.
