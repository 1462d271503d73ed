"""Points on each view's visible surface and beside its outline, derived from the depth templates."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, UInt8Array
from robust_perception.jit.compilation import kernel, kernel_inline, kernel_no_alloc
from robust_perception.prediction.model import Model, compute_nominal_distance
from robust_perception.prediction.viewpoint_model import (
    DEPTH_STEP_COUNT,
    DEPTH_TEMPLATE_SIZE,
    MAX_FEATURE_COUNT,
    SILHOUETTE_ROW,
    TANGENT_X_ROW,
    X_ROW,
    ViewpointModel,
)

SURFACE_SAMPLE_COUNT = 96
OUTLINE_SAMPLE_COUNT = 32
MAX_MARGIN_CELLS = 2  # From a surface sample to the outline or a jump. It is reduced for a thin part.
MAX_SLOPE = 2.5  # Depth cameras measure steeper surfaces badly.
OUTLINE_MARGIN_RADII = 0.1  # Beyond the few pixels by which stereo matching widens a foreground object.
SEQUENCE_LENGTH = 2400  # Of the low-discrepancy sequence from which the surface samples are drawn.
SEQUENCE_STEPS = (0.7548776662, 0.5698402910)  # The R2 sequence: powers of the inverse plastic number.


class DepthSamples(NamedTuple):
    """In metres in the centred part's frame. Every prefix is well distributed. Unused rows are NaN."""

    surface: Float32Array  # (views, SURFACE_SAMPLE_COUNT, 6) point and outward normal
    outline: Float32Array  # (views, OUTLINE_SAMPLE_COUNT, 3) outside the silhouette, at the depth of its rim


def make_depth_samples(model: Model) -> DepthSamples:
    viewpoint_model = model.viewpoint_model
    view_count = len(viewpoint_model.rotations)
    samples = _allocate_samples(view_count)
    _fill_samples(viewpoint_model, compute_nominal_distance(model.settings) / viewpoint_model.radius, samples)
    return samples


def make_empty_depth_samples() -> DepthSamples:
    """Return the placeholder that kernels receive for a frame without depth."""
    return _allocate_samples(0)


def _allocate_samples(view_count: int) -> DepthSamples:
    return DepthSamples(
        np.full((view_count, SURFACE_SAMPLE_COUNT, 6), np.nan, np.float32),
        np.full((view_count, OUTLINE_SAMPLE_COUNT, 3), np.nan, np.float32),
    )


@kernel
def _fill_samples(viewpoint_model: ViewpointModel, distance_radii: float, samples: DepthSamples) -> None:
    for view_index in range(len(viewpoint_model.rotations)):
        surface = samples.surface[view_index]
        for margin in range(MAX_MARGIN_CELLS, 0, -1):
            if np.isnan(surface[-1, 0]):
                _sample_surface(viewpoint_model.depth_templates[view_index], margin, distance_radii, surface)
        _sample_outline(viewpoint_model, view_index, distance_radii, samples.outline[view_index])
        _convert_to_part_frame(viewpoint_model.rotations[view_index], surface, 0, viewpoint_model.radius)
        _convert_to_part_frame(viewpoint_model.rotations[view_index], surface, 3, 1.0)
        outline = samples.outline[view_index]
        _convert_to_part_frame(viewpoint_model.rotations[view_index], outline, 0, viewpoint_model.radius)


@kernel_inline
def _decode_cell(template: UInt8Array, row: int, column: int) -> float:
    """Return the cell's z relative to the part's centre, in radii; NaN outside the silhouette."""
    step = template[row, column] >> 1
    return (step - 0.5) * (2 / DEPTH_STEP_COUNT) - 1 if step else np.nan


@kernel_no_alloc
def _sample_surface(template: UInt8Array, margin: int, distance_radii: float, surface: Float32Array) -> None:
    """Write points (in radii) and normals in the view's frame, from cells that are smooth within `margin` cells."""
    cell_size = 2 / DEPTH_TEMPLATE_SIZE
    span = DEPTH_TEMPLATE_SIZE - 2 * margin
    count = 0
    for i in range(SEQUENCE_LENGTH):
        column = margin + int((0.5 + i * SEQUENCE_STEPS[0]) % 1 * span)
        row = margin + int((0.5 + i * SEQUENCE_STEPS[1]) % 1 * span)
        z = _decode_cell(template, row, column)
        left, right = _decode_cell(template, row, column - margin), _decode_cell(template, row, column + margin)
        above, below = _decode_cell(template, row - margin, column), _decode_cell(template, row + margin, column)
        slope_x = (right - left) / (2 * margin * cell_size)
        slope_y = (below - above) / (2 * margin * cell_size)
        bend = (abs(left + right - 2 * z) + abs(above + below - 2 * z)) / (margin * cell_size)
        if not (slope_x**2 + slope_y**2 < MAX_SLOPE**2 and bend < MAX_SLOPE):
            continue
        perspective = 1 + z / distance_radii
        inverse_length = 1 / np.sqrt(slope_x**2 + slope_y**2 + 1)
        surface[count, 0] = ((column + 0.5) * cell_size - 1) * perspective
        surface[count, 1] = ((row + 0.5) * cell_size - 1) * perspective
        surface[count, 2] = z
        surface[count, 3] = slope_x * inverse_length
        surface[count, 4] = slope_y * inverse_length
        surface[count, 5] = -inverse_length
        count += 1
        if count == len(surface):
            return


@kernel_no_alloc
def _sample_outline(
    viewpoint_model: ViewpointModel, view_index: int, distance_radii: float, outline: Float32Array
) -> None:
    """Write the silhouette features, moved outwards by OUTLINE_MARGIN_RADII, in radii in the view's frame."""
    features = viewpoint_model.features[view_index]
    rotation = viewpoint_model.rotations[view_index]
    count = 0
    for k in range(MAX_FEATURE_COUNT):
        if not features[SILHOUETTE_ROW, k] or count == len(outline):
            continue
        x = y = z = tangent_x = tangent_y = 0.0
        for axis in range(3):
            coordinate = features[X_ROW + axis, k] / viewpoint_model.radius
            x += rotation[0, axis] * coordinate
            y += rotation[1, axis] * coordinate
            z += rotation[2, axis] * coordinate
            tangent_x += rotation[0, axis] * features[TANGENT_X_ROW + axis, k]
            tangent_y += rotation[1, axis] * features[TANGENT_X_ROW + axis, k]
        scale = OUTLINE_MARGIN_RADII / np.sqrt(tangent_x**2 + tangent_y**2 + 1e-12)
        x -= scale * tangent_y
        y += scale * tangent_x
        perspective = 1 + z / distance_radii
        column = min(max(int((x / perspective + 1) * DEPTH_TEMPLATE_SIZE / 2), 0), DEPTH_TEMPLATE_SIZE - 1)
        row = min(max(int((y / perspective + 1) * DEPTH_TEMPLATE_SIZE / 2), 0), DEPTH_TEMPLATE_SIZE - 1)
        if not viewpoint_model.depth_templates[view_index, row, column]:
            outline[count, 0], outline[count, 1], outline[count, 2] = x, y, z
            count += 1


@kernel_no_alloc
def _convert_to_part_frame(view_from_part: FloatArray, rows: Float32Array, first_column: int, scale: float) -> None:
    """Rotate and scale the vectors in three columns of `rows`, in place."""
    for i in range(len(rows)):
        x, y, z = rows[i, first_column], rows[i, first_column + 1], rows[i, first_column + 2]
        for axis in range(3):
            coordinate = view_from_part[0, axis] * x + view_from_part[1, axis] * y + view_from_part[2, axis] * z
            rows[i, first_column + axis] = scale * coordinate
