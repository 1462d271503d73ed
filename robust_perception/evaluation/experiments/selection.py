"""Camps' feature selection: the error of a pose from a few features chosen greedily or at random, or from all.

The correspondences are correct, since the edges are searched at the true pose. The error is that of edge detection.
"""

from pathlib import Path

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.detection.correspondence_search import (
    EXTRA_ROW_COUNT,
    JACOBIAN_ROW,
    MatchingContext,
    apply_pose_update,
    find_correspondences,
)
from robust_perception.evaluation.experiments.output import create_plot, write_plot, write_table
from robust_perception.evaluation.experiments.piles import generate_scenes, train_demo_model
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_max_displacement
from robust_perception.prediction.features import compute_view_matching_order
from robust_perception.prediction.model import Model
from robust_perception.prediction.view_sampling import INLIER_THRESHOLD_PX, TRAINING_ANGLE_GATE
from robust_perception.prediction.viewpoint_model import MAX_FEATURE_COUNT
from robust_perception.segmentation.scanline_index import OFFSET_ROW, make_search_lines

DEFAULT_TRIAL_COUNT = 60  # Piles.
FEATURE_COUNTS = (6, 8, 12, 16, 24, 32)  # A feature is a point on an edge, and gives one equation.
METHOD_NAMES = ("greedy", "greedy with R·D", "random", "all")


def run_experiment(output_directory: Path, trial_count: int = DEFAULT_TRIAL_COUNT, seed: int = 0) -> None:
    write_report(output_directory, measure_pose_errors(train_demo_model(), trial_count, seed))


def measure_pose_errors(model: Model, trial_count: int, seed: int) -> FloatArray:
    """Return the maximum point displacements in mm, with shape (parts, len(FEATURE_COUNTS), len(METHOD_NAMES))."""
    rng = np.random.default_rng(seed)
    errors_mm = []
    for scene in generate_scenes(model, trial_count, seed):
        context = MatchingContext(model.viewpoint_model, scene.edge_map.scanline_index, scene.pinhole)
        errors_mm += [_measure_part(model, context, true_pose, rng) for true_pose in scene.pickable_poses]
    return np.array(errors_mm)


def write_report(output_directory: Path, errors_mm: FloatArray) -> None:
    figure, panels = create_plot(2)
    rows = []
    for panel, (name, quantile) in zip(panels, (("median", 0.5), ("90th percentile", 0.9)), strict=True):
        values = np.quantile(errors_mm, quantile, axis=0)
        rows += [[name, count, *row, len(errors_mm)] for count, row in zip(FEATURE_COUNTS, values, strict=True)]
        panel.semilogy(FEATURE_COUNTS, values, "o-", label=METHOD_NAMES)
        panel.set(title=name, xlabel="features", ylabel="maximum point displacement in mm")
    write_table(output_directory / "selection.csv", ["error in mm", "features", *METHOD_NAMES, "parts"], rows)
    write_plot(output_directory / "selection.png", figure)


def _measure_part(model: Model, context: MatchingContext, true_pose: Pose, rng: np.random.Generator) -> FloatArray:
    search_lines = make_search_lines(EXTRA_ROW_COUNT)
    view_index = find_correspondences(context, true_pose.matrix, MAX_FEATURE_COUNT, TRAINING_ANGLE_GATE, search_lines)
    jacobian = search_lines.floats[JACOBIAN_ROW : JACOBIAN_ROW + 6].T.astype(float)
    offsets = search_lines.floats[OFFSET_ROW]
    is_valid = model.viewpoint_model.edge_ids[view_index] >= 0
    matched = np.flatnonzero((np.abs(offsets) < INLIER_THRESHOLD_PX) & is_valid)
    greedy = matched[compute_view_matching_order(model.viewpoint_model, view_index, matched, np.ones(len(matched)))]
    shuffled = rng.permutation(matched)
    errors_mm = np.empty((len(FEATURE_COUNTS), len(METHOD_NAMES)))
    for row, count in enumerate(FEATURE_COUNTS):
        for column, selected in enumerate((greedy[:count], matched[:count], shuffled[:count], matched)):
            pose = true_pose.matrix
            apply_pose_update(context, pose, np.linalg.lstsq(jacobian[selected], offsets[selected], rcond=None)[0])
            errors_mm[row, column] = 1000 * compute_max_displacement(true_pose, Pose.from_matrix(pose), model.part.hull)
    return errors_mm
