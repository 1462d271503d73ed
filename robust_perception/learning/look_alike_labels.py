"""Whether a view shows the difference between a look-alike and the model.

One that it does not show would only lower the score of every pose, so such a sample is left out.
"""

import numpy as np
from scipy.spatial import cKDTree

from robust_perception.array_types import BoolArray, Float32Array, FloatArray
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.learning.edge_labels import compute_visibility, make_edge_meshes
from robust_perception.learning.pose_labels import LabeledView
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.rendering.edges import sample_visible_edges
from robust_perception.rendering.raster import project_vertices, rasterize_triangles
from robust_perception.simulation.path_tracing.views import RenderedObject

MIN_EDGE_DISTANCE_PX = 3.0
MIN_DIFFERING_LENGTH_PX = 20


def has_differing_edges(mesh: EdgeMesh, pose: Pose, view: LabeledView, object_index: int) -> bool:
    """Whether enough of the visible edges of the object, or of `mesh` at `pose`, lie apart from the other's."""
    camera = view.camera
    pinhole = Pinhole(camera.focal, camera.cx, camera.cy, camera.width, camera.height)
    item = view.objects[object_index]
    depth = _render_depth(tuple(other for other in view.objects if other.is_part and other is not item), pinhole)
    model_pixels, model_visibility = _sample_edges(mesh, pose, pinhole, depth)
    true_pixels, true_visibility = _sample_edges(*make_edge_meshes([item])[0], pinhole, depth)
    distances = np.concatenate(
        [
            cKDTree(model_pixels).query(true_pixels[true_visibility])[0],
            cKDTree(true_pixels).query(model_pixels[model_visibility])[0],
        ]
    )
    return bool(np.count_nonzero(distances > MIN_EDGE_DISTANCE_PX) >= MIN_DIFFERING_LENGTH_PX)


def _sample_edges(mesh: EdgeMesh, pose: Pose, pinhole: Pinhole, depth: Float32Array) -> tuple[FloatArray, BoolArray]:
    """Return the edges' pixels, 1 px apart, and which of them are not behind `depth`."""
    edges = sample_visible_edges(mesh, pose, pinhole, 1.0)
    return edges.pixels, compute_visibility(edges.pixels, pose.apply(edges.points)[:, 2], depth, pinhole.focal)


def _render_depth(objects: tuple[RenderedObject, ...], pinhole: Pinhole) -> Float32Array:
    inverse_depth = np.zeros((pinhole.height, pinhole.width), np.float32)
    face_ids = np.zeros(inverse_depth.shape, np.int32)
    for item in objects:
        pose = item.camera_from_mesh
        projected = project_vertices(item.vertices, np.ascontiguousarray(pose.rotation), pose.translation, pinhole)
        rasterize_triangles(projected, item.faces, inverse_depth, face_ids)
    return np.divide(1, inverse_depth, out=np.zeros_like(inverse_depth), where=inverse_depth > 0)
