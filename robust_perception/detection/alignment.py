"""One reweighted least-squares step towards the nearest edges, and the log likelihood ratio of those edges."""

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.detection.correspondence_search import (
    JACOBIAN_ROW,
    WEIGHT_ROW,
    MatchingContext,
    load_feature_row,
    load_line_row,
    store_line_row,
)
from robust_perception.detection.interpretation_tree import VISIBILITY_PROBABILITY
from robust_perception.jit.compilation import kernel_no_alloc
from robust_perception.jit.simd import SIMD_WIDTH, broadcast, log, reduce_sum, sqrt
from robust_perception.prediction.viewpoint_model import DETECTABILITY_ROW, MAX_FEATURE_COUNT, SIGMA_ROW
from robust_perception.prediction.viewpoint_model import WEIGHT_ROW as FEATURE_WEIGHT_ROW
from robust_perception.segmentation.scanline_index import (
    CANDIDATE_COUNT_ROW,
    OFFSET_ROW,
    SALIENCE_ROW,
    SEARCH_RADIUS_PX,
    SearchLines,
)

DAMPING = 0.02  # In units of one feature's weight. It fixes the parameters that no edge determines.
SALIENCE_WEIGHT_OFFSET = 0.2  # Added to the salience, so that an edge of zero salience has some weight.
LOW_SALIENCE_PROBABILITY = 0.1  # That an edge of the part has about zero salience. Added to the squared salience.
STUDENT_T_DOF = 5  # Of the distribution of a feature's offset.
STUDENT_T_PEAK_DENSITY = 0.38


@kernel_no_alloc
def compute_alignment_update(
    context: MatchingContext,
    view_index: int,
    search_lines: SearchLines,
    feature_count: int,
    scale_px: float,
    system: FloatArray,
) -> None:
    """Add the edges to the normal equations `system` (7, 6), solve them, and leave the pose update in its last row.

    The weights redescend for offsets beyond `scale_px`.
    """
    floats = search_lines.floats
    model_features = context.viewpoint_model.features
    for i in range(0, feature_count, SIMD_WIDTH):
        offset = load_line_row(floats, OFFSET_ROW, i)
        sigma = load_feature_row(model_features, view_index, SIGMA_ROW, i)
        detectability = load_feature_row(model_features, view_index, DETECTABILITY_ROW, i)
        variance = sigma * sigma + scale_px * scale_px
        falloff = variance / (variance + offset * offset)
        prior_weight = detectability * (load_line_row(floats, SALIENCE_ROW, i) + SALIENCE_WEIGHT_OFFSET)
        weight = prior_weight * falloff * falloff * (offset < SEARCH_RADIUS_PX) * (scale_px * scale_px) / variance
        store_line_row(floats, WEIGHT_ROW, i, weight)
    for row in range(7):
        source_row = JACOBIAN_ROW + row if row < 6 else OFFSET_ROW
        for column in range(min(row + 1, 6)):
            sums = broadcast(0)
            for i in range(0, feature_count, SIMD_WIDTH):
                weighted = load_line_row(floats, WEIGHT_ROW, i) * load_line_row(floats, source_row, i)
                sums += weighted * load_line_row(floats, JACOBIAN_ROW + column, i)
            system[row, column] += reduce_sum(sums) + (DAMPING if row == column else 0.0)
    _solve_cholesky(system)


@kernel_no_alloc
def _solve_cholesky(system: FloatArray) -> None:
    """Factorise the lower triangle of `system[:6]` in place. The right-hand side `system[6]` becomes the solution."""
    for column in range(6):
        for row in range(column, 7):
            value = system[row, column]
            for k in range(column):
                value -= system[row, k] * system[column, k]
            system[row, column] = 1 / np.sqrt(max(value, 1e-6)) if row == column else value * system[column, column]
    for column in range(5, -1, -1):
        for k in range(column + 1, 6):
            system[6, column] -= system[k, column] * system[6, k]
        system[6, column] *= system[column, column]


@kernel_no_alloc
def compute_log_likelihood_ratio(
    context: MatchingContext, view_index: int, search_lines: SearchLines, feature_count: int, scale_px: float
) -> float:
    """Return the log likelihood ratio of part against clutter, extrapolated to MAX_FEATURE_COUNT features.

    A feature is detected with its detectability, at a Student-t offset whose scale combines its sigma and `scale_px`.
    The clutter density is that of the edges on the feature's search line, and higher for an edge of low salience.
    Each feature's term is stored in WEIGHT_ROW.
    """
    floats = search_lines.floats
    model_features = context.viewpoint_model.features
    sums = broadcast(0)
    for i in range(0, feature_count, SIMD_WIDTH):
        offset = load_line_row(floats, OFFSET_ROW, i)
        salience = load_line_row(floats, SALIENCE_ROW, i)
        sigma = load_feature_row(model_features, view_index, SIGMA_ROW, i)
        detectability = VISIBILITY_PROBABILITY * load_feature_row(model_features, view_index, DETECTABILITY_ROW, i)
        inverse_variance = 1 / (sigma * sigma + scale_px * scale_px)
        falloff = 1 / (1 + offset * offset * inverse_variance * (1 / STUDENT_T_DOF))
        offset_density = STUDENT_T_PEAK_DENSITY * falloff * falloff * falloff * sqrt(inverse_variance)
        density = offset_density * (LOW_SALIENCE_PROBABILITY + salience * salience)
        clutter_density = (load_line_row(floats, CANDIDATE_COUNT_ROW, i) + 0.5) * (0.5 / SEARCH_RADIUS_PX)
        weight = load_feature_row(model_features, view_index, FEATURE_WEIGHT_ROW, i)
        terms = log(1 - detectability + detectability * density / clutter_density) * weight
        store_line_row(floats, WEIGHT_ROW, i, terms)
        sums += terms
    return reduce_sum(sums) * (MAX_FEATURE_COUNT / feature_count)  # type: ignore[no-any-return]
