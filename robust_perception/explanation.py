"""Why a part at a given pixel was not reported as green."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.detection import stage_trace
from robust_perception.detection.options import DetectionOptions
from robust_perception.detection.prepared_model import PreparedModel
from robust_perception.diagnosis.decision import (
    MIN_REPORTED_PROBABILITY,
    compute_presence_probability,
    select_reported,
)
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.prediction.model import Model
from robust_perception.results import Detection, Result
from robust_perception.sensors.view import View
from robust_perception.settings import Settings
from robust_perception.verification.view_search import ViewSearch

MAX_HYPOTHESIS_COUNT = 3  # For each part.
REPORTED_STAGE = "reported"
LOW_MATCH_MESSAGE = (
    "It matched too few edges to be kept, or left the trained range of distances. "
    "Check the contrast, the occlusion and the model's distance range."
)
# By the last stage that a hypothesis left, from last to first.
REJECTION_MESSAGES = {
    stage_trace.VERIFICATION_STAGE: "Its probability was too low for the final fit, or the fit failed.",
    stage_trace.ALIGNMENT_STAGE: "Its edges were assigned to other instances, or too few of them were found.",
    stage_trace.MEDIUM_MATCHING_STAGE: LOW_MATCH_MESSAGE,
    stage_trace.COARSE_MATCHING_STAGE: LOW_MATCH_MESSAGE,
    stage_trace.VIEW_CLASSIFICATION_STAGE: "Matching moved it away from this pixel.",
}


@dataclass(frozen=True, eq=False)
class PixelHypothesis:
    """A pose whose outline contains the pixel, the last stage that it reached, and what ended it there."""

    part: str
    stage: str
    message: str
    pose: Pose | None = None  # camera_from_cad; None if the part has no hypothesis at the pixel
    score: float | None = None  # Only verified poses have one.

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"part": self.part, "stage": self.stage, "message": self.message, "score": self.score}
        if self.pose is not None:
            fields.update(position=self.pose.translation.tolist(), orientation=self.pose.quaternion.tolist())
        return fields


def validate_pixel(pixel: Sequence[float], camera: Camera) -> None:
    if not (0 <= pixel[0] < camera.width and 0 <= pixel[1] < camera.height):
        raise InputError(
            f"The pixel ({pixel[0]:g}, {pixel[1]:g}) is outside the {camera.width}x{camera.height} image. "
            "Give its column and then its row."
        )


def explain_pixel(
    pixel: Sequence[float], view: View, result: Result, models: Sequence[Model], settings: Settings
) -> list[PixelHypothesis]:
    """Return the detections of `result` at `pixel` (u, v), and then the best rejected hypotheses of each model.

    `result` is that of `view`, in the camera's frame. Each model is searched for again, alone and with a trace.
    """
    validate_pixel(pixel, view.camera)
    if result.reasons and result.reasons[0].code == "fault":
        return [PixelHypothesis(model.part.name, "input", result.reasons[0].message) for model in models]
    reported = []
    rejected = []
    for model in models:
        part = model.part
        detections = [
            detection
            for detection in result.detections
            if detection.part == part.name and _contains_pixel(part, detection.pose, view.camera, pixel)
        ]
        reported += [_describe_reported(detection) for detection in detections]
        if not any(detection.light == "green" for detection in detections):
            rejected += _find_rejected(pixel, view, model, settings, has_detection=bool(detections))
    return sorted(reported, key=_get_sort_key) + sorted(rejected, key=_get_sort_key)


def _find_rejected(
    pixel: Sequence[float], view: View, model: Model, settings: Settings, has_detection: bool
) -> list[PixelHypothesis]:
    """Return the unreported verified poses at `pixel`, or else the poses of the last stage that has any there."""
    part = model.part
    if settings.roi and not _is_in_roi(pixel, settings.roi):
        return [PixelHypothesis(part.name, "region of interest", f"The pixel is outside roi {list(settings.roi)}.")]
    model_groups = [[PreparedModel.from_model(model)]]
    search = ViewSearch(view, model_groups, replace(settings, parts_wanted=0), DetectionOptions(), is_traced=True)
    for _ in search.run_rounds():
        pass
    detections = [instance.detection for instance in search.verify_instances()]
    reported = select_reported(detections)
    verified = [
        _describe_verified(detection, detection in reported)
        for detection in detections
        if _contains_pixel(part, detection.pose, view.camera, pixel) and not (has_detection and detection in reported)
    ]
    if verified or has_detection:
        return verified[:MAX_HYPOTHESIS_COUNT]
    stage_poses = search.build_stage_poses()
    for stage, message in REJECTION_MESSAGES.items():
        poses = [pose for pose in stage_poses.get(stage, []) if _contains_pixel(part, pose, view.camera, pixel)]
        poses.sort(key=lambda pose: float(np.linalg.norm(view.camera.project(pose.apply(part.centre)) - pixel)))
        if poses:
            return [PixelHypothesis(part.name, stage, message, pose) for pose in poses[:MAX_HYPOTHESIS_COUNT]]
    message = "No trained view resembles the edges here. Check the contrast, the distance range and the tilt limit."
    return [PixelHypothesis(part.name, stage_trace.VIEW_CLASSIFICATION_STAGE, message)]


def _describe_reported(detection: Detection) -> PixelHypothesis:
    message = f"It is {detection.light}.{_format_reasons(detection)}"
    return PixelHypothesis(detection.part, REPORTED_STAGE, message, detection.pose, detection.score)


def _describe_verified(detection: Detection, is_reported: bool) -> PixelHypothesis:
    if is_reported:
        message = (
            "It passes in a full search for this part alone. Another part took its edges, or the search ended early."
        )
    else:
        message = (
            f"Its probability of being this part is {compute_presence_probability(detection):.2g}, "
            f"below {MIN_REPORTED_PROBABILITY:g}.{_format_reasons(detection)}"
        )
    return PixelHypothesis(detection.part, stage_trace.VERIFICATION_STAGE, message, detection.pose, detection.score)


def _format_reasons(detection: Detection) -> str:
    return "".join(f" {reason.code}: {reason.message}" for reason in detection.reasons)


def _get_sort_key(hypothesis: PixelHypothesis) -> float:
    return 1.0 if hypothesis.score is None else -hypothesis.score


def _is_in_roi(pixel: Sequence[float], roi: Sequence[int]) -> bool:
    x, y, width, height = roi
    return x <= pixel[0] < x + width and y <= pixel[1] < y + height


def _contains_pixel(part: Part, camera_from_cad: Pose, camera: Camera, pixel: Sequence[float]) -> bool:
    """Return whether the projection of the part's convex hull contains `pixel`."""
    projected: FloatArray = camera.project(part.to_centered_pose(camera_from_cad).apply(part.hull))
    projected = projected[np.isfinite(projected).all(axis=1)]
    if len(projected) < 3:
        return False
    outline = cv2.convexHull(projected.astype(np.float32))
    return cv2.pointPolygonTest(outline, (float(pixel[0]), float(pixel[1])), False) >= 0
