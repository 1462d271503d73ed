"""Rectify an image for detection and for refinement, and detect its edges and junctions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from robust_perception.array_types import BoolArray, Float32Array, FloatArray, ImageArray, IntArray
from robust_perception.detection.roi import compute_roi_mask, crop_image, project_centers, rectify_roi_grid
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pose import Pose
from robust_perception.prediction.model import Model, compute_nominal_distance, compute_working_focal
from robust_perception.segmentation.edge_field import EdgeField, compute_edge_field, reproject_edge_field
from robust_perception.segmentation.geometric_edges import detect_geometric_edges
from robust_perception.segmentation.junctions import Junctions, find_junctions
from robust_perception.segmentation.segmenter import EdgeMap
from robust_perception.sensors.depth_image import DepthImage
from robust_perception.sensors.depth_rectification import crop_depth, rectify_depth
from robust_perception.sensors.depth_shading import render_depth_shading
from robust_perception.sensors.noise import estimate_noise
from robust_perception.sensors.rectification import RectifiedImage, rectify_image
from robust_perception.settings import Settings

MAX_OVERSIZE_FACTOR = 1.6  # The largest part may exceed its working size by this, so that a small one reaches its own.
REFINEMENT_RESOLUTION_FACTOR = 1.5  # Relative to detection, if the image has that resolution.
OFF_AXIS_MAGNIFICATION = 1.1  # Of a part's image away from the optical axis.
CROP_MARGIN_PX = 24


@dataclass(frozen=True, eq=False)
class PreprocessedFrame:
    """The input that the stages share. Their poses are pinhole_from_part: the centred part in the rectified frame."""

    models: Sequence[Model]
    settings: Settings
    camera: Camera
    detection_image: RectifiedImage  # Downsampled to the parts' working size, and cropped.
    center_bounds: FloatArray  # (2, 2) the minimum and the maximum pixel of a part's centre in detection_image
    edge_map: EdgeMap
    junctions: Junctions
    refinement_image: RectifiedImage
    refinement_noise_sigma: float  # In grey levels.
    edge_field: EdgeField  # For the pixels of refinement_image.
    depth: DepthImage | None  # On the pixel grid of detection_image.
    source_image: ImageArray | None  # As the camera delivered it.

    @property
    def has_intensity(self) -> bool:
        """If False, the rectified images are shaded from the depth."""
        return self.source_image is not None

    def compute_camera_from_cad(self, pinhole_from_part: Pose, model_index: int) -> Pose:
        """Convert a pose to the convention of the results: the CAD file's frame in the camera's frame."""
        return self.detection_image.camera_from_pinhole @ self.models[model_index].part.to_cad_pose(pinhole_from_part)

    def compute_roi_mask(self, points: FloatArray) -> BoolArray:
        """Return which of `points` (n, 3), in the rectified frame, project into the region of interest."""
        return compute_roi_mask(self.settings.roi, self.camera, self.detection_image, points)


def preprocess_frame(
    image: ImageArray | None,
    camera: Camera,
    models: Sequence[Model],
    settings: Settings,
    tracked_poses: tuple[IntArray, FloatArray] | None = None,
    depth: Float32Array | FloatArray | None = None,
) -> PreprocessedFrame:
    """Rectify `image` and detect its edges, only around `tracked_poses` if given, else around `settings.roi` if set.

    `tracked_poses` holds model indices (n,) and poses (n, 3, 4). `depth` is z in metres on the camera's pixel grid.
    """
    working_focals = [compute_working_focal(model.part, model.settings) for model in models]
    focal = min(max(working_focals), MAX_OVERSIZE_FACTOR * min(working_focals))
    rectified, depth_image = _rectify_inputs(image, depth, camera, focal)
    if tracked_poses is not None:
        model_indices, poses = tracked_poses
        radii = np.array([models[index].viewpoint_model.radius for index in model_indices])
        centers = project_centers(poses, rectified.pinhole)
        detection_image, center_bounds = _crop_around_parts(rectified, centers, (radii / poses[:, 2, 3]).max())
    elif settings.roi is not None:
        angular_radius = max(model.viewpoint_model.radius / model.settings.distance_min for model in models)
        centers = rectify_roi_grid(settings.roi, camera, rectified)
        detection_image, center_bounds = _crop_around_parts(rectified, centers, angular_radius)
    else:
        detection_image = rectified
        center_bounds = np.array([[0, 0], [rectified.pinhole.width, rectified.pinhole.height]], float)
    depth_image = depth_image and crop_depth(depth_image, detection_image.pinhole)
    pinhole = detection_image.pinhole
    diameter_px = min(pinhole.focal * each.part.diameter / compute_nominal_distance(each.settings) for each in models)
    depths = depth_image.depths if depth_image else None
    field = compute_edge_field(detection_image.pixels, diameter_px, depths, pinhole.focal, settings.threads)
    edge_map = detect_geometric_edges(field, detection_image.pixels, detection_image.valid_mask)
    junctions = find_junctions(edge_map.edgels, edge_map.segments)
    if image is not None and rectified.scale < 1:
        refinement_image = rectify_image(image, camera, REFINEMENT_RESOLUTION_FACTOR * focal)
        noise = estimate_noise(refinement_image.pixels)
    else:
        refinement_image = rectified
        noise = edge_map.noise
    return PreprocessedFrame(
        models,
        settings,
        camera,
        detection_image,
        center_bounds,
        edge_map,
        junctions,
        refinement_image,
        noise.sigma,
        reproject_edge_field(field, pinhole, refinement_image.pinhole),
        depth_image,
        image,
    )


def _rectify_inputs(
    image: ImageArray | None, depth: Float32Array | FloatArray | None, camera: Camera, focal: float
) -> tuple[RectifiedImage, DepthImage | None]:
    """Resample both to one pinhole. Without `image`, the shaded depth replaces it."""
    if image is not None:
        rectified = rectify_image(image, camera, focal)
        return rectified, None if depth is None else rectify_depth(depth, camera, rectified)
    if depth is None:
        raise InputError("image and depth are both None. Give at least one of them.")
    blank = rectify_image(np.zeros((camera.height, camera.width), np.uint8), camera, focal)
    depth_image = rectify_depth(depth, camera, blank)
    return replace(blank, pixels=render_depth_shading(depth_image.depths, blank.pinhole)), depth_image


def _crop_around_parts(
    image: RectifiedImage, centers: FloatArray, angular_radius: float
) -> tuple[RectifiedImage, FloatArray]:
    """Crop to parts of `angular_radius` (rad) at the pixels `centers` (n, 2). Also return the centres' new bounds."""
    pinhole = image.pinhole
    cropped = crop_image(image, centers, OFF_AXIS_MAGNIFICATION * angular_radius * pinhole.focal + CROP_MARGIN_PX)
    offset = [cropped.pinhole.cx - pinhole.cx, cropped.pinhole.cy - pinhole.cy]
    return cropped, np.array([centers.min(0) - CROP_MARGIN_PX, centers.max(0) + CROP_MARGIN_PX]) + offset
