"""Camps' Appendix A: matching in the order of R·D, compared with matching in the order of detectability alone.

Each pickable part is matched from a pose with the error of a template's pose. The tree deepens until its best
interpretation has n correspondences. If that takes more than 2n features, the trial is a misdetection. An
interpretation is a false alarm if more than a fraction F of its correspondences lie on other edges than their features.
"""

import time
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import cKDTree

from robust_perception.array_types import FloatArray, Int32Array, IntArray
from robust_perception.detection.coarse_alignment import PRIOR_SIGMAS_RADII
from robust_perception.detection.correspondence_search import (
    EXTRA_ROW_COUNT,
    JACOBIAN_ROW,
    MatchingContext,
    apply_pose_update,
    compute_radius_px,
    find_correspondences,
    round_up_to_simd_width,
)
from robust_perception.detection.interpretation_tree import TREE_ROW_COUNT, UPDATE_ROW, search_interpretation_tree
from robust_perception.detection.schedules import COARSE_SCHEDULE
from robust_perception.evaluation.experiments.output import create_plot, write_plot, write_table
from robust_perception.evaluation.experiments.piles import SimulatedScene, generate_scenes, train_demo_model
from robust_perception.jit.compilation import kernel
from robust_perception.jit.simd import SIMD_WIDTH
from robust_perception.prediction.features import sort_features
from robust_perception.prediction.model import Model
from robust_perception.prediction.view_sampling import INLIER_THRESHOLD_PX
from robust_perception.prediction.viewpoint_model import DETECTABILITY_ROW, RELIABILITY_ROW, ViewpointModel
from robust_perception.rendering.edges import LIMB_SECTOR_COUNT, sample_visible_edges
from robust_perception.segmentation.scanline_index import (
    INTERCEPT_ROW,
    MASK_ROW,
    SEARCH_RADIUS_PX,
    SLOPE_ROW,
    WINDOW_ROW,
    ScanlineIndex,
    SearchLines,
    decode_position,
    make_search_lines,
)

DEFAULT_TRIAL_COUNT = 60  # Piles.
INITIAL_POSES_PER_PART = 5
CORRESPONDENCE_COUNTS = (4, 6, 8, 12, 16, 24, 32)  # n
MAX_DEPTH = 2 * max(CORRESPONDENCE_COUNTS)
FALSE_MATCH_FRACTIONS = (0.1, 0.25)  # F
COARSE_ANGLE_GATE_STEPS = COARSE_SCHEDULE[0].angle_gate_steps
NOISE_SIGMA_PX = COARSE_SCHEDULE[0].scale_px
TIMING_REPEAT_COUNT = 8
EDGE_ID_SPACING_PX = 10  # Edge ids form a third coordinate, so that points on different edges are never neighbours.
METRIC_NAMES = (
    "time in µs",
    "features tried",
    "misdetection",
    *(f"false alarm, F = {fraction}" for fraction in FALSE_MATCH_FRACTIONS),
)


def run_experiment(output_directory: Path, trial_count: int = DEFAULT_TRIAL_COUNT, seed: int = 0) -> None:
    write_report(output_directory, measure_feature_orders(train_demo_model(), trial_count, seed))


def measure_feature_orders(model: Model, trial_count: int, seed: int) -> dict[str, FloatArray]:
    """Return, for each feature order, the mean metrics (len(CORRESPONDENCE_COUNTS), len(METRIC_NAMES))."""
    rng = np.random.default_rng(seed)
    viewpoint_models = _build_feature_orders(model.viewpoint_model)
    metrics: dict[str, list[FloatArray]] = {name: [] for name in viewpoint_models}
    for scene in generate_scenes(model, trial_count, seed):
        context = MatchingContext(model.viewpoint_model, scene.edge_map.scanline_index, scene.pinhole)
        for true_pose in scene.pickable_poses:
            edges = sample_visible_edges(model.mesh, true_pose, scene.pinhole, 0.5, include_fillets=True)
            true_edge_points = cKDTree(_append_edge_ids(edges.pixels, edges.labels))
            initial_poses = np.tile(true_pose.matrix, (INITIAL_POSES_PER_PART, 1, 1))
            for pose in initial_poses:
                apply_pose_update(context, pose, rng.normal(0, PRIOR_SIGMAS_RADII) * compute_radius_px(context, pose))
            for name, viewpoint_model in viewpoint_models.items():
                variant_context = context._replace(viewpoint_model=viewpoint_model)
                metrics[name].append(_measure_part(variant_context, scene, initial_poses, true_edge_points))
    return {name: np.nanmean(np.concatenate(rows), axis=0) for name, rows in metrics.items()}


def write_report(output_directory: Path, tables: dict[str, FloatArray]) -> None:
    figure, (time_panel, false_alarm_panel, misdetection_panel, roc_panel) = create_plot(4)
    rows = []
    for name, table in tables.items():
        for panel, column in ((time_panel, 0), (misdetection_panel, 2), (false_alarm_panel, 4)):
            panel.plot(CORRESPONDENCE_COUNTS, table[:, column], "o-", label=name)
            panel.set(xlabel="required correspondences", ylabel=METRIC_NAMES[column])
        roc_panel.plot(table[:, 4], table[:, 2], "o-", label=name)
        rows += [[name, count, *row] for count, row in zip(CORRESPONDENCE_COUNTS, table, strict=True)]
    roc_panel.set(title="ROC, by required correspondences", xlabel=METRIC_NAMES[4], ylabel=METRIC_NAMES[2])
    write_table(output_directory / "matching.csv", ["order", "correspondences", *METRIC_NAMES], rows)
    write_plot(output_directory / "matching.png", figure)


def _build_feature_orders(viewpoint_model: ViewpointModel) -> dict[str, ViewpointModel]:
    detectabilities = viewpoint_model.features[:, DETECTABILITY_ROW]
    reliabilities = viewpoint_model.features[:, RELIABILITY_ROW]
    return {
        "D": sort_features(viewpoint_model, detectabilities),
        "R·D": sort_features(viewpoint_model, reliabilities * detectabilities),
        "R·D with accuracy": viewpoint_model,
    }


def _append_edge_ids(pixels: ArrayLike, edge_ids: Int32Array) -> FloatArray:
    """Return points (n, 3) whose last coordinate identifies the edge. All sectors of a limb count as one edge."""
    return np.column_stack([np.asarray(pixels, float), EDGE_ID_SPACING_PX * (edge_ids // LIMB_SECTOR_COUNT)])


def _measure_part(
    context: MatchingContext, scene: SimulatedScene, initial_poses: FloatArray, true_edge_points: cKDTree
) -> FloatArray:
    """Return the metrics (poses, len(CORRESPONDENCE_COUNTS), len(METRIC_NAMES)); false alarms are NaN if undetected."""
    search_lines = make_search_lines(EXTRA_ROW_COUNT)
    view_indices, edgel_indices = _match_at_all_depths(context, search_lines, initial_poses)
    metrics = np.full((len(initial_poses), len(CORRESPONDENCE_COUNTS), len(METRIC_NAMES)), np.nan)
    for k, required_count in enumerate(CORRESPONDENCE_COUNTS):
        is_sufficient = (edgel_indices[:, : 2 * required_count] >= 0).sum(axis=2) >= required_count
        is_detected = is_sufficient.any(axis=1)
        depths = np.where(is_detected, is_sufficient.argmax(axis=1) + 1, 2 * required_count)
        metrics[:, k, 0] = _measure_matching_time_us(context, search_lines, initial_poses, depths)
        metrics[:, k, 1] = depths
        metrics[:, k, 2] = ~is_detected
        for i in np.flatnonzero(is_detected):
            interpretation = edgel_indices[i, depths[i] - 1]
            matched_features = np.flatnonzero(interpretation >= 0)[:required_count]
            points = _append_edge_ids(
                scene.edge_map.edgels.pixels[interpretation[matched_features]],
                context.viewpoint_model.edge_ids[view_indices[i], matched_features],
            )
            false_match_fraction = np.mean(true_edge_points.query(points)[0] > INLIER_THRESHOLD_PX)
            metrics[i, k, 3:] = false_match_fraction > np.array(FALSE_MATCH_FRACTIONS)
    return metrics


def _measure_matching_time_us(
    context: MatchingContext, search_lines: SearchLines, poses: FloatArray, depths: IntArray
) -> float:
    """Return the mean CPU time per pose."""
    _match_poses(context, search_lines, poses, depths)  # Warms the CPU cache equally for every feature order.
    repeated_poses = np.tile(poses, (TIMING_REPEAT_COUNT, 1, 1))
    repeated_depths = np.tile(depths, TIMING_REPEAT_COUNT)
    start_time = time.thread_time()
    _match_poses(context, search_lines, repeated_poses, repeated_depths)
    return 1e6 * (time.thread_time() - start_time) / len(repeated_poses)


@kernel
def _match_poses(context: MatchingContext, search_lines: SearchLines, poses: FloatArray, depths: IntArray) -> None:
    tree = np.zeros((TREE_ROW_COUNT, SIMD_WIDTH), np.float32)
    for i in range(len(poses)):
        line_count = round_up_to_simd_width(depths[i])
        view_index = find_correspondences(context, poses[i], line_count, COARSE_ANGLE_GATE_STEPS, search_lines)
        prior_sigmas_px = PRIOR_SIGMAS_RADII * compute_radius_px(context, poses[i])
        search_interpretation_tree(context, view_index, search_lines, depths[i], prior_sigmas_px, NOISE_SIGMA_PX, tree)


@kernel
def _match_at_all_depths(
    context: MatchingContext, search_lines: SearchLines, poses: FloatArray
) -> tuple[IntArray, Int32Array]:
    """Return each pose's view, and the edgel (or -1) of the best interpretation by (pose, depth - 1, feature)."""
    tree = np.zeros((TREE_ROW_COUNT, SIMD_WIDTH), np.float32)
    view_indices = np.zeros(len(poses), np.int64)
    edgel_indices = np.full((len(poses), MAX_DEPTH, MAX_DEPTH), -1, np.int32)
    for i in range(len(poses)):
        view_indices[i] = find_correspondences(context, poses[i], MAX_DEPTH, COARSE_ANGLE_GATE_STEPS, search_lines)
        prior_sigmas_px = PRIOR_SIGMAS_RADII * compute_radius_px(context, poses[i])
        for depth in range(1, MAX_DEPTH + 1):
            lane = search_interpretation_tree(
                context, view_indices[i], search_lines, depth, prior_sigmas_px, NOISE_SIGMA_PX, tree
            )
            update = tree[UPDATE_ROW : UPDATE_ROW + 6, lane]
            for k in range(depth):
                offset_px = float((update * search_lines.floats[JACOBIAN_ROW : JACOBIAN_ROW + 6, k]).sum())
                edgel_indices[i, depth - 1, k] = _find_nearest_edgel(context.scanline_index, search_lines, k, offset_px)
    return view_indices, edgel_indices


@kernel
def _find_nearest_edgel(index: ScanlineIndex, search_lines: SearchLines, line: int, predicted_offset_px: float) -> int:
    """Return the edgel on search line `line` nearest to `predicted_offset_px`, or -1 if none is within two sigmas."""
    floats, integers = search_lines
    nearest_edgel = -1
    min_distance = 2 * NOISE_SIGMA_PX
    for bit in range(2 * SEARCH_RADIUS_PX):
        if integers[MASK_ROW, line] >> bit & 1:
            entry = index.entries[integers[WINDOW_ROW, line] + bit]
            offset_px = floats[INTERCEPT_ROW, line] + floats[SLOPE_ROW, line] * decode_position(entry, bit)
            distance = abs(offset_px - predicted_offset_px)
            if distance < min_distance:
                nearest_edgel = entry >> 10
                min_distance = distance
    return nearest_edgel
