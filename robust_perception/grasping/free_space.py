"""The space that one view shows to be free, from its depth image and the detected parts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robust_perception.array_types import Float32Array, Int32Array
from robust_perception.estimation.robust import MEDIAN_TO_SIGMA
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.grasping.collision import MEASURED, UNKNOWN, FreeSpace, build_min_pyramid
from robust_perception.grasping.depth_grid import resample_depth, resample_image
from robust_perception.grasping.extrapolation import extrapolate_depth
from robust_perception.grasping.image_evidence import ImageEvidence, extract_image_evidence
from robust_perception.grasping.part_rendering import RenderedPart, filter_maximum, filter_minimum
from robust_perception.grasping.selection import BOUND_SIGMAS
from robust_perception.jit.compilation import kernel
from robust_perception.results import Detection
from robust_perception.sensors.view import View

FATTENING_PX = 3  # Stereo matching extends a foreground surface by up to this many grid pixels.
SUPPORT_RADIUS_PX = 5  # Wide enough to reach the foot of a side wall that faces away from the camera.
MIN_RELATIVE_DEPTH_SIGMA = 0.001  # Of the distance.
MIN_RESIDUAL_COUNT = 50
EXPLAINED_DEPTH_SIGMAS = 4.0  # A measured pixel this far in front of a part belongs to something else.
# The knots (distances, rises) of the prior on unobserved space, in part diameters. A small hole in the depth image
# continues its rim, and a large one may hide a part. Without depth, a neighbour that does not occlude a part passes
# behind its far side, and may rise from there to the height of a part that leans on another.
DEPTH_HOLE_PRIOR = np.array([[0, 0.06, 1.0], [0, 0, 1.0]])
IMAGE_ONLY_PRIOR = np.array([[0, 0.12, 0.6], [0, 0.03, 0.4]])
CLUTTER_HEIGHT_DIAMETERS = 0.15  # Added at an unexplained edge, which may be that of an undetected part.
WALL_HEIGHT_DIAMETERS = 1.0  # Assumed for a wall that only the intensity image shows.


@dataclass(frozen=True, eq=False)
class PartObstacle:
    """One pose of the detection with index `label`: its own, or a rival's."""

    label: int
    detection: Detection
    rendering: RenderedPart
    is_rival: bool


def build_free_space(
    view: View,
    pinhole: Pinhole,
    obstacles: Sequence[PartObstacle],
    distance: float,
    diameter: float,
    is_bin_known: bool,
) -> FreeSpace:
    """Combine the evidence. `distance` and `diameter` are the parts' typical depth and size, in metres.

    A pixel's free depth is the minimum of the parts' nearest depths and of the background. The background is the
    measured depth less its error bound, or without depth the parts' far sides. Elsewhere it is extrapolated.
    """
    support = np.zeros((pinhole.height, pinhole.width), np.float32)
    for obstacle in obstacles:
        rendering = obstacle.rendering
        if not obstacle.is_rival and rendering.back_depth.any():
            far_depth = filter_maximum(rendering.back_depth, SUPPORT_RADIUS_PX) - np.float32(rendering.depth_bound)
            roi_support = support[rendering.roi]
            np.maximum(roi_support, far_depth, out=roi_support, where=rendering.back_depth > 0)
    diameter_px = diameter * pinhole.focal / distance
    prior_scale = np.array([[diameter_px], [diameter]])
    labels = np.full(support.shape, UNKNOWN, np.int32)
    if view.depth is None:
        depth = extrapolate_depth(np.where(support > 0, support, np.float32(np.inf)), *(prior_scale * IMAGE_ONLY_PRIOR))
        wall_fractions, clutter = _read_image_evidence(view, pinhole, obstacles, support, diameter_px)
        depth -= np.float32(CLUTTER_HEIGHT_DIAMETERS * diameter) * np.where(support > 0, np.float32(0), clutter)
        if not is_bin_known:
            depth -= np.float32(WALL_HEIGHT_DIAMETERS * diameter) * wall_fractions
    else:
        measured_depth = _compute_unexplained_depth(view, pinhole, obstacles, distance)
        depth = extrapolate_depth(measured_depth, *(prior_scale * DEPTH_HOLE_PRIOR))
        _merge_support(depth, labels, measured_depth, filter_maximum(support, FATTENING_PX))
        clutter = np.zeros_like(depth)
    for obstacle in obstacles:
        roi = obstacle.rendering.roi
        _draw_obstacle(
            depth, labels, obstacle.rendering.compute_nearest_depth(), roi[1].start, roi[0].start, obstacle.label
        )
    return FreeSpace(pinhole, build_min_pyramid(depth), labels, clutter)


def compute_covered_fraction(space: FreeSpace, obstacle: PartObstacle) -> float:
    """Return the fraction of a part's silhouette in which another obstacle is in front of it."""
    rendering = obstacle.rendering
    is_inside = rendering.front_depth < np.inf
    labels = space.labels[rendering.roi]
    is_nearer = space.depths[0][rendering.roi] < rendering.front_depth - 2 * rendering.depth_bound
    is_covered = is_inside & is_nearer & (labels != obstacle.label) & (labels != UNKNOWN)
    return int(np.count_nonzero(is_covered)) / max(int(np.count_nonzero(is_inside)), 1)


def _read_image_evidence(
    view: View, pinhole: Pinhole, obstacles: Sequence[PartObstacle], support: Float32Array, diameter_px: float
) -> ImageEvidence:
    """Return the image's evidence, with no wall where a green part is seen in front of it."""
    greens = _get_green_renderings(obstacles)
    if view.image is None or not greens:
        return ImageEvidence(np.zeros_like(support), np.zeros_like(support))
    rois = [green.roi for green in greens]
    centers = np.array([[columns.start + columns.stop, rows.start + rows.stop] for rows, columns in rois]) / 2
    part_mask = filter_maximum(support, FATTENING_PX) > 0
    evidence = extract_image_evidence(resample_image(view.image, view.camera, pinhole), part_mask, centers, diameter_px)
    for green in greens:
        evidence.wall_fractions[green.roi][green.back_depth > 0] = 0
    return evidence


def _get_green_renderings(obstacles: Sequence[PartObstacle]) -> list[RenderedPart]:
    return [obstacle.rendering for obstacle in obstacles if obstacle.detection.light == "green"]


def _compute_unexplained_depth(
    view: View, pinhole: Pinhole, obstacles: Sequence[PartObstacle], distance: float
) -> Float32Array:
    """Return the measured depth less its error bounds; infinite where it is invalid, or a green part explains it."""
    depth = resample_depth(view, pinhole)
    greens = _get_green_renderings(obstacles)
    depth_sigma = max(_estimate_depth_sigma(depth, greens), MIN_RELATIVE_DEPTH_SIGMA * distance)
    for rendering in greens:
        tolerance = np.float32(rendering.depth_bound + EXPLAINED_DEPTH_SIGMAS * depth_sigma)
        roi_depth = depth[rendering.roi]
        roi_depth[roi_depth > filter_minimum(rendering.front_depth, FATTENING_PX) - tolerance] = np.inf
    pose_sigma = view.pose_sigma_mm / 1000
    lateral_bound = BOUND_SIGMAS * np.hypot(pose_sigma, np.radians(view.pose_sigma_deg) * distance)
    depth = filter_minimum(depth, round(lateral_bound * pinhole.focal / distance))
    return np.asarray(depth - np.float32(BOUND_SIGMAS * np.hypot(depth_sigma, pose_sigma)))


def _estimate_depth_sigma(depth: Float32Array, renderings: Sequence[RenderedPart]) -> float:
    """Return the robust deviation of `depth` from the parts' surfaces, or 0 if too few pixels show them."""
    residuals = [np.zeros(0, np.float32)]
    for rendering in renderings:
        measured_depth = depth[rendering.roi][::2, ::2]
        front_depth = rendering.front_depth[::2, ::2]
        is_valid = (measured_depth < np.inf) & (front_depth < np.inf)
        residuals.append(np.abs(measured_depth[is_valid] - front_depth[is_valid]))
    all_residuals = np.concatenate(residuals)
    return MEDIAN_TO_SIGMA * float(np.median(all_residuals)) if len(all_residuals) >= MIN_RESIDUAL_COUNT else 0.0


@kernel
def _merge_support(
    depth: Float32Array, labels: Int32Array, measured_depth: Float32Array, support: Float32Array
) -> None:
    """Label the measured pixels, and extend the others' free depth to the far side of a part on or beside them."""
    for y in range(depth.shape[0]):
        for x in range(depth.shape[1]):
            if measured_depth[y, x] < np.inf:
                labels[y, x] = MEASURED
            else:
                depth[y, x] = max(depth[y, x], support[y, x])


@kernel
def _draw_obstacle(
    depth: Float32Array, labels: Int32Array, obstacle_depth: Float32Array, left: int, top: int, label: int
) -> None:
    for y in range(obstacle_depth.shape[0]):
        for x in range(obstacle_depth.shape[1]):
            if obstacle_depth[y, x] < depth[top + y, left + x]:
                depth[top + y, left + x] = obstacle_depth[y, x]
                labels[top + y, left + x] = label
