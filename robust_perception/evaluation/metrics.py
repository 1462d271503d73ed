"""Match detections to the ground truth, and compute the score table."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.evaluation.dataset import GroundTruthInstance, Target
from robust_perception.evaluation.pose_error import PoseErrorMetrics, compute_rotation_error_deg
from robust_perception.geometry.camera import Camera
from robust_perception.results import Detection, Result

MIN_PICKABLE_VISIBLE_FRACTION = 0.8  # Recall counts the instances that are at least this visible.
MIN_BOP_VISIBLE_FRACTION = 0.1  # The same for BOP's average recall.
BOP_THRESHOLD_COUNT = 10  # BOP's thresholds are 1 to 10 times these steps.
MSSD_STEP_DIAMETERS = 0.05
MSPD_STEP_IMAGE_WIDTHS = 5 / 640
VSD_STEP = 0.05
SURFACE_ERROR, PROJECTION_ERROR = range(2)  # The last axis of `TargetEvaluation.errors`.
MEDIAN_COLUMNS = ("mm", "deg", "ms")  # The other columns are means.
COUNTED_COLUMNS = ("recall", "wrong", "yellow")  # Also reported as NAME_count = [numerator, denominator].
SCORE_COLUMNS = {
    "parts": "pickable instances: those at least 80% visible",
    "recall": "fraction of them with a correct pose, green or yellow",
    "green": "fraction of them with a correct green pose",
    "pick": "fraction of the images with a pickable instance whose best green is correct",
    "cover95": "fraction of the correct greens whose 95% ellipsoid contains the ground truth",
    "AR": "mean of BOP's average recalls by MSSD and MSPD",
    "VSD": "BOP's average recall by visible surface discrepancy, if every image has depth",
    "mm": "median translation error of the correct poses, at the center of the part",
    "deg": "their median rotation error",
    "ms": "median time for one image and part",
    "wrong": "wrong greens / all greens; a second pose on one instance is wrong",
    "yellow": "correct yellows / all yellows",
}


@dataclass(frozen=True, eq=False)
class TargetEvaluation:
    """One target's detections, by descending score, matched to its ground truth instances."""

    target: Target
    result: Result
    detections: list[Detection]
    instances: list[GroundTruthInstance]
    errors: FloatArray  # (detections, instances, 2) surface error in diameters, projection error in image widths
    matches: dict[int, int]  # detection index -> instance index, for the true positives
    error_metrics: PoseErrorMetrics
    vsd_errors: FloatArray | None = None  # (detections, instances, misalignment tolerances); None without depth

    @property
    def pickable_indices(self) -> list[int]:
        return self.select_visible_instances(MIN_PICKABLE_VISIBLE_FRACTION)

    def select_visible_instances(self, min_fraction: float) -> list[int]:
        return [index for index, instance in enumerate(self.instances) if instance.visible_fraction >= min_fraction]

    def get_light(self, instance_index: int) -> str | None:
        """Return the light of the detection matched to the instance, or None if it was missed."""
        for detection_index, matched_index in self.matches.items():
            if matched_index == instance_index:
                return self.detections[detection_index].light
        return None


def evaluate_target(
    target: Target,
    result: Result,
    instances: list[GroundTruthInstance],
    error_metrics: PoseErrorMetrics,
    camera: Camera,
    tolerance: float,
) -> TargetEvaluation:
    """Match detections to `instances` one to one, by descending score, with an MSSD below `tolerance` diameters."""
    detections = sorted(result.detections, key=lambda detection: -detection.score)
    errors = np.empty((len(detections), len(instances), 2))
    for row, detection in enumerate(detections):
        for column, instance in enumerate(instances):
            ground_truth = error_metrics.find_nearest_equivalent(instance.pose, detection.pose)
            projection_error_px = error_metrics.compute_projection_error(ground_truth, detection.pose, camera)
            errors[row, column, SURFACE_ERROR] = error_metrics.compute_surface_error(ground_truth, detection.pose)
            errors[row, column, PROJECTION_ERROR] = projection_error_px / camera.width
    matches = _match_greedily(errors[..., SURFACE_ERROR], tolerance)
    return TargetEvaluation(target, result, detections, instances, errors, matches, error_metrics)


def compute_score_table(evaluations: list[TargetEvaluation], groups: dict[str, set[int]]) -> dict[str, dict[str, Any]]:
    """Compute SCORE_COLUMNS for each group of scene ids that has an evaluated target, and for "all"."""
    target_samples = [(evaluation.target.scene_id, list(_iterate_samples(evaluation))) for evaluation in evaluations]
    all_scene_ids = {scene_id for scene_id, _ in target_samples}
    table = {}
    for name, scene_ids in {**groups, "all": all_scene_ids}.items():
        group_samples = [sample for scene_id, samples in target_samples if scene_id in scene_ids for sample in samples]
        if group_samples:
            table[name] = _aggregate_samples(group_samples)
            if any(entry.vsd_errors is None for entry in evaluations if entry.target.scene_id in scene_ids):
                table[name].pop("VSD", None)
    return table


def format_score_row(scores: dict[str, Any]) -> list[str]:
    """Format one row of the score table, in the order of SCORE_COLUMNS."""
    cells = {name: f"{scores[name]:.{0 if name == 'ms' else 3}f}" for name in SCORE_COLUMNS if name in scores}
    cells |= {name: "{}/{}".format(*scores[f"{name}_count"]) for name in ("wrong", "yellow")}
    cells["parts"] = str(scores["recall_count"][1])
    return [cells.get(name, "-") for name in SCORE_COLUMNS]


def _match_greedily(errors: FloatArray, threshold: float) -> dict[int, int]:
    """Assign each row in turn to the unassigned column with the lowest error below `threshold`."""
    costs = np.where(errors < threshold, errors, np.inf)
    matches = {}
    for index, row in enumerate(costs):
        if np.isfinite(row).any():
            matches[index] = int(row.argmin())
            costs[:, matches[index]] = np.inf
    return matches


def _iterate_samples(evaluation: TargetEvaluation) -> Iterator[tuple[str, float]]:
    """Yield (column name, value) for every value that the target contributes to SCORE_COLUMNS."""
    matches = evaluation.matches
    error_metrics = evaluation.error_metrics
    yield "ms", 1000 * evaluation.result.seconds
    for light in map(evaluation.get_light, evaluation.pickable_indices):
        yield "recall", light is not None
        yield "green", light == "green"
    if evaluation.pickable_indices:
        green_indices = [index for index, detection in enumerate(evaluation.detections) if detection.light == "green"]
        yield "pick", bool(green_indices) and green_indices[0] in matches
    for index, detection in enumerate(evaluation.detections):
        is_green = detection.light == "green"
        yield ("wrong", index not in matches) if is_green else ("yellow", index in matches)
        if index not in matches:
            continue
        pose = detection.pose
        ground_truth = error_metrics.find_nearest_equivalent(evaluation.instances[matches[index]].pose, pose)
        yield "mm", error_metrics.compute_translation_error_mm(ground_truth, pose)
        yield "deg", compute_rotation_error_deg(ground_truth, pose)
        if is_green:
            yield "cover95", error_metrics.is_within_confidence_region(ground_truth, pose, detection.covariance)
    bop_errors = evaluation.errors / [MSSD_STEP_DIAMETERS, MSPD_STEP_IMAGE_WIDTHS]
    yield from (("AR", recall) for recall in _compute_bop_recalls(evaluation, bop_errors))
    if evaluation.vsd_errors is not None:
        yield from (("VSD", recall) for recall in _compute_bop_recalls(evaluation, evaluation.vsd_errors / VSD_STEP))


def _compute_bop_recalls(evaluation: TargetEvaluation, errors: FloatArray) -> FloatArray:
    """For each of the n instances that BOP counts, the fraction of thresholds at which a top-n detection matches.

    `errors` (detections, instances, error types) is in threshold steps.
    """
    instance_indices = evaluation.select_visible_instances(MIN_BOP_VISIBLE_FRACTION)
    match_counts = np.zeros(len(instance_indices))
    for error_matrix in np.moveaxis(errors[: len(instance_indices), instance_indices], 2, 0):
        for threshold in range(1, BOP_THRESHOLD_COUNT + 1):
            match_counts[list(_match_greedily(error_matrix, threshold).values())] += 1
    return np.asarray(match_counts / (BOP_THRESHOLD_COUNT * errors.shape[2]))


def _aggregate_samples(samples: Iterable[tuple[str, float]]) -> dict[str, Any]:
    columns = defaultdict(list)
    for name, value in samples:
        columns[name].append(value)
    scores = {
        name: float(np.median(values) if name in MEDIAN_COLUMNS else np.mean(values))
        for name, values in columns.items()
    }
    return scores | {f"{name}_count": [int(sum(columns[name])), len(columns[name])] for name in COUNTED_COLUMNS}
