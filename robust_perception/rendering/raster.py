"""A depth-buffer rasteriser."""

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, Int32Array
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.jit.compilation import kernel

NEAR_PLANE_M = 1e-3  # A triangle with a vertex nearer to the camera is not drawn.
OVERLAP_PX = 1e-7  # Adjacent triangles overlap by this distance, which prevents cracks.
UNBOUNDED_PX = 1e30


@kernel
def project_vertices(
    vertices: FloatArray, rotation: FloatArray, translation: FloatArray, pinhole: Pinhole
) -> FloatArray:
    """Transform `vertices` (n, 3) and project them to (n, 3) rows of (u, v, 1 / z); zeros if z <= NEAR_PLANE_M."""
    projected = np.zeros((len(vertices), 3))
    for i in range(len(vertices)):
        a, b, c = vertices[i, 0], vertices[i, 1], vertices[i, 2]
        x = rotation[0, 0] * a + rotation[0, 1] * b + rotation[0, 2] * c + translation[0]
        y = rotation[1, 0] * a + rotation[1, 1] * b + rotation[1, 2] * c + translation[1]
        z = rotation[2, 0] * a + rotation[2, 1] * b + rotation[2, 2] * c + translation[2]
        if z > NEAR_PLANE_M:
            projected[i, 0] = pinhole.focal * x / z + pinhole.cx
            projected[i, 1] = pinhole.focal * y / z + pinhole.cy
            projected[i, 2] = 1 / z
    return projected


@kernel
def rasterize_triangles(
    projected: FloatArray, faces: Int32Array, inverse_depth: Float32Array, face_ids: Int32Array
) -> None:
    """Draw the front-facing triangles into `inverse_depth` (1 / z, 0 where empty) and `face_ids`, in place.

    `projected` has a row of (u, v, 1 / z) for each vertex. Both buffers are (height, width).
    """
    height, width = inverse_depth.shape
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        x0, y0, w0 = projected[a, 0], projected[a, 1], projected[a, 2]
        x1, y1, w1 = projected[b, 0], projected[b, 1], projected[b, 2]
        x2, y2, w2 = projected[c, 0], projected[c, 1], projected[c, 2]
        double_area = (x1 - x0) * (y2 - y0) - (x2 - x0) * (y1 - y0)
        if double_area > -1e-12 or min(w0, w1, w2) <= 0:
            continue
        top = max(np.ceil(min(y0, y1, y2)), 0.0)
        bottom = min(np.floor(max(y0, y1, y2)), height - 1.0)
        if not top <= bottom:
            continue
        slope_x = ((w1 - w0) * (y2 - y0) - (w2 - w0) * (y1 - y0)) / double_area
        slope_y = ((w2 - w0) * (x1 - x0) - (w1 - w0) * (x2 - x0)) / double_area
        first_edge = _make_edge(x0, y0, x1, y1)
        second_edge = _make_edge(x1, y1, x2, y2)
        third_edge = _make_edge(x2, y2, x0, y0)
        for y in range(np.uint32(top), np.uint32(bottom + 1)):
            left, right = _clip_span(0.0, width - 1.0, first_edge, y - y0)
            left, right = _clip_span(left, right, second_edge, y - y1)
            left, right = _clip_span(left, right, third_edge, y - y2)
            x = np.ceil(left)
            intercept = w0 + slope_y * (y - y0) - slope_x * x0
            while x <= right:  # A float counter prevents vectorisation, which is slower on short spans.
                w = intercept + slope_x * x
                column = np.uint32(x)
                if w > inverse_depth[y, column]:
                    inverse_depth[y, column] = w
                    face_ids[y, column] = face
                x += 1


@kernel
def _make_edge(x0: float, y0: float, x1: float, y1: float) -> tuple[float, float, float]:
    """Return dx / dy of the edge from (x0, y0) to (x1, y1), and the left and the right bound that it sets at y0."""
    slope = (x1 - x0) / (y1 - y0) if y0 != y1 else 0.0
    left = x0 - OVERLAP_PX if y1 > y0 else -UNBOUNDED_PX
    right = x0 + OVERLAP_PX if y1 < y0 else UNBOUNDED_PX
    return slope, left, right


@kernel
def _clip_span(left: float, right: float, edge: tuple[float, float, float], dy: float) -> tuple[float, float]:
    """Clip the span [left, right] to the inner side of an `edge` of `_make_edge`, at `dy` rows from its start."""
    slope, edge_left, edge_right = edge
    return max(left, edge_left + slope * dy), min(right, edge_right + slope * dy)
