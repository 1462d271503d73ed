from dataclasses import replace

import numpy as np
import pytest

from robust_perception.prediction import statistics
from robust_perception.prediction.feature_adaptation import MAX_OFFSET_LOG_ODDS, FeatureObservations, adapt_features
from robust_perception.prediction.features import estimate_features
from robust_perception.prediction.relations import ViewRelations
from robust_perception.prediction.view_sampling import CREASE_EDGE, SILHOUETTE_EDGE, ViewMeasurements
from robust_perception.prediction.viewpoint_model import (
    DETECTABILITY_ROW,
    RELIABILITY_ROW,
    SIGMA_ROW,
    WEIGHT_ROW,
    ViewpointModel,
)

IMAGE_COUNT = 200
RADIUS_M = 0.03


@pytest.fixture
def view():
    """Four features, detected always, in half of the images, always but with four candidates, and rarely."""
    offsets = np.full((IMAGE_COUNT, 4), [0.0, 0.8, 0.0, 0.0])
    offsets[::2, 1] = np.nan
    offsets[10:, 3] = np.nan
    directions = np.array([[1.0, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]])
    return ViewMeasurements(
        view_from_part=np.eye(3),
        points=RADIUS_M * directions,
        tangents=np.roll(directions, 1, axis=0),
        normals=directions[:, :2],
        edge_ids=np.arange(4),
        edge_types=np.array([SILHOUETTE_EDGE, CREASE_EDGE, CREASE_EDGE, CREASE_EDGE]),
        weights=np.ones(4),
        offsets=offsets,
        candidate_counts=np.full((IMAGE_COUNT, 4), [1, 1, 4, 1]),
        segment_ids=np.full((IMAGE_COUNT, 4), [5, 6, 5, 7]),
        counts=np.full((IMAGE_COUNT, 4), 9),
        depth_template=None,
        relations=ViewRelations(None, None, None, np.zeros(IMAGE_COUNT), np.zeros(IMAGE_COUNT)),
    )


def get_row_by_edge_id(features, edge_ids, row):
    return features[row, edge_ids >= 0][np.argsort(edge_ids[edge_ids >= 0])]


def test_detectability_and_reliability_equal_observed_rates(view):
    (features,), (edge_ids,), _ = estimate_features([view], 0.2, RADIUS_M)
    assert edge_ids[0] == 0
    assert sorted(edge_ids[edge_ids >= 0]) == [0, 1, 2]
    assert get_row_by_edge_id(features, edge_ids, DETECTABILITY_ROW) == pytest.approx([1, 0.5, 1], abs=0.02)
    assert get_row_by_edge_id(features, edge_ids, RELIABILITY_ROW) == pytest.approx([1, 1, 0.25], abs=0.02)
    assert get_row_by_edge_id(features, edge_ids, SIGMA_ROW)[1] == pytest.approx(0.8, abs=0.1)
    assert not features[[DETECTABILITY_ROW, WEIGHT_ROW], 3:].any()


def test_matching_errors_count_unmatched_features_and_segments(view):
    _, _, (errors,) = estimate_features([view], 0.2, RADIUS_M)
    assert errors[:2, statistics.UNMATCHED_FEATURES] == pytest.approx([1 + 8, 0 + 7])
    assert errors[:2, statistics.FEATURE_OFFSETS] == pytest.approx([0, 0.64 / 3])
    assert errors[:2, statistics.MISSED_FRACTION] == pytest.approx([0.25 / 2.25, 0], abs=0.005)


def test_detectability_from_few_images_shrinks_towards_edge_mean(view):
    detected_view = replace(
        view,
        offsets=view.offsets[1:2],
        candidate_counts=view.candidate_counts[:1],
        segment_ids=view.segment_ids[:1],
        counts=view.counts[:1],
        relations=ViewRelations(None, None, None, np.zeros(1), np.zeros(1)),
    )
    missed_view = replace(detected_view, offsets=detected_view.offsets * np.nan)
    features, edge_ids, _ = estimate_features([detected_view] + [missed_view] * 9, 0.0, RADIUS_M)
    assert get_row_by_edge_id(features[0], edge_ids[0], DETECTABILITY_ROW).max() < 0.5


def test_adaptation_in_one_view_applies_to_same_edge_in_other_views(view):
    features, edge_ids, _ = estimate_features([view, view], 0.2, RADIUS_M)
    original = ViewpointModel(features, edge_ids, np.array([np.eye(3)] * 2), None, None, None, RADIUS_M)
    candidate_counts = np.array([1, 3, 4])[edge_ids[0, :3]]
    observation = FeatureObservations(0, np.arange(3), edge_ids[0, :3] != 0, candidate_counts)

    def compute_adapted_row(green_count, row):
        adapted = adapt_features(original, [observation] * green_count)
        assert not adapted.features[:, DETECTABILITY_ROW, 3:].any()
        return get_row_by_edge_id(adapted.features[1], adapted.edge_ids[1], row)

    detectabilities = compute_adapted_row(100, DETECTABILITY_ROW)
    reliabilities = compute_adapted_row(100, RELIABILITY_ROW)
    assert detectabilities[0] < 0.95
    assert detectabilities[1] == pytest.approx(1 / (1 + np.exp(-MAX_OFFSET_LOG_ODDS)), abs=0.01)
    assert compute_adapted_row(1, DETECTABILITY_ROW)[1] < detectabilities[1]
    assert reliabilities[1] < 0.95
    assert reliabilities[2] == pytest.approx(0.25, abs=0.03)
    assert adapt_features(original, []) is original
