"""Pixel counts for the visible fraction of each part."""

import numpy as np

from robust_perception.array_types import IntArray
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.rendering.raster import project_vertices
from robust_perception.rendering.surface import RenderMesh, render_inverse_depth
from robust_perception.simulation.optics import SimulatedLens


def count_visible_pixels(scene_mesh: RenderMesh, lens_from_scene: Pose, lens: SimulatedLens) -> IntArray:
    """Return the number of pixels in the field of view that show each body of `scene_mesh`."""
    _, face_ids = render_inverse_depth(scene_mesh, lens_from_scene, lens.pinhole)
    visible_face_ids = face_ids[lens.compute_view_mask() & (face_ids >= 0)]
    return np.bincount(scene_mesh.body_ids[visible_face_ids], minlength=scene_mesh.body_ids[-1] + 1)


def count_unoccluded_pixels(mesh: RenderMesh, lens_from_mesh: Pose, pinhole: Pinhole) -> int:
    """Return the number of pixels that `mesh` alone covers in an image of three times the width and height."""
    rotation = np.ascontiguousarray(lens_from_mesh.rotation)
    pixels = project_vertices(mesh.vertices, rotation, lens_from_mesh.translation, pinhole)[:, :2]
    image_size = np.array([pinhole.width, pinhole.height])
    left, top = np.clip(np.floor(pixels.min(0)), -image_size, 2 * image_size).astype(int).tolist()
    right, bottom = np.clip(np.ceil(pixels.max(0)), -image_size, 2 * image_size).astype(int).tolist()
    roi = Pinhole(pinhole.focal, pinhole.cx - left, pinhole.cy - top, right - left + 1, bottom - top + 1)
    inverse_depth, _ = render_inverse_depth(mesh, lens_from_mesh, roi)
    return int(np.count_nonzero(inverse_depth))
