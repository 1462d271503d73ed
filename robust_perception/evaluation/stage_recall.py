"""For each pickable instance, find the last pipeline stage that has a hypothesis near its ground truth."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from robust_perception.evaluation.metrics import TargetEvaluation
from robust_perception.evaluation.pose_error import PoseErrorMetrics, compute_rotation_error_deg
from robust_perception.geometry.pose import Pose

# A pose is "near" within these limits, from which refinement is expected to converge.
MAX_NEAR_ANGLE_DEG = 25.0
MAX_NEAR_LATERAL_DIAMETERS = 0.2
MAX_NEAR_RANGE_FRACTION = 0.15  # Of the distance from the camera.
FINAL_STAGE = "final decision"
IMPRECISE_OUTCOME = "reported, but beyond the tolerance"


@dataclass(frozen=True, eq=False)
class InstanceTrace:
    """The errors of one ground truth instance through the pipeline's stages."""

    evaluation: TargetEvaluation
    instance_index: int
    stage_errors: dict[str, float]  # minimum surface error of each stage's near poses, in diameters; inf if none

    @property
    def is_detected(self) -> bool:
        return self.instance_index in self.evaluation.matches.values()

    @property
    def outcome(self) -> str:
        """The light if the instance was detected; otherwise the stage after the last one with a near pose."""
        if light := self.evaluation.get_light(self.instance_index):
            return light
        stages = list(self.stage_errors)
        near_indices = [index for index, stage in enumerate(stages) if np.isfinite(self.stage_errors[stage])]
        lost_index = max(near_indices, default=-1) + 1
        return _format_lost_outcome(stages[lost_index]) if lost_index < len(stages) else IMPRECISE_OUTCOME


def trace_instances(evaluation: TargetEvaluation, stage_poses: dict[str, list[Pose]]) -> list[InstanceTrace]:
    """Trace a target's pickable instances through `stage_poses`, the camera_from_cad poses after each stage."""
    stage_poses = {**stage_poses, FINAL_STAGE: [detection.pose for detection in evaluation.detections]}
    instance_indices = evaluation.pickable_indices
    ground_truths = [evaluation.instances[index].pose for index in instance_indices]
    errors = {
        stage: _compute_min_errors(ground_truths, poses, evaluation.error_metrics)
        for stage, poses in stage_poses.items()
    }
    return [
        InstanceTrace(evaluation, instance_index, {stage: errors[stage][row] for stage in errors})
        for row, instance_index in enumerate(instance_indices)
    ]


def compute_stage_recall(traces: list[InstanceTrace], tolerance: float) -> list[tuple[str, int, int, int]]:
    """Return each stage's name and its counts of instances with a near pose, with a correct pose, and lost there."""
    outcome_counts = Counter(trace.outcome for trace in traces)
    # A target may skip stages, so the traces with the most stages define the order.
    longest_first = sorted((trace.stage_errors for trace in traces), key=len, reverse=True)
    rows = []
    for stage in dict.fromkeys(stage for stage_errors in longest_first for stage in stage_errors):
        errors = np.array([trace.stage_errors.get(stage, np.inf) for trace in traces])
        near_count = int(np.isfinite(errors).sum())
        correct_count = int((errors < tolerance).sum())
        rows.append((stage, near_count, correct_count, outcome_counts[_format_lost_outcome(stage)]))
    return rows


def _format_lost_outcome(stage: str) -> str:
    return f"lost at: {stage}"


def _compute_min_errors(ground_truths: list[Pose], poses: list[Pose], error_metrics: PoseErrorMetrics) -> list[float]:
    """For each ground truth pose, return the minimum surface error of the near `poses`, or inf if none is near."""
    centers = np.reshape([pose.apply(error_metrics.center) for pose in poses], (-1, 3))
    min_errors = []
    for ground_truth in ground_truths:
        true_center = ground_truth.apply(error_metrics.center)
        range_ratios = centers @ true_center / (true_center @ true_center)
        lateral_errors = np.linalg.norm(centers - np.outer(range_ratios, true_center), axis=1)
        is_near = np.abs(range_ratios - 1) < MAX_NEAR_RANGE_FRACTION
        is_near &= lateral_errors / error_metrics.model_info.diameter < MAX_NEAR_LATERAL_DIAMETERS
        min_error = np.inf
        for index in np.flatnonzero(is_near):
            equivalent = error_metrics.find_nearest_equivalent(ground_truth, poses[index])
            if compute_rotation_error_deg(equivalent, poses[index]) < MAX_NEAR_ANGLE_DEG:
                min_error = min(min_error, error_metrics.compute_surface_error(equivalent, poses[index]))
        min_errors.append(min_error)
    return min_errors
