"""Builders for every per-frame ROS message, as nested dictionaries of fields.

`ros.conversion` converts them to rclpy messages and `replay.types` to rosbags messages. Both take each value's type
from the message definition, because a wrong Python type is serialised incorrectly without an error.
"""

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, ImageArray
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pose import Pose
from robust_perception.results import Detection, Reason
from robust_perception.workcell.report import FrameResult, TrackedDetection
from robust_perception.workcell.stamps import SECOND_NS
from robust_perception.workcell.transform_history import TransformHistory

MessageFields = dict[str, Any]

OK, WARN, ERROR, STALE = range(4)  # The levels of DiagnosticStatus.
LEVELS = {"green": OK, "yellow": WARN, "red": ERROR}
MAX_TF_FRAME_COUNT = 10  # Per part. TF never deletes a frame name, so their number must be bounded.


def build_time(time_ns: int) -> MessageFields:
    return {"sec": time_ns // SECOND_NS, "nanosec": time_ns % SECOND_NS}


def build_header(stamp_ns: int, frame_id: str) -> MessageFields:
    return {"stamp": build_time(stamp_ns), "frame_id": frame_id}


def build_vector(values: FloatArray | Sequence[float]) -> MessageFields:
    """Build a Point or Vector3 from three values, or a Quaternion from four."""
    return dict(zip("xyzw", values, strict=False))


def build_pose(pose: Pose) -> MessageFields:
    return {"position": build_vector(pose.translation), "orientation": build_vector(pose.quaternion)}


def build_transform(stamp_ns: int, parent_frame: str, child_frame: str, sample: Sequence[float]) -> MessageFields:
    """Build a TransformStamped from `sample` = (x, y, z, qx, qy, qz, qw)."""
    return {
        "header": build_header(stamp_ns, parent_frame),
        "child_frame_id": child_frame,
        "transform": {"translation": build_vector(sample[:3]), "rotation": build_vector(sample[3:])},
    }


def build_history_message(histories: Iterable[TransformHistory]) -> MessageFields:
    """Build a TFMessage with every sample of `histories`."""
    transforms = [
        build_transform(stamp_ns, history.parent_frame, history.child_frame, sample)
        for history in histories
        for stamp_ns, sample in (
            *zip(history.stamps_ns, history.samples, strict=True),
            *history.conflicting_samples.items(),
        )
    ]
    return {"transforms": transforms}


def build_image(stamp_ns: int, frame_id: str, pixels: ImageArray) -> MessageFields:
    """Build an Image from 8-bit grey or BGR `pixels`."""
    height, width = pixels.shape[:2]
    return {
        "header": build_header(stamp_ns, frame_id),
        "encoding": "mono8" if pixels.ndim == 2 else "bgr8",
        "height": height,
        "width": width,
        "step": pixels[0].size,
        "data": np.ravel(pixels),
    }


def build_depth_image(stamp_ns: int, frame_id: str, depth: Float32Array) -> MessageFields:
    """Build a 32FC1 Image from `depth` in metres, with NaN for its zeros, as REP 118 specifies."""
    pixels = np.where(depth > 0, depth, np.nan).astype("<f4")
    return build_image(stamp_ns, frame_id, pixels.view(np.uint8)) | {"encoding": "32FC1", "width": depth.shape[1]}


def build_camera_info(stamp_ns: int, frame_id: str, camera: Camera) -> MessageFields:
    """Build the CameraInfo of a monocular camera's raw images."""
    return {
        "header": build_header(stamp_ns, frame_id),
        "width": camera.width,
        "height": camera.height,
        "distortion_model": camera.lens,
        "d": camera.coefficients,
        "k": camera.matrix,
        "r": np.eye(3),
        "p": np.column_stack([camera.matrix, np.zeros(3)]),
    }


def build_diagnostic(
    name: str, level: int, message: str, values: Mapping[str, object], hardware_id: str = ""
) -> MessageFields:
    """Build a DiagnosticStatus. Floats in `values` are formatted with six significant digits."""
    key_values = [
        {"key": key, "value": f"{value:.6g}" if isinstance(value, float) else str(value)}
        for key, value in values.items()
    ]
    return {"level": level, "name": name, "message": message, "hardware_id": hardware_id, "values": key_values}


def build_diagnostic_status(
    name: str, light: str, reasons: Sequence[Reason], figures: Mapping[str, object]
) -> MessageFields:
    """Build the DiagnosticStatus of a light. The key `reasons` lists the codes, and each code keys its message."""
    values: dict[str, object] = {"light": light, "reasons": ",".join(reason.code for reason in reasons)}
    for reason in reasons:
        values[reason.code] = f"{values.get(reason.code, '')} {reason.message}".strip()
    message = " ".join([f"{light}:", *(reason.message for reason in reasons)]) if reasons else light
    return build_diagnostic(name, LEVELS[light], message, {**figures, **values})


def build_frame_status(name: str, frame_result: FrameResult) -> MessageFields:
    """Build the DiagnosticStatus of a whole frame."""
    figures = {
        "mode": frame_result.mode,
        "views": frame_result.view_count,
        "greens": len(frame_result.filter_by_status("green")),
        "yellows": len(frame_result.filter_by_status("yellow")),
    }
    return build_diagnostic_status(name, frame_result.result.light, frame_result.result.reasons, figures)


def build_result_header(frame_result: FrameResult) -> MessageFields:
    return build_header(frame_result.stamp_ns, frame_result.frame_id)


def build_status_message(frame_result: FrameResult) -> MessageFields:
    """Build a DiagnosticArray with the frame's status, followed by each detection's."""
    frame_status = build_frame_status("frame", frame_result)
    detection_statuses = map(_build_detection_status, frame_result.tracked_detections)
    return {"header": build_result_header(frame_result), "status": [frame_status, *detection_statuses]}


def build_best_pose(frame_result: FrameResult) -> MessageFields | None:
    """Build the PoseWithCovarianceStamped of the first green detection. Returns None if there is none."""
    greens = frame_result.result.greens
    if not greens:
        return None
    return {"header": build_result_header(frame_result), "pose": _build_pose_with_covariance(greens[0])}


def build_pose_array(frame_result: FrameResult) -> MessageFields:
    """Build a PoseArray of the green detections."""
    poses = [build_pose(detection.pose) for detection in frame_result.result.greens]
    return {"header": build_result_header(frame_result), "poses": poses}


def build_grasp_array(frame_result: FrameResult) -> MessageFields:
    """Build a PoseArray of each green's grasps in turn, best first."""
    poses = [build_pose(grasp.pose) for detection in frame_result.result.greens for grasp in detection.grasps]
    return {"header": build_result_header(frame_result), "poses": poses}


def build_next_view(frame_result: FrameResult) -> MessageFields | None:
    """Build the PoseStamped of the camera's optical frame for the next view. Returns None if no view helps."""
    next_view = frame_result.result.next_view
    return {"header": build_result_header(frame_result), "pose": build_pose(next_view)} if next_view else None


def build_detection_array(frame_result: FrameResult, light: str = "green") -> MessageFields:
    """Build a Detection3DArray. A yellow detection's rivals are further hypotheses, without a covariance."""
    header = build_result_header(frame_result)
    detections = [_build_detection(header, tracked) for tracked in frame_result.filter_by_status(light)]
    return {"header": header, "detections": detections}


def build_tf_message(frame_result: FrameResult, prefix: str) -> MessageFields | None:
    """Build a TFMessage with a frame PREFIX/PART_INDEX for each green, indexed per part in pick order."""
    transforms = []
    counts_by_part = Counter[str]()
    for detection in frame_result.result.greens:
        index = counts_by_part[detection.part]
        counts_by_part[detection.part] += 1
        if index < MAX_TF_FRAME_COUNT:
            child_frame = f"{prefix}/{make_frame_name(detection.part)}_{index}"
            sample = [*detection.pose.translation, *detection.pose.quaternion]
            transforms.append(build_transform(frame_result.stamp_ns, frame_result.frame_id, child_frame, sample))
    return {"transforms": transforms} if transforms else None


def make_frame_name(part_name: str) -> str:
    """Reduce `part_name` to ASCII letters, digits and underscores. A changed name gets a checksum to stay unique."""
    ascii_name = unicodedata.normalize("NFKD", part_name).encode("ascii", "ignore").decode()
    frame_name = re.sub(r"\W+", "_", ascii_name).strip("_") or "part"
    if frame_name == part_name:
        return frame_name
    checksum = zlib.crc32(part_name.encode(errors="replace")) & 0xFFFF
    return f"{frame_name}_{checksum:04x}"


def _build_pose_with_covariance(detection: Detection) -> MessageFields:
    return {"pose": build_pose(detection.pose), "covariance": detection.covariance}


def _build_detection(header: MessageFields, tracked: TrackedDetection) -> MessageFields:
    detection = tracked.detection
    hypothesis = {"class_id": detection.part, "score": detection.score}
    results = [{"hypothesis": hypothesis, "pose": _build_pose_with_covariance(detection)}]
    if detection.light == "yellow":
        for rival in detection.rivals:
            hypothesis = {"class_id": rival.part, "score": rival.score}
            results.append({"hypothesis": hypothesis, "pose": {"pose": build_pose(rival.pose)}})
    bounding_box = {"center": build_pose(tracked.box_pose), "size": build_vector(tracked.box_size)}
    return {"header": header, "results": results, "bbox": bounding_box, "id": str(tracked.track_id)}


def _build_detection_status(tracked: TrackedDetection) -> MessageFields:
    detection = tracked.detection
    figures = {
        "id": tracked.track_id,
        "part": detection.part,
        "score": detection.score,
        "error_bound_mm": detection.error_bound_mm,
        "error_bound_deg": detection.error_bound_deg,
        "visible_fraction": detection.visible_fraction,
        **detection.figures,
    }
    if detection.grasps:
        figures["grasp_openings"] = ",".join(f"{grasp.opening:.6g}" for grasp in detection.grasps)
    if detection.grasp_blocker:
        figures["grasp_blocker"] = detection.grasp_blocker.message
    return build_diagnostic_status(f"{detection.part} {tracked.track_id}", detection.light, detection.reasons, figures)
