"""Camps' greedy feature selection, extended to points on lines and arcs and to six degrees of freedom."""

import numpy as np

from robust_perception.array_types import FloatArray, IntArray
from robust_perception.jit.compilation import kernel, kernel_no_alloc, to_int64

ACCURACY_FEATURE_COUNT = 12  # Selected for pose accuracy. The rest are selected for coverage, to reject clutter.
PRIOR_VARIANCE = 25.0  # Of each pose parameter before any match, in units of one feature's variance.
PERPENDICULAR_DISTANCE_RADII = 0.3  # Distance added between two features at right angles.


@kernel
def compute_matching_order(points: FloatArray, normals: FloatArray, ranking_scores: FloatArray) -> IntArray:
    """Order features for matching. `points` (n, 3) are in the view's frame, in radii; `normals` are (n, 2).

    The first three span a large triangle. Each further one, up to ACCURACY_FEATURE_COUNT, reduces trace((J'J)^-1)
    the most. The rest follow by farthest point sampling. Every gain is weighted by `ranking_scores` (n,).
    """
    count = len(points)
    order = np.empty(count, np.int64)
    squared_distances = np.full(count, 4.0)  # to the nearest selected feature; -1 once selected
    covariance = np.zeros((6, 6))
    for row in range(6):
        covariance[row, row] = PRIOR_VARIANCE
    jacobian_row = np.empty(6)
    cross_covariance = np.empty(6)
    for rank in range(count):
        selected = to_int64(0)
        best_gain = -1.0
        for i in range(count):
            gain = squared_distances[i]
            if gain >= 0 and rank < 3:
                gain = _compute_triangle_gain(points, order, rank, i)
            elif gain >= 0 and rank < ACCURACY_FEATURE_COUNT:
                variance = _compute_innovation(points, normals, i, covariance, jacobian_row, cross_covariance)
                trace_reduction = 0.0
                for row in range(6):
                    trace_reduction += cross_covariance[row] * cross_covariance[row] / variance
                gain = np.sqrt(squared_distances[i] * trace_reduction)
            if gain >= 0 and gain * ranking_scores[i] ** 2 > best_gain:
                selected = i
                best_gain = gain * ranking_scores[i] ** 2
        order[rank] = selected

        variance = _compute_innovation(points, normals, selected, covariance, jacobian_row, cross_covariance)
        for row in range(6):
            for column in range(6):
                covariance[row, column] -= cross_covariance[row] * cross_covariance[column] / variance
        for i in range(count):
            sine = normals[i, 0] * normals[selected, 1] - normals[i, 1] * normals[selected, 0]
            squared_distance = (points[i, 0] - points[selected, 0]) ** 2 + (points[i, 1] - points[selected, 1]) ** 2
            squared_distance += (PERPENDICULAR_DISTANCE_RADII * sine) ** 2
            squared_distances[i] = min(squared_distances[i], squared_distance)
        squared_distances[selected] = -1
    return order


@kernel_no_alloc
def _compute_triangle_gain(points: FloatArray, order: IntArray, rank: int, index: int) -> float:
    """Return the gain of feature `index` as vertex `rank` of the initial triangle.

    That is its squared distance from the center (rank 0) or from the first vertex (rank 1), or the squared area of
    the parallelogram on the first two vertices (rank 2).
    """
    u, v = points[index, 0], points[index, 1]
    if rank > 0:
        u -= points[order[0], 0]
        v -= points[order[0], 1]
    if rank < 2:
        return float(u * u + v * v)
    du = points[order[1], 0] - points[order[0], 0]
    dv = points[order[1], 1] - points[order[0], 1]
    return float((u * dv - v * du) ** 2)


@kernel_no_alloc
def _compute_innovation(
    points: FloatArray,
    normals: FloatArray,
    index: int,
    covariance: FloatArray,
    jacobian_row: FloatArray,
    cross_covariance: FloatArray,
) -> float:
    """Return the innovation variance of feature `index`, given the pose `covariance` (6, 6).

    Writes its weak-perspective `jacobian_row` (6,), and `cross_covariance` = covariance @ jacobian_row.
    """
    x, y, z = points[index, 0], points[index, 1], points[index, 2]
    normal_u, normal_v = normals[index, 0], normals[index, 1]
    jacobian_row[0] = normal_u  # translation in u
    jacobian_row[1] = normal_v  # translation in v
    jacobian_row[2] = normal_u * x + normal_v * y  # scale
    jacobian_row[3] = -z * normal_v  # rotation about x
    jacobian_row[4] = z * normal_u  # rotation about y
    jacobian_row[5] = x * normal_v - y * normal_u  # rotation about z
    variance = 1.0
    for row in range(6):
        cross_covariance[row] = 0
        for column in range(6):
            cross_covariance[row] += covariance[row, column] * jacobian_row[column]
        variance += jacobian_row[row] * cross_covariance[row]
    return variance
