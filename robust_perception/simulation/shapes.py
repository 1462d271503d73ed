"""Procedural machined and free-form parts, so that models fitted on simulations depend on no particular part."""

from collections.abc import Callable

import numpy as np
import trimesh
from manifold3d import CrossSection, Manifold, Mesh

from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import make_rotation_to_z

DIAMETER_RANGE_M = (0.034, 0.095)
CIRCLE_SEGMENT_COUNT = 40
MIN_FEATURE_VOLUME_FRACTION = 0.004  # Of the solid's volume, added or removed by one feature.
MAX_FEATURE_VOLUME_FRACTION = 0.3
NEAR_SYMMETRY_PROBABILITY = 0.35  # That a symmetric part gets one feature that breaks its symmetry.
CONTINUOUS_SYMMETRY_ORDER = 0

BaseShape = tuple[Manifold, int]  # A solid about one unit long, and the order of its symmetry about z.


def random_part(seed: int) -> Part:
    """Generate a block, turned part, bracket, plate, flange or blob; `seed` cycles through the types."""
    solid, meters_per_unit, _ = generate_solid(seed)
    return _convert_to_part(f"random_{seed}", solid, meters_per_unit)


def near_twin(seed: int) -> Part:
    """Generate `random_part(seed)` with one additional feature."""
    solid, meters_per_unit, rng = generate_solid(seed)
    return _convert_to_part(f"twin_{seed}", add_feature(solid, 1, rng), meters_per_unit)


def generate_solid(seed: int) -> tuple[Manifold, float, np.random.Generator]:
    """Return a solid about one unit long, its scale in metres per unit, and the generator in its final state."""
    rng = np.random.default_rng(seed)
    make_base_shape = BASE_SHAPE_FACTORIES[seed % len(BASE_SHAPE_FACTORIES)]
    solid, symmetry_order = make_base_shape(rng)
    if symmetry_order != CONTINUOUS_SYMMETRY_ORDER and make_base_shape is not _make_blob:
        feature_count = rng.integers(2, 6) if symmetry_order == 1 else rng.integers(1, 3)
        for _ in range(feature_count):
            solid = add_feature(solid, symmetry_order, rng)
    if symmetry_order != 1 and rng.random() < NEAR_SYMMETRY_PROBABILITY:
        solid = add_feature(solid, 1, rng)
    hull_vertices = _convert_to_trimesh(solid.hull()).vertices
    diameter = np.linalg.norm(hull_vertices[:, None] - hull_vertices, axis=2).max()
    return solid, float(np.exp(rng.uniform(*np.log(DIAMETER_RANGE_M))) / diameter), rng


def _make_block(rng: np.random.Generator) -> BaseShape:
    solid = Manifold.cube((1, rng.uniform(0.4, 0.9), rng.uniform(0.2, 0.6)), True)
    return solid, int(rng.choice([1, 1, 2]))


def _make_plate(rng: np.random.Generator) -> BaseShape:
    """Return the convex hull of cylinders at three random corners and at their symmetric copies."""
    symmetry_order = int(rng.choice([1, 2]))
    corners = rng.uniform(0.5, 1, (3, 2)) * [[0.45, 0.3], [-0.45, 0.3], [0.2, -0.3]]
    cylinders = []
    for x, y in corners:
        cylinder = Manifold.cylinder(1, rng.uniform(0.06, 0.2), -1, CIRCLE_SEGMENT_COUNT).translate((x, y, 0))
        cylinders += make_circular_pattern(cylinder, symmetry_order)
    return Manifold.batch_hull(cylinders).scale((1, 1, rng.uniform(0.05, 0.16))), symmetry_order


def _make_bracket(rng: np.random.Generator) -> BaseShape:
    """Return an L or U profile."""
    width = rng.uniform(0.35, 0.8)
    thickness = rng.uniform(0.07, 0.16)
    solid = Manifold.cube((1, width, thickness)) + Manifold.cube((thickness, width, rng.uniform(0.35, 0.8)))
    if rng.random() < 0.5:
        second_leg = Manifold.cube((thickness, width * rng.uniform(0.5, 1), rng.uniform(0.25, 0.6)))
        solid += second_leg.translate((1 - thickness, 0, 0))
    return solid, 1


def _make_turned_part(rng: np.random.Generator) -> BaseShape:
    """Return a solid of revolution with steps and tapers, and optionally a grooved section and a bore."""
    heights = np.cumsum([0, *rng.uniform(0.15, 0.4, rng.integers(2, 5))])
    radii = rng.uniform(0.15, 0.42, len(heights) - 1)
    bore_radius = rng.choice([0, 0.07, 0.1])
    grooved_section = rng.integers(2 * len(radii))  # Out of range, and so no grooves, in half of the parts.
    profile = [(bore_radius, 0.0)]
    for section, (bottom, top, radius) in enumerate(zip(heights[:-1], heights[1:], radii, strict=True)):
        if section == grooved_section:
            profile += [(radius - 0.03 * (i % 2), z) for i, z in enumerate(np.linspace(bottom, top, 9))]
        else:
            profile += [(radius, bottom), (radius * rng.choice([1, 1, 0.8]), top)]
    profile.append((bore_radius, heights[-1]))
    return CrossSection([np.array(profile)]).revolve(CIRCLE_SEGMENT_COUNT), CONTINUOUS_SYMMETRY_ORDER


def _make_flange(rng: np.random.Generator) -> BaseShape:
    """Return a circular or hexagonal disc with a bored hub."""
    symmetry_order = int(rng.choice([2, 3, 4, 6]))
    hub_radius = rng.uniform(0.15, 0.3)
    side_count = 6 if symmetry_order in (3, 6) and rng.random() < 0.5 else 48
    solid = Manifold.cylinder(rng.uniform(0.08, 0.3), 0.5, -1, side_count)
    solid += Manifold.cylinder(rng.uniform(0.35, 0.7), hub_radius, -1, 48)
    return solid - Manifold.cylinder(3, hub_radius * rng.uniform(0.4, 0.8), -1, 48, True), symmetry_order


def _make_blob(rng: np.random.Generator) -> BaseShape:
    """Return a smooth free-form solid with seven lobes, similar to a scanned casting."""
    sphere = trimesh.creation.icosphere(4)
    lobe_directions = rng.normal(size=(7, 3))
    cosines = sphere.vertices @ (lobe_directions / np.linalg.norm(lobe_directions, axis=1, keepdims=True)).T
    radii = 0.3 + np.exp((cosines - 1) * rng.uniform(5, 30, 7)) @ rng.uniform(0.1, 0.3, 7)
    vertices = sphere.vertices * radii[:, None] * [1.2, 0.9, 0.7]
    return Manifold(Mesh(vertices.astype(np.float32), np.array(sphere.faces, np.uint32))), 1


BASE_SHAPE_FACTORIES: tuple[Callable[[np.random.Generator], BaseShape], ...] = (
    _make_block,
    _make_turned_part,
    _make_bracket,
    _make_plate,
    _make_flange,
    _make_block,
    _make_turned_part,
    _make_blob,
)


def add_feature(solid: Manifold, symmetry_order: int, rng: np.random.Generator) -> Manifold:
    """Add a feature at a random surface point, repeated `symmetry_order` times about z.

    Resamples until the volume change is within its limits and the result is one connected component.
    """
    mesh = _convert_to_trimesh(solid)
    while True:
        face_index = rng.choice(len(mesh.faces), p=mesh.area_faces / mesh.area)
        point = rng.dirichlet(np.ones(3)) @ mesh.triangles[face_index]
        feature, is_additive = _sample_feature(rng)
        solid_from_feature = np.column_stack([make_rotation_to_z(mesh.face_normals[face_index]).T, point])
        result = solid
        for copy in make_circular_pattern(feature.transform(solid_from_feature), symmetry_order):
            result = result + copy if is_additive else result - copy
        volume_change = abs(result.volume() / solid.volume() - 1)
        if MIN_FEATURE_VOLUME_FRACTION < volume_change < MAX_FEATURE_VOLUME_FRACTION and len(result.decompose()) == 1:
            return result


def _sample_feature(rng: np.random.Generator) -> tuple[Manifold, bool]:
    """Return a feature for a solid that fills z < 0, and whether it is added (True) or subtracted (False)."""
    radius = rng.uniform(0.04, 0.11)
    depth = rng.uniform(0.06, 0.2)
    length, width = rng.uniform(0.15, 0.4, 2)
    hole = Manifold.cylinder(3, radius, -1, CIRCLE_SEGMENT_COUNT, True)
    counterbore = hole + Manifold.cylinder(depth, 1.6 * radius, -1, CIRCLE_SEGMENT_COUNT, True)
    slot = Manifold.batch_hull([hole, hole.translate((length / 2, 0, 0))])
    pocket = Manifold.cube((length, width, 2 * depth), True)
    groove = Manifold.cube((3, 2 * radius, 2 * depth), True)
    boss = Manifold.cylinder(depth + 0.04, 1.3 * radius, -1, CIRCLE_SEGMENT_COUNT).translate((0, 0, -0.04))
    rib = Manifold.cube((1.5 * length, radius, depth), True).translate((0, 0, depth / 2 - 0.02))
    features = [(feature, False) for feature in (hole, counterbore, slot, pocket, groove)]
    features += [(boss, True), (rib, True)]
    feature, is_additive = features[rng.integers(len(features))]
    return feature.rotate((0, 0, 90 * int(rng.integers(2)))), is_additive


def make_circular_pattern(solid: Manifold, count: int) -> list[Manifold]:
    """Return `count` copies of `solid`, at equal angles about z."""
    return [solid.rotate((0, 0, 360 * index / count)) for index in range(count)]


def _convert_to_trimesh(solid: Manifold) -> trimesh.Trimesh:
    mesh = solid.to_mesh()
    return trimesh.Trimesh(mesh.vert_properties[:, :3], mesh.tri_verts, process=False)


def _convert_to_part(name: str, solid: Manifold, meters_per_unit: float) -> Part:
    mesh = _convert_to_trimesh(solid)
    return Part.from_mesh(name, mesh.vertices * meters_per_unit, mesh.faces)
