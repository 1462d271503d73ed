"""The truth of a training view, and the comparison of a pose with it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, UInt8Array
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_normalized_pose_error
from robust_perception.settings import DEFAULT_SETTINGS
from robust_perception.simulation.path_tracing.views import RenderedObject

MAX_MATCH_DISTANCE_DIAMETERS = 0.15  # Across the line of sight, for a pose to be on a part.
MIN_DIFFERING_PIXEL_COUNT = 60  # A look-alike with fewer is labelled neither correct nor wrong.
NO_MATCH_ERROR = 99.0


@dataclass(frozen=True)
class PoseLabel:
    error: float  # in default tolerances; NO_MATCH_ERROR if the pose is on no target
    object_index: int  # of the target or look-alike that the pose is on, or -1
    is_look_alike: bool
    is_decidable: bool  # False on a look-alike whose difference the input cannot show


class LabeledView(NamedTuple):
    """The fields of a `RenderedView` that the verifier's samples need."""

    image: UInt8Array
    camera: Camera
    depth: Float32Array | None
    world_from_camera: Pose
    true_world_from_camera: Pose
    scene_kind: str
    objects: tuple[RenderedObject, ...]


def label_pose(pose: Pose, part: Part, view: LabeledView, is_scale_observable: bool) -> PoseLabel:
    """Compare a pose of the centred part in the true camera's frame with the objects of `view`."""
    direction = pose.translation / np.linalg.norm(pose.translation)
    label = PoseLabel(NO_MATCH_ERROR, -1, is_look_alike=False, is_decidable=True)
    for index, item in enumerate(view.objects):
        if item.role not in ("target", "look_alike"):
            continue
        center = item.camera_from_part.translation
        if center @ center - (center @ direction) ** 2 > (MAX_MATCH_DISTANCE_DIAMETERS * part.diameter) ** 2:
            continue
        if item.role == "target":
            error = compute_normalized_pose_error(item.camera_from_part, pose, part, DEFAULT_SETTINGS)
            if error < min(label.error, 1 if label.is_look_alike else np.inf):
                label = PoseLabel(error, index, is_look_alike=False, is_decidable=True)
        elif label.error > 1:
            is_visible = item.differing_pixel_count >= MIN_DIFFERING_PIXEL_COUNT
            is_decidable = is_scale_observable if item.look_alike_kind == "larger" else is_visible
            label = PoseLabel(NO_MATCH_ERROR, index, is_look_alike=True, is_decidable=is_decidable)
    return label
