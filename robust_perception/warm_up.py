"""A small synthetic frame that passes through every kernel."""

import numpy as np

from robust_perception.detection.prepared_model import PreparedModel
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.prediction.model import compute_nominal_distance
from robust_perception.rendering.edges import sample_visible_edges
from robust_perception.sensors.view import View

IMAGE_SIZE_PX = 256
PART_RADIUS_PX = 90.0
BACKGROUND_LEVEL = 20


def render_warm_up_view(prepared_model: PreparedModel, use_depth: bool) -> View:
    """Render the part, shaded by its normals, in the view with the most detectable features."""
    model = prepared_model.model
    distance = compute_nominal_distance(model.settings)
    focal = PART_RADIUS_PX * distance / model.viewpoint_model.radius
    view_index = model.classes.representative_views[np.argmax(prepared_model.templates.score_offsets)]
    pose = Pose(model.viewpoint_model.rotations[view_index], np.array([0.0, 0.0, distance]))
    center = (IMAGE_SIZE_PX - 1) / 2
    edges = sample_visible_edges(model.mesh, pose, Pinhole(focal, center, center, IMAGE_SIZE_PX, IMAGE_SIZE_PX), 4.0)
    face_colors = np.vstack([170 + 80 * model.mesh.face_normals, [BACKGROUND_LEVEL] * 3]).astype(np.uint8)
    image = np.full((IMAGE_SIZE_PX, IMAGE_SIZE_PX, 3), BACKGROUND_LEVEL, np.uint8)
    height, width = edges.face_ids.shape
    window = np.s_[edges.top : edges.top + height, edges.left : edges.left + width]
    image[window] = face_colors[edges.face_ids]
    inverse_depth = np.full((IMAGE_SIZE_PX, IMAGE_SIZE_PX), 1 / (distance + model.mesh.radius), np.float32)
    inverse_depth[window] = np.maximum(inverse_depth[window], edges.inverse_depth)
    return View(image, Camera.pinhole(IMAGE_SIZE_PX, IMAGE_SIZE_PX, focal), 1 / inverse_depth if use_depth else None)
