"""The input of `calibrate`: each camera's detections at each pose at which the robot stops."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from robust_perception.calibration.depth_ratio import measure_depth_ratio
from robust_perception.calibration.pose_statistics import MAX_STATIC_DISPLACEMENT_M, has_moved
from robust_perception.calibration.problem import CalibrationProblem, Observation
from robust_perception.calibration.static_transforms import RobotFrames, list_ancestors
from robust_perception.errors import InputError
from robust_perception.geometry.pose import Pose
from robust_perception.prediction.model import Model
from robust_perception.recognizer import Recognizer
from robust_perception.replay.frames import FrameReader
from robust_perception.workcell.configuration import Configuration
from robust_perception.workcell.extrinsic_uncertainty import compute_max_motion_error
from robust_perception.workcell.reference_frames import center_detection
from robust_perception.workcell.report import Frame, FrameRejectedError, FrameSet
from robust_perception.workcell.stamps import to_nanoseconds
from robust_perception.workcell.transforms import TransformBuffer, TransformLookupError
from robust_perception.workcell.view_builder import LocatedView, ViewBuilder, compute_exposure_margins

DEFAULT_FLANGE_FRAME = "tool0"  # The name in ROS-Industrial's robot descriptions.
MAX_ROBOT_POSE_COUNT = 40  # Bounds the size of the adjustment.
MIN_DEPTH_VISIBLE_FRACTION = 0.9  # An occluder would bias the depth ratio.
# The node parameters that would hide parts, or need the calibration that is being measured.
CALIBRATION_PARAMETERS = {
    **dict.fromkeys(["target_frame", "bin_frame", "bin_min", "bin_max", "depth_factors", "focal_factors"]),
    **dict.fromkeys(["focal_sigma", "principal_point_sigma", "size_sigma", "follow", "parts_wanted"], 0),
}


@dataclass(frozen=True, eq=False)
class CalibrationRecording:
    problem: CalibrationProblem
    optical_frames: list[str]
    camera_infos: list[Any]
    frame_axes: str  # The value of the parameter `frame_axes` to which the cameras' poses refer.


@dataclass(frozen=True, eq=False)
class _StaticFrame:
    frame: Frame
    configuration: Configuration
    base_from_flange: Pose
    displacement_m: float  # Caused by the robot's motion over the possible exposure times.


@dataclass(eq=False)
class _RobotStop:
    base_from_flange: Pose  # At its first frame.
    frames: dict[int, _StaticFrame] = field(default_factory=dict)  # By camera index: the one with the least motion.


def select_robot_frames(tree: TransformBuffer, base_frame: str | None, flange_frame: str) -> RobotFrames:
    """The default base frame is the root of the flange's TF tree."""
    ancestors = list_ancestors(tree, flange_frame)
    robot = RobotFrames((base_frame or ancestors[-1]).lstrip("/"), ancestors[0])
    if robot.base == robot.flange or list_ancestors(tree, robot.base)[-1] != ancestors[-1]:
        frames = {frame for item in tree.get_static_histories() for frame in (item.parent_frame, item.child_frame)}
        raise InputError(
            f"The bag's TF does not connect the flange frame '{robot.flange}' to {base_frame or 'a base frame'}. "
            f"Its frames: {', '.join(sorted(frames)) or 'none'}. "
            "Give --flange-frame and --base-frame, and record /tf and /tf_static."
        )
    return robot


class ObservationCollector:
    """Searches one frame per camera at each stop: the error of a pose is mostly common to the frames of a stop."""

    def __init__(self, reader: FrameReader, models: Sequence[Model], robot: RobotFrames) -> None:
        self._reader = reader
        self._robot = robot
        self._parts = {model.part.name: model.part for model in models}
        self._recognizer = Recognizer(models)
        self._distance = max(model.settings.distance_max for model in models)
        self._last_views: dict[int, tuple[LocatedView, _StaticFrame]] = {}
        self._last_error = "The robot never stops while it takes an image."

    def collect_recording(self) -> CalibrationRecording:
        stops = []
        for stop in self._read_stops():
            observations = [item for frame in stop.frames.values() for item in self._detect_parts(frame)]
            if observations:
                best_frame = min(stop.frames.values(), key=lambda frame: frame.displacement_m)
                stops.append((best_frame.base_from_flange, observations))
        for index, camera in enumerate(self._reader.cameras):
            if index not in self._last_views:
                raise InputError(f"{camera.name} has no usable image. {self._last_error}")
        stop_indices = np.linspace(0, len(stops) - 1, min(len(stops), MAX_ROBOT_POSE_COUNT)).round().astype(int)
        stops = [stops[index] for index in stop_indices]
        views, frames = zip(*(entry for _, entry in sorted(self._last_views.items())), strict=True)
        problem = CalibrationProblem(
            [located.view.camera for located in views],
            [camera.name for camera in self._reader.cameras],
            [base_from_flange for base_from_flange, _ in stops],
            [replace(item, robot_pose_index=index) for index, (_, items) in enumerate(stops) for item in items],
        )
        camera_infos = [static.frame.camera_info for static in frames]
        return CalibrationRecording(problem, [view.frame_id for view in views], camera_infos, _get_frame_axes(frames))

    def _read_stops(self) -> Iterator[_RobotStop]:
        stop = None
        for recorded in self._reader:
            for frame in recorded.frame_set.frames:
                static = self._make_static_frame(frame, recorded.configuration)
                if static is None:
                    continue
                if stop and has_moved(stop.base_from_flange, static.base_from_flange, self._distance):
                    yield stop
                    stop = None
                stop = stop or _RobotStop(static.base_from_flange)
                if static.displacement_m <= stop.frames.get(frame.camera_index, static).displacement_m:
                    stop.frames[frame.camera_index] = static
        if stop:
            yield stop

    def _make_static_frame(self, frame: Frame, configuration: Configuration) -> _StaticFrame | None:
        """Return None if `frame` is invalid, or if the robot moves around its exposure."""
        if frame.error:
            self._last_error = str(frame.error)
            return None
        settings = configuration.cell
        try:
            trajectory = self._reader.transforms.lookup_trajectory(
                self._robot.base,
                self._robot.flange,
                frame.stamp_ns,
                to_nanoseconds(settings.stamp_delay),
                margins_ns=compute_exposure_margins(frame, settings),
            )
        except TransformLookupError as error:
            self._last_error = f"No transform from '{self._robot.flange}' to '{self._robot.base}': {error}."
            return None
        motion = compute_max_motion_error(trajectory, np.zeros(3), 2 * self._distance)
        displacement_m = float(np.linalg.norm(motion[:3]) + self._distance * np.linalg.norm(motion[3:]))
        if displacement_m > MAX_STATIC_DISPLACEMENT_M:
            return None
        return _StaticFrame(frame, configuration, trajectory.target_from_camera, displacement_m)

    def _detect_parts(self, static: _StaticFrame) -> Iterator[Observation]:
        """Search the image alone, because the depth's scale is unknown. Yellow poses are used too."""
        frame = static.frame
        settings = static.configuration.cell
        settings = replace(settings, target_frame=frame.get_frame_id(settings.frame_id))
        if not settings.target_frame:
            self._last_error = "Its frame_id is empty. Give --frame-id."
            return
        try:
            located = ViewBuilder(FrameSet((frame,)), settings, self._reader.transforms, 0.0, set()).build_view(frame)
        except FrameRejectedError as error:
            self._last_error = str(error)
            return
        view = located.view
        result = self._recognizer.recognize(view.image, view.camera, settings=static.configuration.search)
        if not result.detections:
            self._last_error = " ".join(reason.message for reason in result.reasons)
            return
        self._last_views[frame.camera_index] = located, static
        for detection in result.detections:
            part = self._parts[detection.part]
            centered = center_detection(detection, part)
            depth_ratio = None
            if view.depth is not None and detection.visible_fraction >= MIN_DEPTH_VISIBLE_FRACTION:
                depth_ratio = measure_depth_ratio(view.depth, view.camera, part, centered.pose)
            yield Observation(frame.camera_index, 0, part, centered.pose, centered.covariance, depth_ratio)


def _get_frame_axes(frames: Sequence[_StaticFrame]) -> str:
    """Resolve `auto` to the kind of the images, if all cameras have the same kind."""
    settings = frames[0].configuration.cell
    kinds = {"rectified" if static.frame.is_rectified(settings.rectified) else "raw" for static in frames}
    return kinds.pop() if settings.frame_axes == "auto" and len(kinds) == 1 else settings.frame_axes
