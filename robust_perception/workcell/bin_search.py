"""A search that reports only the parts inside the bin's box."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np

from robust_perception.array_types import ImageArray, UInt8Array
from robust_perception.geometry.part import Part
from robust_perception.results import Detection, Reason, Result, Rival
from robust_perception.sensors.view import View
from robust_perception.settings import Settings
from robust_perception.workcell.report import FrameRejectedError
from robust_perception.workcell.workspace import WorkspaceBox

SearchFunction = Callable[[Sequence[View], Settings], Result]

MASK_MARGIN_DIAMETERS = 0.1  # Around a part's outline: covers its pose error and its nearest shadows.
INPAINT_RADIUS_PX = 3
SMOOTHING_MARGINS = 0.5  # The Gaussian sigma that removes the inpainting's own edges.
OUTSIDE_BIN_REASON = Reason(
    "outside_bin", "Parts were detected outside the bin's box. If they are in the bin, check bin_min and bin_max."
)
UNRESOLVED_CONTENT_REASON = Reason(
    "unrecognised_content", "Something may be in the bin, but no part was recognised there. Shake the bin."
)
OUT_OF_VIEW_ERROR = FrameRejectedError(
    "not_ready", "bin_out_of_view", "The bin is not in view. Move the camera, or check bin_min and bin_max."
)


def search_bin(
    search: SearchFunction,
    views: Sequence[View],
    settings: Settings,
    workspace: WorkspaceBox,
    parts: Mapping[str, Part],
) -> tuple[Result, tuple[Detection, ...]]:
    """Return the result inside `workspace`, and the detections outside. The views' world is the workspace's camera."""

    def is_inside(hypothesis: Detection | Rival, margin_m: float = 0.0) -> bool:
        return workspace.contains(hypothesis.pose.apply(parts[hypothesis.part].centre), margin_m)

    boxes = [replace(workspace, bin_from_camera=workspace.bin_from_camera @ view.world_from_camera) for view in views]
    rois = [box.compute_roi(view.camera, settings.roi) for box, view in zip(boxes, views, strict=True)]
    if not any(rois):
        raise OUT_OF_VIEW_ERROR.copy()
    full_settings = replace(settings, roi=rois[0] if len(views) == 1 else None, parts_wanted=0, follow=0)

    result = search(views, replace(full_settings, parts_wanted=settings.parts_wanted, follow=settings.follow))
    inside = tuple(filter(is_inside, result.detections))
    inside_green_count = sum(detection.light == "green" for detection in inside)
    is_limited_by_count = inside_green_count < settings.parts_wanted <= len(result.greens)
    is_limited_by_tracker = settings.follow and result.detections and not inside
    if is_limited_by_count or is_limited_by_tracker:
        result = search(views, full_settings)
        inside = tuple(filter(is_inside, result.detections))

    if result.detections and not inside:
        # Parts outside the box do not show that it is empty: search the rest of the image for content.
        outside = [
            detection
            for detection in result.detections
            if not is_inside(detection, detection.error_bound_mm / 1000)
            and (detection.light == "green" or not any(map(is_inside, detection.rivals)))
        ]
        remainder = search([_erase_detections(view, outside, parts) for view in views], full_settings)
        reasons = (UNRESOLVED_CONTENT_REASON,) if remainder.detections else remainder.reasons
        result = Result(reasons=(*reasons, OUTSIDE_BIN_REASON))

    is_empty = not inside and result.reasons[0].code == "nothing_found"
    if is_empty and not any(box.is_center_visible(view.camera) for box, view in zip(boxes, views, strict=True)):
        raise OUT_OF_VIEW_ERROR.copy()
    rejected = result.rejected if result.rejected and is_inside(result.rejected) else None
    next_view = result.next_view if any(detection.light == "yellow" for detection in inside) else None
    others = tuple(detection for detection in result.detections if detection not in inside)
    return replace(result, detections=inside, rejected=rejected, next_view=next_view), others


def _erase_detections(view: View, detections: Sequence[Detection], parts: Mapping[str, Part]) -> View:
    """Return `view` with the convex hulls of `detections` inpainted in the image, and invalid in the depth."""
    mask = np.zeros((view.camera.height, view.camera.width), np.uint8)
    max_margin_px = 1
    for detection in detections:
        part = parts[detection.part]
        camera_from_center = view.world_from_camera.inverse() @ part.to_centered_pose(detection.pose)
        pixels = view.camera.project(camera_from_center.apply(part.hull))
        if np.isfinite(pixels).all():
            outline = cv2.convexHull(np.rint(pixels).astype(np.int32))
            diameter_px = part.diameter * view.camera.focal / np.linalg.norm(camera_from_center.translation)
            margin_px = max(round(MASK_MARGIN_DIAMETERS * diameter_px), 1)
            max_margin_px = max(max_margin_px, margin_px)
            cv2.fillConvexPoly(mask, outline, (1,))
            cv2.polylines(mask, [outline], True, (1,), 2 * margin_px)
    image = None if view.image is None else _fill_smoothly(view.image, mask, SMOOTHING_MARGINS * max_margin_px)
    return replace(view, image=image, depth=None if view.depth is None else np.where(mask, 0, view.depth))


def _fill_smoothly(image: ImageArray, mask: UInt8Array, sigma_px: float) -> ImageArray:
    """Replace the pixels under `mask` by a continuation of their surroundings that has no sharp edge."""
    weights = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), sigma_px / 2)
    channels = []
    for channel in cv2.split(image):  # OpenCV inpaints 16-bit images only by channel.
        inpainted = cv2.inpaint(channel, mask, INPAINT_RADIUS_PX, cv2.INPAINT_NS).astype(np.float32)
        channels.append(inpainted + weights * (cv2.GaussianBlur(inpainted, (0, 0), sigma_px) - inpainted))
    return np.asarray(np.rint(cv2.merge(channels)), image.dtype)
