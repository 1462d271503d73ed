"""Meshes that deviate from a CAD mesh: bent parts, and look-alikes. All stay in the frame of the CAD mesh."""

import numpy as np
import trimesh
from manifold3d import Error, Manifold, Mesh64
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from robust_perception.array_types import FloatArray
from robust_perception.geometry.mesh import compute_centroid, compute_face_areas
from robust_perception.geometry.pose import make_rotation_to_z
from robust_perception.simulation.domain_randomization import deform_vertices
from robust_perception.simulation.path_tracing.training_parts import Mesh, convert_to_mesh

LOOK_ALIKE_PROBABILITIES = {"extra_feature": 0.45, "longer": 0.25, "larger": 0.12, "mirrored": 0.18}
LONGER_FACTOR = 1.15
LARGER_FACTOR = 1.23
EXTRA_FEATURE_RADIUS_DIAMETERS = (0.03, 0.06)
MIN_MOMENT_RATIO = 1.05  # between principal moments; below it, the principal axes do not locate the mirror planes
MIN_MIRROR_DISTANCE_DIAMETERS = 0.025  # that 2% of the surface must lie from the part, for a mirror image to differ


def bend_mesh(mesh: Mesh, diameter: float, deviation: float, rng: np.random.Generator) -> FloatArray:
    """Vertices that deviate smoothly by `deviation` metres RMS over the surface, with no rigid motion left."""
    weights = np.bincount(mesh.faces.ravel(), compute_face_areas(*mesh).repeat(3), len(mesh.vertices))
    weights /= weights.sum()
    nominal = mesh.vertices - weights @ mesh.vertices
    deformed = deform_vertices(nominal, 2 * diameter, 0.01 * diameter, rng)
    deformed -= weights @ deformed
    displacements = Rotation.align_vectors(nominal, deformed, weights)[0].apply(deformed) - nominal
    return np.asarray(mesh.vertices + displacements * deviation / np.sqrt(weights @ (displacements**2).sum(1)))


def make_look_alike(mesh: Mesh, diameter: float, rng: np.random.Generator) -> tuple[str, Mesh]:
    """A random kind of look-alike that exists for `mesh`, and its mesh."""
    kind = str(rng.choice(list(LOOK_ALIKE_PROBABILITIES), p=list(LOOK_ALIKE_PROBABILITIES.values())))
    if kind == "larger":
        return kind, Mesh(LARGER_FACTOR * mesh.vertices, mesh.faces)
    if kind == "mirrored" and (mirrored := _make_mirror_image(mesh, diameter, rng)):
        return kind, mirrored
    if kind != "longer" and (machined := _cut_extra_feature(mesh, diameter, rng)):
        return "extra_feature", machined
    extents = np.ptp(mesh.vertices, axis=0)
    shortest, middle, longest = np.argsort(extents)
    is_thick_disc = extents[middle] > 0.98 * extents[longest] and extents[shortest] > 0.5 * extents[longest]
    factors = np.where(np.arange(3) == (shortest if is_thick_disc else longest), LONGER_FACTOR, 1.0)
    return "longer", Mesh(mesh.vertices * factors, mesh.faces)


def _sample_surface(mesh: Mesh, count: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
    """Points that are uniform by area, and their normals."""
    surface = trimesh.Trimesh(*mesh, process=False)
    points, face_indices = trimesh.sample.sample_surface(surface, count, seed=int(rng.integers(2**31)))[:2]
    return np.asarray(points), np.asarray(surface.face_normals[face_indices])


def _cut_extra_feature(mesh: Mesh, diameter: float, rng: np.random.Generator) -> Mesh | None:
    """The mesh with one more through hole or notch, or None if it is not a closed solid."""
    solid = Manifold(Mesh64(np.array(mesh.vertices), np.array(mesh.faces, np.uint64)))
    if solid.status() != Error.NoError:
        return None
    for point, normal in zip(*_sample_surface(mesh, 20, rng), strict=True):
        radius = diameter * rng.uniform(*EXTRA_FEATURE_RADIUS_DIAMETERS)
        tool = Manifold.cylinder(2 * diameter, radius, -1, 32, True)
        if rng.random() < 0.3:
            tool = Manifold.cube((2 * radius, 0.5 * diameter, 3 * radius), True)
        machined = solid - tool.transform(np.column_stack([make_rotation_to_z(normal).T, point]))
        if 0.75 < machined.volume() / solid.volume() < 0.997 and len(machined.decompose()) == 1:
            return convert_to_mesh(machined)
    return None


def _make_mirror_image(mesh: Mesh, diameter: float, rng: np.random.Generator) -> Mesh | None:
    """The mirror image that best overlaps the mesh, or None unless the mesh is clearly chiral."""
    surface = trimesh.Trimesh(*mesh, process=False)
    moments, axes = np.linalg.eigh(surface.moment_inertia)
    if not moments[0] > 0 or (moments[1:] / moments[:-1]).min() < MIN_MOMENT_RATIO:
        return None
    center = compute_centroid(*mesh)
    points = _sample_surface(mesh, 15000, rng)[0] - center
    tree = cKDTree(points)
    reflections = [axes * signs @ axes.T for signs in ([-1, 1, 1], [1, -1, 1], [1, 1, -1], [-1, -1, -1])]
    distances = [np.percentile(tree.query(points[:1500] @ reflection)[0], 98) for reflection in reflections]
    if min(distances) < MIN_MIRROR_DISTANCE_DIAMETERS * diameter:
        return None
    vertices = (mesh.vertices - center) @ reflections[int(np.argmin(distances))] + center
    return Mesh(vertices, np.ascontiguousarray(mesh.faces[:, ::-1]))
