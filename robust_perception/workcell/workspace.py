"""The bin's bounding box, and the pick order."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pose import Pose
from robust_perception.results import Detection

Roi = tuple[int, int, int, int]  # x, y, width, height in pixels.

HIGH_CONFIDENCE_SCORE = 0.999  # A tenth of the failure probability that green allows.
VISIBLE_FRACTION_STEP = 0.1  # Visible fractions are quantised to this step, so that height breaks the ties.
GRID_POINTS_PER_AXIS = 5  # The box is projected as a grid, because lens distortion curves its edges.


@dataclass(frozen=True, eq=False)
class WorkspaceBox:
    """An axis-aligned box in the bin frame, whose z axis points up. The corners are in metres."""

    min_corner: FloatArray
    max_corner: FloatArray
    bin_from_camera: Pose

    def contains(self, point_in_camera: FloatArray, margin_m: float = 0.0) -> bool:
        point_in_bin = self.bin_from_camera.apply(point_in_camera)
        return bool(np.all((self.min_corner - margin_m <= point_in_bin) & (point_in_bin <= self.max_corner + margin_m)))

    def is_center_visible(self, camera: Camera) -> bool:
        """Return whether the centre of the box's floor projects into the image."""
        center = np.append((self.min_corner[:2] + self.max_corner[:2]) / 2, self.min_corner[2])
        u, v = camera.project(self.bin_from_camera.inverse().apply(center))
        return bool(0 <= u < camera.width and 0 <= v < camera.height)

    @property
    def up_direction(self) -> FloatArray:
        """The bin frame's z axis, in the camera's axes."""
        return np.asarray(self.bin_from_camera.rotation[2])

    def compute_roi(self, camera: Camera, limit: Roi | None) -> Roi | None:
        """Return the projected box's bounding rectangle, clipped to `limit` and the image. None if it is empty."""
        x, y, width, height = limit or (0, 0, camera.width, camera.height)
        top_left = np.array([x, y])
        bottom_right = np.minimum([x + width, y + height], [camera.width, camera.height])
        axis_coordinates = np.linspace(self.min_corner, self.max_corner, GRID_POINTS_PER_AXIS).T
        points_in_camera = self.bin_from_camera.inverse().apply(np.array(list(product(*axis_coordinates))))
        if np.all(points_in_camera[:, 2] <= 0):
            return None
        if np.all(points_in_camera[:, 2] > 0):
            pixels = camera.project(points_in_camera)
            top_left = np.fmax(top_left, np.floor(pixels.min(axis=0)))
            bottom_right = np.fmin(bottom_right, np.ceil(pixels.max(axis=0)))
        size = bottom_right - top_left
        if not np.all(size > 0):
            return None
        return int(top_left[0]), int(top_left[1]), int(size[0]), int(size[1])


def compute_pick_order_key(detection: Detection, center: FloatArray, up_direction: FloatArray) -> tuple[float, ...]:
    """Return a sort key: greens by high confidence, then visible fraction, then height; after them yellows by score."""
    if detection.light != "green":
        return (2, -detection.score)
    confidence_rank = 1 if detection.score < HIGH_CONFIDENCE_SCORE else 0
    visibility_level = round(detection.visible_fraction / VISIBLE_FRACTION_STEP)
    height = float(center @ up_direction)
    return (confidence_rank, -visibility_level, -height)
