"""The ratio of a depth image to the depth that a detected pose predicts."""

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.rendering.surface import make_render_mesh, render_inverse_depth

GRID_SIZE = 48  # Surface samples across the part's diameter.
MIN_VALID_FRACTION = 0.3  # Of the samples. Shiny surfaces return little depth.


def measure_depth_ratio(depth: Float32Array | FloatArray, camera: Camera, part: Part, pose: Pose) -> float | None:
    """Return the median ratio over the part's front surface, or None. `pose` is camera_from_center."""
    points = _sample_front_surface(part, pose)
    pixels = np.round(camera.project(points))
    is_inside = ((pixels >= 0) & (pixels < (camera.width, camera.height))).all(axis=1)
    columns, rows = pixels[is_inside].astype(int).T
    ratios = depth[rows, columns] / points[is_inside, 2]
    ratios = ratios[ratios > 0]
    return float(np.median(ratios)) if len(ratios) > MIN_VALID_FRACTION * len(points) else None


def _sample_front_surface(part: Part, pose: Pose) -> FloatArray:
    """Return (n, 3) points in the camera's frame."""
    x, y, z = pose.translation
    focal = GRID_SIZE * z / part.diameter
    pinhole = Pinhole(focal, GRID_SIZE / 2 - focal * x / z, GRID_SIZE / 2 - focal * y / z, GRID_SIZE, GRID_SIZE)
    inverse_depth, _ = render_inverse_depth(make_render_mesh(part.vertices, part.faces), pose, pinhole)
    rows, columns = np.nonzero(inverse_depth)
    rays = np.column_stack([(columns - pinhole.cx) / focal, (rows - pinhole.cy) / focal, np.ones(len(rows))])
    return np.asarray(rays / inverse_depth[rows, columns, None])
