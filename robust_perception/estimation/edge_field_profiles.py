"""The edge network's outputs across a model edge. They give the edge model the context beyond its strip."""

from robust_perception.array_types import Float32Array
from robust_perception.jit.compilation import kernel_no_alloc
from robust_perception.segmentation.edge_field import (
    DOUBLE_COSINE_PLANE,
    DOUBLE_SINE_PLANE,
    OUTLINE_U_PLANE,
    OUTLINE_V_PLANE,
    EdgeField,
)

RIDGE_HALF_LENGTH_PX = 6
RIDGE_LENGTH = 2 * RIDGE_HALF_LENGTH_PX + 1
RIDGE_LINE_SPACING_PX = 3.0  # Three lines along the edge are averaged.
RIDGE_LOGIT_UNIT = 3.0
DIRECTION_SPACING_PX = 2.0
DIRECTION_SAMPLE_COUNT = 3
FIELD_INPUT_NAMES = (
    "field_scale",  # Like all the others, 0 without a field.
    *(f"ridge_{index}" for index in range(RIDGE_LENGTH)),
    *(f"{name}_{index}" for index in range(DIRECTION_SAMPLE_COUNT) for name in ("parallelism", "outline_side")),
)
FIELD_INPUT_COUNT = len(FIELD_INPUT_NAMES)


@kernel_no_alloc
def fill_field_inputs(
    field: EdgeField, u: float, v: float, normal_u: float, normal_v: float, inputs: Float32Array
) -> None:
    """Write the FIELD_INPUT_NAMES at the image's pixel (u, v) into `inputs`, unless `field` does not cover it."""
    height, width = field.logits.shape
    x, y = field.scale * u + field.offset_u, field.scale * v + field.offset_v
    margin = field.scale * (RIDGE_HALF_LENGTH_PX + RIDGE_LINE_SPACING_PX)
    if not (min(x, y) >= margin and max(x - width, y - height) < -1 - margin):
        return
    step_x, step_y = field.scale * normal_u, field.scale * normal_v
    inputs[0] = field.scale
    for k in range(RIDGE_LENGTH):
        across = k - RIDGE_HALF_LENGTH_PX
        logit_sum = 0.0
        for line in range(-1, 2):
            along = line * RIDGE_LINE_SPACING_PX
            line_x, line_y = x + across * step_x - along * step_y, y + across * step_y + along * step_x
            logit_sum += interpolate_plane(field.logits, line_x, line_y)
        inputs[1 + k] = logit_sum / (3 * RIDGE_LOGIT_UNIT) + 1
    for k in range(DIRECTION_SAMPLE_COUNT):
        distance = (k - DIRECTION_SAMPLE_COUNT // 2) * DIRECTION_SPACING_PX
        row, column = int(y + distance * step_y + 0.5) // 2, int(x + distance * step_x + 0.5) // 2
        parallelism = field.directions[DOUBLE_COSINE_PLANE, row, column] * (normal_u**2 - normal_v**2)
        parallelism += field.directions[DOUBLE_SINE_PLANE, row, column] * 2 * normal_u * normal_v
        outline_side = field.directions[OUTLINE_U_PLANE, row, column] * normal_u
        outline_side += field.directions[OUTLINE_V_PLANE, row, column] * normal_v
        inputs[1 + RIDGE_LENGTH + 2 * k] = parallelism
        inputs[2 + RIDGE_LENGTH + 2 * k] = outline_side


@kernel_no_alloc
def interpolate_plane(plane: Float32Array, x: float, y: float) -> float:
    column, row = int(x), int(y)
    upper = plane[row, column] + (x - column) * (plane[row, column + 1] - plane[row, column])
    lower = plane[row + 1, column] + (x - column) * (plane[row + 1, column + 1] - plane[row + 1, column])
    return float(upper + (y - row) * (lower - upper))
