"""From one camera's messages to a calibrated view: decoding, TF lookups and depth registration."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, ImageArray
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pose import Pose
from robust_perception.io.calibration import validate_binning
from robust_perception.io.depth import decode_compressed_depth, decode_depth_image, decode_point_cloud
from robust_perception.io.images import decode_compressed, decode_image
from robust_perception.results import Reason
from robust_perception.sensors.depth_registration import register_depth, register_points
from robust_perception.sensors.view import View
from robust_perception.workcell.configuration import CellSettings
from robust_perception.workcell.optical_frames import find_rigid_frames, make_frame_camera, validate_optical_frame
from robust_perception.workcell.report import DepthFrame, Frame, FrameRejectedError, FrameSet
from robust_perception.workcell.stamps import SECOND_NS, get_stamp_ns, to_nanoseconds
from robust_perception.workcell.transform_history import TransformHistory, TransformLookupError
from robust_perception.workcell.transforms import (
    IDENTITY_TRAJECTORY,
    CameraTrajectory,
    TransformBuffer,
    TransformConflictError,
)

MAX_LATENCY_NS = 5 * SECOND_NS  # If an arrival is later than this after its stamp, the two are on different clocks.
NO_FRAME_ID_REASON = Reason(
    "no_frame_id", "The image's frame_id is empty. Set it in the driver, or give the parameter frame_id."
)


@dataclass(frozen=True, eq=False)
class LocatedView:
    """A view in its camera's frame, with that frame's trajectories. Each is the identity if its frame is not set."""

    view: View
    camera_index: int
    stamp_ns: int
    is_rectified: bool
    frame_id: str
    target_trajectory: CameraTrajectory
    bin_trajectory: CameraTrajectory
    fixed_trajectory: CameraTrajectory  # In the frame that the views share.
    axes_ambiguity: FloatArray  # (3, 3): see make_frame_camera.


class ViewBuilder:
    """Builds the views of one frame set. `histories` collects the TF samples that the views and errors depend on."""

    def __init__(
        self,
        frame_set: FrameSet,
        settings: CellSettings,
        transforms: TransformBuffer,
        timeout_s: float,
        resolved_frames: set[tuple[str, str]],
    ) -> None:
        """`resolved_frames` holds the (target, source) pairs that have ever been looked up, and is updated."""
        self.histories: list[TransformHistory] = []
        self._fixed_frame = _select_fixed_frame(frame_set, settings)
        self._settings = settings
        self._transforms = transforms
        self._timeout_s = timeout_s
        self._resolved_frames = resolved_frames

    def build_view(self, frame: Frame) -> LocatedView:
        """Raises FrameRejectedError if `frame` cannot be searched."""
        if frame.error:
            raise frame.error.copy()
        settings = self._settings
        frame_id = frame.get_frame_id(settings.frame_id)
        image = None if frame.image is None else _decode_image_message(frame.image)
        trajectories = {
            target_frame: self._lookup_trajectory(target_frame, frame_id, frame)
            for target_frame in dict.fromkeys([settings.target_frame, settings.bin_frame, self._fixed_frame])
        }
        is_rectified = frame.is_rectified(settings.rectified)
        rigid_frames = find_rigid_frames(frame_id, self._transforms.get_static_histories())
        camera, axes_ambiguity = make_frame_camera(
            frame.camera_info, is_rectified, frame_id, settings.frame_axes, rigid_frames
        )
        if image is not None:
            _validate_image_binning(frame.camera_info, image)
        validate_optical_frame(frame_id, rigid_frames, is_declared=frame_id == settings.frame_id)
        try:
            depth = self._register_depth(frame, frame.depth, camera, frame_id) if frame.depth else None
        except InputError as error:
            raise FrameRejectedError("fault", "bad_depth", str(error)) from None
        return LocatedView(
            View(image, self._correct_focal(camera, frame), depth, name=frame.name),
            frame.camera_index,
            frame.stamp_ns,
            is_rectified,
            frame_id,
            trajectories[settings.target_frame],
            trajectories[settings.bin_frame],
            trajectories[self._fixed_frame],
            axes_ambiguity,
        )

    def _correct_focal(self, camera: Camera, frame: Frame) -> Camera:
        factor = _get_camera_factor(self._settings.focal_factors, frame)
        return camera if factor == 1 else replace(camera, fx=factor * camera.fx, fy=factor * camera.fy)

    def _register_depth(self, frame: Frame, depth: DepthFrame, camera: Camera, frame_id: str) -> Float32Array:
        """Return the depth on the pixels of `camera`, with its focal factor. Raises InputError if it is invalid.

        Depth in the image's own frame was aligned by the driver, and so is registered without the focal factor.
        """
        factor = np.float32(_get_camera_factor(self._settings.depth_factors, frame))
        depth_frame_id = _get_depth_frame_id(frame, depth, frame_id)
        camera_from_depth = Pose.identity()
        if depth_frame_id != frame_id:
            if not frame_id:
                raise FrameRejectedError("fault", NO_FRAME_ID_REASON.code, NO_FRAME_ID_REASON.message)
            camera = self._correct_focal(camera, frame)
            camera_from_depth = self._lookup_trajectory(frame_id, depth_frame_id, frame).target_from_camera
        if depth.is_point_cloud:
            points = decode_point_cloud(depth.message)
            return register_points(points if factor == 1 else factor * points, camera_from_depth, camera)
        decode = decode_depth_image if hasattr(depth.message, "encoding") else decode_compressed_depth
        depth_camera = camera if frame.image is None else self._make_depth_camera(depth, depth_frame_id, frame_id)
        return register_depth(factor * decode(depth.message), depth_camera, camera_from_depth, camera)

    def _make_depth_camera(self, depth: DepthFrame, depth_frame_id: str, image_frame_id: str) -> Camera:
        if depth.camera_info is None:
            message = "No CameraInfo has been received for the depth. Check the topic depth/camera_info."
            raise FrameRejectedError("not_ready", "no_calibration", message)
        rigid_frames = find_rigid_frames(depth_frame_id, self._transforms.get_static_histories())
        validate_optical_frame(depth_frame_id, rigid_frames, is_declared=depth_frame_id == image_frame_id)
        frame_axes = self._settings.frame_axes
        return make_frame_camera(depth.camera_info, depth.rectified, depth_frame_id, frame_axes, rigid_frames)[0]

    def _lookup_trajectory(self, target_frame: str, source_frame: str, frame: Frame) -> CameraTrajectory:
        """Return the trajectory of `source_frame` over the possible exposure times of `frame`.

        A failed lookup is `not_ready` until the same lookup has succeeded once, and a `fault` afterwards.
        """
        if not target_frame:
            return IDENTITY_TRAJECTORY
        if not source_frame:
            raise FrameRejectedError("fault", NO_FRAME_ID_REASON.code, NO_FRAME_ID_REASON.message)
        lookback_ns = to_nanoseconds(self._settings.stamp_delay)
        margins_ns = compute_exposure_margins(frame, self._settings)
        try:
            trajectory = self._transforms.lookup_trajectory(
                target_frame, source_frame, frame.stamp_ns, lookback_ns, self._timeout_s, margins_ns
            )
        except TransformConflictError as error:
            self.histories += error.histories
            message = f"TF has a conflict: {error}. Give each frame one parent and one publisher."
            raise FrameRejectedError("fault", "transform_conflict", message) from None
        except TransformLookupError as error:
            raise FrameRejectedError(
                "fault" if (target_frame, source_frame) in self._resolved_frames else "not_ready",
                "no_transform",
                f"No transform from '{source_frame}' to '{target_frame}': {error}. "
                "Check the frame names, and that TF is published.",
            ) from None
        self._resolved_frames.add((target_frame, source_frame))
        self.histories += trajectory.histories
        return trajectory


def are_transforms_available(frame_set: FrameSet, settings: CellSettings, transforms: TransformBuffer) -> bool:
    """Return whether `transforms` covers the possible exposure times of every frame, so that no lookup would wait."""
    target_frames = {settings.target_frame, settings.bin_frame, _select_fixed_frame(frame_set, settings)} - {""}
    for frame in frame_set.frames:
        frame_id = frame.get_frame_id(settings.frame_id)
        lookahead_ns = compute_exposure_margins(frame, settings)[1]
        duration_ns = to_nanoseconds(settings.stamp_delay) + lookahead_ns
        pairs = [(target_frame, frame_id) for target_frame in target_frames]
        if frame.depth:
            pairs.append((frame_id, _get_depth_frame_id(frame, frame.depth, frame_id)))
        if not all(transforms.can_transform(*pair, frame.stamp_ns + lookahead_ns, duration_ns) for pair in pairs):
            return False
    return True


def _get_camera_factor(factors: tuple[float, ...], frame: Frame) -> float:
    return factors[frame.camera_index] if frame.camera_index < len(factors) else 1.0


def _validate_image_binning(camera_info: Any, image: ImageArray) -> None:
    try:
        validate_binning(camera_info, image.shape[1], image.shape[0])
    except InputError as error:
        raise FrameRejectedError("fault", "bad_calibration", str(error)) from None


def _get_depth_frame_id(frame: Frame, depth: DepthFrame, frame_id: str) -> str:
    """Return the depth's TF frame. If its header names the same frame as the image's, `frame_id` overrides both."""
    header_frame_id = str(depth.message.header.frame_id)
    return frame_id if header_frame_id == frame.get_frame_id("") else header_frame_id


def _select_fixed_frame(frame_set: FrameSet, settings: CellSettings) -> str:
    """Return the frame that the views share: the parts' frame, else the first of several cameras', else none."""
    has_several_cameras = len(frame_set.frames) > 1
    return settings.fixed_frame or (frame_set.frames[0].get_frame_id(settings.frame_id) if has_several_cameras else "")


def compute_exposure_margins(frame: Frame, settings: CellSettings) -> tuple[int, int]:
    """Return how long before and after its stamp a row of the image or depth can be exposed, apart from stamp_delay.

    Some drivers stamp too early, so only the arrival bounds the exposure, unless stamp_delay is 0 (exact stamps).
    """
    readout_ns = to_nanoseconds(settings.readout_time)
    depth_offset_ns = get_stamp_ns(frame.depth.message) - frame.stamp_ns if frame.depth else 0
    latency_ns = 0 if frame.arrival_ns is None else frame.arrival_ns - frame.stamp_ns
    if not settings.stamp_delay or latency_ns > MAX_LATENCY_NS:
        latency_ns = 0
    return readout_ns + max(-depth_offset_ns, 0), max(readout_ns + max(depth_offset_ns, 0), latency_ns)


def _decode_image_message(message: Any) -> ImageArray:
    """Decode an Image or CompressedImage message. Raises FrameRejectedError if it is invalid."""
    try:
        return decode_image(message) if hasattr(message, "encoding") else decode_compressed(message)
    except InputError as error:
        raise FrameRejectedError("fault", "bad_image", str(error)) from None
