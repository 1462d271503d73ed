"""Estimate each feature's detectability, reliability and position sigma, and order the features for matching."""

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, Int32Array, IntArray
from robust_perception.jit.parallel import parallel_map
from robust_perception.prediction.selection import compute_matching_order
from robust_perception.prediction.statistics import compute_matching_errors
from robust_perception.prediction.view_sampling import EDGE_TYPE_COUNT, SILHOUETTE_EDGE, ViewMeasurements
from robust_perception.prediction.viewpoint_model import (
    DETECTABILITY_ROW,
    FEATURE_ROW_COUNT,
    MAX_FEATURE_COUNT,
    RELIABILITY_ROW,
    SIGMA_ROW,
    SILHOUETTE_ROW,
    TANGENT_X_ROW,
    TANGENT_Z_ROW,
    WEIGHT_ROW,
    X_ROW,
    Z_ROW,
    ViewpointModel,
)

PRIOR_IMAGE_COUNT = 4.0  # Weight of an edge's detection rate over all views in one feature's detectability, in images.
MIN_SIGMA_PX = 0.3  # Error from using the nearest sampled view, which is a few degrees from the true one.


def estimate_features(
    views: list[ViewMeasurements], min_detectability: float, radius: float
) -> tuple[Float32Array, Int32Array, FloatArray]:
    """Return `ViewpointModel.features`, `ViewpointModel.edge_ids` and the matching errors (views, images, errors).

    Features below `min_detectability` (Camps' t_f) are dropped. `radius` is the bounding sphere's, in meters.
    """
    features = np.zeros((len(views), FEATURE_ROW_COUNT, MAX_FEATURE_COUNT), np.float32)
    features[:, [TANGENT_X_ROW, SIGMA_ROW]] = 1  # Unused columns need a unit tangent and a nonzero sigma.
    edge_ids = np.full((len(views), MAX_FEATURE_COUNT), -1, np.int32)
    prior_rates = _compute_prior_rates(views)

    def fill_view(index: int) -> FloatArray:
        """Write one view's rows of `features` and `edge_ids`, and return its matching errors."""
        view = views[index]
        table = _build_feature_table(view, prior_rates[index])
        selected = np.flatnonzero(table[DETECTABILITY_ROW] >= min_detectability)
        points = view.points[selected] @ view.view_from_part.T / radius
        ranking_scores = compute_ranking_scores(table)[selected]
        order = selected[compute_matching_order(points, view.normals[selected], ranking_scores)]
        features[index, :, : len(order)] = table[:, order]
        edge_ids[index, : len(order)] = view.edge_ids[order]
        return compute_matching_errors(view, table[DETECTABILITY_ROW], min_detectability)

    errors = parallel_map(fill_view, range(len(views)))
    return features, edge_ids, np.array(errors)


def compute_ranking_scores(table: FloatArray | Float32Array) -> FloatArray:
    """Compute Camps' R·D from `table` (FEATURE_ROW_COUNT, ...).

    R enters as its square root, because the gates narrow as more features are matched.
    """
    return np.asarray(table[RELIABILITY_ROW] ** 0.5 * table[DETECTABILITY_ROW], np.float64)


def compute_view_matching_order(
    viewpoint_model: ViewpointModel,
    view_index: int,
    feature_indices: IntArray,
    ranking_scores: FloatArray | Float32Array,
) -> IntArray:
    """Return the matching order of a subset of one view's features, as indices into `feature_indices` (n,)."""
    table = viewpoint_model.features[view_index][:, feature_indices]
    view_from_part = viewpoint_model.rotations[view_index]
    tangents = table[TANGENT_X_ROW : TANGENT_Z_ROW + 1].T @ view_from_part[:2].T
    tangent_lengths = np.linalg.norm(tangents, axis=1, keepdims=True) + 1e-12
    normals = np.column_stack([-tangents[:, 1], tangents[:, 0]]) / tangent_lengths
    points = table[X_ROW : Z_ROW + 1].T @ view_from_part.T / viewpoint_model.radius
    return compute_matching_order(points, normals, ranking_scores.astype(float))


def reorder_features(viewpoint_model: ViewpointModel, ranking_scores: FloatArray) -> ViewpointModel:
    """Recompute each view's matching order for `ranking_scores` (views, MAX_FEATURE_COUNT)."""
    orders = np.tile(np.arange(MAX_FEATURE_COUNT), (len(ranking_scores), 1))
    for view_index, edge_ids in enumerate(viewpoint_model.edge_ids):
        used = np.flatnonzero(edge_ids >= 0)
        order = compute_view_matching_order(viewpoint_model, view_index, used, ranking_scores[view_index, used])
        orders[view_index, used] = used[order]
    return _permute_features(viewpoint_model, orders)


def sort_features(viewpoint_model: ViewpointModel, values: FloatArray | Float32Array) -> ViewpointModel:
    """Sort each view's features by descending `values` (views, MAX_FEATURE_COUNT). Ties are broken at random."""
    tie_breakers = np.random.default_rng(0).random(values.shape)
    return _permute_features(viewpoint_model, np.lexsort((tie_breakers, -values)))


def _permute_features(viewpoint_model: ViewpointModel, orders: IntArray) -> ViewpointModel:
    features = np.ascontiguousarray(np.take_along_axis(viewpoint_model.features, orders[:, None], axis=2))
    edge_ids = np.take_along_axis(viewpoint_model.edge_ids, orders, axis=1)
    return viewpoint_model._replace(features=features, edge_ids=edge_ids)


def _compute_prior_rates(views: list[ViewMeasurements]) -> list[FloatArray]:
    """For each view's features, return the mean detection rate over all views of the same edge id and edge type."""
    group_keys = np.concatenate([EDGE_TYPE_COUNT * view.edge_ids + view.edge_types for view in views])
    group_ids = np.unique(group_keys, return_inverse=True)[1]
    detection_rates = np.concatenate([np.isfinite(view.offsets).mean(0) for view in views])
    group_rates = np.bincount(group_ids, detection_rates) / np.bincount(group_ids)
    view_offsets = np.cumsum([len(view.edge_ids) for view in views])[:-1]
    return np.split(group_rates[group_ids], view_offsets)


def _build_feature_table(view: ViewMeasurements, prior_rates: FloatArray) -> FloatArray:
    """Return the attributes (FEATURE_ROW_COUNT, n) of all of the view's features."""
    is_matched = np.isfinite(view.offsets)
    image_count, feature_count = is_matched.shape
    match_counts = is_matched.sum(0)
    image_tangents = view.tangents @ view.view_from_part[:2].T
    is_aligned = image_tangents[:, 0] * view.normals[:, 1] >= image_tangents[:, 1] * view.normals[:, 0]
    correct_match_counts = (is_matched / np.maximum(view.candidate_counts, 1)).sum(0)
    mean_squared_offsets = np.fmax(view.offsets**2, 0).sum(0) / np.maximum(match_counts, 1)

    table = np.empty((FEATURE_ROW_COUNT, feature_count))
    table[X_ROW : Z_ROW + 1] = view.points.T
    table[TANGENT_X_ROW : TANGENT_Z_ROW + 1] = view.tangents.T * np.where(is_aligned, 1, -1)
    table[DETECTABILITY_ROW] = (match_counts + PRIOR_IMAGE_COUNT * prior_rates) / (image_count + PRIOR_IMAGE_COUNT)
    table[RELIABILITY_ROW] = (correct_match_counts + 0.5) / (match_counts + 1)
    table[SIGMA_ROW] = np.sqrt(mean_squared_offsets + MIN_SIGMA_PX**2)
    table[WEIGHT_ROW] = view.weights
    table[SILHOUETTE_ROW] = view.edge_types == SILHOUETTE_EDGE
    return table
