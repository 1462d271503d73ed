"""Group hypotheses into instances, one per physical part, by the edgels that they share."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, Int16Array, Int32Array, IntArray
from robust_perception.detection.hypotheses import Hypotheses
from robust_perception.detection.occlusion_map import NO_INSTANCE
from robust_perception.jit.compilation import kernel, kernel_no_alloc
from robust_perception.segmentation.segments import Segments

MIN_INSTANCE_LOG_ODDS = -5.5  # A hypothesis needs more to start an instance.
MAX_INSTANCE_COUNT = 200  # Bounds the work on a pattern that matches everywhere.
MIN_SHARED_SUPPORT_FRACTION = 0.4  # A hypothesis with more of its support on an instance's edgels joins that instance.
ASSIGNMENT_RADIUS_EDGELS = 9  # To each side of a matched edgel, so that the ranges of adjacent features touch.


class InstanceAssignment(NamedTuple):
    best_rows: IntArray  # (instances,) the row of each instance's best hypothesis
    instance_ids: IntArray  # (hypotheses,) NO_INSTANCE if unassigned


def assign_instances(segments: Segments, hypotheses: Hypotheses, edgel_instance_ids: Int16Array) -> InstanceAssignment:
    """Group `hypotheses` by greedy suppression on shared edgels, and write `edgel_instance_ids` in place.

    Each hypothesis's log odds are reduced in proportion to the support that it loses to earlier instances.
    """
    return _assign_greedily(
        segments, hypotheses.log_odds, hypotheses.edgel_indices, hypotheses.log_likelihood_ratios, edgel_instance_ids
    )


@kernel
def _assign_greedily(
    segments: Segments,
    log_odds: FloatArray,
    edgel_indices: Int32Array,
    log_likelihood_ratios: Float32Array,
    edgel_instance_ids: Int16Array,
) -> InstanceAssignment:
    hypothesis_count, feature_count = edgel_indices.shape
    best_rows = np.empty(MAX_INSTANCE_COUNT, np.int64)
    instance_ids = np.full(hypothesis_count, NO_INSTANCE, np.int64)
    remaining_log_odds = log_odds.copy()
    support = np.zeros(hypothesis_count)
    for i in range(hypothesis_count):
        for k in range(feature_count):
            support[i] += max(log_likelihood_ratios[i, k], 0) * (edgel_indices[i, k] >= 0)
    for instance_id in range(MAX_INSTANCE_COUNT):
        best_row = -1
        for i in range(hypothesis_count):
            is_eligible = instance_ids[i] == NO_INSTANCE and remaining_log_odds[i] > MIN_INSTANCE_LOG_ODDS
            if is_eligible and (best_row < 0 or remaining_log_odds[i] > remaining_log_odds[best_row]):
                best_row = i
        if best_row < 0:
            return InstanceAssignment(best_rows[:instance_id], instance_ids)
        best_rows[instance_id] = best_row
        instance_ids[best_row] = instance_id
        _assign_edgels(segments, edgel_indices[best_row], instance_id, edgel_instance_ids)
        for i in range(hypothesis_count):
            if instance_ids[i] != NO_INSTANCE:
                continue
            shared_support = 0.0
            for k in range(feature_count):
                is_shared = edgel_instance_ids[edgel_indices[i, k]] == instance_id
                shared_support += max(log_likelihood_ratios[i, k], 0) * is_shared
            remaining_log_odds[i] -= shared_support / (support[i] + 1e-9) * (log_odds[i] - MIN_INSTANCE_LOG_ODDS + 1)
            if shared_support > MIN_SHARED_SUPPORT_FRACTION * support[i]:
                instance_ids[i] = instance_id
    return InstanceAssignment(best_rows, instance_ids)


@kernel_no_alloc
def _assign_edgels(
    segments: Segments, matched_edgels: Int32Array, instance_id: int, edgel_instance_ids: Int16Array
) -> None:
    """Assign to the instance the unassigned edgels near `matched_edgels` on the same segments."""
    for edgel in matched_edgels:
        if edgel >= 0:
            segment = segments.edgel_segment_ids[edgel]
            start = max(edgel - ASSIGNMENT_RADIUS_EDGELS, segments.spans[segment, 0])
            stop = min(edgel + ASSIGNMENT_RADIUS_EDGELS + 1, segments.spans[segment, 1])
            for neighbor in range(start, stop):
                edgel_instance_ids[neighbor] = min(edgel_instance_ids[neighbor], instance_id)
