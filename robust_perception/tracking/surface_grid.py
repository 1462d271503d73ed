"""Points of a part's surface under a regular grid of pixels, which carry grey levels from one image to another."""

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.tolerance import rotate_point
from robust_perception.jit.compilation import kernel_no_alloc


def unproject_grid(inverse_depth: Float32Array, pinhole: Pinhole, stride: int, pose: Pose) -> FloatArray:
    """Return the point (rows, columns, 3) of the part at `pose` under every `stride`-th pixel; NaN off the part."""
    inverse_depths = inverse_depth[::stride, ::stride]
    rows, columns = stride * np.indices(inverse_depths.shape)
    rays = np.dstack([(columns - pinhole.cx) / pinhole.focal, (rows - pinhole.cy) / pinhole.focal, np.ones(rows.shape)])
    return pose.inverse().apply(rays / np.where(inverse_depths > 0, inverse_depths, np.nan)[..., None])


@kernel_no_alloc
def project_point(points: FloatArray, row: int, pose: FloatArray, pinhole: Pinhole) -> tuple[float, float, float]:
    """Return u, v and 1 / z of points[row] at `pose` (3, 4)."""
    x, y, z = rotate_point(pose, points, row)
    inverse_depth = 1 / (z + pose[2, 3])
    scale = pinhole.focal * inverse_depth
    return (x + pose[0, 3]) * scale + pinhole.cx, (y + pose[1, 3]) * scale + pinhole.cy, inverse_depth
