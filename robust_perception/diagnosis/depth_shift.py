"""Estimation of a lateral shift between the depth image and the intensity image, from parts located by their edges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, IntArray
from robust_perception.estimation.depth_comparison import SurfaceComparison
from robust_perception.jit.compilation import kernel
from robust_perception.sensors.depth_image import DepthImage

SAMPLE_COUNT = 120  # Per part.
COARSE_STEP_PX = 4
MAX_SHIFT_PX = 48  # About the parallax of an RGB-D camera whose depth was not registered.
PLATEAU_AGREEMENT = 0.02  # Below the maximum.


class ShiftSamples(NamedTuple):
    pixels: IntArray  # (n, 2) of the depth image
    expected_depths: FloatArray  # (n,)
    tolerances: FloatArray  # (n,) in metres of z


class DepthShift(NamedTuple):
    shift_px: tuple[int, int]  # Of the depth image's content, along u and v.
    agreement: float  # With that shift: 1 if all depths agree, and -1 if all are behind the surface.
    unshifted_agreement: float


def select_shift_samples(
    comparison: SurfaceComparison, depth: DepthImage, depth_ratio: float, tolerance_m: float
) -> ShiftSamples:
    """Sample the surface, whose depth is expected to be `depth_ratio` times the predicted one."""
    rows, columns = np.nonzero(comparison.is_interior)
    step = len(rows) // SAMPLE_COUNT + 1
    rows, columns = rows[::step], columns[::step]
    grid, pinhole = comparison.grid, depth.pinhole
    pixels = np.column_stack([columns - grid.cx, rows - grid.cy]) * (pinhole.focal / grid.focal)
    return ShiftSamples(
        np.rint(pixels + [pinhole.cx, pinhole.cy]).astype(np.int64),
        depth_ratio * comparison.predicted[rows, columns].astype(float),
        tolerance_m / comparison.incidences[rows, columns],
    )


def estimate_depth_shift(depth: DepthImage, samples_by_part: Sequence[ShiftSamples]) -> DepthShift:
    """Search, coarse to fine, for the one shift at which the depth agrees best with all the parts."""
    samples = ShiftSamples(*map(np.concatenate, zip(*samples_by_part, strict=True)))
    best_shift = np.zeros(2, np.int64)
    for radius, step in ((MAX_SHIFT_PX, COARSE_STEP_PX), (COARSE_STEP_PX - 1, 1)):
        offsets = np.mgrid[-radius : radius + 1 : step, -radius : radius + 1 : step].reshape(2, -1).T
        shifts = np.vstack([[0, 0], best_shift + offsets])
        agreements = _compute_agreements(depth.depths, samples, np.ascontiguousarray(shifts, np.int64))
        best_shift = shifts[agreements.argmax()]
    if best_shift.any():  # The agreement has a plateau as wide as the tolerance allows, so its centre is the estimate.
        best_shift = np.rint(shifts[1:][agreements[1:] > agreements[1:].max() - PLATEAU_AGREEMENT].mean(axis=0))
    return DepthShift((int(best_shift[0]), int(best_shift[1])), float(agreements.max()), float(agreements[0]))


@kernel
def _compute_agreements(depths: Float32Array, samples: ShiftSamples, shifts: IntArray) -> FloatArray:
    """Average 1 for an agreeing depth, -1 for one behind the surface, and 0 for a missing or an occluding one."""
    agreements = np.zeros(len(shifts))
    for i in range(len(samples.pixels)):
        for k in range(len(shifts)):
            u, v = samples.pixels[i, 0] + shifts[k, 0], samples.pixels[i, 1] + shifts[k, 1]
            if 0 <= v < depths.shape[0] and 0 <= u < depths.shape[1]:
                residual = (depths[v, u] - samples.expected_depths[i]) / samples.tolerances[i]
                loss = min(residual * residual, 1.0)
                agreements[k] += (1 - loss * (1 + (residual > 0))) / len(samples.pixels)
    return agreements
