"""Compare a pose hypothesis with the depth image: a score, and normal equations for the alignment.

Depth is compared as a ratio, measured over predicted, whose mode is removed first. The surface's shape therefore
matches even if the part's size or the focal length is wrong; the mode itself enters with a bounded influence.
"""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray
from robust_perception.detection.depth_samples import OUTLINE_SAMPLE_COUNT, SURFACE_SAMPLE_COUNT, DepthSamples
from robust_perception.jit.compilation import kernel, kernel_inline, kernel_no_alloc, to_int64
from robust_perception.prediction.viewpoint_model import ViewpointModel, canonicalize_pose_in_place
from robust_perception.sensors.depth_image import DepthImage, find_dominant_ratio, sample_depth

# The rows of the scratch array, which has a column for each surface sample.
RATIO_ROW = 0  # Measured over predicted depth; 0 if there is no measurement.
PLANE_DISTANCE_ROW = 1  # From the camera to the tangent plane, in metres. It converts a ratio to a distance.
OUTLINE_RATIO_ROW = 2
RESIDUAL_ROW = 3  # The six rows after it hold the Jacobian.
WEIGHT_ROW = 10
SCRATCH_ROW_COUNT = 11

SEARCH_SAMPLE_COUNT = 32  # Of the surface samples, during the search.
MIN_PLANE_DISTANCE_RATIO = 0.3  # To the depth: a lower limit on the cosine of incidence.
NOISE_TOLERANCE_SIGMAS = 2.0
TEMPLATE_TOLERANCE_RADII = 0.025  # The resolution of the depth templates.
ALIGNMENT_TOLERANCE_SCALES = 2.5  # In units of a schedule step's scale_px.
CANDIDATE_TOLERANCE_RADII = 0.1  # A template's tilt is off by up to 0.2 rad.
MAX_PLACEMENT_LOG_RATIO = 0.13  # One step of the search distances. A template's edges match no further off.
FRONT_PENALTY = 0.2  # Relative to the reward for an agreeing sample. A sample with depth behind it costs 1.
OUTLINE_WEIGHT = 0.5
OFFSET_PENALTY = 0.5  # The largest penalty for a mode that differs from 1.
CANDIDATE_OFFSET_TOLERANCE = 0.12
ALIGNMENT_OFFSET_TOLERANCE = 0.04
SURFACE_WEIGHT = 1.0  # Of a sample in the normal equations, relative to an edge feature, without noise.
DISTANCE_WEIGHT = 15.0  # Of the mode, as an observation of the projected radius.
DEPTH_ONLY_DISTANCE_WEIGHT = 40.0  # The outlines of a depth image are too coarse to give the distance.


class DepthContext(NamedTuple):
    """What the kernels need to match one model against one depth image. Its arrays are empty without depth."""

    depth: DepthImage
    samples: DepthSamples
    radius: float  # metres, of the part's bounding sphere
    distance_weight: float = DISTANCE_WEIGHT


@kernel_inline
def make_depth_scratch() -> Float32Array:
    return np.zeros((SCRATCH_ROW_COUNT, SURFACE_SAMPLE_COUNT), np.float32)


@kernel_inline
def compute_tolerance(context: DepthContext, pose: FloatArray, pose_error_m: float) -> float:
    """Return the residual, in metres, that noise, the templates' resolution and `pose_error_m` together allow."""
    noise_m = NOISE_TOLERANCE_SIGMAS * context.depth.relative_noise * pose[2, 3]
    return float(np.sqrt(noise_m**2 + (TEMPLATE_TOLERANCE_RADII * context.radius) ** 2 + pose_error_m**2))


@kernel_inline
def _rotate_sample(pose: FloatArray, samples: Float32Array, i: int, first_column: int) -> tuple[float, float, float]:
    x, y, z = samples[i, first_column], samples[i, first_column + 1], samples[i, first_column + 2]
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z,
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z,
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z,
    )


@kernel_no_alloc
def measure_surface(
    context: DepthContext, pose: FloatArray, view_index: int, sample_count: int, scratch: Float32Array
) -> None:
    """Fill RATIO_ROW, PLANE_DISTANCE_ROW and the Jacobian of the point-to-plane distance, in pixels, by the update."""
    surface = context.samples.surface[view_index]
    inverse_radius = 1 / context.radius
    for i in range(sample_count):
        qx, qy, qz = _rotate_sample(pose, surface, i, 0)
        x, y, z = qx + pose[0, 3], qy + pose[1, 3], qz + pose[2, 3]
        measured = sample_depth(context.depth, x, y, z)
        if not measured:
            for row in range(RESIDUAL_ROW + 7):
                if row != OUTLINE_RATIO_ROW:
                    scratch[row, i] = 0
            continue
        nx, ny, nz = _rotate_sample(pose, surface, i, 3)
        plane_distance = max(-(nx * x + ny * y + nz * z), MIN_PLANE_DISTANCE_RATIO * z)
        scratch[RATIO_ROW, i] = measured / z
        scratch[PLANE_DISTANCE_ROW, i] = plane_distance
        scratch[RESIDUAL_ROW + 1, i] = nx
        scratch[RESIDUAL_ROW + 2, i] = ny
        scratch[RESIDUAL_ROW + 3, i] = plane_distance * inverse_radius
        scratch[RESIDUAL_ROW + 4, i] = (qy * nz - qz * ny) * inverse_radius
        scratch[RESIDUAL_ROW + 5, i] = (qz * nx - qx * nz) * inverse_radius
        scratch[RESIDUAL_ROW + 6, i] = (qx * ny - qy * nx) * inverse_radius


@kernel_no_alloc
def measure_outline(
    context: DepthContext, pose: FloatArray, view_index: int, sample_count: int, scratch: Float32Array
) -> None:
    """Fill OUTLINE_RATIO_ROW."""
    outline = context.samples.outline[view_index]
    for i in range(sample_count):
        x, y, z = _rotate_sample(pose, outline, i, 0)
        measured = sample_depth(context.depth, x + pose[0, 3], y + pose[1, 3], z + pose[2, 3])
        scratch[OUTLINE_RATIO_ROW, i] = measured / (z + pose[2, 3]) if measured else 0.0


@kernel_no_alloc
def _score_shape(
    context: DepthContext, pose: FloatArray, view_index: int, pose_error_m: float, scratch: Float32Array
) -> tuple[float, float]:
    """Return the agreement of the surface's shape with the depth, from -1 to 1 + OUTLINE_WEIGHT, and the mode."""
    tolerance_m = compute_tolerance(context, pose, pose_error_m)
    outline_count = OUTLINE_SAMPLE_COUNT // 2
    measure_surface(context, pose, view_index, to_int64(SEARCH_SAMPLE_COUNT), scratch)
    measure_outline(context, pose, view_index, outline_count, scratch)
    mode = find_dominant_ratio(scratch[RATIO_ROW, :SEARCH_SAMPLE_COUNT], tolerance_m / pose[2, 3])
    surface_score = 0.0
    for i in range(SEARCH_SAMPLE_COUNT):
        residual = (scratch[RATIO_ROW, i] / mode - 1) * scratch[PLANE_DISTANCE_ROW, i] / tolerance_m
        agreement = 1 / (1 + residual**4)
        penalty = 1.0 if residual > 0 else FRONT_PENALTY
        surface_score += (agreement - penalty * (1 - agreement)) * (scratch[RATIO_ROW, i] > 0)
    step_score = 0.0
    for i in range(outline_count):
        step = max(scratch[OUTLINE_RATIO_ROW, i] / mode - 1, 0) * pose[2, 3] / tolerance_m
        step_score += step * step / (1 + step * step)
    return surface_score / SEARCH_SAMPLE_COUNT + OUTLINE_WEIGHT * step_score / outline_count, mode


@kernel_inline
def _compute_offset_penalty(mode: float, tolerance: float) -> float:
    return float(OFFSET_PENALTY * (1 - 1 / (1 + (np.log(mode) / tolerance) ** 4)))


@kernel_inline
def _convert_scale_to_metres(context: DepthContext, pose: FloatArray, scale_px: float) -> float:
    return float(ALIGNMENT_TOLERANCE_SCALES * scale_px * pose[2, 3] / context.depth.pinhole.focal)


@kernel_no_alloc
def compute_depth_score(
    context: DepthContext, pose: FloatArray, view_index: int, scale_px: float, scratch: Float32Array
) -> float:
    """Return about 1 for an aligned pose that the depth confirms, 0 without measurements, and -1 if it contradicts."""
    score, mode = _score_shape(context, pose, view_index, _convert_scale_to_metres(context, pose, scale_px), scratch)
    return score - _compute_offset_penalty(mode, ALIGNMENT_OFFSET_TOLERANCE)


@kernel
def place_candidates(context: DepthContext, viewpoint_model: ViewpointModel, poses: FloatArray) -> FloatArray:
    """Move each of `poses` (n, 3, 4) along its line of sight to the measured depth, if that is near. Returns scores."""
    scratch = make_depth_scratch()
    scores = np.zeros(len(poses))
    for i in range(len(poses)):
        pose = poses[i]
        view_index = canonicalize_pose_in_place(viewpoint_model, pose)
        if view_index < 0:
            continue
        score, mode = _score_shape(context, pose, view_index, CANDIDATE_TOLERANCE_RADII * context.radius, scratch)
        scores[i] = score - _compute_offset_penalty(mode, CANDIDATE_OFFSET_TOLERANCE)
        if abs(np.log(mode)) < MAX_PLACEMENT_LOG_RATIO:
            for axis in range(3):
                pose[axis, 3] *= mode
    return scores


@kernel_no_alloc
def write_depth_equations(
    context: DepthContext, pose: FloatArray, view_index: int, scale_px: float, scratch: Float32Array, system: FloatArray
) -> None:
    """Write the normal equations of the point-to-plane residuals into the lower triangle of `system` (7, 6)."""
    pose_error_m = _convert_scale_to_metres(context, pose, scale_px)
    tolerance_m = compute_tolerance(context, pose, pose_error_m)
    pixels_per_metre = context.depth.pinhole.focal / pose[2, 3]
    measure_surface(context, pose, view_index, to_int64(SEARCH_SAMPLE_COUNT), scratch)
    mode = find_dominant_ratio(scratch[RATIO_ROW, :SEARCH_SAMPLE_COUNT], tolerance_m / pose[2, 3])
    sample_weight = SURFACE_WEIGHT * (pose_error_m / tolerance_m) ** 2
    inlier_count = 0.0
    for i in range(SEARCH_SAMPLE_COUNT):
        residual_m = (1 - scratch[RATIO_ROW, i] / mode) * scratch[PLANE_DISTANCE_ROW, i]
        falloff = (scratch[RATIO_ROW, i] > 0) / (1 + (residual_m / tolerance_m) ** 2)
        inlier_count += falloff * falloff
        scratch[RESIDUAL_ROW, i] = residual_m * pixels_per_metre
        scratch[WEIGHT_ROW, i] = sample_weight * falloff * falloff
    for row in range(7):
        source_row = RESIDUAL_ROW + (row + 1) % 7
        for column in range(min(row + 1, 6)):
            total = np.float32(0)
            for i in range(SEARCH_SAMPLE_COUNT):
                total += scratch[WEIGHT_ROW, i] * scratch[source_row, i] * scratch[RESIDUAL_ROW + 1 + column, i]
            system[row, column] = total
    _eliminate_distance(system)
    offset_px = context.radius * pixels_per_metre * (1 / mode - 1)
    weight = (
        context.distance_weight * inlier_count / SEARCH_SAMPLE_COUNT / (1 + (offset_px / (1.5 * scale_px)) ** 2) ** 2
    )
    system[2, 2] = weight
    system[6, 2] = weight * offset_px


@kernel_no_alloc
def _eliminate_distance(system: FloatArray) -> None:
    """Replace `system` by its Schur complement with respect to parameter 2, whose row and column become zero."""
    inverse_pivot = 1 / (system[2, 2] + 1e-6)
    for row in range(7):
        for column in range(min(row + 1, 6)):
            if row != 2 and column != 2:
                row_coupling = system[max(row, 2), min(row, 2)]
                system[row, column] -= row_coupling * system[max(column, 2), min(column, 2)] * inverse_pivot
    for row in range(7):
        system[max(row, 2), min(row, 2)] = 0
