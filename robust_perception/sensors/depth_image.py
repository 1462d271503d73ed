"""A depth image on the pixel grid of a pinhole camera, and the kernels that read it."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.jit.compilation import kernel_inline, kernel_no_alloc

MODE_TRIAL_COUNT = 8  # Finds a mode of 40% of the values with a probability of 98%.
BEHIND_MODE_PENALTY = 0.3  # Occlusion explains depth in front of a surface, but nothing explains depth behind it.


class DepthImage(NamedTuple):
    depths: Float32Array  # (height, width) z in metres; 0 where invalid
    pinhole: Pinhole
    relative_noise: float  # the standard deviation of one pixel's depth, divided by that depth


def make_empty_depth_image(pinhole: Pinhole) -> DepthImage:
    """Return the placeholder that kernels receive for a frame without depth."""
    return DepthImage(np.zeros((0, 0), np.float32), pinhole, 0.0)


@kernel_inline
def sample_depth(depth: DepthImage, x: float, y: float, z: float) -> float:
    """Return the depth of the pixel that the point projects to, or 0 if it is invalid or outside the image."""
    scale = depth.pinhole.focal / z
    u = x * scale + depth.pinhole.cx + 0.5
    v = y * scale + depth.pinhole.cy + 0.5
    is_inside = 0 <= u < depth.depths.shape[1] and 0 <= v < depth.depths.shape[0]
    return float(depth.depths[np.uint32(v), np.uint32(u)]) if is_inside else 0.0


@kernel_no_alloc
def find_dominant_ratio(ratios: Float32Array, tolerance: float) -> float:
    """Return the mode of `ratios`, measured over predicted depth, with a kernel of width `tolerance`.

    Ratios of 0 are invalid, and are ignored. Returns 1 if no trial has more support than 1 itself.
    """
    inverse_tolerance = np.float32(1 / tolerance)
    best_ratio = np.float32(1)
    best_support = np.float32(0)
    for trial in range(MODE_TRIAL_COUNT + 1):
        ratio = ratios[(2 * trial - 1) * len(ratios) // (2 * MODE_TRIAL_COUNT)] if trial else np.float32(1)
        if ratio == 0:
            continue
        support = np.float32(0)
        for i in range(len(ratios)):
            residual = (ratios[i] - ratio) * inverse_tolerance
            support += max(np.float32(1) - residual * residual, np.float32(0))
            support -= np.float32(BEHIND_MODE_PENALTY) * np.float32(residual > np.float32(1))
        if support > best_support or not trial:
            best_ratio = ratio
            best_support = support
    weight_sum = np.float32(1e-6)
    residual_sum = np.float32(0)
    for i in range(len(ratios)):
        residual = (ratios[i] - best_ratio) * inverse_tolerance
        weight = max(np.float32(2) - residual * residual, np.float32(0))
        weight_sum += weight
        residual_sum += weight * residual
    return float(best_ratio + tolerance * residual_sum / weight_sum)
