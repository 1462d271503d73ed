"""Whether the depth image shows an object that stands on the floor.

The floor is the dominant plane near the middle of the region. The convex hull of its central component excludes a
bin's walls, and includes the objects that it surrounds or that lie against a wall.
"""

import cv2
import numpy as np

from robust_perception.array_types import BoolArray, FloatArray
from robust_perception.sensors.depth_image import DepthImage

PLANE_TRIAL_COUNT = 200
PLANE_SAMPLE_COUNT = 600
CENTRAL_SIGMA = 0.7  # Of the weights that favour the middle, relative to the region's standard deviation.
FLOOR_NOISE_SIGMAS = 3.0
FLOOR_FLATNESS_DIAMETERS = 0.015
MIN_HEIGHT_TOLERANCES = 2.0  # Of an object, in units of the floor's tolerance.
MIN_AREA_DIAMETERS = 0.03  # Of an object's top, in squared diameters. False returns form smaller regions.
MIN_WIDTH_CELLS = 3
MIN_VALID_CELL_COUNT = 100  # With fewer, there is no floor to test.


def has_depth_content(depth: DepthImage, roi_mask: BoolArray, stride: int, diameter: float) -> bool:
    """`roi_mask` is on the grid of every `stride`-th depth pixel. `diameter` is the smallest part's, in metres."""
    depths = depth.depths[::stride, ::stride]
    is_valid = roi_mask & (depths > 0)
    if np.count_nonzero(is_valid) < MIN_VALID_CELL_COUNT:
        return False
    rows, columns = np.nonzero(is_valid)
    pinhole = depth.pinhole
    rays = np.column_stack(
        [columns * stride - pinhole.cx, rows * stride - pinhole.cy, np.full(len(rows), pinhole.focal)]
    )
    points = rays * (depths[is_valid] / pinhole.focal)[:, None]
    distance = float(np.median(points[:, 2]))
    tolerance = float(
        np.hypot(FLOOR_NOISE_SIGMAS * depth.relative_noise * distance, FLOOR_FLATNESS_DIAMETERS * diameter)
    )
    offsets = (rays[:, :2] - rays[:, :2].mean(axis=0)) / (CENTRAL_SIGMA * rays[:, :2].std(axis=0) + 1)
    weights = np.exp(-(offsets**2).sum(axis=1) / 2)
    heights = np.full(depths.shape, np.nan)
    heights[is_valid] = _compute_heights(points, weights, tolerance)

    labels = cv2.connectedComponents((np.abs(heights) < tolerance).view(np.uint8))[1].astype(int)
    label_weights = np.bincount(labels[is_valid], weights)
    label_weights[0] = 0
    hull = cv2.convexHull(np.argwhere(labels == label_weights.argmax())[:, ::-1].astype(np.int32))
    footprint = cv2.fillConvexPoly(np.zeros(depths.shape, np.uint8), hull, (1,))
    is_raised = (footprint > 0) & (heights > MIN_HEIGHT_TOLERANCES * tolerance)
    raised = cv2.morphologyEx(
        is_raised.view(np.uint8), cv2.MORPH_OPEN, np.ones((MIN_WIDTH_CELLS, MIN_WIDTH_CELLS), np.uint8)
    )
    areas = np.bincount(cv2.connectedComponents(raised)[1].astype(int).ravel())[1:]
    cell_diameters = stride * distance / pinhole.focal / diameter
    return bool(areas.max(initial=0) * cell_diameters**2 > MIN_AREA_DIAMETERS)


def _compute_heights(points: FloatArray, weights: FloatArray, tolerance: float) -> FloatArray:
    """Fit a plane by RANSAC on samples drawn by `weights`. Returns each point's distance towards the camera."""
    rng = np.random.default_rng(0)
    samples = points[rng.choice(len(points), PLANE_SAMPLE_COUNT, p=weights / weights.sum())]
    first, second, third = samples[rng.integers(PLANE_SAMPLE_COUNT, size=(3, PLANE_TRIAL_COUNT))]
    normals = np.cross(second - first, third - first)
    lengths = np.linalg.norm(normals, axis=1)
    distances = np.abs(samples @ normals.T - (first * normals).sum(axis=1))
    is_inlier = distances < tolerance * lengths
    inliers = samples[is_inlier[:, is_inlier.sum(axis=0).argmax()]]
    if len(inliers) < 3:  # All samples are collinear.
        return np.zeros(len(points))
    center = inliers.mean(axis=0)
    normal = np.linalg.eigh(np.cov(inliers.T))[1][:, 0]
    return np.asarray((center - points) @ normal * np.copysign(1, normal @ center))
