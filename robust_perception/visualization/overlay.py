"""Drawing of parts' visible edges, on a camera image or on rendered views."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import cv2
import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, ImageArray, UInt8Array
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.directions import normalize_vectors, sample_cap_directions
from robust_perception.geometry.mesh import compute_area_vectors
from robust_perception.geometry.part import Part
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose, make_rotation_to_z
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.rendering.edges import VisibleEdges, sample_visible_edges
from robust_perception.results import Grasp, Result
from robust_perception.sensors.rectification import convert_to_uint8
from robust_perception.settings import TrainingSettings
from robust_perception.visualization.depth_residuals import draw_depth_residuals

Color = tuple[int, int, int]  # BGR

LIGHT_COLORS = {"green": (70, 230, 40), "yellow": (0, 215, 255), "red": (60, 60, 255)}
GRASP_COLOR = (255, 0, 255)
LABEL_FONT_SCALE = 0.35
SHEET_EDGE_COLOR = (140, 50, 0)
VIEW_SIZE_PX = 320  # Side of the virtual view in which a part's edges are sampled.
SAMPLE_SPACING_PX = 2.0  # In that view.
SUBPIXEL_BITS = 4
SHEET_ROW_COUNT = 3
SHEET_COLUMN_COUNT = 4

_get_edge_mesh = lru_cache(maxsize=32)(EdgeMesh.from_part)


def draw_overlay(
    image: ImageArray,
    camera: Camera,
    result: Result,
    parts: Mapping[str, Part],
    depth: Float32Array | FloatArray | None = None,
    ids: Sequence[object] | None = None,
) -> UInt8Array:
    """Return `image` as BGR, with each detection's edges and label in the colour of its light, and the best grasp.

    A label holds the id, the part and the score. `ids` defaults to the detections' indices. `depth` (h, w), in metres,
    adds the depth residuals.
    """
    pixels = convert_to_uint8(image)
    canvas = np.repeat(pixels, 3 // pixels.shape[2], axis=2)
    thickness = max(1, round(canvas.shape[1] / 1000))
    instances = [(detection.part, detection.pose, detection.light) for detection in reversed(result.detections)]
    if result.rejected and not instances:
        instances = [(result.rejected.part, result.rejected.pose, "red")]
    if depth is not None:
        draw_depth_residuals(canvas, depth, camera, [(parts[part_name], pose) for part_name, pose, _ in instances])
    for part_name, pose, light in instances:
        segments = _compute_edge_segments(parts[part_name], pose, camera)
        _draw_segments(canvas, camera.project(segments), LIGHT_COLORS[light], thickness)
    for detection_id, detection in zip(ids or range(len(result.detections)), result.detections, strict=True):
        center = camera.project(detection.pose.apply(parts[detection.part].centre))
        label = f"{detection_id} {detection.part} {detection.score:.3f}"
        _draw_label(canvas, label, center, LIGHT_COLORS[detection.light], thickness)
    if best_grasp := next((detection.grasps[0] for detection in result.detections if detection.grasps), None):
        _draw_segments(canvas, camera.project(_compute_grasp_segments(best_grasp)), GRASP_COLOR, 2 * thickness)
    if result.detections:
        green_count = len(result.greens)
        caption = f"{green_count} green, {len(result.detections) - green_count} yellow"
    else:
        caption = "red: " + ", ".join(reason.code for reason in result.reasons)
    _draw_caption(canvas, caption, LIGHT_COLORS[result.light], thickness)
    return canvas


def draw_edge_sheet(part: Part, settings: TrainingSettings) -> UInt8Array:
    """Return a BGR grid of views of `part` from the viewing region of `settings`, with its model edges."""
    camera_directions = sample_cap_directions(
        SHEET_ROW_COUNT * SHEET_COLUMN_COUNT, np.array(settings.up), np.radians(settings.max_tilt_deg)
    )
    face_normals = normalize_vectors(compute_area_vectors(part.vertices, part.faces))
    tiles = []
    for direction in camera_directions:
        edges, _ = _sample_view_edges(part, make_rotation_to_z(-direction), settings.distance_max)
        tile = np.full((VIEW_SIZE_PX, VIEW_SIZE_PX, 3), 255, np.uint8)
        rows, columns = np.nonzero(edges.face_ids >= 0)
        face_grey_levels = 150 + 80 * (face_normals @ direction)
        tile[rows + edges.top, columns + edges.left] = face_grey_levels[edges.face_ids[rows, columns], None]
        half_segments = edges.normals[:, ::-1] * [SAMPLE_SPACING_PX / 2, -SAMPLE_SPACING_PX / 2]
        segments = np.stack([edges.pixels - half_segments, edges.pixels + half_segments], axis=1)
        _draw_segments(tile, segments, SHEET_EDGE_COLOR, 1)
        tiles.append(tile)
    row_starts = range(0, len(tiles), SHEET_COLUMN_COUNT)
    return np.vstack([np.hstack(tiles[start : start + SHEET_COLUMN_COUNT]) for start in row_starts])


def _sample_view_edges(part: Part, view_from_part: FloatArray, distance: float) -> tuple[VisibleEdges, float]:
    """Sample the edges in a virtual view that `part` fills, at rotation `view_from_part` and `distance` metres.

    Also returns the sample spacing in metres.
    """
    radius = np.linalg.norm(part.vertices, axis=1).max()
    focal = 0.48 * VIEW_SIZE_PX * np.sqrt(max(distance**2 / radius**2 - 1, 1))
    pinhole = Pinhole(focal, VIEW_SIZE_PX / 2, VIEW_SIZE_PX / 2, VIEW_SIZE_PX, VIEW_SIZE_PX)
    pose = Pose(view_from_part, np.array([0, 0, distance]))
    edges = sample_visible_edges(_get_edge_mesh(part), pose, pinhole, SAMPLE_SPACING_PX)
    return edges, SAMPLE_SPACING_PX * distance / focal


def _compute_edge_segments(part: Part, camera_from_cad: Pose, camera: Camera) -> FloatArray:
    """Return the endpoints (n, 2, 3), in the camera frame, of short segments that cover the visible edges."""
    camera_from_part = part.to_centered_pose(camera_from_cad)
    lens_from_part = camera.lens_from_camera @ camera_from_part
    distance = float(np.linalg.norm(lens_from_part.translation))
    view_from_part = make_rotation_to_z(lens_from_part.translation / distance) @ lens_from_part.rotation
    edges, spacing_m = _sample_view_edges(part, view_from_part, distance)
    foreshortening = np.linalg.norm(edges.tangents @ view_from_part[:2].T, axis=1, keepdims=True)
    half_segments = edges.tangents * spacing_m / 2 / np.maximum(foreshortening, 0.2)
    return camera_from_part.apply(np.stack([edges.points - half_segments, edges.points + half_segments], axis=1))


def _compute_grasp_segments(grasp: Grasp) -> FloatArray:
    """Return the endpoints (n, 2, 3) of a symbol: the line between the finger tips, and each finger's tip and path."""
    half_span = max(grasp.opening, grasp.width) / 2
    segments: list[list[list[float]]] = [[[0, -1, 0], [0, 1, 0]]]
    for y in (-1, 1):
        segments += [[[-0.3, y, 0], [0.3, y, 0]], [[0, y, 0], [0, y, -1.5]]]
    return grasp.pose.apply(half_span * np.array(segments))


def _draw_label(canvas: UInt8Array, text: str, center: FloatArray, color: Color, thickness: int) -> None:
    """Draw `text` on a darkened background, centred at the pixel `center`, unless that is outside `canvas`."""
    if not (0 <= center[0] < canvas.shape[1] and 0 <= center[1] < canvas.shape[0]):
        return
    font = cv2.FONT_HERSHEY_SIMPLEX
    font_scale = LABEL_FONT_SCALE * thickness
    (width, height), _ = cv2.getTextSize(text, font, font_scale, thickness)
    left, bottom = max(int(center[0]) - width // 2, 0), int(center[1]) + height // 2
    canvas[max(bottom - height - thickness, 0) : bottom + 3 * thickness, left : left + width] //= 4
    cv2.putText(canvas, text, (left, bottom), font, font_scale, color, thickness, cv2.LINE_AA)


def _draw_segments(canvas: UInt8Array, segments: FloatArray, color: Color, thickness: int) -> None:
    """Draw `segments` (n, 2, 2), in pixels. Those that are NaN or would overflow fixed point are skipped."""
    segments = segments[(np.abs(segments) < 1e5).all(axis=(1, 2))]
    fixed_point = np.rint(segments * 2**SUBPIXEL_BITS).astype(np.int32)
    cv2.polylines(canvas, list(fixed_point), False, color, thickness, cv2.LINE_AA, SUBPIXEL_BITS)


def _draw_caption(canvas: UInt8Array, text: str, color: Color, thickness: int) -> None:
    """Draw `text` on a darkened background in the top left corner."""
    font = cv2.FONT_HERSHEY_SIMPLEX
    font_scale = 0.5 * thickness
    (width, height), _ = cv2.getTextSize(text, font, font_scale, thickness)
    margin = 6 * thickness
    canvas[: height + 2 * margin, : width + 2 * margin] //= 4
    cv2.putText(canvas, text, (margin, height + margin), font, font_scale, color, thickness, cv2.LINE_AA)
