"""A page that shows a gripper's grasps on an isolated part."""

from pathlib import Path

import cv2
import numpy as np

from robust_perception.array_types import FloatArray, IntArray, UInt8Array
from robust_perception.geometry.directions import normalize_vectors, sample_sphere_directions
from robust_perception.geometry.mesh import compute_area_vectors
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.grasping.blockers import NO_CANDIDATE_REASON
from robust_perception.grasping.candidates import GRIPS, INSIDE, Candidates
from robust_perception.grasping.gripper import Gripper, ParallelGripper
from robust_perception.rendering.raster import rasterize_triangles
from robust_perception.visualization.html import Html, build_gallery, build_image, build_paragraph, write_page

MAX_IMAGE_COUNT = 24
IMAGE_SIZE_PX = 260
SUPERSAMPLING_FACTOR = 2
IMAGE_WIDTH_DIAMETERS = 1.9
DIRECTION_COUNT = 500
PART_COLOR = (205, 205, 205)  # BGR
GRIPPER_COLOR = (40, 140, 245)
LIGHT_DIRECTION = normalize_vectors(np.array([-0.4, -0.6, -0.7]))  # Towards the light, in the picture's axes.
BOX_CORNER_INDICES = np.array([[x, y, z] for x in (0, 1) for y in (0, 1) for z in (0, 1)])
BOX_QUADS = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
BOX_FACES = BOX_QUADS[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
# The approach points down the picture, seen from 30 degrees to the side and 25 degrees above.
IMAGE_FROM_GRASP = cv2.Rodrigues(np.radians([25.0, 0, 0]))[0] @ np.array(
    [[0.5, 0.75**0.5, 0], [0, 0, 1], [0.75**0.5, -0.5, 0]]
)


def summarize_candidates(part: Part, gripper: Gripper, candidates: Candidates) -> str:
    """Return the number of grasps, and the fraction of part orientations in which one is within the tilt limit."""
    if not len(candidates.widths):
        return NO_CANDIDATE_REASON.message
    max_cosines = (candidates.rotations[:, :, 2] @ sample_sphere_directions(DIRECTION_COUNT).T).max(axis=0)
    coverage = np.mean(max_cosines >= np.cos(np.radians(gripper.max_tilt_deg)))
    source = "from the gripper file" if part.name in gripper.user_grasps else "generated from the mesh"
    return (
        f"{part.name} has {len(candidates.widths)} grasps, {source}. In {coverage:.0%} of its orientations, "
        f"one is within {gripper.max_tilt_deg:g}° of the vertical."
    )


def write_grasp_page(path: Path, part: Part, gripper: Gripper, candidates: Candidates) -> None:
    figures = [_build_figure(part, gripper, candidates, index) for index in _select_diverse_indices(part, candidates)]
    blocks = [build_paragraph(summarize_candidates(part, gripper, candidates))]
    if figures:
        blocks += [build_paragraph(f"These {len(figures)} differ most from each other."), build_gallery(figures)]
    write_page(path, f"Grasps of {part.name}", blocks)


def _select_diverse_indices(part: Part, candidates: Candidates) -> list[int]:
    """Select candidates by farthest-point sampling of their approach, closing axis and position."""
    if not len(candidates.widths):
        return []
    closing_axes = candidates.rotations[:, :, 1]
    axis_products = (closing_axes[:, :, None] * closing_axes[:, None]).reshape(-1, 9)
    features = np.hstack([candidates.rotations[:, :, 2], axis_products, 3 * candidates.positions / part.diameter])
    indices = [int(np.argmin(np.linalg.norm(candidates.positions, axis=1)))]
    distances = np.linalg.norm(features - features[indices[0]], axis=1)
    while len(indices) < MAX_IMAGE_COUNT and distances.max() > 1e-6:
        indices.append(int(np.argmax(distances)))
        distances = np.minimum(distances, np.linalg.norm(features - features[indices[-1]], axis=1))
    return indices


def _build_figure(part: Part, gripper: Gripper, candidates: Candidates, index: int) -> Html:
    """Draw the part with the fingers at their contacts."""
    width = float(candidates.widths[index])
    opening = width
    if isinstance(gripper, ParallelGripper) and candidates.grips[index] == INSIDE:
        opening -= 2 * gripper.finger_thickness
    grasp_from_center = Pose(candidates.rotations[index], candidates.positions[index]).inverse()
    boxes = gripper.make_boxes(opening)
    vertices = np.vstack([grasp_from_center.apply(part.vertices), *boxes[:, BOX_CORNER_INDICES, np.arange(3)]])
    box_faces = [BOX_FACES + len(part.vertices) + 8 * box_index for box_index in range(len(boxes))]
    colors = np.repeat([PART_COLOR, GRIPPER_COLOR], [len(part.faces), len(BOX_FACES) * len(boxes)], axis=0)
    image_center = grasp_from_center.translation - [0, 0, part.diameter / 5]
    vertices = (vertices - image_center) @ IMAGE_FROM_GRASP.T / (IMAGE_WIDTH_DIAMETERS * part.diameter)
    image = _render_orthographic(vertices, np.vstack([part.faces, *box_faces]), colors)
    return build_image(image, f"{GRIPS[candidates.grips[index]]}, {1000 * width:.1f} mm", lossless=True)


def _render_orthographic(vertices: FloatArray, faces: IntArray, colors: IntArray) -> UInt8Array:
    """Render the square |x|, |y| < 0.5 along z, with flat shading and one of `colors` (m, 3) for each face."""
    size = SUPERSAMPLING_FACTOR * IMAGE_SIZE_PX
    projected = np.column_stack([(vertices[:, :2] + 0.5) * size, vertices[:, 2].max() + 1 - vertices[:, 2]])
    face_ids = np.full((size, size), -1, np.int32)
    rasterize_triangles(projected, faces.astype(np.int32), np.zeros((size, size), np.float32), face_ids)
    shades = 0.65 + 0.35 * normalize_vectors(compute_area_vectors(vertices, faces)) @ LIGHT_DIRECTION
    palette = np.vstack([colors * shades[:, None], [255, 255, 255]]).astype(np.uint8)  # The last is the background.
    return np.asarray(cv2.resize(palette[face_ids], (IMAGE_SIZE_PX, IMAGE_SIZE_PX), interpolation=cv2.INTER_AREA))
