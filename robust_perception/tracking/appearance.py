"""The test that a part's surface still looks as it did when the part was verified.

Grey levels are compared at the same surface points, in small overlapping blocks. Each block has its own gain and
offset, so a smooth change of shading passes, but an edge that appears or vanishes does not.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, UInt8Array
from robust_perception.estimation.edge_samples import EdgeSamples
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.jit.compilation import kernel
from robust_perception.tracking.surface_grid import project_point, unproject_grid
from robust_perception.tracking.window import Window

MIN_STRIDE_PX = 2
MAX_GRID_SIDE = 80  # Points.
SMOOTHING_SIDE_PX = 3
SURFACE_MARGIN_PX = 2  # A point is compared if the surface is continuous this far around it.
MAX_DEPTH_STEP_PX = 6.0  # In pixel widths. A larger step is a jump, or hides the point.
BLOCK_SIDE = 4  # Points. Blocks overlap by half.
MIN_BLOCK_POINT_COUNT = 8
MAX_GAIN = 1.4  # Of a block's contrast, and its inverse.
# A block has changed if its residuals exceed these three in quadrature:
MAX_NOISE_SIGMAS = 1.5  # of one pixel. The difference of two smoothed pixels has about a third of this;
MAX_RELATIVE_RESIDUAL = 0.03  # of the grey level, for highlights and soft shadows that move with the view;
MAX_REGISTRATION_ERROR_PX = 0.8  # times the gradient, for the errors of both poses.


class AppearanceChange(NamedTuple):
    changed_fraction: float  # of the compared blocks
    outside_fraction: float  # of the points, which have left the image


@dataclass(frozen=True, eq=False)
class Appearance:
    points: FloatArray  # (rows * columns, 3) in the centred part's frame; NaN off the part
    levels: Float32Array  # (rows, columns) NaN where unknown
    tolerances: Float32Array  # (rows, columns) squared grey levels

    @classmethod
    def from_window(cls, window: Window, samples: EdgeSamples, pose: Pose, noise_sigma: float) -> "Appearance":
        """`samples` are those of the part at `pose` in `window`. `noise_sigma` is in grey levels."""
        pinhole = window.image.pinhole
        stride = max(-(-max(samples.inverse_depth.shape) // MAX_GRID_SIDE), MIN_STRIDE_PX)
        buffer_pinhole = pinhole._replace(cx=pinhole.cx - samples.left, cy=pinhole.cy - samples.top)
        points = unproject_grid(samples.inverse_depth, buffer_pinhole, stride, pose)
        levels, _ = _sample_window(points.reshape(-1, 3), window, samples, pose)
        levels = levels.reshape(points.shape[:2])
        smoothed = _smooth_part_box(window, samples).astype(np.float32)
        gradients = cv2.Sobel(smoothed, -1, 1, 0, scale=1 / 8) ** 2 + cv2.Sobel(smoothed, -1, 0, 1, scale=1 / 8) ** 2
        tolerances = (MAX_NOISE_SIGMAS * noise_sigma) ** 2 + (MAX_RELATIVE_RESIDUAL * levels) ** 2
        tolerances += MAX_REGISTRATION_ERROR_PX**2 * gradients[::stride, ::stride]
        return cls(points.reshape(-1, 3), levels, tolerances.astype(np.float32))

    def measure_change(self, window: Window, samples: EdgeSamples, pose: Pose) -> AppearanceChange:
        levels, outside_fraction = _sample_window(self.points, window, samples, pose)
        changed_fraction = _compare_blocks(self.levels, levels.reshape(self.levels.shape), self.tolerances)
        return AppearanceChange(changed_fraction, outside_fraction)


def _smooth_part_box(window: Window, samples: EdgeSamples) -> UInt8Array:
    """Return the smoothed grey levels under the depth buffer of `samples`."""
    height, width = samples.inverse_depth.shape
    box = window.gray[samples.top : samples.top + height, samples.left : samples.left + width]
    return np.asarray(cv2.blur(box, (SMOOTHING_SIDE_PX, SMOOTHING_SIDE_PX)))


def _sample_window(points: FloatArray, window: Window, samples: EdgeSamples, pose: Pose) -> tuple[Float32Array, float]:
    smoothed = _smooth_part_box(window, samples)
    pinhole = window.image.pinhole
    return _sample_levels(points, pose.matrix, pinhole, smoothed, samples.inverse_depth, samples.left, samples.top)


@kernel
def _sample_levels(
    points: FloatArray,
    pose: FloatArray,
    pinhole: Pinhole,
    gray: UInt8Array,
    inverse_depth: Float32Array,
    left: int,
    top: int,
) -> tuple[Float32Array, float]:
    """Interpolate `gray` at the points that the depth buffer shows; NaN at the others.

    Both start at the pixel (`left`, `top`). Also returns the fraction of the points outside the image of `pinhole`.
    """
    levels = np.empty(len(points), np.float32)
    height, width = inverse_depth.shape
    margin = SURFACE_MARGIN_PX
    point_count = outside_count = 0
    for i in range(len(points)):
        levels[i] = np.nan
        if np.isnan(points[i, 0]):
            continue
        point_count += 1
        u, v, expected = project_point(points, i, pose, pinhole)
        if not (-0.5 <= u < pinhole.width and -0.5 <= v < pinhole.height):
            outside_count += 1
            continue
        u, v = u - left, v - top
        x, y = int(u + 0.5), int(v + 0.5)
        if not (margin <= x < width - margin and margin <= y < height - margin):
            continue
        center = inverse_depth[y, x]
        # Second differences vanish on a plane, however steep.
        horizontal = abs(inverse_depth[y, x - margin] + inverse_depth[y, x + margin] - 2 * center)
        vertical = abs(inverse_depth[y - margin, x] + inverse_depth[y + margin, x] - 2 * center)
        if max(abs(center - expected), horizontal, vertical) < MAX_DEPTH_STEP_PX * expected / pinhole.focal:
            column, row = int(u), int(v)
            upper = gray[row, column] * (column + 1 - u) + gray[row, column + 1] * (u - column)
            lower = gray[row + 1, column] * (column + 1 - u) + gray[row + 1, column + 1] * (u - column)
            levels[i] = upper + (lower - upper) * (v - row)
    return levels, outside_count / max(point_count, 1)


@kernel
def _compare_blocks(reference: Float32Array, levels: Float32Array, tolerances: Float32Array) -> float:
    """Return the fraction of the blocks in which no permitted gain and offset map `reference` to `levels`."""
    height, width = reference.shape
    block_count = changed_count = 0
    for top in range(0, height, BLOCK_SIDE // 2):
        for left in range(0, width, BLOCK_SIDE // 2):
            count = 0
            sum_x = sum_y = sum_xx = sum_xy = sum_yy = tolerance = 0.0
            for row in range(top, min(top + BLOCK_SIDE, height)):
                for column in range(left, min(left + BLOCK_SIDE, width)):
                    x, y = float(reference[row, column]), float(levels[row, column])
                    if not np.isnan(x + y):
                        count += 1
                        sum_x += x
                        sum_y += y
                        sum_xx += x * x
                        sum_xy += x * y
                        sum_yy += y * y
                        tolerance += tolerances[row, column]
            if count < MIN_BLOCK_POINT_COUNT:
                continue
            sum_xx -= sum_x * sum_x / count
            sum_xy -= sum_x * sum_y / count
            sum_yy -= sum_y * sum_y / count
            gain = min(max(sum_xy / (sum_xx + 1e-6), 1 / MAX_GAIN), MAX_GAIN)
            block_count += 1
            changed_count += sum_yy - 2 * gain * sum_xy + gain * gain * sum_xx > tolerance
    return changed_count / max(block_count, 1)
