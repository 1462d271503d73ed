"""Match one model against one frame: generate candidate poses, align them and score them."""

from collections.abc import Sequence

import numpy as np

from robust_perception.array_types import BoolArray, FloatArray, IntArray
from robust_perception.detection import stage_trace
from robust_perception.detection.classifiers import (
    MAX_MARGIN_LOG_ODDS,
    compute_presence_log_odds,
    compute_ranking_log_odds,
)
from robust_perception.detection.coarse_alignment import align_hypotheses
from robust_perception.detection.color_model import ColorCue
from robust_perception.detection.correspondence_search import MatchingContext
from robust_perception.detection.depth_matching import (
    DEPTH_ONLY_DISTANCE_WEIGHT,
    DISTANCE_WEIGHT,
    DepthContext,
    place_candidates,
)
from robust_perception.detection.depth_samples import make_empty_depth_samples
from robust_perception.detection.edge_features import EdgeMatches, compute_edge_features
from robust_perception.detection.feature_schema import FeatureTable
from robust_perception.detection.hypotheses import Hypotheses, suppress_duplicates
from robust_perception.detection.occlusion_map import OcclusionMap, make_occlusion_map
from robust_perception.detection.options import DetectionOptions
from robust_perception.detection.prepared_model import PreparedModel
from robust_perception.detection.preprocessing import PreprocessedFrame
from robust_perception.detection.relation_features import compute_relation_features
from robust_perception.detection.response_maps import project_edgels
from robust_perception.detection.schedules import (
    AMBIGUITY_SCHEDULE,
    COARSE_SCHEDULE,
    FINE_SCHEDULE,
    MEDIUM_SCHEDULE,
    NEAR_SYMMETRY_SCHEDULE,
    Schedule,
    replace_match_steps,
)
from robust_perception.detection.template_matching import (
    Candidates,
    compute_priorities,
    compute_search_distances,
    match_templates,
)
from robust_perception.jit.parallel import parallel_map
from robust_perception.prediction.model import compute_nominal_distance
from robust_perception.prediction.statistics import compute_z_scores
from robust_perception.sensors.depth_image import make_empty_depth_image

COARSE_RETAINED_FRACTION = 0.4  # Of a round's candidates.
MEDIUM_RETAINED_FRACTION = 0.16
MIN_RETAINED_COUNT = 40
MAX_CANDIDATE_COUNT = 6000  # More than all rounds consume, since candidates on confirmed instances are skipped.
MIN_SCORING_CHUNK_SIZE = 9  # Fewer poses cost less than their dispatch to a thread.
RIVAL_COUNT_PER_POSE = 5
LOOK_ALIKE_COUNT_PER_POSE = 3
NEAR_SYMMETRY_COUNT_PER_POSE = 2
ALIGNMENT_NMS_RADII = 0.06  # Hypotheses this close converge to the same pose.
AMBIGUITY_NMS_RADII = 1.5 * ALIGNMENT_NMS_RADII  # Poses this close have the same rivals.
DISTANCE_TOLERANCE_FACTOR = 1.15  # The configured distance range is approximate.
COLOR_TEMPLATE_SCORE = 80.0  # Added to the template score per unit of colour contrast.
DEPTH_TEMPLATE_SCORE = 40.0  # Added to the template score per unit of the depth score.
COLOR_LOG_LIKELIHOOD_RATIO = 25.0  # Added to the alignment score per unit of colour contrast.


class ModelMatcher:
    """`model_index` is the index of the model in `frame.models`. All poses are pinhole_from_part, (n, 3, 4)."""

    def __init__(
        self,
        model_index: int,
        prepared_model: PreparedModel,
        frame: PreprocessedFrame,
        options: DetectionOptions,
        trace: stage_trace.StageTrace | None = None,
    ) -> None:
        pinhole = frame.detection_image.pinhole
        self.model_index = model_index
        self.model = prepared_model.model
        self.context = MatchingContext(self.model.viewpoint_model, frame.edge_map.scanline_index, pinhole)
        self._depth_context = DepthContext(
            depth=frame.depth or make_empty_depth_image(pinhole),
            samples=prepared_model.depth_samples if frame.depth else make_empty_depth_samples(),
            radius=float(self.model.viewpoint_model.radius),
            distance_weight=DISTANCE_WEIGHT if frame.has_intensity else DEPTH_ONLY_DISTANCE_WEIGHT,
        )
        self._prepared_model = prepared_model
        self._frame = frame
        self._options = options
        self._trace = trace
        self._color_cue = ColorCue(prepared_model.color_model, self.context, frame.edge_map)
        self._empty_occlusion_map = make_occlusion_map(len(frame.edge_map.edgels.pixels), pinhole)
        self._rival_searched_poses = np.zeros((0, 3, 4))

    def generate_candidates(self, edgel_mask: BoolArray, weight_edgels_by_color: bool) -> FloatArray:
        """Match the templates against the edgels in `edgel_mask`, and return poses in descending priority."""
        templates = self._prepared_model.templates
        weights = edgel_mask.astype(np.float32)
        if weight_edgels_by_color:
            weights *= self._color_cue.compute_edgel_weights()
        edgels = project_edgels(self._frame.edge_map, weights, self.context.pinhole)
        candidates_by_distance = parallel_map(
            lambda distance: match_templates(templates, edgels, distance),
            compute_search_distances(self.model.settings),
            self._frame.settings.threads,
        )
        candidates = Candidates(*map(np.concatenate, zip(*candidates_by_distance, strict=True)))
        priorities = compute_priorities(candidates, templates.radius / compute_nominal_distance(self.model.settings))
        order = np.argsort(-priorities, kind="stable")[:MAX_CANDIDATE_COUNT]
        poses = candidates.poses[order]
        scores = priorities[order] + COLOR_TEMPLATE_SCORE * self._color_cue.compute_contrasts(poses)
        if self._frame.depth:
            scores += DEPTH_TEMPLATE_SCORE * place_candidates(self._depth_context, self.model.viewpoint_model, poses)
        return poses[np.argsort(-scores, kind="stable")]

    def align_and_prune(self, poses: FloatArray, prune: bool = True) -> Hypotheses:
        """Align and score `poses`, which are modified. With `prune`, only the best continue after each schedule."""
        candidate_count = len(poses)
        radius = self.model.viewpoint_model.radius
        self._record_poses(stage_trace.VIEW_CLASSIFICATION_STAGE, poses)
        for stage_name, schedule, retained_fraction in (
            (stage_trace.COARSE_MATCHING_STAGE, COARSE_SCHEDULE, COARSE_RETAINED_FRACTION),
            (stage_trace.MEDIUM_MATCHING_STAGE, MEDIUM_SCHEDULE, MEDIUM_RETAINED_FRACTION),
        ):
            scores = self._align_poses(poses, schedule)
            scores += COLOR_LOG_LIKELIHOOD_RATIO * self._color_cue.compute_contrasts(poses)
            self._record_poses(stage_name, poses)
            order = np.argsort(-scores, kind="stable")
            order = order[self._compute_range_mask(poses[order])]
            max_count = max(int(retained_fraction * candidate_count), MIN_RETAINED_COUNT) if prune else candidate_count
            poses = poses[suppress_duplicates(poses, order, radius, ALIGNMENT_NMS_RADII, max_count)]
        return self._finalize_hypotheses(poses)

    def search_rivals(self, poses: FloatArray, matchers: Sequence["ModelMatcher"]) -> list[Hypotheses]:
        """Align and score the flips, tilts and near-symmetries of `poses`, and the other `matchers`' models there.

        Poses within AMBIGUITY_NMS_RADII of one from an earlier call are skipped.
        """
        radius = self.model.viewpoint_model.radius
        all_poses = np.concatenate([self._rival_searched_poses, poses])
        rows = suppress_duplicates(all_poses, np.arange(len(all_poses)), radius, AMBIGUITY_NMS_RADII, len(all_poses))
        new_poses = all_poses[rows[len(self._rival_searched_poses) :]]
        if not len(new_poses):
            return []
        self._rival_searched_poses = np.concatenate([self._rival_searched_poses, new_poses])
        seeds = self._prepared_model.rival_transforms.generate_seeds(new_poses)
        rivals = [self._finalize_hypotheses(self._select_best_seeds(seeds, RIVAL_COUNT_PER_POSE))]
        for matcher in matchers:
            if matcher is not self:
                rivals += matcher._search_look_alikes(self._prepared_model, new_poses)
        return rivals

    def align_near_symmetries(self, poses: FloatArray) -> tuple[FloatArray, IntArray]:
        """Return the best near-symmetric equivalents of each of `poses`, and the row of `poses` that each is from."""
        if not (len(poses) and (transforms := self._prepared_model.near_symmetry_transforms)):
            return poses[:0], np.zeros(0, np.int64)
        seeds = transforms.generate_seeds(poses)
        scores = self._align_poses(seeds.reshape(-1, 3, 4), NEAR_SYMMETRY_SCHEDULE).reshape(seeds.shape[:2])
        columns = np.argsort(-scores, axis=1, kind="stable")[:, :NEAR_SYMMETRY_COUNT_PER_POSE]
        rows = np.repeat(np.arange(len(poses)), columns.shape[1])
        equivalents = seeds[rows, columns.ravel()]
        self._align_poses(equivalents, FINE_SCHEDULE)
        return equivalents, rows

    def rank_mirror_images(self, poses: FloatArray, occlusion_map: OcclusionMap, instance_ids: IntArray) -> FloatArray:
        """Return the ranking log odds (n,) of the best pose of the part's mirror image near each of `poses`."""
        mirrored_poses = self._select_best_seeds(self._prepared_model.mirror_transforms.generate_seeds(poses), 1)
        self._align_poses(mirrored_poses, FINE_SCHEDULE)
        mirrored = self.score_poses(mirrored_poses, occlusion_map, instance_ids)
        return np.where(np.isfinite(mirrored.log_odds), compute_ranking_log_odds(mirrored.features), -np.inf)

    def score_poses(self, poses: FloatArray, occlusion_map: OcclusionMap, instance_ids: IntArray) -> Hypotheses:
        """Compute the verifier features and presence log odds of pose i as the instance `instance_ids[i]`."""
        frame = self._frame

        def compute_chunk_features(rows: slice) -> tuple[FeatureTable, EdgeMatches]:
            table, matches = compute_edge_features(
                self.context, self._depth_context, frame.edge_map, occlusion_map, poses[rows], instance_ids[rows]
            )
            compute_relation_features(self.model.relations, self.context, frame.junctions, poses[rows], table)
            return table, matches

        middle = len(poses) // 2
        chunks = [slice(middle), slice(middle, None)] if middle >= MIN_SCORING_CHUNK_SIZE else [slice(None)]
        tables, chunk_matches = zip(*parallel_map(compute_chunk_features, chunks, frame.settings.threads), strict=True)
        features = FeatureTable.concatenate(tables)
        matches = EdgeMatches(*map(np.concatenate, zip(*chunk_matches, strict=True)))
        class_indices = self.model.classes.class_indices[matches.view_indices]
        z_scores = compute_z_scores(
            self.model.statistics, class_indices, features["missed_fraction"], features["mean_squared_offset"]
        )
        features["missed_fraction_z_score"], features["offset_z_score"] = z_scores.T
        features["color_contrast"] = self._color_cue.compute_contrasts(poses)
        features["color_mismatch"] = self._color_cue.compute_mismatches(poses)
        features["mirror_log_odds_margin"] = -MAX_MARGIN_LOG_ODDS  # Until the mirror image is tested.
        return Hypotheses(
            model_indices=np.full(len(poses), self.model_index),
            poses=poses,
            log_odds=np.where(matches.view_indices >= 0, compute_presence_log_odds(features), -np.inf),
            features=features,
            edgel_indices=matches.edgel_indices,
            log_likelihood_ratios=matches.log_likelihood_ratios,
        )

    def _search_look_alikes(self, source: PreparedModel, poses: FloatArray) -> list[Hypotheses]:
        """Align and score this model in the `poses` of `source`, if their shapes are similar."""
        if not (transforms := self._prepared_model.get_look_alike_transforms(source)):
            return []
        seeds = self._select_best_seeds(transforms.generate_seeds(poses), LOOK_ALIKE_COUNT_PER_POSE)
        return [self._finalize_hypotheses(seeds[self._compute_range_mask(seeds)])]

    def _compute_range_mask(self, poses: FloatArray) -> BoolArray:
        """Return which of `poses` are in the model's distance range, widened by DISTANCE_TOLERANCE_FACTOR."""
        distances = np.linalg.norm(poses[:, :, 3], axis=1)
        min_distance = self.model.settings.distance_min / DISTANCE_TOLERANCE_FACTOR
        max_distance = self.model.settings.distance_max * DISTANCE_TOLERANCE_FACTOR
        return np.asarray((min_distance < distances) & (distances < max_distance))

    def _select_best_seeds(self, seeds: FloatArray, max_count: int) -> FloatArray:
        """Align `seeds` (n, k, 3, 4) in place, and return the best `max_count` distinct ones of each of the n."""
        radius = self.model.viewpoint_model.radius
        scores = self._align_poses(seeds.reshape(-1, 3, 4), AMBIGUITY_SCHEDULE).reshape(seeds.shape[:2])
        best_seeds = [
            pose_seeds[suppress_duplicates(pose_seeds, order, radius, ALIGNMENT_NMS_RADII, max_count)]
            for pose_seeds, order in zip(seeds, np.argsort(-scores, axis=1, kind="stable"), strict=True)
        ]
        return np.concatenate(best_seeds)

    def _finalize_hypotheses(self, poses: FloatArray) -> Hypotheses:
        """Run the fine schedule on `poses`, and score them without other instances."""
        self._align_poses(poses, FINE_SCHEDULE)
        self._record_poses(stage_trace.ALIGNMENT_STAGE, poses)
        return self.score_poses(poses, self._empty_occlusion_map, np.zeros(len(poses), np.int64))

    def _align_poses(self, poses: FloatArray, schedule: Schedule) -> FloatArray:
        if not self._options.use_interpretation_tree:
            schedule = replace_match_steps(schedule)
        return align_hypotheses(self.context, self._depth_context, poses, schedule, self._frame.settings.threads)

    def _record_poses(self, stage_name: str, poses: FloatArray) -> None:
        if self._trace is not None:
            self._trace.record_poses(stage_name, self.model_index, poses)
