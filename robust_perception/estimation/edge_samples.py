"""Points on a model's visible edges, and the derivatives of their image positions."""

from typing import NamedTuple

import numpy as np

from robust_perception.array_types import BoolArray, Float32Array, FloatArray, Int32Array, IntArray
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.jit.compilation import kernel
from robust_perception.rendering.edge_mesh import CREASE, EdgeMesh
from robust_perception.rendering.edges import VisibleEdges, sample_visible_edges

# What the edge model knows of a sample. "Behind" is against the sample's normal, and "ahead" is along it.
GEOMETRY_NAMES = (
    "is_limb",
    "is_occluding",
    "dihedral_angle",
    "neighbor_proximity_behind",
    "neighbor_proximity_ahead",
    "view_cosine_behind",  # Of the face's normal with the direction to the camera.
    "view_cosine_ahead",
    "slope_behind",  # Of the face's normal with the sample's normal.
    "slope_ahead",
    "log_radius_px",  # Fillets grow with the part.
    "is_outline",  # Whether the part does not lie ahead.
)
GEOMETRY_COUNT = len(GEOMETRY_NAMES)
NOMINAL_RADIUS_PX = 75.0
PROXIMITY_RANGE_PX = 3.0
OUTLINE_TEST_DISTANCE_PX = 1.5


class EdgeSamples(NamedTuple):
    lever_arms: FloatArray  # (n, 3) metres from the part's centre, in the camera's axes
    pixels: FloatArray  # (n, 2)
    normals: FloatArray  # (n, 2) unit vectors across the edge; off the surface at an occluding edge
    neighbor_distances: FloatArray  # (n, 2) pixels to the next edge, against and along the normal
    labels: Int32Array  # (n,) equal along one edge
    is_occluding: BoolArray  # (n,)
    is_limb: BoolArray  # (n,)
    label_order: IntArray  # (n,) indices that sort the samples by label
    spacing_px: float
    geometry: Float32Array  # (n, len(GEOMETRY_NAMES))
    inverse_depth: Float32Array  # (h, w) of the part in a window of the image; 0 off the part
    left: int  # of the window
    top: int


def sample_edges(mesh: EdgeMesh, pose: Pose, pinhole: Pinhole, spacing_px: float) -> EdgeSamples:
    """Sample the creases and limbs of the centred part at `pose`."""
    edges = sample_visible_edges(mesh, pose, pinhole, spacing_px)
    return EdgeSamples(
        lever_arms=edges.points @ pose.rotation.T,
        pixels=edges.pixels,
        normals=edges.normals,
        neighbor_distances=edges.neighbor_distances,
        labels=edges.labels,
        is_occluding=edges.occluding,
        is_limb=mesh.edge_types[edges.edge_indices] != CREASE,
        label_order=edges.labels.argsort(kind="stable"),
        spacing_px=float(spacing_px),
        geometry=_describe_geometry(mesh, edges, pose.matrix, float(pinhole.focal)),
        inverse_depth=edges.inverse_depth,
        left=edges.left,
        top=edges.top,
    )


@kernel
def _describe_geometry(mesh: EdgeMesh, edges: VisibleEdges, pose: FloatArray, focal: float) -> Float32Array:
    """Compute the GEOMETRY_NAMES of each sample. `pose` is (3, 4)."""
    geometry = np.zeros((len(edges.points), GEOMETRY_COUNT), np.float32)
    point = np.zeros(3)
    height, width = edges.inverse_depth.shape
    for i in range(len(geometry)):
        edge = edges.edge_indices[i]
        geometry[i, 0] = mesh.edge_types[edge] != CREASE
        geometry[i, 1] = edges.occluding[i]
        geometry[i, 2] = mesh.dihedral_angles[edge]
        for axis in range(3):
            point[axis] = pose[axis, 3]
            for k in range(3):
                point[axis] += pose[axis, k] * edges.points[i, k]
        distance = np.sqrt(point[0] ** 2 + point[1] ** 2 + point[2] ** 2)
        for side in range(2):
            geometry[i, 3 + side] = np.exp(-edges.neighbor_distances[i, side] / PROXIMITY_RANGE_PX)
            for axis in range(3):
                component = 0.0
                for k in range(3):
                    component += pose[axis, k] * mesh.face_normals[mesh.edge_faces[edge, side], k]
                geometry[i, 5 + side] -= component * point[axis] / distance
                if axis < 2:
                    geometry[i, 7 + side] += component * edges.normals[i, axis]
        if geometry[i, 5] <= 0:  # The first face is hidden, so the second one lies behind the edge.
            for k in (5, 7):
                geometry[i, k], geometry[i, k + 1] = geometry[i, k + 1], geometry[i, k]
        geometry[i, 9] = np.log(focal * mesh.radius / distance / NOMINAL_RADIUS_PX)
        column = edges.pixels[i, 0] + OUTLINE_TEST_DISTANCE_PX * edges.normals[i, 0] + 0.5 - edges.left
        row = edges.pixels[i, 1] + OUTLINE_TEST_DISTANCE_PX * edges.normals[i, 1] + 0.5 - edges.top
        is_covered = 0 <= row < height and 0 <= column < width and edges.inverse_depth[int(row), int(column)] > 0
        geometry[i, 10] = edges.occluding[i] and not is_covered
    return geometry


def compute_edge_jacobian(samples: EdgeSamples, center: FloatArray, focal: float) -> FloatArray:
    """Return the derivatives (n, 6) of each sample's pixel offset along its normal by the pose parameters."""
    return _differentiate_pose(samples.lever_arms, samples.normals, np.array(center, float), float(focal))


@kernel
def _differentiate_pose(lever_arms: FloatArray, normals: FloatArray, center: FloatArray, focal: float) -> FloatArray:
    jacobian = np.empty((len(lever_arms), 6))
    for i in range(len(lever_arms)):
        x, y, z = lever_arms[i, 0], lever_arms[i, 1], lever_arms[i, 2]
        inverse_depth = 1 / (center[2] + z)
        gradient_x = focal * normals[i, 0] * inverse_depth
        gradient_y = focal * normals[i, 1] * inverse_depth
        gradient_z = -(gradient_x * (center[0] + x) + gradient_y * (center[1] + y)) * inverse_depth
        jacobian[i, 0] = gradient_x
        jacobian[i, 1] = gradient_y
        jacobian[i, 2] = gradient_z
        jacobian[i, 3] = y * gradient_z - z * gradient_y
        jacobian[i, 4] = z * gradient_x - x * gradient_z
        jacobian[i, 5] = x * gradient_y - y * gradient_x
    return jacobian
