"""The true geometric edges of a rendered view."""

import numpy as np
from numpy.typing import NDArray

from robust_perception.array_types import BoolArray, Float32Array, FloatArray, Int32Array
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.symmetry import Symmetry
from robust_perception.jit.compilation import kernel
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.rendering.edges import sample_visible_edges
from robust_perception.simulation.path_tracing.training_parts import TRAINING_DIAMETER_M, make_training_mesh
from robust_perception.simulation.path_tracing.views import RenderedObject, RenderedView

OCCLUSION_TOLERANCE_PX = 2.0  # A visible sample may lie this many pixel widths behind the scene's depth.
LABEL_RADIUS_PX = 3
MAX_TANGENTIAL_DISTANCE_PX = 1.0  # From a labelled pixel to its sample, so that edges are not extended.
NO_EDGE_DISTANCE_PX = 99.0
OUTLINE_TEST_DISTANCE_PX = 1.5


def make_edge_meshes(objects: list[RenderedObject]) -> list[tuple[EdgeMesh, Pose]]:
    """Return each object's mesh as manufactured, and its camera_from_mesh. Targets must be generated parts."""
    meshes: dict[int, EdgeMesh] = {}
    for item in objects:
        if id(item.vertices) not in meshes:
            # Bending tilts sliver triangles arbitrarily, so a target's edges are classified on its CAD mesh.
            is_target = item.role == "target" and item.part_seed is not None
            vertices = make_training_mesh(item.part_seed or 0).vertices if is_target else item.vertices
            mesh = EdgeMesh.from_part(make_asymmetric_part(vertices, item.faces))
            meshes[id(item.vertices)] = mesh._replace(vertices=np.array(item.vertices, np.float64, order="C"))
    return [(meshes[id(item.vertices)], item.camera_from_mesh) for item in objects]


def make_asymmetric_part(vertices: FloatArray, faces: Int32Array) -> Part:
    """Wrap a centred training mesh, without the slow search for its symmetries."""
    return Part("", vertices, faces, None, np.zeros(3), TRAINING_DIAMETER_M, vertices, Symmetry())


def compute_visibility(pixels: FloatArray, depths: FloatArray, true_depth: Float32Array, focal: float) -> BoolArray:
    """Return which samples at `pixels` (n, 2) are not behind all four surrounding pixels of `true_depth`."""
    height, width = true_depth.shape
    columns, rows = pixels.astype(int).clip(0, [width - 2, height - 2]).T
    surrounding = np.array([true_depth[rows + dv, columns + du] for dv in (0, 1) for du in (0, 1)])
    return np.asarray(((surrounding == 0) | (surrounding > depths * (1 - OCCLUSION_TOLERANCE_PX / focal))).any(0))


def compute_edge_labels(view: RenderedView) -> NDArray[np.float16]:
    """Return (height, width, 3): the signed distance from the nearest edge, its normal's angle, and 1 on an outline.

    The distance is NO_EDGE_DISTANCE_PX beyond LABEL_RADIUS_PX. Unlike a ridge image, this can be resampled exactly.
    """
    pinhole = view.true_pinhole
    samples = [np.zeros((0, 5))]
    for index, (mesh, pose) in enumerate(make_edge_meshes([item for item in view.objects if item.role != "floor"])):
        edges = sample_visible_edges(mesh, pose, pinhole, 1.0, include_fillets=True)
        is_visible = compute_visibility(edges.pixels, pose.apply(edges.points)[:, 2], view.true_depth, pinhole.focal)
        ahead = np.rint(edges.pixels + OUTLINE_TEST_DISTANCE_PX * edges.normals).astype(int)
        columns, rows = ahead.clip(0, [pinhole.width - 1, pinhole.height - 1]).T
        is_outline = edges.occluding & (view.instance_map[rows, columns] != index)
        samples.append(np.column_stack([edges.pixels, edges.normals, is_outline])[is_visible])
    return _rasterize_samples(np.concatenate(samples), pinhole.width, pinhole.height).astype(np.float16)


@kernel
def _rasterize_samples(samples: FloatArray, width: int, height: int) -> Float32Array:
    """`samples` holds rows of (u, v, normal u, normal v, is outline)."""
    labels = np.zeros((height, width, 3), np.float32)
    labels[..., 0] = NO_EDGE_DISTANCE_PX
    squared_distances = np.full((height, width), float(LABEL_RADIUS_PX**2))
    for i in range(len(samples)):
        u, v, normal_u, normal_v = samples[i, 0], samples[i, 1], samples[i, 2], samples[i, 3]
        angle = np.arctan2(normal_v, normal_u)
        for y in range(max(int(v) - LABEL_RADIUS_PX, 0), min(int(v) + LABEL_RADIUS_PX + 1, height)):
            for x in range(max(int(u) - LABEL_RADIUS_PX, 0), min(int(u) + LABEL_RADIUS_PX + 1, width)):
                squared_distance = (x - u) ** 2 + (y - v) ** 2
                is_beside = abs((x - u) * normal_v - (y - v) * normal_u) < MAX_TANGENTIAL_DISTANCE_PX
                if is_beside and squared_distance < squared_distances[y, x]:
                    squared_distances[y, x] = squared_distance
                    labels[y, x, 0] = (x - u) * normal_u + (y - v) * normal_v
                    labels[y, x, 1] = angle
                    labels[y, x, 2] = samples[i, 4]
    return labels
