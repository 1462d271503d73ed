"""Estimation of a bin's pose and size, from a depth image or from the pixels of its corners."""

import cv2
import numpy as np

from robust_perception.array_types import Float32Array, FloatArray
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pose import Pose, make_rotation_to_z
from robust_perception.grasping.bin import DEFAULT_WALL_THICKNESS_M, WALL_NORMALS, Bin

MAX_POINT_COUNT = 200_000
PLANE_TRIAL_COUNT = 200
PLANE_TEST_POINT_COUNT = 3000
RELATIVE_PLANE_TOLERANCE = 0.004  # Of the distance: several sigmas of a depth camera.
MIN_HEIGHT_TOLERANCES = 4  # A lower rim cannot be told from noise.
RIM_PERCENTILE = 99  # Of all heights. It lies on the rim, and above it are outliers.
MIN_SIDE_POINT_COUNT = 20
MAX_INTERIOR_FRACTION = 0.05  # Of the points above the floor's central area that may be higher than the floor.
MAX_CORNER_ERROR = 0.02  # Of the rim's diagonal in the image.
CORNER_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
NO_BIN_MESSAGE = "The depth image shows no empty rectangular bin: {cause}. Keep its floor and its whole rim in view."


def estimate_bin_from_depth(depth: Float32Array | FloatArray, camera: Camera) -> Bin:
    """Fit an empty bin to `depth` (h, w) in metres. Its pose is in the camera's frame, with x along its longer side."""
    points = _unproject_depth(depth, camera)
    tolerance = RELATIVE_PLANE_TOLERANCE * float(np.median(points[:, 2]))
    floor_from_camera = _fit_floor_plane(points, tolerance)
    bin_from_camera, outer_size = _fit_rim(points, floor_from_camera, tolerance)
    # The largest plane may be the table, so the floor is fitted again within the rim.
    is_central = np.all(np.abs(bin_from_camera.apply(points)[:, :2]) < 0.3 * outer_size, axis=1)
    floor_from_camera = _fit_floor_plane(points[is_central], tolerance)
    if np.mean(floor_from_camera.apply(points[is_central])[:, 2] > 2 * tolerance) > MAX_INTERIOR_FRACTION:
        raise InputError(NO_BIN_MESSAGE.format(cause="there are objects on the floor"))
    bin_from_camera, outer_size = _fit_rim(points, floor_from_camera, tolerance)
    return _fit_walls(bin_from_camera.apply(points), outer_size, tolerance).transform(bin_from_camera.inverse())


def estimate_bin_from_corners(
    pixels: FloatArray, camera: Camera, rim_size: tuple[float, float], height: float, flare: float = 0.0
) -> Bin:
    """Locate a bin from the `pixels` (4, 2) of its rim's inner corners, in order round the rim.

    `rim_size` holds the distances from the first corner to the second, and from the second to the third.
    """
    floor_size = (rim_size[0] - 2 * flare, rim_size[1] - 2 * flare)
    bin = Bin(Pose.identity(), floor_size, height, flare)
    rays = camera.unproject(pixels) @ camera.lens_from_camera.rotation.T
    image_points = rays[:, :2] / rays[:, 2:]
    if not (np.isfinite(image_points).all() and cv2.isContourConvex(image_points.astype(np.float32))):
        raise InputError(
            f"The corners {pixels.tolist()} form no convex quadrilateral. Give them in order round the rim."
        )
    is_clockwise = cv2.contourArea(image_points.astype(np.float32), oriented=True) > 0
    corners = np.column_stack([CORNER_SIGNS * [1, -1 if is_clockwise else 1] * rim_size / 2, np.zeros(4)])
    _, rotation_vector, translation = cv2.solvePnP(corners, image_points, np.eye(3), np.zeros(4))
    lens_from_rim = Pose(np.asarray(cv2.Rodrigues(rotation_vector)[0], float), np.asarray(translation, float).ravel())
    camera_from_rim = camera.lens_from_camera.inverse() @ lens_from_rim
    error_px = float(np.linalg.norm(camera.project(camera_from_rim.apply(corners)) - pixels, axis=1).max())
    if not error_px <= MAX_CORNER_ERROR * np.linalg.norm(pixels[2] - pixels[0]):
        raise InputError(
            f"The corners are {error_px:.0f} pixels from those of a {rim_size[0]:g} x {rim_size[1]:g} m rectangle. "
            "Check them, and give first the length from the first corner to the second."
        )
    return bin.transform(camera_from_rim @ Pose(np.eye(3), np.array([0, 0, -height])))


def _unproject_depth(depth: Float32Array | FloatArray, camera: Camera) -> FloatArray:
    """Return a regular subset (n, 3) of the valid points, in the camera's frame."""
    if depth.shape != (camera.height, camera.width):
        raise InputError(f"depth has shape {depth.shape}; expected the camera's ({camera.height}, {camera.width}).")
    rows, columns = np.nonzero(np.isfinite(depth) & (depth > 0))
    step = len(rows) // MAX_POINT_COUNT + 1
    rows, columns = rows[::step], columns[::step]
    rays = camera.unproject(np.column_stack([columns, rows]).astype(float))
    origin = camera.lens_from_camera.inverse().translation
    points = origin + rays * ((depth[rows, columns] - origin[2]) / rays[:, 2])[:, None]
    points = points[np.isfinite(points).all(axis=1)]
    if len(points) < PLANE_TEST_POINT_COUNT:
        raise InputError(NO_BIN_MESSAGE.format(cause=f"only {len(points)} pixels are valid"))
    return np.asarray(points)


def _fit_floor_plane(points: FloatArray, tolerance: float) -> Pose:
    """Return plane_from_camera of the largest plane, by RANSAC and least squares. Its z points to the camera."""
    if len(points) < MIN_SIDE_POINT_COUNT:
        raise InputError(NO_BIN_MESSAGE.format(cause="its floor has no valid depth"))
    rng = np.random.default_rng(0)
    a, b, c = points[rng.integers(len(points), size=(3, PLANE_TRIAL_COUNT))]
    normals = np.cross(b - a, c - a)
    test_points = points[rng.integers(len(points), size=PLANE_TEST_POINT_COUNT)]
    scaled_distances = np.abs(test_points @ normals.T - np.sum(a * normals, axis=1))
    best_index = np.argmax(np.sum(scaled_distances < tolerance * np.linalg.norm(normals, axis=1), axis=0))
    center, normal = a[best_index], normals[best_index]
    for _ in range(3):
        inliers = points[np.abs((points - center) @ normal) <= tolerance * np.linalg.norm(normal)]
        center = inliers.mean(axis=0)
        normal = np.linalg.eigh(np.cov(inliers.T))[1][:, 0]
    rotation = make_rotation_to_z(-np.sign(normal @ center) * normal)
    return Pose(rotation, -rotation @ center)


def _fit_rim(points: FloatArray, floor_from_camera: Pose, tolerance: float) -> tuple[Pose, FloatArray]:
    """Return bin_from_camera and the size (2,) of the rectangle around the highest points."""
    floor_points = floor_from_camera.apply(points)
    top = np.percentile(floor_points[:, 2], RIM_PERCENTILE)
    if top < MIN_HEIGHT_TOLERANCES * tolerance:
        raise InputError(NO_BIN_MESSAGE.format(cause=f"nothing stands more than {1000 * top:.0f} mm above the floor"))
    rim_points = floor_points[np.abs(floor_points[:, 2] - top) < 2 * tolerance, :2]
    angles = np.radians(np.arange(0, 90, 0.2))
    axes = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]]).transpose(2, 0, 1)
    sample = rim_points[:: len(rim_points) // PLANE_TEST_POINT_COUNT + 1]
    lower, upper = np.percentile(axes @ sample.T, [2, 98], axis=2)
    best_index = np.argmin((upper - lower).sum(axis=1))
    size = (upper - lower)[best_index]
    rotation = np.eye(3)
    rotation[:2, :2] = axes[best_index]
    bin_from_floor = Pose(rotation, np.append(-(lower + upper)[best_index] / 2, 0))
    if size[0] < size[1]:
        quarter_turn = Pose(np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]]), np.zeros(3))
        return quarter_turn @ bin_from_floor @ floor_from_camera, size[::-1]
    return bin_from_floor @ floor_from_camera, size


def _fit_walls(points: FloatArray, outer_size: FloatArray, tolerance: float) -> Bin:
    """Find the rim's inner edges and the walls' flare, from `points` in the frame that `_fit_rim` returns."""
    top = np.percentile(points[:, 2], RIM_PERCENTILE)
    is_rim = np.abs(points[:, 2] - top) < 2 * tolerance
    height = float(np.median(points[is_rim, 2]))
    is_wall = (points[:, 2] > 0.15 * height) & (points[:, 2] < 0.7 * height)
    inner_offsets = []
    flares = []
    for outward in WALL_NORMALS[:, :2]:
        offsets = points[:, :2] @ outward
        tangent = np.abs(outward[::-1])
        is_side = (offsets > 0) & (np.abs(points[:, :2] @ tangent) < 0.3 * outer_size @ tangent)
        rim_offsets = offsets[is_side & is_rim]
        if len(rim_offsets) < MIN_SIDE_POINT_COUNT or np.median(rim_offsets) < 0.4 * outer_size @ np.abs(outward):
            raise InputError(NO_BIN_MESSAGE.format(cause="one side of the rim is missing"))
        inner_offsets.append(np.percentile(rim_offsets, 5))
        is_inner_wall = is_side & is_wall & (offsets < inner_offsets[-1] + tolerance)
        flares += ((inner_offsets[-1] - offsets[is_inner_wall]) / (1 - points[is_inner_wall, 2] / height)).tolist()
    flare = max(float(np.median(flares)), 0.0) if len(flares) >= MIN_SIDE_POINT_COUNT else 0.0
    positive_offsets, negative_offsets = np.reshape(inner_offsets, (2, 2)).T
    rim_size = positive_offsets + negative_offsets
    x, y = (rim_size - 2 * flare).tolist()
    wall_thickness = max(float(np.mean(outer_size - rim_size)) / 2, DEFAULT_WALL_THICKNESS_M)
    center = np.append((positive_offsets - negative_offsets) / 2, 0)
    return Bin(Pose(np.eye(3), center), (x, y), height, flare, wall_thickness)
