"""The verifier features from the depth image at a refined pose, against the exact surface.

Depth in front of the surface is occlusion, and depth behind it contradicts the pose. Depth at the rim's level outside
the silhouette suggests that the part continues where the model ends.
"""

import math

import cv2
import numpy as np

from robust_perception.array_types import BoolArray, FloatArray, UInt8Array
from robust_perception.detection.preprocessing import PreprocessedFrame
from robust_perception.estimation.depth_comparison import SurfaceComparison, compare_surface
from robust_perception.geometry.pose import Pose
from robust_perception.prediction.model import Model
from robust_perception.sensors.depth_image import find_dominant_ratio

DIAMETER_CELLS = 64
TIGHT_NOISE_SIGMAS = 2.5
TIGHT_DIAMETERS = 0.005
LOOSE_DIAMETERS = 0.04
CORE_WINDOW_CELLS = 3  # Erodes the interior, because a stereo matcher mixes the two sides of a jump.
FATTENING_WINDOW_CELLS = 5  # A stereo matcher widens a foreground object by about half of this window.
OUTLINE_WINDOW_CELLS = 9
SMOOTHING_WINDOW_CELLS = 7
MAX_OFFSET_PERCENT = 50.0

# Fractions are of the surface's cells, so that those without a measurement count for nothing.
# A region's size is the square root of its area, in diameters. Residuals are taken after removing the dominant ratio.
DEPTH_FEATURE_NAMES = (
    "depth_valid_fraction",
    "depth_visible_fraction",  # Of the measured cells: those without an occluder.
    "depth_log_cell_count",
    "depth_log_noise",  # In diameters.
    "depth_sqrt_offset_percent",  # The signed square root of the dominant ratio's deviation from 1.
    "depth_sqrt_absolute_offset_percent",
    "depth_uncentered_agreeing",
    "depth_tight_agreeing",
    "depth_tight_front",
    "depth_tight_behind",
    "depth_loose_agreeing",
    "depth_loose_behind",
    "depth_core_behind",  # Away from the outline and from jumps.
    "depth_log_residual_sigmas",  # Root mean square of the agreeing cells.
    "depth_log_smooth_residual",  # The same after smoothing, in diameters: bending or tilt.
    "depth_tight_behind_region",
    "depth_loose_behind_region",
    "depth_core_behind_region",
    "depth_core_invalid_region",
    "depth_shallow_front_region",  # In front, but by too little to be another part.
    "depth_outline_behind",
    "depth_outline_level",
    "depth_outline_front",
    "depth_outline_level_region",
)


def compute_depth_features(frame: PreprocessedFrame, model: Model, pose: Pose) -> dict[str, float]:
    """Return the DEPTH_FEATURE_NAMES of the centred part at `pose`. `frame` must have depth."""
    assert frame.depth is not None
    comparison = compare_surface(model.mesh, pose, frame.depth, DIAMETER_CELLS)
    diameter = model.part.diameter
    distance = float(pose.translation[2])
    noise_m = frame.depth.relative_noise * distance
    tight_m = math.hypot(TIGHT_NOISE_SIGMAS * noise_m, TIGHT_DIAMETERS * diameter)
    loose_m = math.hypot(tight_m, LOOSE_DIAMETERS * diameter)
    cell_diameters = distance / comparison.grid.focal / diameter
    ratios = comparison.ratios
    mode = find_dominant_ratio(ratios, (tight_m + loose_m) / 2 / distance) if len(ratios) else 1.0
    offset_percent = min(max(100 * math.log(mode), -MAX_OFFSET_PERCENT), MAX_OFFSET_PERCENT)

    is_measured = comparison.is_interior & (comparison.measured > 0)
    is_core = cv2.erode(comparison.is_interior.view(np.uint8), _make_window(CORE_WINDOW_CELLS)).view(bool)
    residuals = (comparison.measured / mode - comparison.predicted) * comparison.incidences * is_measured
    uncentered_residuals = (comparison.measured - comparison.predicted) * comparison.incidences
    is_agreeing = is_measured & (np.abs(residuals) < loose_m)
    is_tight_behind = residuals > tight_m
    is_loose_behind = residuals > loose_m
    is_tight_front = residuals < -tight_m
    masks = {
        "depth_valid_fraction": is_measured,
        "depth_uncentered_agreeing": is_measured & (np.abs(uncentered_residuals) < loose_m),
        "depth_tight_agreeing": is_measured & ~is_tight_behind & ~is_tight_front,
        "depth_tight_front": is_tight_front,
        "depth_tight_behind": is_tight_behind,
        "depth_loose_agreeing": is_agreeing,
        "depth_loose_behind": is_loose_behind,
        "depth_core_behind": is_loose_behind & is_core,
    }
    regions = {
        "depth_tight_behind_region": is_tight_behind,
        "depth_loose_behind_region": is_loose_behind,
        "depth_core_behind_region": is_tight_behind & is_core,
        "depth_core_invalid_region": is_core & ~is_measured,
        "depth_shallow_front_region": is_tight_front & is_agreeing & is_core,
    }
    cell_count = max(int(np.count_nonzero(comparison.is_interior)), 1)
    features = {name: int(np.count_nonzero(mask)) / cell_count for name, mask in masks.items()}
    features |= {name: _measure_largest_region(mask) * cell_diameters for name, mask in regions.items()}
    residual_m, smooth_residual_m = _measure_residuals(residuals, is_agreeing)
    return features | {
        "depth_visible_fraction": 1 - np.count_nonzero(residuals < -loose_m) / max(len(ratios), 1),
        "depth_log_cell_count": math.log1p(np.count_nonzero(is_agreeing)),
        "depth_log_noise": math.log(noise_m / diameter),
        "depth_sqrt_offset_percent": math.copysign(abs(offset_percent) ** 0.5, offset_percent),
        "depth_sqrt_absolute_offset_percent": abs(offset_percent) ** 0.5,
        "depth_log_residual_sigmas": math.log(residual_m / noise_m + 0.1),
        "depth_log_smooth_residual": math.log(smooth_residual_m / diameter + 1e-4),
        **_describe_outline(comparison, mode, (tight_m + loose_m) / 2, cell_diameters),
    }


def _make_window(side: int) -> UInt8Array:
    return np.ones((side, side), np.uint8)


def _measure_largest_region(mask: BoolArray) -> float:
    """Return the square root of the largest connected region's cell count."""
    if not mask.any():
        return 0.0
    _, labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)
    return math.sqrt(np.bincount(labels[mask].astype(int)).max())


def _measure_residuals(residuals: FloatArray, mask: BoolArray) -> tuple[float, float]:
    """Return the root mean square of `residuals` in `mask`, before and after smoothing."""
    if not mask.any():
        return 0.0, 0.0
    window = (SMOOTHING_WINDOW_CELLS, SMOOTHING_WINDOW_CELLS)
    smoothed = cv2.blur(residuals * mask, window)[mask] / cv2.blur(mask.astype(float), window)[mask]
    return math.sqrt(np.mean(residuals[mask] ** 2)), math.sqrt(np.mean(smoothed**2))


def _describe_outline(
    comparison: SurfaceComparison, mode: float, tolerance_m: float, cell_diameters: float
) -> dict[str, float]:
    """Compare the depth in a band outside the silhouette, holes included, with the range of the adjacent rim's."""
    predicted = comparison.predicted
    is_surface = predicted > 0
    window = _make_window(OUTLINE_WINDOW_CELLS)
    farthest = cv2.dilate(predicted, window)
    nearest = cv2.erode(np.where(is_surface, predicted, np.float32(np.inf)), window)
    is_band = (farthest > 0) & (cv2.dilate(is_surface.view(np.uint8), _make_window(FATTENING_WINDOW_CELLS)) == 0)
    measured = comparison.measured / mode
    is_measured = is_band & (measured > 0)
    is_behind = is_measured & (measured > farthest + tolerance_m)
    is_front = is_measured & (measured < nearest - tolerance_m)
    is_level = is_measured & ~is_behind & ~is_front
    cell_count = max(int(np.count_nonzero(is_band)), 1)
    return {
        "depth_outline_behind": np.count_nonzero(is_behind) / cell_count,
        "depth_outline_level": np.count_nonzero(is_level) / cell_count,
        "depth_outline_front": np.count_nonzero(is_front) / cell_count,
        "depth_outline_level_region": _measure_largest_region(is_level) * cell_diameters,
    }
