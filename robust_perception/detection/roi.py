"""The region of a rectified image that is searched."""

from dataclasses import replace

import numpy as np

from robust_perception.array_types import BoolArray, FloatArray
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.sensors.rectification import RectifiedImage

Roi = tuple[int, int, int, int]  # x, y, width and height, in pixels of the camera's image


def project_centers(poses: FloatArray, pinhole: Pinhole) -> FloatArray:
    """Return the pixels (n, 2) of the parts' centres at `poses` (n, 3, 4)."""
    return np.asarray(poses[:, :2, 3] / poses[:, 2:, 3] * pinhole.focal + [pinhole.cx, pinhole.cy])


def rectify_roi_grid(roi: Roi, camera: Camera, image: RectifiedImage) -> FloatArray:
    """Return a 5x5 grid over `roi` as pixels (25, 2) of `image`."""
    x, y, width, height = roi
    columns = np.linspace(x, x + width, 5).clip(0, camera.width)
    rows = np.linspace(y, y + height, 5).clip(0, camera.height)
    grid = np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2)
    rays = camera.unproject(grid) @ image.camera_from_pinhole.rotation
    slopes = np.nan_to_num(rays[:, :2] / rays[:, 2:].clip(1e-3))
    return np.asarray(slopes * image.pinhole.focal + [image.pinhole.cx, image.pinhole.cy])


def compute_roi_mask(roi: Roi | None, camera: Camera, image: RectifiedImage, points: FloatArray) -> BoolArray:
    """Return which of `points` (n, 3), in the pinhole frame of `image`, project into `roi`."""
    if roi is None or not len(points):
        return np.ones(len(points), bool)
    offsets = camera.project(image.camera_from_pinhole.apply(points)) - roi[:2]
    return np.asarray(((offsets >= 0) & (offsets <= roi[2:])).all(axis=1))


def crop_image(image: RectifiedImage, pixels: FloatArray, margin_px: float) -> RectifiedImage:
    """Crop `image` to the bounding box of `pixels` (n, 2) plus `margin_px`, and to at least one pixel."""
    pinhole = image.pinhole
    size = np.array([pinhole.width, pinhole.height])
    start = (pixels.min(0) - margin_px).clip(0, size - 1).astype(int)
    stop = (pixels.max(0) + margin_px).clip(start + 1, size).astype(int)
    left, top = start.tolist()
    right, bottom = stop.tolist()
    window = np.s_[top:bottom, left:right]
    return replace(
        image,
        pixels=np.ascontiguousarray(image.pixels[window]),
        valid_mask=None if image.valid_mask is None else np.ascontiguousarray(image.valid_mask[window]),
        pinhole=Pinhole(pinhole.focal, pinhole.cx - left, pinhole.cy - top, right - left, bottom - top),
    )
