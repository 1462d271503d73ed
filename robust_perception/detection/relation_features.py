"""The verifier features from matching a view's junctions and triples against those of the image."""

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, IntArray
from robust_perception.detection.correspondence_search import MatchingContext
from robust_perception.detection.feature_schema import Feature, FeatureTable
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.jit.compilation import kernel, kernel_no_alloc
from robust_perception.prediction.relations import (
    ANGLE_SIGMA_COLUMN,
    ARMS_COLUMN,
    DETECTABILITY_COLUMN,
    MAX_JUNCTION_COUNT,
    MAX_TRIPLE_COUNT,
    POSITION_SIGMA_COLUMN,
    Relations,
)
from robust_perception.prediction.viewpoint_model import canonicalize_pose_in_place
from robust_perception.segmentation.junctions import Junctions, get_cell_range

MAX_SQUARED_MAHALANOBIS_DISTANCE = 9.21  # The 99% quantile of chi-square with two degrees of freedom.
POSE_SIGMA_PX = 0.4  # The error of a projected junction that is due to the aligned pose.
SEARCH_RADIUS_PX = 4.0  # Bounds the Mahalanobis gate.
IMAGE_BORDER_PX = 8  # Nearer to the border, a junction's arms are truncated.
UNMATCHED = -1
OUTSIDE_IMAGE = -2


def compute_relation_features(
    relations: Relations, context: MatchingContext, junctions: Junctions, poses: FloatArray, features: FeatureTable
) -> None:
    """Fill the junction and triple columns of `features`, which must be zero, for `poses` (n, 3, 4).

    They stay zero for a pose outside the viewing region.
    """
    _fill_relation_features(relations, context, junctions, poses, features.values)


@kernel
def _fill_relation_features(
    relations: Relations, context: MatchingContext, junctions: Junctions, poses: FloatArray, feature_rows: FloatArray
) -> None:
    matches = np.full(MAX_JUNCTION_COUNT, UNMATCHED, np.int64)
    projections = np.zeros((MAX_JUNCTION_COUNT, 4, 2))
    pose = np.zeros((3, 4))
    for i in range(len(poses)):
        for k in range(12):
            pose[k // 4, k % 4] = poses[i, k // 4, k % 4]
        view_index = canonicalize_pose_in_place(context.viewpoint_model, pose)
        if view_index < 0:
            continue
        feature_row = feature_rows[i]
        for k in range(MAX_JUNCTION_COUNT):
            model_junction = relations.junctions[view_index, k]
            if model_junction[DETECTABILITY_COLUMN] == 0:
                break
            if _project_junction(context.pinhole, pose, model_junction, projections[k]):
                matches[k] = _match_junction(junctions, model_junction, projections[k], feature_row)
            else:
                matches[k] = OUTSIDE_IMAGE
        feature_row[Feature.JUNCTION_MEAN_SQUARED_DISTANCE.value] /= (
            feature_row[Feature.MATCHED_JUNCTION_WEIGHT.value] + 1e-9
        )
        _match_triples(relations, view_index, junctions, matches, projections, feature_row)


@kernel_no_alloc
def _project_junction(pinhole: Pinhole, pose: FloatArray, model_junction: Float32Array, projection: FloatArray) -> bool:
    """Write the junction's pixel and its three arm directions to `projection` (4, 2). Return whether it is in view."""
    slope_x = slope_y = 0.0
    for row in range(4):
        column = ARMS_COLUMN * row
        part_x, part_y, part_z = model_junction[column], model_junction[column + 1], model_junction[column + 2]
        x = pose[0, 0] * part_x + pose[0, 1] * part_y + pose[0, 2] * part_z
        y = pose[1, 0] * part_x + pose[1, 1] * part_y + pose[1, 2] * part_z
        z = pose[2, 0] * part_x + pose[2, 1] * part_y + pose[2, 2] * part_z
        if row == 0:
            slope_x = (x + pose[0, 3]) / (z + pose[2, 3])
            slope_y = (y + pose[1, 3]) / (z + pose[2, 3])
            projection[0, 0] = pinhole.focal * slope_x + pinhole.cx
            projection[0, 1] = pinhole.focal * slope_y + pinhole.cy
        else:
            projection[row, 0] = x - slope_x * z
            projection[row, 1] = y - slope_y * z
    return bool(
        IMAGE_BORDER_PX < projection[0, 0] < pinhole.width - IMAGE_BORDER_PX
        and IMAGE_BORDER_PX < projection[0, 1] < pinhole.height - IMAGE_BORDER_PX
    )


@kernel_no_alloc
def _match_junction(
    junctions: Junctions, model_junction: Float32Array, projection: FloatArray, feature_row: FloatArray
) -> int:
    """Return the index of the nearest image junction inside the gate, or UNMATCHED. Accumulates `feature_row`."""
    u, v = projection[0, 0], projection[0, 1]
    variance = model_junction[POSITION_SIGMA_COLUMN] ** 2 + POSE_SIGMA_PX**2
    heads = junctions.grid.heads
    top, bottom = get_cell_range(v, SEARCH_RADIUS_PX, heads.shape[0])
    left, right = get_cell_range(u, SEARCH_RADIUS_PX, heads.shape[1])
    best_index = UNMATCHED
    best_squared_distance = MAX_SQUARED_MAHALANOBIS_DISTANCE
    best_arm_count = 0
    for row in range(top, bottom):
        for column in range(left, right):
            j = heads[row, column]
            while j >= 0:
                du = junctions.pixels[j, 0] - u
                dv = junctions.pixels[j, 1] - v
                uu = junctions.covariances[j, 0, 0] + variance
                uv = junctions.covariances[j, 0, 1]
                vv = junctions.covariances[j, 1, 1] + variance
                squared_distance = (vv * du * du - 2 * uv * du * dv + uu * dv * dv) / (uu * vv - uv * uv)
                if squared_distance < best_squared_distance and du * du + dv * dv < SEARCH_RADIUS_PX**2:
                    arm_count = _count_matching_arms(junctions, j, projection, model_junction[ANGLE_SIGMA_COLUMN])
                    if arm_count >= 2:
                        best_index = j
                        best_squared_distance = squared_distance
                        best_arm_count = arm_count
                j = junctions.grid.next_indices[j]
    detectability = model_junction[DETECTABILITY_COLUMN]
    if best_index >= 0:
        feature_row[Feature.MATCHED_JUNCTION_WEIGHT.value] += detectability
        feature_row[Feature.THREE_ARM_JUNCTION_WEIGHT.value] += detectability * (best_arm_count == 3)
        feature_row[Feature.JUNCTION_MEAN_SQUARED_DISTANCE.value] += detectability * best_squared_distance
    else:
        feature_row[Feature.MISSED_JUNCTION_WEIGHT.value] += detectability
    return best_index


@kernel_no_alloc
def _count_matching_arms(junctions: Junctions, index: int, projection: FloatArray, angle_sigma_rad: float) -> int:
    """Count the arms of image junction `index` that are within three sigmas of a projected arm."""
    directions = junctions.arm_directions[index]
    arm_count = 0
    for arm in range(3):
        for row in range(1, 4):
            dot = directions[arm, 0] * projection[row, 0] + directions[arm, 1] * projection[row, 1]
            cross = directions[arm, 0] * projection[row, 1] - directions[arm, 1] * projection[row, 0]
            if abs(cross) < 3 * angle_sigma_rad * dot:
                arm_count += 1
                break
    return arm_count


@kernel_no_alloc
def _match_triples(
    relations: Relations,
    view_index: int,
    junctions: Junctions,
    matches: IntArray,
    projections: FloatArray,
    feature_row: FloatArray,
) -> None:
    """A triple matches if one segment of the expected length joins the matches of its two junctions."""
    triples = relations.triples[view_index]
    statistics = relations.triple_statistics[view_index]
    pixels = junctions.pixels
    neighbors = junctions.triples
    for k in range(MAX_TRIPLE_COUNT):
        first, second = triples[k, 0], triples[k, 1]
        if first < 0 or second < 0 or matches[first] == OUTSIDE_IMAGE or matches[second] == OUTSIDE_IMAGE:
            continue
        detectability, length_sigma_px = statistics[k, 0], statistics[k, 1]
        i, j = matches[first], matches[second]
        is_matched = i >= 0 and j >= 0 and (neighbors[i, 0] == j or neighbors[i, 1] == j or neighbors[i, 2] == j)
        if is_matched:
            expected_length = np.hypot(
                projections[first, 0, 0] - projections[second, 0, 0],
                projections[first, 0, 1] - projections[second, 0, 1],
            )
            observed_length = np.hypot(pixels[i, 0] - pixels[j, 0], pixels[i, 1] - pixels[j, 1])
            is_matched = abs(observed_length - expected_length) < 3 * length_sigma_px
        if is_matched:
            feature_row[Feature.MATCHED_TRIPLE_WEIGHT.value] += detectability
        else:
            feature_row[Feature.MISSED_TRIPLE_WEIGHT.value] += detectability
