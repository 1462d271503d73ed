"""Detect instances in one frame, in rounds: each adds hypotheses, and then groups all of them into instances again."""

from collections.abc import Iterator, Sequence

import numpy as np

from robust_perception.array_types import BoolArray, FloatArray, IntArray
from robust_perception.detection.hypotheses import Hypotheses, suppress_duplicates
from robust_perception.detection.instance_assignment import InstanceAssignment, assign_instances
from robust_perception.detection.instance_rescoring import rescore_instances
from robust_perception.detection.model_matcher import ModelMatcher
from robust_perception.detection.occlusion_map import (
    CELL_SIZE_PX,
    NO_INSTANCE,
    make_occlusion_map,
    update_occlusion_map,
)
from robust_perception.detection.options import DetectionOptions
from robust_perception.detection.prepared_model import PreparedModel
from robust_perception.detection.preprocessing import PreprocessedFrame
from robust_perception.detection.roi import project_centers
from robust_perception.detection.stage_trace import StageTrace
from robust_perception.prediction.model import compute_nominal_distance

# Thresholds on the presence log odds. A hypothesis needs more to:
MIN_HYPOTHESIS_LOG_ODDS = -7.5  # be retained;
MIN_AMBIGUITY_SEARCH_LOG_ODDS = -4.5  # have its rivals searched;
MIN_PROGRESS_LOG_ODDS = -2.0  # count as progress of its round;
MIN_OCCLUDER_LOG_ODDS = -0.5  # occlude other hypotheses;
MIN_CONFIRMED_LOG_ODDS = 0.5  # have its edgels and area excluded from later rounds.

NO_PROGRESS_FACTOR = 0.4  # Scales the unexplained instance count after a round that added no instance of the model.
POOL_NMS_RADII = 0.04  # Hypotheses this close are duplicates.
EDGE_LENGTH_PER_INSTANCE_DIAMETERS = 4.0  # The typical length of an instance's salient edges.


class Detector:
    """Holds the hypotheses of one frame and their assignment to instances. It records each stage in `trace`."""

    def __init__(
        self,
        prepared_models: Sequence[PreparedModel],
        frame: PreprocessedFrame,
        options: DetectionOptions,
        trace: StageTrace | None = None,
    ) -> None:
        self._frame = frame
        self._options = options
        self._pinhole = frame.detection_image.pinhole
        self._matchers = [
            ModelMatcher(model_index, prepared_model, frame, options, trace)
            for model_index, prepared_model in enumerate(prepared_models)
        ]
        self._hypotheses: Hypotheses | None = None
        self._assignment = InstanceAssignment(np.zeros(0, np.int64), np.zeros(0, np.int64))
        self._is_confirmed = np.zeros(NO_INSTANCE + 1, bool)  # Indexed by instance id.
        self.occlusion_map = make_occlusion_map(len(frame.edge_map.edgels.pixels), self._pinhole)

    def run_rounds(self) -> Iterator[bool]:
        """Search the whole frame. After each round, yield whether another follows."""
        rounds = self._options.rounds
        active_matchers = self._matchers
        queues: dict[ModelMatcher, FloatArray] = {}
        for round_index, current_round in enumerate(rounds):
            previous_counts = self._count_probable_instances()
            new_hypotheses = []
            for matcher in active_matchers:
                if current_round.rematch_templates:
                    queues[matcher] = matcher.generate_candidates(
                        self._get_unexplained_edgel_mask(), weight_edgels_by_color=round_index == 0
                    )
                queue = queues[matcher][self._compute_eligible_mask(queues[matcher])]
                queues[matcher] = queue[current_round.candidate_count :]
                new_hypotheses.append(matcher.align_and_prune(queue[: current_round.candidate_count]))
            self._add_hypotheses(new_hypotheses)

            progress_factors = np.where(self._count_probable_instances() > previous_counts, 1, NO_PROGRESS_FACTOR)
            remaining_counts = self.estimate_unexplained_instance_count() * progress_factors
            is_last = round_index + 1 == len(rounds)
            threshold = np.inf if is_last else rounds[round_index + 1].min_unexplained_instance_count
            active_matchers = [
                matcher for matcher in active_matchers if remaining_counts[matcher.model_index] > threshold
            ]
            yield bool(active_matchers)
            if not active_matchers:
                return

    def track_poses(self, model_indices: IntArray, poses: FloatArray) -> None:
        """Search only from `poses` (n, 3, 4), without template matching."""
        new_hypotheses = [
            matcher.align_and_prune(poses[model_indices == matcher.model_index], prune=False)
            for matcher in self._matchers
        ]
        self._add_hypotheses(new_hypotheses)

    def add_seed_poses(self, model_indices: IntArray, poses: FloatArray) -> None:
        """Search from those of `poses` (n, 3, 4) that are in view and not on a confirmed instance."""
        rows = np.flatnonzero(poses[:, 2, 3] > 0)
        rows = rows[self._compute_eligible_mask(poses[rows])]
        if len(rows):
            self.track_poses(model_indices[rows], poses[rows])

    def get_best_poses(self, min_log_odds: float) -> tuple[IntArray, FloatArray]:
        """Return the model index and the pose of each instance above `min_log_odds`."""
        if self._hypotheses is None:
            return np.zeros(0, np.int64), np.zeros((0, 3, 4))
        rows = self._assignment.best_rows[self._hypotheses.log_odds[self._assignment.best_rows] > min_log_odds]
        return self._hypotheses.model_indices[rows], self._hypotheses.poses[rows]

    def rescore_instances(self) -> list[Hypotheses]:
        """Return each instance's hypotheses, scored among the other instances. Both levels are sorted best first."""
        if self._hypotheses is None:
            return []
        return rescore_instances(self._matchers, self._hypotheses, self._assignment, self.occlusion_map, self._options)

    def estimate_unexplained_instance_count(self) -> float:
        """Estimate how many instances would produce the salient edges that belong to no confirmed instance."""
        segments = self._frame.edge_map.segments
        diameters_px = [
            self._pinhole.focal * model.part.diameter / compute_nominal_distance(model.settings)
            for model in self._frame.models
        ]
        segment_sizes_px = 2 * np.hypot(segments.boxes[:, 2], segments.boxes[:, 3])
        segment_weights = segments.saliences**3 * (segment_sizes_px < max(diameters_px))
        length_px = segment_weights[segments.edgel_segment_ids] @ self._get_unexplained_edgel_mask()
        return float(length_px / (EDGE_LENGTH_PER_INSTANCE_DIAMETERS * min(diameters_px)))

    def _count_probable_instances(self) -> IntArray:
        """Count, per model, the instances with a hypothesis of that model above MIN_PROGRESS_LOG_ODDS.

        An instance can count for several models, so that similar parts stay in the search together.
        """
        counts = np.zeros(len(self._matchers), np.int64)
        if self._hypotheses is not None:
            is_probable = self._hypotheses.log_odds > MIN_PROGRESS_LOG_ODDS
            for model_index in range(len(counts)):
                mask = is_probable & (self._hypotheses.model_indices == model_index)
                counts[model_index] = len(set(self._assignment.instance_ids[mask]))
        return counts

    def _get_unexplained_edgel_mask(self) -> BoolArray:
        return ~self._is_confirmed[self.occlusion_map.edgel_instance_ids[:-1]]

    def _compute_eligible_mask(self, poses: FloatArray) -> BoolArray:
        """Return which of `poses` have their centre inside the frame's bounds and not on a confirmed instance."""
        centers = project_centers(poses, self._pinhole)
        row_count, column_count = self.occlusion_map.depths.shape
        columns, rows = (centers / CELL_SIZE_PX).clip(0, [column_count - 1, row_count - 1]).astype(int).T
        is_on_confirmed = self._is_confirmed[self.occlusion_map.cell_instance_ids[rows, columns]]
        is_inside = (centers >= self._frame.center_bounds[0]) & (centers <= self._frame.center_bounds[1])
        return np.asarray(is_inside[:, 0] & is_inside[:, 1] & ~is_on_confirmed)

    def _add_hypotheses(self, new_hypotheses: list[Hypotheses]) -> None:
        """Merge `new_hypotheses`, search the rivals of each instance's best, and rebuild the occlusion map."""
        hypotheses = self._merge_and_assign(new_hypotheses)
        for _ in range(self._options.rival_search_count):
            rivals = self._search_rivals(hypotheses)
            if not rivals:
                break
            hypotheses = self._merge_and_assign(rivals)
        best_rows = self._assignment.best_rows
        self._is_confirmed[:] = False
        self._is_confirmed[: len(best_rows)] = hypotheses.log_odds[best_rows] > MIN_CONFIRMED_LOG_ODDS
        for instance_id, row in enumerate(best_rows):
            if hypotheses.log_odds[row] > MIN_OCCLUDER_LOG_ODDS:
                context = self._matchers[hypotheses.model_indices[row]].context
                update_occlusion_map(context, hypotheses.poses[row].copy(), instance_id, self.occlusion_map)

    def _search_rivals(self, hypotheses: Hypotheses) -> list[Hypotheses]:
        best_rows = self._assignment.best_rows
        rows = best_rows[hypotheses.log_odds[best_rows] > MIN_AMBIGUITY_SEARCH_LOG_ODDS]
        rivals = []
        for matcher in self._matchers:
            poses = hypotheses.poses[rows[hypotheses.model_indices[rows] == matcher.model_index]]
            rivals += matcher.search_rivals(poses, self._matchers)
        return rivals

    def _merge_and_assign(self, new_hypotheses: list[Hypotheses]) -> Hypotheses:
        """Merge `new_hypotheses`, discard improbable and duplicate ones, and assign the rest to instances."""
        previous = [] if self._hypotheses is None else [self._hypotheses]
        merged = Hypotheses.concatenate([*previous, *new_hypotheses])
        probable_count = np.count_nonzero(merged.log_odds > MIN_HYPOTHESIS_LOG_ODDS)
        order = np.argsort(-merged.log_odds, kind="stable")[:probable_count]
        retained_rows = []
        for matcher in self._matchers:
            rows = order[merged.model_indices[order] == matcher.model_index]
            radius = matcher.model.viewpoint_model.radius
            retained_rows.append(suppress_duplicates(merged.poses, rows, radius, POOL_NMS_RADII, len(rows)))
        edge_map = self._frame.edge_map
        self._hypotheses = merged.select_rows(np.concatenate(retained_rows))
        self.occlusion_map = make_occlusion_map(len(edge_map.edgels.pixels), self._pinhole)
        self._assignment = assign_instances(edge_map.segments, self._hypotheses, self.occlusion_map.edgel_instance_ids)
        return self._hypotheses
