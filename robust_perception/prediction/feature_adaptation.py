"""Correct the predicted detectabilities and reliabilities with observations from real images.

A few images cover few views. The correction is therefore one log-odds offset for each of the part's edges, and it
applies to that edge in every view.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from robust_perception.array_types import BoolArray, Float32Array, FloatArray, IntArray
from robust_perception.prediction.features import compute_ranking_scores, reorder_features
from robust_perception.prediction.viewpoint_model import (
    DETECTABILITY_ROW,
    RELIABILITY_ROW,
    SILHOUETTE_ROW,
    ViewpointModel,
)

PRIOR_OBSERVATION_COUNT = 6.0  # Weight of an edge's predicted rate, in observations.
MAX_OFFSET_LOG_ODDS = 1.5  # Green poses are a sample that the model itself selected, so their influence is limited.
MAX_RATE = 0.98  # Rates are clipped to [1 - MAX_RATE, MAX_RATE] before the logit.


class FeatureObservations(NamedTuple):
    """The matching results of the unoccluded features of one instance at a green pose."""

    view_index: int
    feature_indices: IntArray  # (n,) columns of the view's features
    is_matched: BoolArray  # (n,)
    candidate_counts: Float32Array  # (n,) edges within each feature's gate


def adapt_features(viewpoint_model: ViewpointModel, observations: Sequence[FeatureObservations]) -> ViewpointModel:
    """Return `viewpoint_model` with updated detectabilities and reliabilities, and its features reordered by them."""
    if not observations:
        return viewpoint_model
    # An edge forms one group where it lies on the silhouette, and another where it does not.
    group_keys = 2.0 * viewpoint_model.edge_ids + viewpoint_model.features[:, SILHOUETTE_ROW]
    unique_keys, group_ids = np.unique(group_keys, return_inverse=True)
    group_ids = group_ids.reshape(group_keys.shape)

    feature_counts = [len(instance.feature_indices) for instance in observations]
    view_indices = np.repeat([instance.view_index for instance in observations], feature_counts)
    instance_ids = np.repeat(range(len(observations)), feature_counts)
    feature_indices = np.concatenate([instance.feature_indices for instance in observations])
    is_matched = np.concatenate([instance.is_matched for instance in observations])
    candidate_counts = np.concatenate([instance.candidate_counts for instance in observations])

    features = viewpoint_model.features.copy()
    is_used = viewpoint_model.edge_ids >= 0
    for row, observed_rates, mask in (
        (DETECTABILITY_ROW, is_matched, np.full(len(is_matched), True)),
        (RELIABILITY_ROW, 1 / np.maximum(candidate_counts, 1), is_matched),
    ):
        if not mask.any():
            continue
        indices = view_indices[mask], feature_indices[mask]
        predicted_rates = viewpoint_model.features[:, row]
        offsets = _estimate_offsets(
            group_ids[indices], instance_ids[mask], predicted_rates[indices], observed_rates[mask], len(unique_keys)
        )
        features[:, row][is_used] = expit(_compute_log_odds(predicted_rates) + offsets[group_ids])[is_used]
    ranking_scores = compute_ranking_scores(features.swapaxes(0, 1))
    return reorder_features(viewpoint_model._replace(features=features), ranking_scores)


def _estimate_offsets(
    group_ids: IntArray,
    instance_ids: IntArray,
    predicted_rates: Float32Array,
    observed_rates: Float32Array | BoolArray,
    group_count: int,
) -> FloatArray:
    """Estimate each edge group's log-odds offset (group_count,), shrunk towards the offset of all groups together.

    The features of one edge of one instance are matched or missed together, so their weights sum to one observation.
    """
    _, edge_indices, edge_sizes = np.unique(
        instance_ids * group_count + group_ids, return_inverse=True, return_counts=True
    )
    weights = 1 / edge_sizes[edge_indices]
    instance_count = len(np.unique(instance_ids))
    mean_observed_rate = np.average(observed_rates, weights=weights)
    mean_predicted_rate = np.average(predicted_rates, weights=weights)
    global_offset = float(_compute_log_odds(mean_observed_rate)) - float(_compute_log_odds(mean_predicted_rate))
    global_offset *= instance_count / (instance_count + PRIOR_OBSERVATION_COUNT)

    observation_counts = np.bincount(group_ids, weights, group_count)
    predicted_counts = np.bincount(group_ids, weights * predicted_rates, group_count)
    predicted_log_odds = _compute_log_odds((predicted_counts + 0.5e-9) / (observation_counts + 1e-9))
    prior_counts = PRIOR_OBSERVATION_COUNT * expit(predicted_log_odds + global_offset)
    success_counts = np.bincount(group_ids, weights * observed_rates, group_count) + prior_counts
    offsets = _compute_log_odds(success_counts / (observation_counts + PRIOR_OBSERVATION_COUNT)) - predicted_log_odds
    return np.asarray(offsets.clip(-MAX_OFFSET_LOG_ODDS, MAX_OFFSET_LOG_ODDS))


def _compute_log_odds(rates: ArrayLike) -> FloatArray:
    return np.asarray(logit(np.clip(rates, 1 - MAX_RATE, MAX_RATE)))
