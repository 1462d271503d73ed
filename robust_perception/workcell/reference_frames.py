"""A part's user-defined reference frame, bounding box and symmetries, as a motion planner needs them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.errors import InputError
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose, translate_covariance
from robust_perception.results import Detection, Rival
from robust_perception.verification.frames import rotate_covariance
from robust_perception.workcell.transforms import QUATERNION_NORM_TOLERANCE

MAX_PRINCIPAL_BOX_VOLUME_RATIO = 0.9  # The box uses the principal axes only if they reduce its volume below this.
IDENTITY_POSE_VALUES = (0, 0, 0, 0, 0, 0, 1)  # x, y, z, qx, qy, qz, qw.


@dataclass(frozen=True, eq=False)
class PartReferenceFrame:
    """The frame whose pose is reported for a part, and the part's oriented bounding box."""

    part: Part
    cad_from_reference: Pose
    cad_from_box: Pose
    box_size: FloatArray  # (3,) in metres.

    @classmethod
    def from_part(cls, part: Part, cad_from_reference: Pose) -> "PartReferenceFrame":
        """Fit the bounding box along the CAD axes, or along the principal axes if that box is clearly smaller."""
        principal_axes = np.linalg.eigh(np.cov(part.hull.T))[1]
        principal_axes[:, 2] = np.cross(principal_axes[:, 0], principal_axes[:, 1])
        cad_box_volume = np.ptp(part.vertices, axis=0).prod()
        principal_box_volume = np.ptp(part.vertices @ principal_axes, axis=0).prod()
        use_principal_axes = principal_box_volume < MAX_PRINCIPAL_BOX_VOLUME_RATIO * cad_box_volume
        box_axes = principal_axes if use_principal_axes else np.eye(3)
        coordinates = part.vertices @ box_axes
        center_offset = box_axes @ (coordinates.min(axis=0) + coordinates.max(axis=0)) / 2
        return cls(part, cad_from_reference, Pose(box_axes, part.centre + center_offset), np.ptp(coordinates, axis=0))

    def to_centered_pose(self, target_from_reference: Pose) -> Pose:
        """Return target_from_center: the pose of the frame with the CAD axes at the part's centre."""
        return self.part.to_centered_pose(target_from_reference @ self.cad_from_reference.inverse())

    def describe_symmetries(self) -> dict[str, Any]:
        """Return the symmetries in the reference frame, as JSON. `pose @ equivalent` is equivalent to `pose`."""
        reference_from_center = self.to_centered_pose(Pose.identity())
        equivalents = []
        for rotation in self.part.symmetry.rotations:
            equivalent = reference_from_center @ Pose(rotation, np.zeros(3)) @ reference_from_center.inverse()
            equivalents.append(
                {"position": equivalent.translation.tolist(), "orientation": equivalent.quaternion.tolist()}
            )
        axis = None
        if self.part.symmetry.axis is not None:
            direction = reference_from_center.rotation @ self.part.symmetry.axis
            axis = {"point": reference_from_center.translation.tolist(), "direction": direction.tolist()}
        return {"equivalents": equivalents, "axis": axis}


def make_reference_frames(parts: Sequence[Part], pose_values: Sequence[float]) -> dict[str, PartReferenceFrame]:
    """Return the reference frames by part name.

    `pose_values` is the parameter `reference_frames`: x, y, z, qx, qy, qz, qw of cad_from_reference for each part in
    order, or empty for the CAD frames.
    """
    default_values = IDENTITY_POSE_VALUES * len(parts)
    values = np.array(pose_values or default_values, float)
    if len(values) != len(default_values):
        raise InputError(
            f"reference_frames has {len(values)} numbers, but needs {len(default_values)}: "
            "x, y, z, qx, qy, qz, qw for each model in order."
        )
    reference_frames = {}
    for part, row in zip(parts, values.reshape(-1, len(IDENTITY_POSE_VALUES)), strict=True):
        quaternion_norm = np.linalg.norm(row[3:])
        if not np.isclose(quaternion_norm, 1, atol=QUATERNION_NORM_TOLERANCE):
            raise InputError(
                f"The quaternion for '{part.name}' in reference_frames has length {quaternion_norm:g}; "
                "expected length 1. Give x, y, z, qx, qy, qz, qw."
            )
        reference_frames[part.name] = PartReferenceFrame.from_part(part, Pose.from_quaternion(row[:3], row[3:]))
    return reference_frames


def change_body_frame(detection: Detection, pose: Pose) -> Detection:
    """Express `detection` by `pose`, that of another frame fixed to the same part, and propagate the covariance."""
    lever_arm = pose.translation - detection.pose.translation
    covariance = translate_covariance(detection.covariance, lever_arm) if lever_arm.any() else detection.covariance
    return replace(detection, pose=pose, covariance=covariance)


def center_detection(detection: Detection, part: Part) -> Detection:
    """Move the pose and covariance from the CAD origin to the part's centre, where error bounds are computed."""
    return change_body_frame(detection, part.to_centered_pose(detection.pose))


def transform_to_target_frame(
    detection: Detection, target_from_camera: Pose, reference_frames: Mapping[str, PartReferenceFrame]
) -> Detection:
    """Convert the pose, covariance and rivals of `detection` from camera_from_cad to target_from_reference."""
    camera_from_reference = detection.pose @ reference_frames[detection.part].cad_from_reference
    covariance_in_camera = change_body_frame(detection, camera_from_reference).covariance
    return replace(
        detection,
        pose=target_from_camera @ camera_from_reference,
        covariance=rotate_covariance(covariance_in_camera, target_from_camera.rotation),
        rivals=tuple(
            transform_rival_to_target(rival, target_from_camera, reference_frames) for rival in detection.rivals
        ),
        grasps=tuple(grasp.transform(target_from_camera) for grasp in detection.grasps),
    )


def transform_rival_to_target(
    rival: Rival, target_from_camera: Pose, reference_frames: Mapping[str, PartReferenceFrame]
) -> Rival:
    """Convert the pose of `rival` from camera_from_cad to target_from_reference."""
    return replace(rival, pose=target_from_camera @ rival.pose @ reference_frames[rival.part].cad_from_reference)
