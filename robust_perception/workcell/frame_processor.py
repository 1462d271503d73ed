"""The pipeline from the cameras' messages to a FrameResult, shared by the node and `replay`."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.recognizer import Recognizer
from robust_perception.results import Detection, Reason, Result
from robust_perception.sensors.view import View
from robust_perception.settings import Settings
from robust_perception.verification import frames
from robust_perception.workcell.bin_search import search_bin
from robust_perception.workcell.configuration import CellSettings, Configuration
from robust_perception.workcell.extrinsic_uncertainty import add_extrinsic_uncertainty
from robust_perception.workcell.grasp_stage import GraspStage
from robust_perception.workcell.reference_frames import (
    make_reference_frames,
    transform_rival_to_target,
    transform_to_target_frame,
)
from robust_perception.workcell.report import (
    CameraFrameResult,
    Frame,
    FrameRejectedError,
    FrameResult,
    FrameSet,
    TrackedDetection,
)
from robust_perception.workcell.transforms import TransformBuffer
from robust_perception.workcell.view_builder import NO_FRAME_ID_REASON, LocatedView, ViewBuilder
from robust_perception.workcell.view_collection import build_views, express_views, merge_views
from robust_perception.workcell.workspace import WorkspaceBox, compute_pick_order_key

DEFAULT_UP_DIRECTION = np.array([0.0, 0.0, -1.0])  # Towards the camera; used for the pick order if there is no bin.
NO_FIXED_FRAME_REASON = Reason(
    "no_fixed_frame", "Earlier views are not used, because the camera's motion is unknown. Set target_frame."
)
PARTIAL_VIEW_REASON = Reason("fault", "No part was found, but not every camera has searched the bin.")


class FrameProcessor:
    """Applies the workcell's settings to a recogniser. `configuration` and `grasp_stage` may change between frames.

    Up to the last step, poses are in the frame of the primary view: the first usable camera of the newest frame set.
    """

    def __init__(
        self, recognizer: Recognizer, parts: Sequence[Part], transforms: TransformBuffer, configuration: Configuration
    ) -> None:
        self.configuration = configuration
        self.reference_frames = make_reference_frames(parts, configuration.cell.reference_frames)
        self.parts = {part.name: part for part in parts}
        self._recognizer = recognizer
        self._transforms = transforms
        self.grasp_stage = GraspStage(parts)
        self._gathered_views: list[LocatedView] = []
        self._last_stamps_ns: dict[int, int] = {}  # By camera index.
        self._resolved_frames: set[tuple[str, str]] = set()

    def process_frame(self, frame: Frame, transform_timeout_s: float = 0.0) -> FrameResult:
        return self.process_frame_set(FrameSet((frame,)), transform_timeout_s)

    def process_frame_set(
        self, frame_set: FrameSet, transform_timeout_s: float = 0.0, keep_views: bool = True
    ) -> FrameResult:
        """Wait up to `transform_timeout_s` per TF lookup. Invalid input gives a red result.

        If `keep_views`, the views are added to the gathered ones with `gather_views`, and else replace them.
        """
        settings = self.configuration.cell
        self._handle_time_reset(frame_set)
        if keep_views and not settings.gather_views:
            self._gathered_views = []
        builder = ViewBuilder(frame_set, settings, self._transforms, transform_timeout_s, self._resolved_frames)
        try:
            new_views, reasons = build_views(frame_set, builder)
            views = new_views
            if keep_views and settings.fixed_frame:
                views = self._gathered_views = merge_views(self._gathered_views, new_views)
            elif keep_views and settings.gather_views:
                reasons.append(NO_FIXED_FRAME_REASON)
            frame_result = self._run_pipeline(views, new_views[0], reasons)
        except FrameRejectedError as error:
            frame_result = make_rejected_result(frame_set.frames[0], settings, error)
        dynamic_histories = [history for history in builder.histories if not history.is_static]
        return replace(frame_result, transform_histories=(*self._transforms.get_static_histories(), *dynamic_histories))

    def _handle_time_reset(self, frame_set: FrameSet) -> None:
        stamps_ns = {frame.camera_index: frame.stamp_ns for frame in frame_set.frames if not frame.error}
        if any(stamp_ns < self._last_stamps_ns.get(index, 0) for index, stamp_ns in stamps_ns.items()):
            self._recognizer.reset()
            self._gathered_views = []
            self._last_stamps_ns = {}
        self._last_stamps_ns |= stamps_ns

    def _run_pipeline(
        self, located_views: Sequence[LocatedView], primary: LocatedView, input_reasons: Sequence[Reason]
    ) -> FrameResult:
        start_time = time.perf_counter()
        settings = self.configuration.cell
        views = express_views(located_views, primary, settings)
        fixed_from_camera = primary.fixed_trajectory.target_from_camera
        workspace = _make_workspace(settings, primary.bin_trajectory.target_from_camera)

        def search(searched_views: Sequence[View], search_settings: Settings) -> Result:
            return self._search_views(searched_views, search_settings, fixed_from_camera, primary.stamp_ns)

        outside_detections: tuple[Detection, ...] = ()
        if workspace:
            result, outside_detections = search_bin(search, views, self.configuration.search, workspace, self.parts)
        else:
            result = search(views, self.configuration.search)

        detections = {
            detection.track_id: add_extrinsic_uncertainty(
                detection, self.parts[detection.part], located_views, primary, self.configuration
            )
            for detection in result.detections
            if detection.track_id is not None
        }
        detections = self._sort_by_pick_order(detections, workspace)
        self.grasp_stage.load_files(settings)
        bin = self.grasp_stage.locate_bin(primary, settings)
        detections = self.grasp_stage.add_grasps(detections, outside_detections, views, bin)

        result = replace(result, detections=tuple(detections.values()), seconds=time.perf_counter() - start_time)
        result = replace(result, reasons=_collect_frame_reasons(result, input_reasons, primary.frame_id))
        return replace(
            self._transform_result(primary, result, list(detections)),
            view_count=len(views),
            gripper=self.grasp_stage.gripper,
            bin=bin and bin.transform(primary.target_trajectory.target_from_camera),
        )

    def _search_views(
        self, views: Sequence[View], settings: Settings, fixed_from_camera: Pose, stamp_ns: int
    ) -> Result:
        """Return the result with only the frame-level reasons. The recogniser tracks parts in the fixed frame."""
        fixed_views = [replace(view, world_from_camera=fixed_from_camera @ view.world_from_camera) for view in views]
        result = self._recognizer.recognize_views(fixed_views, settings=settings, stamp_s=stamp_ns / 1e9)
        camera_from_fixed = fixed_from_camera.inverse()
        detection_reasons = _get_first_detection_reasons(result)  # Filtering and sorting can change the first.
        return replace(
            result,
            detections=tuple(frames.transform_detection(item, camera_from_fixed) for item in result.detections),
            reasons=tuple(reason for reason in result.reasons if reason not in detection_reasons),
            rejected=result.rejected and frames.transform_rival(result.rejected, camera_from_fixed),
            next_view=result.next_view and camera_from_fixed @ result.next_view,
        )

    def _sort_by_pick_order(
        self, detections_by_id: dict[int, Detection], workspace: WorkspaceBox | None
    ) -> dict[int, Detection]:
        up_direction = workspace.up_direction if workspace else DEFAULT_UP_DIRECTION

        def compute_key(track_id: int) -> tuple[float, ...]:
            detection = detections_by_id[track_id]
            return compute_pick_order_key(detection, self._compute_center(detection), up_direction)

        return {track_id: detections_by_id[track_id] for track_id in sorted(detections_by_id, key=compute_key)}

    def _transform_result(self, primary: LocatedView, result: Result, track_ids: Sequence[int]) -> FrameResult:
        """Convert the poses of `result` from camera_from_cad to target_from_reference, and add ids and boxes."""
        target_from_camera = primary.target_trajectory.target_from_camera
        tracked_detections = []
        for track_id, detection in zip(track_ids, result.detections, strict=True):
            reference_frame = self.reference_frames[detection.part]
            transformed = transform_to_target_frame(detection, target_from_camera, self.reference_frames)
            box_pose = target_from_camera @ detection.pose @ reference_frame.cad_from_box
            tracked_detections.append(TrackedDetection(track_id, transformed, box_pose, reference_frame.box_size))
        target_result = replace(
            result,
            detections=tuple(tracked.detection for tracked in tracked_detections),
            rejected=result.rejected
            and transform_rival_to_target(result.rejected, target_from_camera, self.reference_frames),
            next_view=result.next_view and target_from_camera @ result.next_view,
        )
        view = primary.view
        return FrameResult(
            primary.stamp_ns,
            self.configuration.cell.target_frame or primary.frame_id,
            _get_mode(primary.is_rectified),
            target_result,
            tuple(tracked_detections),
            CameraFrameResult(view.image, view.camera, primary.frame_id, result, primary.target_trajectory, view.depth),
        )

    def _compute_center(self, detection: Detection) -> FloatArray:
        """Return the part's centre in the camera's frame."""
        return detection.pose.apply(self.parts[detection.part].centre)


def make_rejected_result(frame: Frame, settings: CellSettings, error: FrameRejectedError) -> FrameResult:
    frame_id = settings.target_frame or frame.get_frame_id(settings.frame_id)
    return FrameResult(frame.stamp_ns, frame_id, _get_mode(frame.is_rectified(settings.rectified)), error.result)


def _get_mode(is_rectified: bool) -> str:
    return "rectified" if is_rectified else "raw"


def _make_workspace(settings: CellSettings, bin_from_camera: Pose) -> WorkspaceBox | None:
    if not settings.bin_frame:
        return None
    return WorkspaceBox(np.array(settings.bin_min), np.array(settings.bin_max), bin_from_camera)


def _get_first_detection_reasons(result: Result) -> tuple[Reason, ...]:
    return result.detections[0].reasons if result.detections else ()


def _collect_frame_reasons(result: Result, input_reasons: Sequence[Reason], camera_frame: str) -> tuple[Reason, ...]:
    """Return the first detection's reasons followed by the frame-level ones, without duplicates."""
    reasons = [*_get_first_detection_reasons(result), *result.reasons, *input_reasons]
    codes = [reason.code for reason in reasons]
    if codes[:1] == ["nothing_found"] and "camera_unavailable" in codes:
        reasons[0] = PARTIAL_VIEW_REASON
    if not camera_frame:
        reasons.append(NO_FRAME_ID_REASON)
    return tuple(dict.fromkeys(reasons))
