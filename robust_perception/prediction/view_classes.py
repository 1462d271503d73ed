"""Cluster the sampled views into view classes by direction and by visible edges."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, Int32Array
from robust_perception.prediction.viewpoint_model import DETECTABILITY_ROW

CLASS_RADIUS_RAD = np.radians(9)  # Alignment converges from a view this far from the true one.
MIN_SHARED_FEATURE_FRACTION = 0.6  # Of the representative view's features, that each view of the class must show.


class ViewClasses(NamedTuple):
    representative_views: Int32Array  # (classes,) view indices
    priors: FloatArray  # (classes,) each class's fraction of the viewing region
    class_indices: Int32Array  # (views,)

    @classmethod
    def from_assignment(
        cls, representative_views: list[int], class_indices: Int32Array, area_fractions: FloatArray
    ) -> "ViewClasses":
        """Compute the priors from each view's class and its fraction of the viewing region, both (views,)."""
        priors = np.asarray(np.bincount(class_indices, area_fractions, len(representative_views)), np.float64)
        return cls(np.array(representative_views, np.int32), priors, class_indices)


def cluster_views(
    features: Float32Array,
    edge_ids: Int32Array,
    directions: FloatArray,
    area_fractions: FloatArray,
    radius_rad: float = CLASS_RADIUS_RAD,
) -> ViewClasses:
    """Greedy set cover: repeatedly select the view that can represent the most views that are not yet covered."""
    cosines = directions @ directions.T
    can_represent = cosines >= np.cos(radius_rad)
    edge_id_stride = edge_ids.max() + 2
    sorted_keys = np.sort(edge_id_stride * np.arange(len(edge_ids))[:, None] + edge_ids, axis=None)  # (view, edge id)
    for view in range(len(edge_ids)):
        neighbors = np.flatnonzero(can_represent[view])
        keys = edge_id_stride * neighbors[:, None] + edge_ids[view]
        is_shared = sorted_keys.take(sorted_keys.searchsorted(keys), mode="clip") == keys
        weights = features[view, DETECTABILITY_ROW] + 1e-9
        can_represent[view, neighbors] = is_shared @ weights >= MIN_SHARED_FEATURE_FRACTION * weights.sum()

    is_uncovered = np.ones(len(edge_ids), bool)
    uncovered_counts = can_represent.sum(1)
    representatives = []
    while is_uncovered.any():
        representatives.append(int(np.argmax(uncovered_counts)))
        covered_views = np.flatnonzero(can_represent[representatives[-1]] & is_uncovered)
        is_uncovered[covered_views] = False
        uncovered_counts -= can_represent[:, covered_views].sum(1)

    similarities = np.where(can_represent[representatives], cosines[representatives], -2)
    class_indices = np.argmax(similarities, axis=0).astype(np.int32)
    class_indices[representatives] = np.arange(len(representatives))
    return ViewClasses.from_assignment(representatives, class_indices, area_fractions)
