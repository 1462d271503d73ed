"""The verifier features from edges, in both directions: model edges in the image, and image edges on the model."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, Int32Array, IntArray
from robust_perception.detection.alignment import compute_log_likelihood_ratio
from robust_perception.detection.context_features import (
    DEPTH_TOLERANCE_RADII,
    measure_occlusion,
    measure_unexplained_edges,
)
from robust_perception.detection.correspondence_search import (
    EXTRA_ROW_COUNT,
    INVERSE_DEPTH_ROW,
    WEIGHT_ROW,
    MatchingContext,
    find_correspondences,
)
from robust_perception.detection.depth_matching import DepthContext
from robust_perception.detection.feature_schema import Feature, FeatureTable
from robust_perception.detection.occlusion_map import CELL_SIZE_PX, OcclusionMap, compute_template_warp
from robust_perception.detection.template_depth_features import fill_depth_features
from robust_perception.jit.compilation import kernel, kernel_inline, kernel_no_alloc, to_int64
from robust_perception.prediction.view_sampling import INLIER_THRESHOLD_PX
from robust_perception.prediction.viewpoint_model import DETECTABILITY_ROW, MAX_FEATURE_COUNT, SILHOUETTE_ROW
from robust_perception.prediction.viewpoint_model import WEIGHT_ROW as FEATURE_WEIGHT_ROW
from robust_perception.segmentation.scanline_index import (
    CANDIDATE_COUNT_ROW,
    EDGEL_ROW,
    INSIDE_ROW,
    NORMAL_U_ROW,
    NORMAL_V_ROW,
    OFFSET_ROW,
    SALIENCE_ROW,
    U_ROW,
    V_ROW,
    SearchLines,
    make_search_lines,
)
from robust_perception.segmentation.segmenter import EdgeMap
from robust_perception.sensors.depth_image import DepthImage

STRICT_SCALE_PX = 0.15  # Combined with each feature's own sigma.
TOLERANT_SCALE_PX = 0.9
VERIFICATION_ANGLE_GATE_STEPS = 20  # In steps of 180/256 degrees: 14 degrees.
EDGE_BUCKET_COUNT = 512  # Edge ids are hashed into this many accumulators.
MATCHED_WEIGHT_FACTOR = 3  # The missed weight on a model edge that one unit of matched weight cancels.
MAX_MISSING_EDGE_WEIGHT = 2.0  # Per model edge.
STEP_FILTER_VARIANCE = 8.9  # Of the step filter's response to unit pixel noise: the sum of its squared coefficients.
STEP_EVEN_ODDS_SQUARED_Z = 3  # At this squared z-score, a step is as probable as none.
STEP_FILTER_RADIUS_PX = 8
OCCLUSION_NOISE_SIGMAS = 3.0  # Of the measured depth.


class EdgeMatches(NamedTuple):
    edgel_indices: Int32Array  # (n, MAX_FEATURE_COUNT) the edgel that each edge feature matched, or -1
    log_likelihood_ratios: Float32Array  # (n, MAX_FEATURE_COUNT) at TOLERANT_SCALE_PX
    view_indices: IntArray  # (n,) -1 outside the viewing region


def compute_edge_features(
    context: MatchingContext,
    depth_context: DepthContext,
    edge_map: EdgeMap,
    occlusion_map: OcclusionMap,
    poses: FloatArray,
    instance_ids: IntArray,
) -> tuple[FeatureTable, EdgeMatches]:
    """Return a table with the edge, depth and context features of `poses` (n, 3, 4), and their correspondences.

    Pose i replaces the instance `instance_ids[i]` of `occlusion_map`. Canonicalises `poses` in place.
    """
    features = FeatureTable.zeros(len(poses))
    depth = depth_context.depth
    depth_ratios = np.ones(len(poses))
    if depth.depths.size:
        depth_ratios = fill_depth_features(depth_context, context.viewpoint_model, poses, features.values)
    matches = _fill_edge_features(
        context, edge_map, occlusion_map, depth, depth_ratios, poses, instance_ids, features.values
    )
    features["occluded_fraction"] = np.maximum(features["occluded_fraction"], features["depth_occluded_fraction"])
    return features, matches


@kernel
def _fill_edge_features(
    context: MatchingContext,
    edge_map: EdgeMap,
    occlusion_map: OcclusionMap,
    depth: DepthImage,
    depth_ratios: FloatArray,
    poses: FloatArray,
    instance_ids: IntArray,
    feature_rows: FloatArray,
) -> EdgeMatches:
    edgel_indices = np.full((len(poses), MAX_FEATURE_COUNT), -1, np.int32)
    log_likelihood_ratios = np.zeros((len(poses), MAX_FEATURE_COUNT), np.float32)
    view_indices = np.empty(len(poses), np.int64)
    search_lines = make_search_lines(to_int64(EXTRA_ROW_COUNT))
    ignored_mask = np.zeros(MAX_FEATURE_COUNT, np.float32)
    edge_weights = np.zeros((EDGE_BUCKET_COUNT, 2))
    segment_marks = np.full(len(edge_map.segments.spans), -1, np.int32)  # The last pose that matched each segment.
    boxes = edge_map.segments.boxes
    for i in range(len(poses)):
        view_index = find_correspondences(
            context, poses[i], to_int64(MAX_FEATURE_COUNT), to_int64(VERIFICATION_ANGLE_GATE_STEPS), search_lines
        )
        view_indices[i] = view_index
        if view_index < 0:
            continue
        feature_row = feature_rows[i]
        instance_id = instance_ids[i]
        _mask_features_behind_depth(context, search_lines, depth, depth_ratios[i], ignored_mask)
        _mask_occluded_features(
            context, view_index, search_lines, occlusion_map, instance_id, ignored_mask, feature_row
        )
        _count_matches(context, view_index, search_lines, ignored_mask, edge_weights, edgel_indices[i], feature_row)
        _measure_log_odds(context, view_index, search_lines, ignored_mask, feature_row)
        _measure_weak_edges(context, view_index, search_lines, ignored_mask, edge_map, feature_row)
        warp = compute_template_warp(context, poses[i], view_index)
        for k in range(MAX_FEATURE_COUNT):
            log_likelihood_ratios[i, k] = search_lines.floats[WEIGHT_ROW, k]
            if edgel_indices[i, k] >= 0:
                segment = edge_map.segments.edgel_segment_ids[edgel_indices[i, k]]
                is_long = boxes[segment, 2] ** 2 + boxes[segment, 3] ** 2 > warp.radius_px**2
                weight = context.viewpoint_model.features[view_index, FEATURE_WEIGHT_ROW, k]
                feature_row[Feature.LONG_SEGMENT_WEIGHT.value] += is_long * weight
                feature_row[Feature.MATCHED_SEGMENT_COUNT.value] += segment_marks[segment] != i
                segment_marks[segment] = i
        template = context.viewpoint_model.depth_templates[view_index]
        measure_unexplained_edges(edge_map, occlusion_map, instance_id, warp, template, segment_marks, i, feature_row)
        measure_occlusion(occlusion_map, instance_id, warp, template, feature_row)
    return EdgeMatches(edgel_indices, log_likelihood_ratios, view_indices)


@kernel_no_alloc
def _mask_features_behind_depth(
    context: MatchingContext, search_lines: SearchLines, depth: DepthImage, depth_ratio: float, mask: Float32Array
) -> None:
    """Set `mask` to 1 for the edge features whose depth times `depth_ratio` is behind the measured one, else to 0."""
    floats = search_lines.floats
    height, width = depth.depths.shape
    scale = depth_ratio * (1 - OCCLUSION_NOISE_SIGMAS * depth.relative_noise)
    margin_m = DEPTH_TOLERANCE_RADII * context.viewpoint_model.radius
    for k in range(MAX_FEATURE_COUNT):
        u, v = floats[U_ROW, k] + 0.5, floats[V_ROW, k] + 0.5
        measured = depth.depths[int(v), int(u)] if 0 <= u < width and 0 <= v < height else 0.0
        mask[k] = 0 < measured < scale / floats[INVERSE_DEPTH_ROW, k] - margin_m


@kernel_no_alloc
def _mask_occluded_features(
    context: MatchingContext,
    view_index: int,
    search_lines: SearchLines,
    occlusion_map: OcclusionMap,
    instance_id: int,
    ignored_mask: Float32Array,
    feature_row: FloatArray,
) -> None:
    """Set `ignored_mask` to 1 for the missed edge features that are occluded, and those on a higher-ranked instance.

    On entry, it marks the features behind the measured depth.
    """
    floats = search_lines.floats
    model_features = context.viewpoint_model.features[view_index]
    total_weight = 1e-9
    for k in range(MAX_FEATURE_COUNT):
        weight = model_features[FEATURE_WEIGHT_ROW, k]
        total_weight += weight
        is_matched = abs(floats[OFFSET_ROW, k]) < INLIER_THRESHOLD_PX
        is_shared = is_matched and occlusion_map.edgel_instance_ids[search_lines.integers[EDGEL_ROW, k]] < instance_id
        is_occluded = False
        if floats[INSIDE_ROW, k] and not is_matched:
            row = int(floats[V_ROW, k] / CELL_SIZE_PX)
            column = int(floats[U_ROW, k] / CELL_SIZE_PX)
            max_depth = 1 / floats[INVERSE_DEPTH_ROW, k] - DEPTH_TOLERANCE_RADII * context.viewpoint_model.radius
            is_behind = occlusion_map.depths[row, column] < max_depth
            is_other = occlusion_map.cell_instance_ids[row, column] != instance_id
            is_occluded = (is_behind and is_other) or ignored_mask[k] > 0
        ignored_mask[k] = is_occluded or is_shared
        feature_row[Feature.OCCLUDED_FEATURE_FRACTION.value] += weight * is_occluded
        feature_row[Feature.SHARED_FEATURE_FRACTION.value] += weight * is_shared
    feature_row[Feature.OCCLUDED_FEATURE_FRACTION.value] /= total_weight
    feature_row[Feature.SHARED_FEATURE_FRACTION.value] /= total_weight


@kernel_no_alloc
def _count_matches(
    context: MatchingContext,
    view_index: int,
    search_lines: SearchLines,
    ignored_mask: Float32Array,
    edge_weights: FloatArray,
    edgel_indices: Int32Array,
    feature_row: FloatArray,
) -> None:
    """Sum the weights of matched and missed edge features and of missing model edges, and fill `edgel_indices`.

    `edge_weights` (EDGE_BUCKET_COUNT, 2) accumulates each model edge's missed and matched weight. It is zero on entry
    and on return.
    """
    floats = search_lines.floats
    model_features = context.viewpoint_model.features[view_index]
    edge_ids = context.viewpoint_model.edge_ids[view_index]
    for k in range(MAX_FEATURE_COUNT):
        offset = floats[OFFSET_ROW, k]
        detectability = model_features[DETECTABILITY_ROW, k]
        weight = model_features[FEATURE_WEIGHT_ROW, k] * (1 - ignored_mask[k])
        is_matched = abs(offset) < INLIER_THRESHOLD_PX
        if is_matched and model_features[FEATURE_WEIGHT_ROW, k] > 0:
            edgel_indices[k] = search_lines.integers[EDGEL_ROW, k]
            feature_row[Feature.MEAN_SQUARED_OFFSET.value] += weight * offset * offset
            feature_row[Feature.MEAN_CANDIDATE_COUNT.value] += weight * floats[CANDIDATE_COUNT_ROW, k]
        if model_features[SILHOUETTE_ROW, k]:
            column = Feature.OUTLINE_MATCHED_WEIGHT if is_matched else Feature.OUTLINE_MISSED_WEIGHT
        else:
            column = Feature.INNER_MATCHED_WEIGHT if is_matched else Feature.INNER_MISSED_WEIGHT
        feature_row[column.value] += weight * (1.0 if is_matched else detectability * detectability)
        edge_weights[_hash_edge_id(edge_ids[k]), int(is_matched)] += weight * (1.0 if is_matched else detectability**3)
    for k in range(MAX_FEATURE_COUNT):
        bucket = _hash_edge_id(edge_ids[k])
        missing_weight = edge_weights[bucket, 0] - MATCHED_WEIGHT_FACTOR * edge_weights[bucket, 1]
        feature_row[Feature.MISSING_EDGE_WEIGHT.value] += min(max(missing_weight, 0.0), MAX_MISSING_EDGE_WEIGHT)
        edge_weights[bucket, 0] = edge_weights[bucket, 1] = 0
    missed_weight = feature_row[Feature.OUTLINE_MISSED_WEIGHT.value] + feature_row[Feature.INNER_MISSED_WEIGHT.value]
    matched_weight = _get_matched_weight(feature_row)
    feature_row[Feature.MISSED_FRACTION.value] = missed_weight / (missed_weight + matched_weight)
    feature_row[Feature.MEAN_SQUARED_OFFSET.value] /= matched_weight
    feature_row[Feature.MEAN_CANDIDATE_COUNT.value] /= matched_weight


@kernel_inline
def _hash_edge_id(edge_id: int) -> int:
    return to_int64(np.uint32(edge_id) * 37 // 8 % EDGE_BUCKET_COUNT)


@kernel_inline
def _get_matched_weight(feature_row: FloatArray) -> float:
    """Return the weight of all matched edge features, offset so that it can be a divisor."""
    return float(
        feature_row[Feature.OUTLINE_MATCHED_WEIGHT.value] + feature_row[Feature.INNER_MATCHED_WEIGHT.value] + 1e-9
    )


@kernel_no_alloc
def _measure_log_odds(
    context: MatchingContext,
    view_index: int,
    search_lines: SearchLines,
    ignored_mask: Float32Array,
    feature_row: FloatArray,
) -> None:
    """Sum the log odds against clutter at two scales, and in the image direction with the least support."""
    floats = search_lines.floats
    for column, scale_px in (
        (Feature.STRICT_LOG_ODDS.value, STRICT_SCALE_PX),
        (Feature.TOLERANT_LOG_ODDS.value, TOLERANT_SCALE_PX),
    ):
        compute_log_likelihood_ratio(context, view_index, search_lines, to_int64(MAX_FEATURE_COUNT), scale_px)
        for k in range(MAX_FEATURE_COUNT):
            feature_row[column] += floats[WEIGHT_ROW, k] * (1 - ignored_mask[k])
    # The smaller eigenvalue of the weighted sum of the normals' outer products.
    total_support = double_angle_cosine = double_angle_sine = 0.0
    for k in range(MAX_FEATURE_COUNT):
        support = max(floats[WEIGHT_ROW, k], 0) * (1 - ignored_mask[k])
        normal_u, normal_v = floats[NORMAL_U_ROW, k], floats[NORMAL_V_ROW, k]
        total_support += support
        double_angle_cosine += support * (normal_u * normal_u - normal_v * normal_v)
        double_angle_sine += support * 2 * normal_u * normal_v
    anisotropy = np.sqrt(double_angle_cosine**2 + double_angle_sine**2)
    feature_row[Feature.WEAKEST_DIRECTION_LOG_ODDS.value] = (total_support - anisotropy) / 2


@kernel_no_alloc
def _measure_weak_edges(
    context: MatchingContext,
    view_index: int,
    search_lines: SearchLines,
    ignored_mask: Float32Array,
    edge_map: EdgeMap,
    feature_row: FloatArray,
) -> None:
    """Sum the strengths of the matched edges, and apply a 4x4 step filter to the image at each missed feature."""
    floats = search_lines.floats
    model_features = context.viewpoint_model.features[view_index]
    pixels = edge_map.pixels
    height, width, channel_count = pixels.shape
    border = STEP_FILTER_RADIUS_PX
    for k in range(MAX_FEATURE_COUNT):
        u, v = floats[U_ROW, k], floats[V_ROW, k]
        normal_u, normal_v = floats[NORMAL_U_ROW, k], floats[NORMAL_V_ROW, k]
        weight = model_features[FEATURE_WEIGHT_ROW, k] * (1 - ignored_mask[k])
        if abs(floats[OFFSET_ROW, k]) < INLIER_THRESHOLD_PX:
            strength = edge_map.edgels.strengths[search_lines.integers[EDGEL_ROW, k]]
            feature_row[Feature.MEAN_LOG_STRENGTH.value] += weight * np.log(strength)
            feature_row[Feature.SALIENT_WEIGHT.value] += weight * floats[SALIENCE_ROW, k] ** 2
        elif weight > 0 and border < u < width - border and border < v < height - border:
            response = intensity_sum = 0.0
            for tangent_offset in (-3.0, -1.0, 1.0, 3.0):
                for normal_offset, coefficient in ((1.5, 1.0), (-1.5, -1.0), (4.5, -1 / 3), (-4.5, 1 / 3)):
                    x = u + normal_offset * normal_u - tangent_offset * normal_v + 0.5
                    y = v + normal_offset * normal_v + tangent_offset * normal_u + 0.5
                    intensity = pixels[np.uint32(y), np.uint32(x), channel_count // 2]
                    response += coefficient * intensity
                    intensity_sum += intensity
            pixel_variance = edge_map.noise.variance_offset + edge_map.noise.variance_slope * intensity_sum / 16
            squared_z = response * response / (STEP_FILTER_VARIANCE * pixel_variance)
            step_probability = squared_z / (squared_z + STEP_EVEN_ODDS_SQUARED_Z)
            detectability = model_features[DETECTABILITY_ROW, k]
            feature_row[Feature.WEAK_STEP_WEIGHT.value] += weight * step_probability
            feature_row[Feature.NO_STEP_WEIGHT.value] += weight * detectability**2 * (1 - step_probability)
    feature_row[Feature.MEAN_LOG_STRENGTH.value] /= _get_matched_weight(feature_row)
