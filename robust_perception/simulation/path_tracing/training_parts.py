"""Generated parts of one size: those of `simulation.shapes`, and turned parts, plates, housings and blobs."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from manifold3d import CrossSection, Manifold
from scipy.spatial.distance import pdist

from robust_perception.array_types import FloatArray, Int32Array
from robust_perception.geometry.mesh import compute_centroid
from robust_perception.geometry.part import Part
from robust_perception.simulation.shapes import add_feature, generate_solid, make_circular_pattern

TRAINING_DIAMETER_M = 0.075
SEGMENT_COUNT = 48  # of a circle


class Mesh(NamedTuple):
    vertices: FloatArray  # (n, 3) metres
    faces: Int32Array


@lru_cache(maxsize=256)
def make_training_mesh(part_seed: int) -> Mesh:
    """The mesh of a generated part, TRAINING_DIAMETER_M across and centered on the centroid of its surface."""
    rng = np.random.default_rng([part_seed, 1])
    make_solid = SOLID_FACTORIES[part_seed % len(SOLID_FACTORIES)]
    solid = max(make_solid(rng).decompose(), key=lambda component: component.volume())
    vertices, faces = convert_to_mesh(solid)
    diameter = pdist(convert_to_mesh(solid.hull()).vertices).max()
    return Mesh((vertices - compute_centroid(vertices, faces)) * TRAINING_DIAMETER_M / diameter, faces)


def make_training_part(part_seed: int) -> Part:
    """`make_training_mesh(part_seed)` with its symmetry, whose search takes much longer than the mesh."""
    return Part.from_mesh(f"training_{part_seed}", *make_training_mesh(part_seed))


def convert_to_mesh(solid: Manifold) -> Mesh:
    mesh = solid.to_mesh64()
    return Mesh(np.array(mesh.vert_properties[:, :3], float), np.array(mesh.tri_verts, np.int32))


def _make_cylinder(radius: float, low: float, high: float, x: float = 0.0, y: float = 0.0) -> Manifold:
    segment_count = SEGMENT_COUNT if radius > 0.06 else SEGMENT_COUNT // 2
    return Manifold.cylinder(high - low, radius, -1, segment_count).translate((x, y, low))


def _make_box(size: tuple[float, float, float], center: tuple[float, float, float]) -> Manifold:
    return Manifold.cube(size, True).translate(center)


def _revolve_profile(profile: list[tuple[float, float]]) -> Manifold:
    """Revolve counterclockwise (radius, z) points about z."""
    return CrossSection([np.array(profile)]).revolve(SEGMENT_COUNT)


def _subtract_pattern(solid: Manifold, tool: Manifold, count: int) -> Manifold:
    for copy in make_circular_pattern(tool, count):
        solid -= copy
    return solid


def _make_basic_shape(rng: np.random.Generator) -> Manifold:
    return generate_solid(int(rng.integers(2**31)))[0]


def _make_detailed_shape(rng: np.random.Generator) -> Manifold:
    solid = _make_basic_shape(rng)
    for _ in range(rng.integers(2, 5)):
        solid = add_feature(solid, 1, rng)
    return solid


def _make_shaft(rng: np.random.Generator) -> Manifold:
    """A pin, stepped shaft, bolt or motor, perhaps with a flat, a keyway or a cross hole."""
    radius = rng.uniform(0.06, 0.26)
    heights = [0.0, *np.sort(rng.choice(np.linspace(0.1, 0.9, 9), rng.integers(0, 4), replace=False)), 1.0]
    radii = np.maximum(radius * rng.permutation([1.0, *rng.uniform(0.3, 0.9, len(heights) - 2)]), 0.035)
    profile = [(step, z) for index, step in enumerate(radii) for z in heights[index : index + 2]]
    solid = _revolve_profile([(0.0, 0.0), *profile, (0.0, 1.0)])
    if rng.random() < 0.25:
        solid += Manifold.cylinder(0.12, 1.6 * radii[0], -1, 6).translate((0, 0, -0.11))
    feature = rng.integers(6)
    if feature == 0:
        solid -= _make_box((radii[-1], 1, 0.4), (1.2 * radii[-1], 0, 1))
    elif feature == 1:
        solid -= _make_box((radius, 0.6 * radii[-1], 0.3), (0.5 * radius + 0.6 * radii[-1], 0, 0.95))
    elif feature == 2:
        solid -= _make_cylinder(0.45 * radii.min(), -1, 1).rotate((90, 0, 0)).translate((0, 0, 0.85))
    return solid


def _make_pulley(rng: np.random.Generator) -> Manifold:
    """A disc with a V groove or rims, recessed faces, and perhaps a hub, holes or teeth."""
    height = rng.uniform(0.14, 0.4)
    bore = rng.uniform(0.05, 0.16)
    groove_radius = rng.uniform(0.38, 0.47)
    taper = rng.choice([0.0, 0.25]) * height
    rim = 0.15 * height
    groove = [(groove_radius, rim + taper), (groove_radius, height - rim - taper)]
    solid = _revolve_profile(
        [(bore, 0), (0.5, 0), (0.5, rim), *groove, (0.5, height - rim), (0.5, height), (bore, height)]
    )
    hub_radius = bore + rng.uniform(0.04, 0.1)
    for z in (0.0, height):
        if rng.random() < 0.6:
            depth = rng.uniform(0.08, 0.3) * height
            solid -= _make_cylinder(rng.uniform(0.3, 0.36), z - depth, z + depth) - _make_cylinder(hub_radius, -1, 1)
    if rng.random() < 0.5:
        solid += _make_cylinder(hub_radius + 0.01, height / 2, height + rng.uniform(0.08, 0.3))
    if rng.random() < 0.3:
        solid = _subtract_pattern(solid, _make_cylinder(0.04, -1, 1, 0.32), int(rng.integers(3, 7)))
    if rng.random() < 0.2:
        solid = _subtract_pattern(solid, _make_box((0.14, 0.07, 2), (0.5, 0, 0)), int(rng.integers(10, 22)))
    return solid - _make_cylinder(bore + 0.002, -1, 1)


def _make_hub(rng: np.random.Generator) -> Manifold:
    """A bushing or flanged hub, perhaps with a bolt circle, a keyway or a set screw hole."""
    radius = rng.uniform(0.2, 0.42)
    height = rng.uniform(0.3, 0.9)
    bore = radius * rng.uniform(0.4, 0.8)
    solid = _make_cylinder(radius, 0, height)
    if rng.random() < 0.75:
        flange = _make_cylinder(0.5, -0.01, rng.uniform(0.06, 0.22))
        hole_count = int(rng.choice([0, 2, 3, 4, 6])) if radius < 0.33 else 0
        if hole_count in (2, 4) and rng.random() < 0.5:
            flange ^= _make_box((2, 2 * radius + 0.08, 2), (0, 0, 0))
            hole_count = 2
        hole = _make_cylinder(rng.uniform(0.03, 0.055), -1, 1, (radius + 0.5) / 2)
        solid += _subtract_pattern(flange, hole, hole_count)
    solid -= _make_cylinder(bore, -1, 2)
    if rng.random() < 0.4:
        solid -= _make_cylinder((bore + radius) / 2, height * rng.uniform(0.6, 0.9), 2)
    if rng.random() < 0.55:
        solid -= _make_box((radius - bore, rng.uniform(0.4, 0.7) * bore, 4), (bore - 0.003, 0, 0))
    if rng.random() < 0.2:
        solid -= _make_cylinder(0.04, 0, 1).rotate((90, 0, 0)).translate((0, 0, 0.75 * height))
    return solid


def _make_located_plate(rng: np.random.Generator) -> Manifold:
    """A plate with a symmetric hole pattern, and mostly one locating hole that breaks the symmetry."""
    width = 1.0 if rng.random() < 0.3 else rng.uniform(0.45, 0.9)
    height = rng.uniform(0.05, 0.25)
    corners = [(x * 0.38, y * (width / 2 - 0.12)) for x in (-1, 1) for y in (-1, 1)]
    solid = _make_box((1, width, height), (0, 0, height / 2))
    if rng.random() < 0.4:
        solid = Manifold.batch_hull([_make_cylinder(0.12, 0, height, x, y) for x, y in corners])
    hole_radius = rng.uniform(0.035, 0.06)
    for x, y in corners:
        solid -= _make_cylinder(hole_radius, -1, 1, x, y)
    if rng.random() < 0.4:
        solid += _make_cylinder(0.14, height / 2, height + rng.uniform(0.05, 0.25))
    if rng.random() < 0.7:
        solid -= _make_cylinder(rng.uniform(0.06, 0.12), -1, 1)
    if rng.random() < 0.8:
        solid -= _make_cylinder(rng.uniform(0.025, 0.05), -1, 1, rng.uniform(0.2, 0.26), rng.uniform(0, 0.3) * width)
    return solid


def _make_housing(rng: np.random.Generator) -> Manifold:
    """A moulded shell with sockets, lugs and ribs."""
    width, height = rng.uniform([0.45, 0.25], [1.0, 0.65])
    wall = rng.uniform(0.035, 0.09)
    solid = _make_box((1, width, height), (0, 0, height / 2))
    if rng.random() < 0.5:
        corners = [(x * 0.4, y * (width / 2 - 0.1)) for x in (-1, 1) for y in (-1, 1)]
        solid = Manifold.batch_hull([_make_cylinder(0.1, 0, height, x, y) for x, y in corners])
    if rng.random() < 0.6:
        solid -= solid.scale((1 - 2 * wall, 1 - 2 * wall / width, 1)).translate((0, 0, rng.uniform(0.15, 0.7) * height))
    socket_count = rng.integers(0, 4)
    for x in np.linspace(-0.5, 0.5, 2 * socket_count + 1)[1::2]:
        radius = min(0.38 / socket_count, 0.38 * width)
        solid += _make_cylinder(radius, 0.01, 1.25 * height, x)
        solid -= _make_cylinder(0.75 * radius, 0.4 * height, 1, x)
    if rng.random() < 0.5:
        lugs = _make_box((1.36, 0.45 * width, 0.06), (0, 0, 0.035))
        solid += _subtract_pattern(lugs, _make_cylinder(0.04, -1, 1, 0.6), 2)
    for _ in range(rng.integers(1, 5)):
        solid = add_feature(solid, int(rng.choice([1, 1, 2])), rng)
    return solid


def _make_prismatic_part(rng: np.random.Generator) -> Manifold:
    """A milled or printed block with oblique faces and steps."""
    size = (1.0, rng.uniform(0.4, 0.9), rng.uniform(0.35, 0.8))
    solid = _make_box(size, (0, 0, 0))
    for _ in range(rng.integers(1, 4)):
        corner = rng.choice([-0.5, 0.5], 3) * size
        if rng.random() < 0.5:
            solid -= Manifold.cube(tuple(rng.uniform(0.6, 1.3, 3) * size), True).translate(tuple(corner))
        else:
            normal = -np.sign(corner) * rng.permutation([0, *rng.uniform(0.5, 1, 2)])
            normal /= np.linalg.norm(normal)
            solid = solid.trim_by_plane(tuple(normal), rng.uniform(0.35, 0.7) * (normal @ corner))
    solid = max(solid.decompose(), key=lambda component: component.volume())
    for _ in range(rng.integers(0, 4)):
        solid = add_feature(solid, 1, rng)
    return solid


def _make_figurine(rng: np.random.Generator) -> Manifold:
    """Smoothly blended ellipsoids, like a scanned toy or casting."""
    solid = Manifold.sphere(1, 20).scale(tuple(rng.uniform(0.2, 0.42, 3)))
    for _ in range(rng.integers(2, 7)):
        limb = Manifold.sphere(1, 16).scale((rng.uniform(0.15, 0.35), *rng.uniform(0.07, 0.18, 2)))
        solid += limb.translate((rng.uniform(0.2, 0.34), 0, 0)).rotate(tuple(rng.uniform(0, 360, 3)))
    return solid.refine(2)


SOLID_FACTORIES: tuple[Callable[[np.random.Generator], Manifold], ...] = (
    _make_basic_shape,
    _make_pulley,
    _make_housing,
    _make_detailed_shape,
    _make_hub,
    _make_located_plate,
    _make_prismatic_part,
    _make_shaft,
    _make_basic_shape,
    _make_figurine,
    _make_housing,
    _make_hub,
    _make_detailed_shape,
)
