"""Detection and verification in one view."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from robust_perception.array_types import FloatArray, IntArray
from robust_perception.detection.detector import Detector
from robust_perception.detection.hypotheses import Hypotheses
from robust_perception.detection.options import DetectionOptions
from robust_perception.detection.prepared_model import PreparedModel
from robust_perception.detection.preprocessing import PreprocessedFrame, preprocess_frame
from robust_perception.detection.stage_trace import StageTrace
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import exceeds_tolerance
from robust_perception.geometry.tolerance import DEFAULT_TOLERANCE_DIAMETERS
from robust_perception.jit.parallel import parallel_map
from robust_perception.prediction.model import compute_working_focal
from robust_perception.sensors.view import View
from robust_perception.settings import DEFAULT_SETTINGS, Settings
from robust_perception.verification.screening import passes_screening
from robust_perception.verification.verifier import VerifiedInstance, apply_bin_prior, verify_instance
from robust_perception.verification.view_context import ViewContext

MAX_GROUP_SCALE_RATIO = 1.3  # Between the working resolutions of models that share a frame.
MIN_SEED_LOG_ODDS = -2.0  # An instance needs more to be looked for in the other views.

IndexedPoses = tuple[IntArray, FloatArray]  # Model indices within a group (n,), and poses (n, 3, 4).


def group_models_by_scale(models: Sequence[PreparedModel], max_focal: float) -> list[list[PreparedModel]]:
    """Group the models that are searched at a similar resolution, so that a large part shrinks no small one's image."""
    focals = [min(compute_working_focal(each.model.part, each.model.settings), max_focal) for each in models]
    groups: list[list[int]] = []
    for index in np.argsort(focals, kind="stable").tolist():
        if groups and focals[index] < MAX_GROUP_SCALE_RATIO * focals[groups[-1][0]]:
            groups[-1].append(index)
        else:
            groups.append([index])
    return [[models[index] for index in sorted(group)] for group in groups]


def _remove_duplicates(instances: Sequence[VerifiedInstance]) -> list[VerifiedInstance]:
    """Of the instances that verification has brought to the same pose, keep the one with the highest score."""
    distinct: list[VerifiedInstance] = []
    for instance in sorted(instances, key=lambda each: -each.detection.score):
        if not any(_is_same_pose(instance, other) for other in distinct):
            distinct.append(instance)
    return [instance for instance in instances if instance in distinct]


def _is_same_pose(first: VerifiedInstance, second: VerifiedInstance) -> bool:
    best, other = first.refined.best, second.refined.best
    part = first.context.frame.models[best.model_index].part
    is_near = math.dist(best.pose.translation, other.pose.translation) < DEFAULT_TOLERANCE_DIAMETERS * part.diameter
    is_same_model = first.detection.part == second.detection.part
    return is_same_model and is_near and not exceeds_tolerance(best.pose, other.pose, part, DEFAULT_SETTINGS)


@dataclass(frozen=True, eq=False)
class _GroupSearch:
    frame: PreprocessedFrame
    detector: Detector
    trace: StageTrace | None


class ViewSearch:
    """Rectifies and segments `view` for each group of models, only around `tracked_poses` if they are given."""

    def __init__(
        self,
        view: View,
        model_groups: Sequence[Sequence[PreparedModel]],
        settings: Settings,
        options: DetectionOptions,
        tracked_poses: Sequence[IndexedPoses] | None = None,
        is_traced: bool = False,
    ) -> None:
        self.view = view
        self.contexts: list[ViewContext] = []  # One for each group, after `verify_instances`.
        self._settings = settings
        self._options = options
        self._searches = []
        for group, poses in zip_longest(model_groups, tracked_poses or ()):
            models = [prepared.model for prepared in group]
            frame = preprocess_frame(view.image, view.camera, models, settings, poses, depth=view.depth)
            trace = StageTrace() if is_traced else None
            self._searches.append(_GroupSearch(frame, Detector(group, frame, options, trace), trace))
            if poses:
                self._searches[-1].detector.track_poses(*poses)

    def run_rounds(self) -> Iterator[bool]:
        """Classify views, match, search for rivals and assign edges. After each round, yield whether one follows."""
        for has_more_rounds in zip_longest(*(search.detector.run_rounds() for search in self._searches)):
            yield any(has_more_rounds)

    def seed_from_views(self, others: Sequence["ViewSearch"]) -> None:
        """Look for the instances that `others` have found, at the poses that the views' own poses imply."""
        for group_index, search in enumerate(self._searches):
            pinhole_from_world = self._get_world_from_pinhole(group_index).inverse()
            model_indices = []
            poses = []
            for other in others:
                pinhole_from_other = pinhole_from_world @ other._get_world_from_pinhole(group_index)
                for model_index, pose in zip(
                    *other._searches[group_index].detector.get_best_poses(MIN_SEED_LOG_ODDS), strict=True
                ):
                    model_indices.append(model_index)
                    poses.append((pinhole_from_other @ Pose.from_matrix(pose)).matrix)
            if poses:
                search.detector.add_seed_poses(np.array(model_indices), np.array(poses))

    def verify_instances(self, max_green_count: int = 0, min_prior_factor: float = 0.0) -> list[VerifiedInstance]:
        """Refine, diagnose and verify the instances in the region of interest, until `max_green_count` are green.

        `min_prior_factor` limits how far the instances lower each other's odds of being a similar part.
        """
        self.contexts = [
            ViewContext(search.frame, search.detector.rescore_instances(), search.detector.occlusion_map)
            for search in self._searches
        ]
        pending = [(instance, context) for context in self.contexts for instance in context.instances_in_roi]
        pending.sort(key=lambda job: -job[0].log_odds[0])
        remaining_count = max_count = max_green_count or len(pending)
        verified: list[VerifiedInstance] = []
        while pending and remaining_count > 0:
            batch = pending[:remaining_count]
            del pending[:remaining_count]
            outcomes = parallel_map(lambda job: self._verify_instance(*job), batch, self._settings.threads)
            verified = _remove_duplicates([*verified, *filter(None, outcomes)])
            # While instances are pending, the verified ones are a biased sample of the bin.
            verified = apply_bin_prior(verified, max(min_prior_factor, 1.0 if pending else 0.0))
            remaining_count = max_count - sum(instance.detection.light == "green" for instance in verified)
        return verified

    def _verify_instance(self, hypotheses: Hypotheses, context: ViewContext) -> VerifiedInstance | None:
        if self._options.screen_instances and not passes_screening(hypotheses, context):
            return None
        return verify_instance(hypotheses, context)

    def build_stage_poses(self) -> dict[str, list[Pose]]:
        """Return the poses that left each stage of a traced search, in the camera's frame."""
        stage_poses: dict[str, list[Pose]] = {}
        for search, context in zip(self._searches, self.contexts, strict=True):
            if search.trace is not None:
                for stage_name, poses in search.trace.build_stage_poses(context.instances, search.frame).items():
                    stage_poses.setdefault(stage_name, []).extend(poses)
        return stage_poses

    def _get_world_from_pinhole(self, group_index: int) -> Pose:
        return self.view.world_from_camera @ self._searches[group_index].frame.detection_image.camera_from_pinhole
