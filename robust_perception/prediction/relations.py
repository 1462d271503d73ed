"""Camps' relations R and their attributes g_R: the junctions and triples that recur in a view's training images."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, Int32Array, IntArray
from robust_perception.geometry.pose import Pose
from robust_perception.jit.compilation import kernel
from robust_perception.rendering.edges import VisibleEdges
from robust_perception.segmentation.junctions import Junctions

MAX_JUNCTION_COUNT = 24  # Per view; the most detectable are stored.
MAX_TRIPLE_COUNT = 12  # Per view, likewise.
ARM_TEST_DISTANCE_PX = 5.0  # An arm is compared with the part's edges at this distance from its junction.
MAX_ARM_EDGE_DISTANCE_PX = 2.0  # An arm lies on an edge if an edge sample is within this distance ...
MAX_ARM_EDGE_SINE = 0.4  # ... and the sine of the angle between them is below this.
JUNCTION_CLUSTER_RADIUS_PX = 2.5  # Between observations of one junction in two images.
ARM_CLUSTER_RADIUS_RAD = 0.45  # Between observations of one arm in two images.
VIEW_DIRECTION_ERROR_RAD = 0.04  # Between a pose's view direction and that of the nearest sampled view.
MAX_POSITION_SIGMA_PX = 1.5  # A junction of edges at different depths has too much parallax above this.
MIN_POSITION_SIGMA_PX = 0.4  # A few images cannot establish a smaller sigma.
MIN_ANGLE_SIGMA_RAD = 0.08  # Likewise.

# The columns of a junction. Vectors are in the centered part's frame.
POSITION_COLUMN = 0  # 3 columns, meters
ARMS_COLUMN = 3  # 3 unit vectors of 3 columns each; an absent arm is zero
DETECTABILITY_COLUMN = 12  # fraction of the images that contain it; 0 in unused rows, which come last
POSITION_SIGMA_COLUMN = 13  # pixels
ANGLE_SIGMA_COLUMN = 14  # radians, of the arm directions
JUNCTION_COLUMN_COUNT = 15


class Relations(NamedTuple):
    """The relations of all views. A triple is the two junctions of its middle segment, in clockwise order."""

    junctions: Float32Array  # (views, MAX_JUNCTION_COUNT, JUNCTION_COLUMN_COUNT)
    triples: Int32Array  # (views, MAX_TRIPLE_COUNT, 2) rows of the view's junctions; -1 in unused rows
    triple_statistics: Float32Array  # (views, MAX_TRIPLE_COUNT, 2) detectability, and length sigma in pixels


class ViewRelations(NamedTuple):
    """One view's rows of `Relations`, and each training image's matching errors against them."""

    junctions: Float32Array
    triples: Int32Array
    triple_statistics: Float32Array
    unmatched_counts: IntArray  # (images,) relations in only one of the view and the image
    mean_squared_offsets: FloatArray  # (images,) px², of the matched junctions; NaN if there are none


def stack_relations(views: list[ViewRelations]) -> Relations:
    return Relations(
        junctions=np.array([view.junctions for view in views]),
        triples=np.array([view.triples for view in views]),
        triple_statistics=np.array([view.triple_statistics for view in views]),
    )


def estimate_relations(
    image_junctions: list[Junctions],
    edges: VisibleEdges,
    camera_from_part: Pose,
    focal: float,
    image_origin: IntArray,
    principal_point: float,
    min_detectability: float,
) -> ViewRelations:
    """Select the relations on the part's edges that occur in a fraction `min_detectability` (t_R) of the images.

    `image_origin` (2,) is the images' top left corner and `principal_point` is cx = cy, in the pixels of `edges`.
    """
    image_count = len(image_junctions)
    junction_counts = np.array([len(junctions.pixels) for junctions in image_junctions])
    image_indices = np.repeat(np.arange(image_count), junction_counts)
    pixels = np.concatenate([junctions.pixels for junctions in image_junctions]) + image_origin
    arms = np.concatenate([junctions.arm_directions for junctions in image_junctions])
    arm_samples = _match_arms_to_samples(pixels, arms, edges.pixels, edges.normals)
    valid = _select_multi_edge_junctions(arm_samples, edges.labels)
    table, cluster_ids, squared_offsets = _cluster_junctions(
        pixels[valid] - principal_point, arms[valid], arm_samples[valid], edges, camera_from_part, focal
    )
    is_observed = np.zeros((image_count, len(table)), bool)
    is_observed[image_indices[valid], cluster_ids] = True
    table[:, DETECTABILITY_COLUMN] = is_observed.mean(0)
    is_stable = table[:, POSITION_SIGMA_COLUMN] < MAX_POSITION_SIGMA_PX
    selected = _select_most_detectable(
        table[:, DETECTABILITY_COLUMN] * is_stable, min_detectability, MAX_JUNCTION_COUNT
    )
    cluster_rows = np.full(len(table), -1)
    cluster_rows[selected] = np.arange(len(selected))
    rows = np.full(len(pixels), -1)  # each observation's row among the selected junctions
    rows[valid] = cluster_rows[cluster_ids]

    partners = np.concatenate([junctions.triples for junctions in image_junctions])
    first, arm_indices = np.nonzero(partners >= 0)
    image_offsets = np.cumsum(junction_counts) - junction_counts
    second = partners[first, arm_indices] + image_offsets[image_indices[first]]
    lengths = np.linalg.norm(pixels[first] - pixels[second], axis=1)
    triples, triple_statistics, matched_triple_counts = _select_triples(
        rows[first], rows[second], lengths, image_indices[first], image_count, min_detectability
    )

    observed_counts = junction_counts + np.bincount(image_indices[first], minlength=image_count)
    matched_counts = is_observed[:, selected].sum(1) + matched_triple_counts
    is_matched = rows[valid] >= 0
    return ViewRelations(
        junctions=_pad_rows(table[selected], MAX_JUNCTION_COUNT, 0).astype(np.float32),
        triples=_pad_rows(triples, MAX_TRIPLE_COUNT, -1).astype(np.int32),
        triple_statistics=_pad_rows(triple_statistics, MAX_TRIPLE_COUNT, 0).astype(np.float32),
        unmatched_counts=len(selected) + len(triples) + observed_counts - 2 * matched_counts,
        mean_squared_offsets=_compute_means(image_indices[valid][is_matched], squared_offsets[is_matched], image_count),
    )


def _select_multi_edge_junctions(arm_samples: IntArray, sample_edge_ids: Int32Array) -> IntArray:
    """Return the observations with arms on different edges. The others are clutter or arbitrary splits of an arc."""
    edge_ids = np.append(sample_edge_ids, -1)[arm_samples]
    return np.flatnonzero(((edge_ids >= 0) & (edge_ids < edge_ids.max(1, keepdims=True))).any(1))


def _cluster_junctions(
    pixels: FloatArray,
    arms: FloatArray,
    arm_samples: IntArray,
    edges: VisibleEdges,
    camera_from_part: Pose,
    focal: float,
) -> tuple[FloatArray, IntArray, FloatArray]:
    """Cluster the junction observations at `pixels` (n, 2), which are relative to the principal point.

    Returns the junction table without detectabilities, each observation's row in it (n,), and each observation's
    squared offset per image axis (n,), in px².
    """
    cluster_ids, cluster_count = _cluster_points(pixels / JUNCTION_CLUSTER_RADIUS_PX)
    centers = np.column_stack([_compute_means(cluster_ids, column, cluster_count) for column in pixels.T])
    cluster_sizes = np.bincount(cluster_ids, minlength=cluster_count)
    bessel_corrections = cluster_sizes / np.maximum(cluster_sizes - 1, 1)
    squared_offsets = ((pixels - centers[cluster_ids]) ** 2).mean(1) * bessel_corrections[cluster_ids]

    # Each arm gives a depth: that of its edge sample, extrapolated along the tangent to the junction.
    observation_indices, arm_indices = np.nonzero(arm_samples >= 0)
    samples = arm_samples[observation_indices, arm_indices]
    directions = arms[observation_indices, arm_indices]
    arm_cluster_ids = cluster_ids[observation_indices]
    points = camera_from_part.apply(edges.points[samples])
    tangents = edges.tangents[samples] @ camera_from_part.rotation.T
    normalized_points = points[:, :2] / points[:, 2:]
    image_tangents = (tangents[:, :2] - normalized_points * tangents[:, 2:]) * focal / points[:, 2:]
    displacements = pixels[observation_indices] - normalized_points * focal
    steps = (displacements * image_tangents).sum(1) / (image_tangents * image_tangents).sum(1)
    arm_depths = points[:, 2] + steps.clip(-0.1 * points[:, 2], 0.1 * points[:, 2]) * tangents[:, 2]
    depths = _compute_means(arm_cluster_ids, arm_depths, cluster_count)

    depth_variances = _compute_means(arm_cluster_ids, (arm_depths / depths[arm_cluster_ids] - 1) ** 2, cluster_count)
    parallax_variances = depth_variances * (2 * focal * VIEW_DIRECTION_ERROR_RAD) ** 2
    position_variances = _compute_means(cluster_ids, squared_offsets, cluster_count) + parallax_variances
    angle_variances = _compute_means(arm_cluster_ids, (directions * edges.normals[samples]).sum(1) ** 2, cluster_count)
    positions = np.column_stack([centers / focal, np.ones(cluster_count)]) * depths[:, None]
    tangent_signs = np.where((image_tangents * directions).sum(1) < 0, -1.0, 1.0)
    outward_tangents = edges.tangents[samples] * tangent_signs[:, None]
    mean_arms = _compute_mean_arms(arm_cluster_ids, directions, outward_tangents, cluster_count)

    table = np.zeros((cluster_count, JUNCTION_COLUMN_COUNT))
    table[:, POSITION_COLUMN:ARMS_COLUMN] = camera_from_part.inverse().apply(positions)
    table[:, ARMS_COLUMN:DETECTABILITY_COLUMN] = mean_arms.reshape(cluster_count, 9)
    table[:, POSITION_SIGMA_COLUMN] = np.sqrt(position_variances + MIN_POSITION_SIGMA_PX**2)
    table[:, ANGLE_SIGMA_COLUMN] = np.sqrt(angle_variances + MIN_ANGLE_SIGMA_RAD**2)
    return table, cluster_ids, squared_offsets


def _compute_mean_arms(
    junction_ids: IntArray, directions: FloatArray, tangents: FloatArray, junction_count: int
) -> FloatArray:
    """Return the mean unit tangents (junction_count, 3, 3) of each junction's three most frequent arms."""
    # The first coordinate separates the arms of different junctions by more than the cluster radius.
    keys = np.column_stack([2.0 * junction_ids, directions / ARM_CLUSTER_RADIUS_RAD]).astype(np.float64)
    cluster_ids, cluster_count = _cluster_points(keys)
    means = np.column_stack([_compute_means(cluster_ids, column, cluster_count) for column in tangents.T])
    cluster_junctions = np.zeros(cluster_count, int)
    cluster_junctions[cluster_ids] = junction_ids
    order = np.lexsort((-np.bincount(cluster_ids, minlength=cluster_count), cluster_junctions))
    ranks = np.arange(cluster_count) - np.searchsorted(cluster_junctions[order], cluster_junctions[order])
    selected = order[ranks < 3]
    lengths = np.linalg.norm(means[selected], axis=1)[:, None] + 1e-12
    arms = np.zeros((junction_count, 3, 3))
    arms[cluster_junctions[selected], ranks[ranks < 3]] = means[selected] / lengths
    return arms


def _select_triples(
    first_rows: IntArray,
    second_rows: IntArray,
    lengths: FloatArray,
    image_indices: IntArray,
    image_count: int,
    min_detectability: float,
) -> tuple[IntArray, FloatArray, IntArray]:
    """Return the most detectable triples (k, 2), their statistics (k, 2), and how many each image contains."""
    is_valid = (first_rows >= 0) & (second_rows >= 0) & (first_rows != second_rows)
    keys, triple_ids = np.unique((first_rows * MAX_JUNCTION_COUNT + second_rows)[is_valid], return_inverse=True)
    is_observed = np.zeros((image_count, len(keys)), bool)
    is_observed[image_indices[is_valid], triple_ids] = True
    detectabilities = is_observed.mean(0)
    residuals = lengths[is_valid] - _compute_means(triple_ids, lengths[is_valid], len(keys))[triple_ids]
    sigmas = np.sqrt(_compute_means(triple_ids, residuals**2, len(keys)) + 2 * MIN_POSITION_SIGMA_PX**2)
    selected = _select_most_detectable(detectabilities, min_detectability, MAX_TRIPLE_COUNT)
    triples = np.column_stack(np.divmod(keys[selected], MAX_JUNCTION_COUNT))
    return triples, np.column_stack([detectabilities, sigmas])[selected], is_observed[:, selected].sum(1)


def _select_most_detectable(detectabilities: FloatArray, min_detectability: float, max_count: int) -> IntArray:
    order = np.argsort(-detectabilities, kind="stable")[:max_count]
    return order[(detectabilities[order] >= min_detectability) & (detectabilities[order] > 0)]


def _compute_means(group_ids: IntArray, values: FloatArray, group_count: int) -> FloatArray:
    """Return the mean of `values` in each group; NaN for an empty group."""
    sizes = np.bincount(group_ids, minlength=group_count)
    return np.asarray(np.bincount(group_ids, values, group_count) / np.where(sizes, sizes, np.nan))


def _pad_rows(rows: FloatArray | IntArray, row_count: int, fill_value: int) -> FloatArray:
    padded = np.full((row_count, rows.shape[1]), fill_value, np.float64)
    padded[: len(rows)] = rows
    return padded


@kernel
def _match_arms_to_samples(
    pixels: FloatArray, arms: FloatArray, sample_pixels: FloatArray, sample_normals: FloatArray
) -> IntArray:
    """Return the edge sample (n, 3) that each arm of each junction lies on, or -1."""
    matches = np.full((len(pixels), 3), -1, np.int64)
    for i in range(len(pixels)):
        arm_count = 3 if arms[i, 2, 0] or arms[i, 2, 1] else 2
        for arm in range(arm_count):
            du, dv = arms[i, arm, 0], arms[i, arm, 1]
            u = pixels[i, 0] + ARM_TEST_DISTANCE_PX * du
            v = pixels[i, 1] + ARM_TEST_DISTANCE_PX * dv
            min_squared_distance = MAX_ARM_EDGE_DISTANCE_PX**2
            for j in range(len(sample_pixels)):
                squared_distance = (sample_pixels[j, 0] - u) ** 2 + (sample_pixels[j, 1] - v) ** 2
                if (
                    squared_distance < min_squared_distance
                    and abs(du * sample_normals[j, 0] + dv * sample_normals[j, 1]) < MAX_ARM_EDGE_SINE
                ):
                    matches[i, arm] = j
                    min_squared_distance = squared_distance
    return matches


@kernel
def _cluster_points(points: FloatArray) -> tuple[IntArray, int]:
    """Leader clustering with radius 1 of `points` (n, d). Returns each point's cluster id, and the cluster count."""
    cluster_ids = np.full(len(points), -1, np.int64)
    leaders = np.full(len(points), -1, np.int64)
    cluster_count = 0
    for i in range(len(points)):
        for cluster in range(cluster_count):
            squared_distance = 0.0
            for axis in range(points.shape[1]):
                squared_distance += (points[i, axis] - points[leaders[cluster], axis]) ** 2
            if squared_distance < 1:
                cluster_ids[i] = cluster
                break
        if cluster_ids[i] < 0:
            cluster_ids[i] = cluster_count
            leaders[cluster_count] = i
            cluster_count += 1
    return cluster_ids, cluster_count
