"""Intersection tests of an oriented box with a view's occupied space, and with other boxes."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, Int32Array, IntArray
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.jit.compilation import kernel, kernel_inline, kernel_no_alloc

# Obstacle labels. A label of 0 or more is the index of a detection.
FREE, MEASURED, UNKNOWN, BIN = -1, -2, -3, -4
STACK_SIZE = 128  # A depth-first traversal holds at most 3 nodes per level, and 4 initial ones.
MIN_DEPTH_M = 1e-3

Vector = tuple[float, float, float]


class FreeSpace(NamedTuple):
    """For each pixel of `pinhole`, the depth up to which its ray is free. All space behind that depth is occupied."""

    pinhole: Pinhole
    depths: Float32Array  # (levels, height, width): level k holds the minimum over 2^k x 2^k pixels, at its top left
    labels: Int32Array  # (height, width) the obstacle that ends each ray
    clutter: Float32Array  # (height, width) from 0 to 1: the evidence of an object whose depth is not known


class Box(NamedTuple):
    """An oriented box. Tuples keep it in registers."""

    center: Vector
    axes: tuple[Vector, Vector, Vector]
    half_size: Vector


@kernel
def build_min_pyramid(depth: Float32Array) -> Float32Array:
    """Return `FreeSpace.depths` for the full-resolution `depth`."""
    height, width = depth.shape
    level_count = int(np.ceil(np.log2(max(height, width)))) + 1
    pyramid = np.empty((level_count, height, width), np.float32)
    for y in range(height):
        for x in range(width):
            pyramid[0, y, x] = depth[y, x]
    for level in range(1, level_count):
        source = pyramid[level - 1]
        for y in range((height + 1) // 2):
            bottom = min(2 * y + 1, height - 1)
            for x in range((width + 1) // 2):
                right = min(2 * x + 1, width - 1)
                left_depth = min(source[2 * y, 2 * x], source[bottom, 2 * x])
                pyramid[level, y, x] = min(left_depth, source[2 * y, right], source[bottom, right])
        height, width = (height + 1) // 2, (width + 1) // 2
    return pyramid


@kernel_inline
def dot_vectors(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel_inline
def get_column(matrix: FloatArray, index: int) -> Vector:
    return matrix[0, index], matrix[1, index], matrix[2, index]


@kernel_inline
def compute_extent(box: Box, direction: Vector) -> float:
    """Return half the length of the box's projection on to `direction`."""
    extent = box.half_size[0] * abs(dot_vectors(box.axes[0], direction))
    extent += box.half_size[1] * abs(dot_vectors(box.axes[1], direction))
    return extent + box.half_size[2] * abs(dot_vectors(box.axes[2], direction))


@kernel_no_alloc
def find_obstacle(space: FreeSpace, box: Box, ignored_label: int, stack: IntArray) -> int:
    """Return the label of a pixel whose occupied space intersects `box`, or FREE. Only the field of view is tested.

    The pyramid is traversed as a quadtree: a node is skipped if its frustum leaves the box before its minimum depth.
    `stack` is (STACK_SIZE, 3) scratch memory.
    """
    pinhole = space.pinhole
    depth_extent = compute_extent(box, (0.0, 0.0, 1.0))
    max_depth = box.center[2] + depth_extent
    left, right, top, bottom = _project_bounds(box, pinhole, depth_extent)
    if left > right or top > bottom or max_depth < MIN_DEPTH_M:
        return FREE
    root_level = 0
    while (right >> root_level) - (left >> root_level) > 1 or (bottom >> root_level) - (top >> root_level) > 1:
        root_level += 1
    node_count = 0
    for y in range(top >> root_level, (bottom >> root_level) + 1):
        for x in range(left >> root_level, (right >> root_level) + 1):
            stack[node_count, 0], stack[node_count, 1], stack[node_count, 2] = root_level, x, y
            node_count += 1
    while node_count:
        node_count -= 1
        level, x, y = stack[node_count, 0], stack[node_count, 1], stack[node_count, 2]
        free_depth = space.depths[level, y, x]
        if free_depth >= max_depth or (level == 0 and space.labels[y, x] == ignored_label):
            continue
        size = 1 << level
        ray_x = ((x + 0.5) * size - 0.5 - pinhole.cx) / pinhole.focal
        ray_y = ((y + 0.5) * size - 0.5 - pinhole.cy) / pinhole.focal
        if not _intersects_ray(box, (ray_x, ray_y, 1.0), free_depth, 0.5 * (size - 1) * max_depth / pinhole.focal):
            continue
        if level == 0:
            return int(space.labels[y, x])
        for child_y in range(2 * y, min(2 * y + 1, bottom >> (level - 1)) + 1):
            for child_x in range(2 * x, min(2 * x + 1, right >> (level - 1)) + 1):
                stack[node_count, 0], stack[node_count, 1], stack[node_count, 2] = level - 1, child_x, child_y
                node_count += 1
    return FREE


@kernel_inline
def _project_bounds(box: Box, pinhole: Pinhole, depth_extent: float) -> tuple[int, int, int, int]:
    """Return inclusive pixel bounds (left, right, top, bottom) that enclose the box, clipped to the image."""
    near_scale = pinhole.focal / max(box.center[2] - depth_extent, MIN_DEPTH_M)
    far_scale = pinhole.focal / max(box.center[2] + depth_extent, MIN_DEPTH_M)
    x_extent = compute_extent(box, (1.0, 0.0, 0.0))
    y_extent = compute_extent(box, (0.0, 1.0, 0.0))
    min_x, max_x = box.center[0] - x_extent, box.center[0] + x_extent
    min_y, max_y = box.center[1] - y_extent, box.center[1] + y_extent
    return (
        max(int(min(min_x * near_scale, min_x * far_scale) + pinhole.cx), 0),
        min(int(max(max_x * near_scale, max_x * far_scale) + pinhole.cx + 1), pinhole.width - 1),
        max(int(min(min_y * near_scale, min_y * far_scale) + pinhole.cy), 0),
        min(int(max(max_y * near_scale, max_y * far_scale) + pinhole.cy + 1), pinhole.height - 1),
    )


@kernel_inline
def probe_front_corners(space: FreeSpace, box: Box) -> int:
    """Return the label of occupied space one pixel inside a corner of the box's +z face, or FREE."""
    pinhole = space.pinhole
    inset = box.center[2] / pinhole.focal
    c = box.half_size[2] - inset
    for corner in range(4):
        a = (1 - 2 * (corner & 1)) * max(box.half_size[0] - inset, 0.0)
        b = (1 - (corner & 2)) * max(box.half_size[1] - inset, 0.0)
        x = box.center[0] + a * box.axes[0][0] + b * box.axes[1][0] + c * box.axes[2][0]
        y = box.center[1] + a * box.axes[0][1] + b * box.axes[1][1] + c * box.axes[2][1]
        z = box.center[2] + a * box.axes[0][2] + b * box.axes[1][2] + c * box.axes[2][2]
        scale = pinhole.focal / max(z, MIN_DEPTH_M)
        u, v = x * scale + pinhole.cx + 0.5, y * scale + pinhole.cy + 0.5
        if 0 <= u < pinhole.width and 0 <= v < pinhole.height and space.depths[0, int(v), int(u)] < z:
            return int(space.labels[int(v), int(u)])
    return FREE


@kernel_inline
def _intersects_ray(box: Box, ray: Vector, start_depth: float, half_width: float) -> bool:
    """Slab test of the points depth * `ray` beyond `start_depth`, each widened by +-`half_width` in x and y."""
    entry_depth = float(start_depth)
    exit_depth = np.inf
    for index in range(3):
        axis = box.axes[index]
        half_size = box.half_size[index] + half_width * (abs(axis[0]) + abs(axis[1]))
        slope = dot_vectors(axis, ray)
        inverse_slope = 1 / (slope if abs(slope) > 1e-9 else 1e-9)
        center_depth = dot_vectors(axis, box.center) * inverse_slope
        entry_depth = max(entry_depth, center_depth - half_size * abs(inverse_slope))
        exit_depth = min(exit_depth, center_depth + half_size * abs(inverse_slope))
    return entry_depth < exit_depth


@kernel_no_alloc
def intersects_box(a: Box, b: Box) -> bool:
    """Apply the separating axis theorem, with the 6 face normals and the 9 cross products of edges."""
    offset = (a.center[0] - b.center[0], a.center[1] - b.center[1], a.center[2] - b.center[2])
    for index in range(15):
        if index < 3:
            axis = b.axes[index]
        elif index < 6:
            axis = a.axes[index - 3]
        else:
            u, v = a.axes[index % 3], b.axes[index // 3 - 2]
            axis = (u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0])
        if abs(dot_vectors(offset, axis)) > compute_extent(a, axis) + compute_extent(b, axis) + 1e-12:
            return False
    return True
