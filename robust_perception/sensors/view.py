"""One camera at one instant."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, ImageArray
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pose import Pose

MAX_VIEW_COUNT = 8
MAX_ORTHONORMALITY_ERROR = 0.02  # Of a rotation matrix whose entries were rounded.
DEFAULT_POSE_SIGMA_MM = 0.5
DEFAULT_POSE_SIGMA_DEG = 0.05


@dataclass(frozen=True, eq=False)
class View:
    """An image, a depth image or both, with the camera's calibration and pose.

    The sigmas are those of `world_from_camera`, for each axis. `name` identifies the view in reasons.
    """

    image: ImageArray | None  # grey (h, w) or BGR (h, w, 3), of 8 or 16 bits
    camera: Camera
    depth: Float32Array | FloatArray | None = None  # (h, w) z in metres, on the camera's pixels; 0 or NaN if invalid
    world_from_camera: Pose = field(default_factory=Pose.identity)
    pose_sigma_mm: float = DEFAULT_POSE_SIGMA_MM
    pose_sigma_deg: float = DEFAULT_POSE_SIGMA_DEG
    name: str = ""


def validate_views(views: Sequence[View]) -> None:
    """Raise InputError for a wrong number of views, or a view without data or without a rigid pose."""
    if not 0 < len(views) <= MAX_VIEW_COUNT:
        raise InputError(f"There are {len(views)} views. Give from 1 to {MAX_VIEW_COUNT}.")
    for index, view in enumerate(views):
        if view.image is None and view.depth is None:
            raise InputError(f"View {index} has neither an image nor depth. Give at least one of them.")
        if not (view.pose_sigma_mm >= 0 and view.pose_sigma_deg >= 0):
            sigmas = f"pose_sigma_mm ({view.pose_sigma_mm}) and pose_sigma_deg ({view.pose_sigma_deg})"
            raise InputError(f"In view {index}, {sigmas} must be at least 0.")
        if not _is_rigid(view.world_from_camera):
            raise InputError(
                f"world_from_camera of view {index} is not a Pose with a rotation and a finite translation."
            )


def _is_rigid(pose: Pose) -> bool:
    if not isinstance(pose, Pose) or np.shape(pose.rotation) != (3, 3) or np.shape(pose.translation) != (3,):
        return False
    is_orthonormal = np.abs(pose.rotation @ pose.rotation.T - np.eye(3)).max() < MAX_ORTHONORMALITY_ERROR
    return bool(is_orthonormal and np.linalg.det(pose.rotation) > 0 and np.isfinite(pose.translation).all())
