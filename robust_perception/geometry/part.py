"""A part: its repaired mesh, its size and its symmetry."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull, cKDTree
from scipy.spatial.distance import pdist

from robust_perception.array_types import FloatArray, Int32Array, UInt8Array
from robust_perception.errors import InputError
from robust_perception.geometry.directions import sample_sphere_directions
from robust_perception.geometry.mesh import IndexArray, compute_centroid
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.symmetry import DeclaredSymmetry, Symmetry

MAX_TRIANGLE_COUNT = 5_000_000
MAX_HULL_POINT_COUNT = 200
MAX_DIAMETER_POINT_COUNT = 3000  # The diameter search is quadratic in the number of hull vertices.
MIN_RELATIVE_THICKNESS = 1e-5  # A mesh with a smaller ratio of singular values is planar.


@dataclass(frozen=True, eq=False)
class Part:
    """A rigid part. Lengths are in metres, and axes are the CAD file's.

    The centred frame has its origin at `centre`, through which all symmetry axes pass.
    """

    name: str
    vertices: FloatArray  # (n, 3) in the centred frame
    faces: Int32Array  # (m, 3) welded, with outward winding
    colours: UInt8Array | None  # (n, 3) BGR
    centre: FloatArray  # (3,) in the CAD frame: the surface centroid, projected on to any declared axis
    diameter: float
    hull: FloatArray  # (h, 3) convex hull vertices in farthest-point order; h <= MAX_HULL_POINT_COUNT
    symmetry: Symmetry

    @classmethod
    def from_mesh(
        cls,
        name: str,
        vertices: FloatArray,
        faces: IndexArray,
        colours: UInt8Array | None = None,
        declared: Sequence[DeclaredSymmetry] = (),
    ) -> "Part":
        """Construct from a triangle soup in metres. `declared` lists rotations to treat as symmetries."""
        # Deferred: these import trimesh and much of SciPy, which would delay a program that only loads models.
        from robust_perception.geometry.repair import repair_mesh
        from robust_perception.geometry.symmetry_search import estimate_declared_center, find_symmetry

        validate_mesh(np.asarray(vertices), np.asarray(faces))
        used_indices, compact_indices = np.unique(np.ravel(faces), return_inverse=True)
        input_vertices = np.asarray(vertices, float)[used_indices]
        vertices, faces = repair_mesh(input_vertices, compact_indices.reshape(-1, 3))
        if colours is not None:
            nearest_indices = cKDTree(input_vertices).query(vertices)[1]
            colours = np.asarray(colours, np.uint8)[used_indices][nearest_indices]
        hull_vertices = _find_hull_vertices(vertices)
        diameter = float(pdist(hull_vertices).max())
        hull = _sample_farthest_points(hull_vertices, MAX_HULL_POINT_COUNT)
        center = compute_centroid(vertices, faces)
        if declared:
            center = center + estimate_declared_center(vertices - center, faces, diameter, declared)
        symmetry = find_symmetry(vertices - center, faces, diameter, declared)
        return cls(name, vertices - center, faces, colours, center, diameter, hull - center, symmetry)

    @property
    def size(self) -> FloatArray:
        """The extents (3,) of the axis-aligned bounding box."""
        return np.asarray(np.ptp(self.vertices, axis=0))

    def to_centered_pose(self, pose: Pose) -> Pose:
        """Convert a pose of the CAD frame to the pose of the centred frame, which all stages use."""
        return Pose(pose.rotation, pose.apply(self.centre))

    def to_cad_pose(self, pose: Pose) -> Pose:
        """Convert a pose of the centred frame to the pose of the CAD frame."""
        return Pose(pose.rotation, pose.apply(-self.centre))


def validate_mesh(vertices: FloatArray, faces: IndexArray) -> None:
    """Raise InputError unless the arrays describe a finite, non-planar triangle mesh."""
    if faces.size == 0:
        contents = "only points" if vertices.size else "no vertices"
        raise InputError(f"The mesh has {contents}, and no triangles. Export the part as a solid or a surface mesh.")
    if vertices.shape[1:] != (3,) or faces.shape[1:] != (3,) or faces.dtype.kind not in "iu":
        raise InputError(
            f"vertices has shape {vertices.shape}, and faces has shape {faces.shape} and dtype {faces.dtype}. "
            "Give an (n, 3) array of vertices and an (m, 3) integer array of their indices."
        )
    validate_triangle_count(len(faces))
    if faces.min() < 0 or faces.max() >= len(vertices):
        raise InputError(
            f"The faces use vertex indices {faces.min()} to {faces.max()}, but there are {len(vertices)} vertices: "
            "the mesh is corrupt. Export it again."
        )
    if not np.all(np.abs(vertices) < 1e12):
        raise InputError("Some vertices are NaN or infinite: the mesh is corrupt. Export it again.")
    used_vertices = vertices[np.unique(faces)]
    singular_values = np.linalg.svd(used_vertices - used_vertices.mean(axis=0), compute_uv=False)
    if len(used_vertices) < 4 or singular_values[2] <= MIN_RELATIVE_THICKNESS * singular_values[0]:
        raise InputError("The mesh is flat. Export the part as a solid, with its thickness.")


def validate_triangle_count(triangle_count: int) -> None:
    if triangle_count > MAX_TRIANGLE_COUNT:
        raise InputError(
            f"The mesh has {triangle_count:,} triangles, over the limit of {MAX_TRIANGLE_COUNT:,}. "
            "Export it with a coarser tessellation."
        )


def _find_hull_vertices(vertices: FloatArray) -> FloatArray:
    """Return the convex hull's vertices, reduced to at most MAX_DIAMETER_POINT_COUNT support points."""
    hull_vertices = vertices[np.sort(ConvexHull(vertices, qhull_options="QJ").vertices)]
    if len(hull_vertices) > MAX_DIAMETER_POINT_COUNT:
        directions = sample_sphere_directions(MAX_DIAMETER_POINT_COUNT)
        hull_vertices = hull_vertices[np.unique([np.argmax(hull_vertices @ direction) for direction in directions])]
    return np.asarray(hull_vertices)


def _sample_farthest_points(points: FloatArray, max_count: int) -> FloatArray:
    """Select points greedily, each the farthest from those before it, starting with the farthest from the mean."""
    indices = [int(np.argmax(np.linalg.norm(points - points.mean(axis=0), axis=1)))]
    distances = np.full(len(points), np.inf)
    while len(indices) < min(max_count, len(points)):
        distances = np.minimum(distances, np.linalg.norm(points - points[indices[-1]], axis=1))
        indices.append(int(np.argmax(distances)))
    return points[indices]
