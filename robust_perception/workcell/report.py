"""The input and output types of FrameProcessor."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, ImageArray
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.grasping.bin import Bin
from robust_perception.grasping.gripper import Gripper
from robust_perception.results import Detection, Reason, Result
from robust_perception.sensors.depth_shading import render_depth_shading
from robust_perception.workcell.stamps import get_stamp_ns
from robust_perception.workcell.transform_history import TransformHistory
from robust_perception.workcell.transforms import CameraTrajectory


class FrameRejectedError(Exception):
    """A frame cannot be processed. `kind` is `not_ready` or `fault`, and `code` is the reason code of the cause."""

    def __init__(self, kind: str, code: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.code = code
        summary = "The recogniser is not ready." if kind == "not_ready" else "A fault prevents the search."
        self.result = Result(reasons=(Reason(kind, summary), Reason(code, message)))

    def copy(self) -> "FrameRejectedError":
        """Return a copy to raise: raising a shared instance would extend its traceback and retain each frame."""
        return FrameRejectedError(self.kind, self.code, str(self))


@dataclass(frozen=True, eq=False)
class DepthFrame:
    """A depth Image, a compressedDepth image or a PointCloud2. A point cloud needs no CameraInfo."""

    message: Any
    camera_info: Any | None = None
    rectified: bool = False

    @property
    def is_point_cloud(self) -> bool:
        return hasattr(self.message, "point_step")


@dataclass(frozen=True, eq=False)
class Frame:
    """One camera's Image or CompressedImage, its depth or both, with the CameraInfo, as rclpy or rosbags messages."""

    image: Any | None
    camera_info: Any | None
    error: FrameRejectedError | None = None  # Set if the frame was rejected on receipt.
    arrival_ns: int | None = None  # On the clock of the stamps.
    depth: DepthFrame | None = None
    name: str = ""  # The camera's topic.
    rectified: bool | None = None  # None: the parameter `rectified`.
    camera_index: int = 0

    @property
    def message(self) -> Any:
        """The image, or else the depth."""
        return self.depth.message if self.image is None and self.depth else self.image

    @property
    def stamp_ns(self) -> int:
        return get_stamp_ns(self.message)

    def is_rectified(self, default: bool) -> bool:
        return default if self.rectified is None else self.rectified

    def get_frame_id(self, override: str) -> str:
        """Return the camera's optical frame, which may be empty. `override` applies to the first camera only."""
        if override and self.camera_index == 0:
            return override
        if self.image is None and self.depth and self.depth.is_point_cloud and self.camera_info:
            return str(self.camera_info.header.frame_id or self.message.header.frame_id)
        return str(self.message.header.frame_id)


@dataclass(frozen=True, eq=False)
class FrameSet:
    """The simultaneous frames of one or more cameras."""

    frames: tuple[Frame, ...]
    missing_cameras: tuple[str, ...] = ()
    is_transient: bool = False  # It lacks a camera or depth, but complete sets are arriving too: the rates differ.


@dataclass(frozen=True, eq=False)
class TrackedDetection:
    """A detection whose pose is target_from_reference, with its track id and bounding box."""

    track_id: int
    detection: Detection
    box_pose: Pose  # target_from_box; the box frame's origin is the box's centre.
    box_size: FloatArray  # (3,) in metres.


@dataclass(frozen=True, eq=False)
class CameraFrameResult:
    """The decoded image and its result, whose poses are camera_from_cad."""

    intensity_image: ImageArray | None
    camera: Camera
    frame_id: str
    result: Result
    trajectory: CameraTrajectory  # Of the camera, in the target frame.
    depth: Float32Array | FloatArray | None = None  # In metres, registered to the camera.

    @property
    def image(self) -> ImageArray:
        """The image, or else a shading of the depth."""
        if self.intensity_image is not None:
            return self.intensity_image
        assert self.depth is not None
        camera = self.camera
        pinhole = Pinhole(camera.focal, camera.cx, camera.cy, camera.width, camera.height)
        return render_depth_shading(np.asarray(self.depth, np.float32), pinhole)


@dataclass(frozen=True, eq=False)
class FrameResult:
    """The result of one frame. `result` and `tracked_detections` hold the same detections, in pick order."""

    stamp_ns: int
    frame_id: str  # The target frame, or else the camera's.
    mode: str  # "raw" or "rectified".
    result: Result
    tracked_detections: tuple[TrackedDetection, ...] = ()
    camera_result: CameraFrameResult | None = None  # None if the frame was rejected.
    transform_histories: tuple[TransformHistory, ...] = ()  # The TF samples that were used.
    view_count: int = 0
    gripper: Gripper | None = None
    bin: Bin | None = None  # In the frame `frame_id`.

    @property
    def is_fault(self) -> bool:
        return any(reason.code == "fault" for reason in self.result.reasons)

    def filter_by_status(self, light: str) -> list[TrackedDetection]:
        return [tracked for tracked in self.tracked_detections if tracked.detection.light == light]

    def to_json(self) -> dict[str, Any]:
        record = {"stamp": self.stamp_ns, "frame_id": self.frame_id, "mode": self.mode, **self.result.to_json()}
        if self.view_count > 1:
            record["views"] = self.view_count
        for detection, tracked in zip(record["detections"], self.tracked_detections, strict=True):
            detection["id"] = tracked.track_id
            detection["figures"] = {name: _round_significant(value) for name, value in detection["figures"].items()}
            for hypothesis in (detection, *detection["rivals"]):
                hypothesis["score"] = _round_significant(hypothesis["score"])
        if "rejected" in record:
            record["rejected"]["score"] = _round_significant(record["rejected"]["score"])
        return record


def _round_significant(value: float) -> float:
    """Round to six significant digits, because the last digits of a score vary between processes."""
    return float(f"{value:.6g}")
