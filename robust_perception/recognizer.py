"""The online pipeline: from views to poses with their lights."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from robust_perception.array_types import Float32Array, FloatArray, ImageArray
from robust_perception.detection.options import DetectionOptions
from robust_perception.detection.prepared_model import PreparedModel
from robust_perception.diagnosis.next_view import suggest_next_view
from robust_perception.diagnosis.systematic_errors import LensMonitor
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pose import Pose
from robust_perception.prediction.model import Model
from robust_perception.result_builder import build_result, check_camera
from robust_perception.results import Reason, Result, Rival
from robust_perception.sensors.scale_validation import validate_part_scale
from robust_perception.sensors.view import View, validate_views
from robust_perception.settings import Settings
from robust_perception.tracking.association import Track
from robust_perception.tracking.tracker import Tracker, VerifiedFrame
from robust_perception.verification.view_fusion import decide_fused_instances, decide_single_view, fuse_instances
from robust_perception.verification.view_search import ViewSearch, group_models_by_scale
from robust_perception.warm_up import render_warm_up_view

MAX_MODEL_COUNT = 64  # Each model adds search time.
DEADLINE_REASON = Reason(
    "deadline", "The search was cut short, so parts may be missing. Allow more time, or narrow the region."
)
Trace = dict[str, list[Pose]]  # The poses that leave each stage.


class _SearchOutcome(NamedTuple):
    has_timed_out: bool = False
    early_result: VerifiedFrame | None = None  # With `parts_wanted` greens, before the last round.


def make_failure_result(code: str, message: str) -> Result:
    return Result(reasons=(Reason(code, message),))


def _warm_up_tracker(tracker: Tracker, view: View, verified: VerifiedFrame) -> None:
    tracker.start_frame([view], None, None)
    tracker.update_tracks(verified, is_full_search=True)
    tracker.start_frame([view], None, None)
    if not tracker.is_full_search_due(verified.settings):
        tracker.refine_parts(verified.settings)


class Recognizer:
    """Finds the parts of `models` in images. `settings` may be replaced between frames."""

    def __init__(
        self, models: Sequence[Model], settings: Settings | None = None, options: DetectionOptions | None = None
    ) -> None:
        if not 0 < len(models) <= MAX_MODEL_COUNT:
            raise InputError(f"There are {len(models)} models. Give from 1 to {MAX_MODEL_COUNT}.")
        names = [model.part.name for model in models]
        if len(set(names)) < len(names):
            raise InputError(f"Two models share a name among {names}. Give each part once, under a name of its own.")
        self.models = tuple(models)
        self.settings = settings or Settings()
        self._options = options or DetectionOptions()
        self._prepared_models = [PreparedModel.from_model(model) for model in models]
        self._tracker = Tracker([model.part for model in models])
        self._lens_monitor = LensMonitor()

    @property
    def tracks(self) -> Mapping[int, Track]:
        """The parts of a sequence of frames by `Detection.track_id`, with their velocities in the world frame."""
        return self._tracker.tracks

    def recognize(
        self,
        image: ImageArray | None,
        camera: Camera,
        trace: Trace | None = None,
        *,
        depth: Float32Array | FloatArray | None = None,
        settings: Settings | None = None,
        stamp_s: float | None = None,
    ) -> Result:
        """Search a grey (h, w) or BGR (h, w, 3) image of 8 or 16 bits, `depth` (h, w) in metres, or both.

        Poses are in the camera's frame. Unusable input gives a red result. `trace`, if given, is filled with the
        poses that leave each stage. `settings` apply to this call only. For `stamp_s`, see `recognize_views`.
        """
        view = View(image, camera, depth, pose_sigma_mm=0, pose_sigma_deg=0)
        return self.recognize_views([view], trace, settings=settings, stamp_s=stamp_s)

    def recognize_views(
        self,
        views: Sequence[View],
        trace: Trace | None = None,
        *,
        settings: Settings | None = None,
        stamp_s: float | None = None,
    ) -> Result:
        """Fuse 1 to 8 views of a static scene. Poses are in the world frame; `trace` gets the last view's own.

        With `stamp_s`, the time of the exposure, or with `settings.follow`, calls form a sequence in which each part
        has a track. Without stamps, its frames are taken as equally spaced.
        """
        start_time = time.perf_counter()
        settings = settings or self.settings
        try:
            self._validate_input(views, stamp_s)
            if settings.follow or stamp_s is not None:
                result = self._track_parts(views, settings, trace, start_time, stamp_s)
            else:
                self._tracker.stop_following()
                result = self._detect_parts(views, settings, trace, start_time).result
        except InputError as error:
            self._tracker.stop_following()
            result = make_failure_result("fault", str(error))
        return replace(result, seconds=time.perf_counter() - start_time)

    def reset(self) -> None:
        """Forget the tracked parts, and what earlier frames have shown about the lens."""
        self._tracker.clear()
        self._lens_monitor = LensMonitor()

    def warm_up(self, use_depth: bool = False) -> None:
        """Compile or load the kernels, those for depth too if asked, so that the first frame is as fast as others."""
        for prepared in self._prepared_models:
            prepared.model.mesh  # noqa: B018
            if use_depth:
                prepared.depth_samples  # noqa: B018
        prepared = max(self._prepared_models, key=lambda each: each.color_model is not None)
        settings = replace(self.settings, roi=None)
        search = ViewSearch(render_warm_up_view(prepared, use_depth), [[prepared]], settings, self._options)
        next(search.run_rounds())
        instances, _ = check_camera(search, search.verify_instances(), LensMonitor())
        detections = decide_single_view(instances, search.view, settings)
        yellows = [replace(each, light="yellow", rivals=(Rival(each.part, each.pose, 0.0),)) for each in detections]
        suggest_next_view(yellows, {prepared.model.part.name: prepared.model}, [search.view], settings)
        if settings.follow > 1:
            verified = VerifiedFrame(
                Result(tuple(detections)), dict(zip(detections, instances, strict=True)), [], settings
            )
            _warm_up_tracker(Tracker([prepared.model.part]), search.view, verified)

    def _validate_input(self, views: Sequence[View], stamp_s: float | None) -> None:
        validate_views(views)
        if stamp_s is not None and not math.isfinite(stamp_s):
            raise InputError(f"stamp_s is {stamp_s}. Give a finite time in seconds.")
        for view in views:
            for model in self.models:
                validate_part_scale(model.part, view.camera, model.settings)

    def _track_parts(
        self, views: Sequence[View], settings: Settings, trace: Trace | None, start_time: float, stamp_s: float | None
    ) -> Result:
        """Use the cheapest stage that gives a result: local refinement, verification, or a full search."""
        self._tracker.start_frame(views, stamp_s, self._lens_monitor.get_distortion(views[0].camera))
        if not self._tracker.is_full_search_due(settings):
            if refined := self._tracker.refine_parts(settings):
                result = build_result(refined.detections, refined.frame_reasons, searches=())
                return replace(result, next_view=refined.next_view)
            if verified := self._verify_tracks(views[0], settings):
                tracked = self._tracker.update_tracks(verified, is_full_search=False)
                result = build_result(tracked.detections, verified.frame_reasons, searches=())
                return replace(result, next_view=tracked.next_view)
        return self._tracker.update_tracks(self._detect_parts(views, settings, trace, start_time), is_full_search=True)

    def _verify_tracks(self, view: View, settings: Settings) -> VerifiedFrame | None:
        """Search only from the predicted poses and their rivals. Returns None if all parts are gone."""
        seeds = self._tracker.predict_seeds(group_models_by_scale(self._prepared_models, view.camera.focal))
        if not seeds.poses:
            return None
        search = ViewSearch(view, seeds.model_groups, settings, self._options, seeds.poses)
        verified = self._verify_parts([search], settings, self._tracker.prior_factor)
        return self._add_next_view(verified, [view]) if verified.result.detections else None

    def _detect_parts(
        self, views: Sequence[View], settings: Settings, trace: Trace | None, start_time: float
    ) -> VerifiedFrame:
        """The full search: segment and match in each view, seed each view from the others, then verify."""
        if len(views) > 1:
            settings = replace(settings, roi=None, parts_wanted=0)
        model_groups = group_models_by_scale(self._prepared_models, max(view.camera.focal for view in views))
        end_time = start_time + (settings.deadline or math.inf)
        searches: list[ViewSearch] = []
        outcomes = []
        for view in views:
            search = ViewSearch(view, model_groups, settings, self._options, is_traced=trace is not None)
            search.seed_from_views(searches)
            searches.append(search)
            outcomes.append(self._run_rounds(search, settings, end_time))
        for index, search in enumerate(searches):
            search.seed_from_views(searches[index + 1 :])
        verified = outcomes[0].early_result or self._verify_parts(searches, settings)
        if trace is not None:
            trace.update(searches[-1].build_stage_poses())
        if any(outcome.has_timed_out for outcome in outcomes):
            result = replace(verified.result, reasons=(*verified.result.reasons, DEADLINE_REASON))
            verified = verified._replace(result=result)
        return self._add_next_view(verified, views)

    def _run_rounds(self, search: ViewSearch, settings: Settings, end_time: float) -> _SearchOutcome:
        """Classify views, match, search for rivals and assign edges, until `end_time` or `parts_wanted` greens."""
        for has_more_rounds in search.run_rounds():
            if has_more_rounds and time.perf_counter() > end_time:
                return _SearchOutcome(has_timed_out=True)
            if has_more_rounds and settings.parts_wanted:
                verified = self._verify_parts([search], settings)
                if len(verified.result.greens) >= settings.parts_wanted:
                    return _SearchOutcome(early_result=verified)
        return _SearchOutcome()

    def _verify_parts(
        self, searches: Sequence[ViewSearch], settings: Settings, min_prior_factor: float = 0.0
    ) -> VerifiedFrame:
        """Refine, diagnose and verify each view's instances, test each camera, fuse the views and decide."""
        views = [search.view for search in searches]
        instances = []
        frame_reasons = []
        for search in searches:
            verified = search.verify_instances(settings.parts_wanted, min_prior_factor)
            verified, camera_reasons = check_camera(search, verified, self._lens_monitor)
            instances.append(verified)
            frame_reasons += camera_reasons
        if len(views) == 1:
            detections = decide_single_view(instances[0], views[0], settings)
            instances_by_detection = dict(zip(detections, instances[0], strict=True))
        else:
            detections, view_conflicts = decide_fused_instances(fuse_instances(searches, instances), views, settings)
            frame_reasons += view_conflicts
            instances_by_detection = {}
        result = build_result(detections, frame_reasons, searches)
        return VerifiedFrame(result, instances_by_detection, frame_reasons, settings)

    def _add_next_view(self, verified: VerifiedFrame, views: Sequence[View]) -> VerifiedFrame:
        models = {model.part.name: model for model in self.models}
        next_view = suggest_next_view(verified.result.detections, models, views, verified.settings)
        return verified._replace(result=replace(verified.result, next_view=next_view))
