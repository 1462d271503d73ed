"""A grey image computed from a depth image, for cameras that deliver only depth."""

import cv2
import numpy as np

from robust_perception.array_types import Float32Array, UInt8Array
from robust_perception.geometry.pinhole import Pinhole

SMOOTHING_SIGMA_PX = 0.9
LIGHT_WEIGHTS = (45.0, 60.0, 95.0)  # Grey levels per unit of the normal's components. Oblique, so that creases show.
AMBIENT_LEVEL = 70.0
RELIEF_WINDOW_PX = 21  # A pixel in front of this window's mean is brighter, which separates parallel surfaces.
RELIEF_SCALE_PX = 8.0
RELIEF_LEVELS = 40.0


def compute_filled_log_depth(depth: Float32Array, focal: float) -> Float32Array:
    """Return `focal` * log(`depth` / its mean): relative depth in pixel widths, whose gradient is the surface slope.

    A pixel whose `depth` is not positive and finite takes the value of the nearest valid pixel.
    """
    is_valid = np.isfinite(depth) & (depth > 0)
    if not is_valid.any():
        return np.zeros(depth.shape, np.float32)
    valid_depths = depth[is_valid].astype(np.float32)
    values = np.float32(focal) * np.log(valid_depths / valid_depths.mean())
    holes = (~is_valid).astype(np.uint8)
    _, labels = cv2.distanceTransformWithLabels(holes, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    return np.asarray(
        values[np.asarray(labels, np.int32) - 1], np.float32
    )  # The valid pixels are labelled from 1, in raster order.


def render_depth_shading(depth: Float32Array, pinhole: Pinhole) -> UInt8Array:
    """Shade the surface normals of `depth` (height, width; 0 where invalid) into a (height, width, 1) image."""
    surface = cv2.GaussianBlur(compute_filled_log_depth(depth, pinhole.focal), (5, 5), SMOOTHING_SIGMA_PX)
    slope_u = cv2.Sobel(surface, cv2.CV_32F, 1, 0, scale=1 / 8)
    slope_v = cv2.Sobel(surface, cv2.CV_32F, 0, 1, scale=1 / 8)
    weight_u, weight_v, weight_z = LIGHT_WEIGHTS
    shading = (weight_u * slope_u + weight_v * slope_v + weight_z) / np.sqrt(slope_u**2 + slope_v**2 + 1)
    relief = cv2.blur(surface, (RELIEF_WINDOW_PX, RELIEF_WINDOW_PX)) - surface
    levels = AMBIENT_LEVEL + shading + RELIEF_LEVELS * relief / (np.abs(relief) + RELIEF_SCALE_PX)
    return np.asarray(levels.clip(0, 255).round(), np.uint8)[..., None]
