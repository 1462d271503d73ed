from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robust_perception.prediction.selection import ACCURACY_FEATURE_COUNT, PRIOR_VARIANCE, compute_matching_order


def make_random_features(count, seed):
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, np.pi, count)
    return rng.uniform(-0.6, 0.6, (count, 3)), np.column_stack([np.cos(angles), np.sin(angles)])


def compute_numerical_jacobian(points, normals):
    """Differentiate the normal offsets under weak perspective by translation (2), scale (1) and rotation (3)."""

    def compute_offsets(step):
        transformed = Rotation.from_rotvec(step[3:]).apply(points) * (1 + step[2])
        return ((transformed[:, :2] + step[:2] - points[:, :2]) * normals).sum(1)

    return np.column_stack([compute_offsets(1e-6 * step) / 1e-6 for step in np.eye(6)])


def compute_covariance_traces(jacobian, subsets):
    rows = jacobian[np.array(subsets)]
    return np.trace(np.linalg.inv(rows.swapaxes(1, 2) @ rows + np.eye(6) / PRIOR_VARIANCE), axis1=1, axis2=2)


def test_greedy_selection_approaches_exhaustive_optimum():
    trace_ratios = []
    quantiles = []
    for seed in range(10):
        points, normals = make_random_features(15, seed)
        jacobian = compute_numerical_jacobian(points, normals)
        (greedy_trace,) = compute_covariance_traces(
            jacobian, [compute_matching_order(points, normals, np.ones(15))[:9]]
        )
        all_traces = compute_covariance_traces(jacobian, list(combinations(range(15), 9)))
        trace_ratios.append(greedy_trace / all_traces.min())
        quantiles.append(np.mean(all_traces < greedy_trace))
    assert np.median(trace_ratios) < 1.25
    assert np.median(quantiles) < 0.05
    assert max(quantiles) < 0.5


@pytest.mark.parametrize("seed", range(5))
def test_first_three_features_span_near_maximal_triangle(seed):
    points, normals = make_random_features(25, seed)
    homogeneous = np.column_stack([points[:, :2], np.ones(25)])
    max_area = np.abs(np.linalg.det(homogeneous[np.array(list(combinations(range(25), 3)))])).max()
    order = compute_matching_order(points, normals, np.ones(25))
    assert abs(np.linalg.det(homogeneous[order[:3]])) > 0.6 * max_area


def test_order_is_permutation_with_low_scores_late():
    points, normals = make_random_features(60, 0)
    ranking_scores = np.where(np.arange(60) % 2, 1.0, 0.02)
    order = compute_matching_order(points, normals, ranking_scores)
    assert sorted(order) == list(range(60))
    assert (ranking_scores[order[: 2 * ACCURACY_FEATURE_COUNT]] == 1).all()


@pytest.mark.parametrize("count", [0, 1, 2, 20])
def test_few_or_coincident_features_are_ordered(count):
    order = compute_matching_order(np.zeros((count, 3)), np.ones((count, 2)), np.zeros(count))
    assert sorted(order) == list(range(count))
