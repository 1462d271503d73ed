"""Why a frame has no detection: a fault, content that is none of the parts, or an empty bin.

`nothing_found` ends a picking job, so it requires that the region was seen, and that neither edges nor depth show an
object in it.
"""

import numpy as np

from robust_perception.array_types import BoolArray, FloatArray
from robust_perception.detection.preprocessing import PreprocessedFrame
from robust_perception.diagnosis.depth_consistency import check_depth_units
from robust_perception.diagnosis.depth_content import has_depth_content
from robust_perception.diagnosis.edge_content import has_edge_content
from robust_perception.diagnosis.image_quality import check_image_quality
from robust_perception.prediction.model import compute_nominal_distance
from robust_perception.results import Reason
from robust_perception.segmentation.segmenter import EdgeMap, detect_edges

MIN_CLIPPED_ROI_DIAMETERS = 0.25  # A roi that the image border cuts to a smaller side is outside the image.
COVERAGE_GRID_SIDE = 24
MIN_COVERAGE = 0.7  # The fraction of the region that must be in the rectified image.
MIN_VALID_DEPTH_FRACTION = 0.5  # Of the region, if there is no intensity image.
DEPTH_CELLS_PER_DIAMETER = 40
MAX_DEPTH_CELL_COUNT = 200_000

UNRECOGNISED_CONTENT = Reason(
    "unrecognised_content",
    "Something is in view, but no part was recognised. Shake the bin, or check the model and its distances.",
)
NOTHING_FOUND = Reason("nothing_found", "No part is in view: the bin looks empty.")


def diagnose_no_detection(frame: PreprocessedFrame) -> tuple[Reason, ...]:
    """Return the reasons for red. The first is `fault`, `unrecognised_content` or `nothing_found`."""
    image = frame.detection_image
    angular_diameters = [model.part.diameter / compute_nominal_distance(model.settings) for model in frame.models]
    if fault := _check_roi(frame, min(angular_diameters) * frame.camera.focal):
        return (fault,)
    # Unlike the edge network, the intensity gradient has no training set that an unknown object could fall outside.
    edge_map = detect_edges(image.pixels, image.valid_mask, frame.settings.threads)
    stride = max(int(min(angular_diameters) * image.pinhole.focal / DEPTH_CELLS_PER_DIAMETER), 1)
    stride = max(stride, int(np.sqrt(image.pinhole.width * image.pinhole.height / MAX_DEPTH_CELL_COUNT)))
    rows, columns = np.mgrid[: image.pinhole.height : stride, : image.pinhole.width : stride]
    cell_mask = _compute_roi_mask(frame, np.column_stack([columns.ravel(), rows.ravel()])).reshape(rows.shape)
    if cause := _check_coverage(frame) or check_depth_units(frame) or _check_sensor(frame, edge_map, cell_mask, stride):
        return Reason("fault", "The image cannot show a part."), cause
    edgel_mask = _compute_roi_mask(frame, edge_map.edgels.pixels.astype(float))
    has_content = has_edge_content(edge_map, edgel_mask, max(angular_diameters) * image.pinhole.focal)
    if frame.depth and not has_content:
        min_diameter = min(model.part.diameter for model in frame.models)
        has_content = has_depth_content(frame.depth, cell_mask, stride, min_diameter)
    return (UNRECOGNISED_CONTENT if has_content else NOTHING_FOUND,)


def _compute_roi_mask(frame: PreprocessedFrame, pixels: FloatArray) -> BoolArray:
    """Return which `pixels` (n, 2) of the detection image are in the region of interest."""
    pinhole = frame.detection_image.pinhole
    rays = np.column_stack([(pixels - [pinhole.cx, pinhole.cy]) / pinhole.focal, np.ones(len(pixels))])
    return frame.compute_roi_mask(rays * compute_nominal_distance(frame.models[0].settings))


def _clip_roi(frame: PreprocessedFrame) -> FloatArray:
    """Return the (2, 2) minimum and maximum of the region of interest inside the camera's image."""
    size = (frame.camera.width, frame.camera.height)
    x, y, width, height = frame.settings.roi or (0, 0, *size)
    return np.array([[x, y], [x + width, y + height]], float).clip(0, size)


def _check_roi(frame: PreprocessedFrame, diameter_px: float) -> Reason | None:
    if (roi := frame.settings.roi) is None:
        return None
    start, stop = _clip_roi(frame)
    if (stop - start >= np.minimum(roi[2:], MIN_CLIPPED_ROI_DIAMETERS * diameter_px)).all():
        return None
    size = f"{frame.camera.width}x{frame.camera.height}"
    return Reason("fault", f"roi is {roi}, which is outside the {size} image. Give x, y, width and height in pixels.")


def _check_coverage(frame: PreprocessedFrame) -> Reason | None:
    """Test that the lens model maps most of the region of interest into the rectified image."""
    if not frame.camera.has_distortion:
        return None
    pinhole = frame.detection_image.pinhole
    start, stop = _clip_roi(frame)
    grid = np.meshgrid(*np.linspace(start, stop, 2 * COVERAGE_GRID_SIDE + 1)[1::2].T)
    pixels = np.stack(grid, axis=-1).reshape(-1, 2)
    with np.errstate(all="ignore"):
        rays = frame.camera.unproject(pixels) @ frame.detection_image.camera_from_pinhole.rotation
        slopes = rays[:, :2] / rays[:, 2:]
        errors_px = np.abs(np.column_stack(frame.camera.project_normalized(*slopes.T)) - pixels).max(axis=1)
        rectified = slopes * pinhole.focal + [pinhole.cx, pinhole.cy]
        is_inside = ((rectified > -1) & (rectified < [pinhole.width, pinhole.height])).all(axis=1)
        coverage = np.mean(is_inside & (errors_px < 1) & (np.hypot(*slopes.T) <= frame.camera.max_slope))
    if coverage >= MIN_COVERAGE:
        return None
    message = (
        f"The lens model is valid in only {coverage:.0%} of the region, so the rest was not searched. "
        "Calibrate the camera again with samples up to the image's corners, or set roi."
    )
    return Reason("lens_model", message)


def _check_sensor(frame: PreprocessedFrame, edge_map: EdgeMap, cell_mask: BoolArray, stride: int) -> Reason | None:
    """Test the intensity image, or the depth image if it is the only one."""
    if frame.source_image is not None:
        return check_image_quality(frame.source_image, edge_map)
    assert frame.depth is not None
    valid_count = np.count_nonzero(cell_mask & (frame.depth.depths[::stride, ::stride] > 0))
    valid_fraction = valid_count / max(int(np.count_nonzero(cell_mask)), 1)
    if valid_fraction >= MIN_VALID_DEPTH_FRACTION:
        return None
    message = (
        f"Only {valid_fraction:.0%} of the region has a valid depth, and there is no intensity image. "
        "Check the depth camera's range and exposure."
    )
    return Reason("no_depth", message)
