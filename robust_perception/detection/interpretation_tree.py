"""Camps' interpretation tree: a view's features are matched in turn to the edges inside their Mahalanobis gates.

This is a beam search over 16 interpretations, one per SIMD lane. Each has a linearised pose update and its covariance,
which every correspondence updates as in a Kalman filter, so that the gates narrow with depth. A feature may remain
unmatched. A second-best correspondence replaces the worst interpretation if its log odds are higher.
"""

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray
from robust_perception.detection.correspondence_search import JACOBIAN_ROW, MatchingContext
from robust_perception.jit.byte_vectors import find_lowest_bit
from robust_perception.jit.compilation import kernel_inline, kernel_no_alloc
from robust_perception.jit.simd import (
    SIMD_WIDTH,
    Float32x16,
    broadcast,
    find_first_nonzero,
    load,
    log,
    maximum,
    reduce_max,
    store,
    where,
)
from robust_perception.prediction.viewpoint_model import DETECTABILITY_ROW
from robust_perception.segmentation.scanline_index import (
    CANDIDATE_COUNT_ROW,
    INTERCEPT_ROW,
    MASK_ROW,
    SEARCH_RADIUS_PX,
    SLOPE_ROW,
    WINDOW_ROW,
    ScanlineIndex,
    SearchLines,
    decode_position,
    decode_salience,
)

# The rows of the scratch table `tree` (TREE_ROW_COUNT, SIMD_WIDTH).
UPDATE_ROW = 0  # Six rows: the pose update.
COVARIANCE_ROW = 6  # 36 rows: its covariance.
CROSS_COVARIANCE_ROW = 42  # Six rows: that covariance times the current feature's Jacobian.
VARIANCE_ROW = 48  # Of the innovation of the best correspondence.
INNOVATION_ROW = 49
LOG_ODDS_ROW = 50  # Of the interpretation against clutter.
SECOND_VARIANCE_ROW = 51  # The same three rows for the second-best correspondence.
SECOND_LOG_ODDS_ROW = 53
TREE_ROW_COUNT = 54

UNMATCHED_VARIANCE = 1e12  # Makes the Kalman gain zero.
MAX_BRANCH_COUNT = 3  # Second-best correspondences that enter the beam per feature.
LOW_SALIENCE_PENALTY_LOG_ODDS = 1.5  # For an edge of zero salience.
EMPTY_LANE_LOG_ODDS = -1e6
VISIBILITY_PROBABILITY = 0.85  # That a feature of a pickable part is not occluded.


@kernel_no_alloc
def search_interpretation_tree(
    context: MatchingContext,
    view_index: int,
    search_lines: SearchLines,
    feature_count: int,
    prior_sigmas_px: FloatArray,
    noise_sigma_px: float,
    tree: Float32Array,
) -> int:
    """Match the first `feature_count` features, and return the lane of the best interpretation in `tree`.

    `prior_sigmas_px` (6,) are of the pose update. `noise_sigma_px` is of an offset, with the linearisation error.
    """
    for row in range(TREE_ROW_COUNT):
        store(tree, row * SIMD_WIDTH, broadcast(0))
    for row in range(6):
        store(tree, (COVARIANCE_ROW + 7 * row) * SIMD_WIDTH, broadcast(prior_sigmas_px[row] * prior_sigmas_px[row]))
    store(tree, LOG_ODDS_ROW * SIMD_WIDTH, broadcast(EMPTY_LANE_LOG_ODDS))
    tree[LOG_ODDS_ROW, 0] = 0
    for i in range(feature_count):
        detectability = VISIBILITY_PROBABILITY * context.viewpoint_model.features[view_index, DETECTABILITY_ROW, i]
        if search_lines.integers[MASK_ROW, i] and detectability > 0:
            _select_correspondences(context.scanline_index, search_lines, i, detectability, noise_sigma_px, tree)
            _replace_worst_lanes(tree)
            _apply_kalman_update(tree)
    log_odds = _load_row(tree, LOG_ODDS_ROW)
    return find_first_nonzero(1 - (log_odds < reduce_max(log_odds)))  # type: ignore[no-any-return]


@kernel_inline
def _load_row(tree: Float32Array, row: int) -> Float32x16:
    return load(tree, row * SIMD_WIDTH)


@kernel_inline
def _select_correspondences(
    index: ScanlineIndex,
    search_lines: SearchLines,
    line: int,
    detectability: float,
    noise_sigma_px: float,
    tree: Float32Array,
) -> None:
    """Find each interpretation's best and second-best correspondence on search line `line`: an edge, or none."""
    floats = search_lines.floats
    entries = index.entries
    window_start = search_lines.integers[WINDOW_ROW, line]
    predicted_offset = broadcast(0)
    variance = broadcast(noise_sigma_px * noise_sigma_px)
    for row in range(6):
        cross_covariance = broadcast(0)
        for column in range(6):
            cross_covariance += _load_row(tree, COVARIANCE_ROW + 6 * row + column) * floats[JACOBIAN_ROW + column, line]
        store(tree, (CROSS_COVARIANCE_ROW + row) * SIMD_WIDTH, cross_covariance)
        predicted_offset += _load_row(tree, UPDATE_ROW + row) * floats[JACOBIAN_ROW + row, line]
        variance += cross_covariance * floats[JACOBIAN_ROW + row, line]

    clutter_per_px = (floats[CANDIDATE_COUNT_ROW, line] + 0.5) / (2 * SEARCH_RADIUS_PX)
    prior_ratio = detectability / ((1 - detectability) * clutter_per_px)
    peak_log_odds = 0.5 * log(prior_ratio * prior_ratio / (2 * np.pi) / variance)
    curvature = 0.5 / variance
    best_log_odds = broadcast(0)  # Leaving the feature unmatched scores 0.
    best_innovation = broadcast(0)
    second_log_odds = broadcast(EMPTY_LANE_LOG_ODDS)
    second_innovation = broadcast(0)
    remaining_bits = np.int64(search_lines.integers[MASK_ROW, line]) & 0xFFFFFFFF
    while remaining_bits:
        bit = find_lowest_bit(remaining_bits)
        remaining_bits = remaining_bits & (remaining_bits - 1)
        entry = entries[window_start + bit]
        offset = floats[INTERCEPT_ROW, line] + floats[SLOPE_ROW, line] * decode_position(entry, bit)
        innovation = offset - predicted_offset
        salience_penalty = LOW_SALIENCE_PENALTY_LOG_ODDS * (1 - decode_salience(entry))
        log_odds = peak_log_odds - innovation * innovation * curvature - salience_penalty
        is_best = log_odds > best_log_odds
        second_innovation = where(log_odds > second_log_odds, innovation, second_innovation)
        second_innovation = where(is_best, best_innovation, second_innovation)
        second_log_odds = where(is_best, best_log_odds, maximum(log_odds, second_log_odds))
        best_innovation = where(is_best, innovation, best_innovation)
        best_log_odds = maximum(log_odds, best_log_odds)

    previous_log_odds = _load_row(tree, LOG_ODDS_ROW)
    for row, log_odds, innovation in (
        (VARIANCE_ROW, best_log_odds, best_innovation),
        (SECOND_VARIANCE_ROW, second_log_odds, second_innovation),
    ):
        store(tree, row * SIMD_WIDTH, where(log_odds, variance, UNMATCHED_VARIANCE))
        store(tree, (row + 1) * SIMD_WIDTH, innovation)
        store(tree, (row + 2) * SIMD_WIDTH, previous_log_odds + log_odds)


@kernel_inline
def _replace_worst_lanes(tree: Float32Array) -> None:
    """Replace the worst interpretations by the best of those that take their second-best correspondence."""
    for _ in range(MAX_BRANCH_COUNT):
        costs = 0 - _load_row(tree, LOG_ODDS_ROW)
        max_cost = reduce_max(costs)
        second_log_odds = _load_row(tree, SECOND_LOG_ODDS_ROW)
        max_second_log_odds = reduce_max(second_log_odds)
        if max_second_log_odds <= -max_cost + 1:
            break
        source_lane = find_first_nonzero(1 - (second_log_odds < max_second_log_odds))
        target_lane = find_first_nonzero(1 - (costs < max_cost))
        for row in range(VARIANCE_ROW):
            tree[row, target_lane] = tree[row, source_lane]
        for row in range(3):
            tree[VARIANCE_ROW + row, target_lane] = tree[SECOND_VARIANCE_ROW + row, source_lane]
        tree[SECOND_LOG_ODDS_ROW, source_lane] = 2 * EMPTY_LANE_LOG_ODDS
        tree[SECOND_LOG_ODDS_ROW, target_lane] = 2 * EMPTY_LANE_LOG_ODDS


@kernel_inline
def _apply_kalman_update(tree: Float32Array) -> None:
    """Update each interpretation's pose update and covariance with its selected correspondence."""
    inverse_variance = 1 / _load_row(tree, VARIANCE_ROW)
    for row in range(6):
        gain = _load_row(tree, CROSS_COVARIANCE_ROW + row) * inverse_variance
        parameter = _load_row(tree, UPDATE_ROW + row) + gain * _load_row(tree, INNOVATION_ROW)
        store(tree, (UPDATE_ROW + row) * SIMD_WIDTH, parameter)
        for column in range(6):
            tree_row = COVARIANCE_ROW + 6 * row + column
            covariance = _load_row(tree, tree_row) - gain * _load_row(tree, CROSS_COVARIANCE_ROW + column)
            store(tree, tree_row * SIMD_WIDTH, covariance)
