"""The meshes of the floor, of bins and of bowls."""

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.simulation.path_tracing.traced_mesh import TracedMesh, make_traced_mesh

BOWL_SEGMENT_COUNT = 48
CORNER_SIGNS = np.array([[-1.0, -1.0], [1.0, -1.0], [1.0, 1.0], [-1.0, 1.0]])  # counterclockwise from above


def make_floor(half_width: float, height: float) -> TracedMesh:
    vertices = np.column_stack([half_width * CORNER_SIGNS, np.full(4, height)])
    return make_traced_mesh(vertices, np.array([[0, 1, 2], [0, 2, 3]], np.int32))


def make_container(size: FloatArray, flare: float, rim_width: float, is_bowl: bool, has_base: bool) -> TracedMesh:
    """Walls around a base of `size[:2]` at z = 0. They are `size[2]` high, and lean outwards by `flare` metres."""
    outline = CORNER_SIGNS * size[:2] / 2
    outward = CORNER_SIGNS
    inner_profile = [(flare, size[2]), (0.0, 0.0)]
    if is_bowl:
        angles = np.linspace(0, 2 * np.pi, BOWL_SEGMENT_COUNT, endpoint=False)
        outward = np.column_stack([np.cos(angles), np.sin(angles)])
        outline = outward * np.linalg.norm(size[:2]) / 2
        inner_profile = [
            (flare * np.sin(angle), size[2] * (1 - np.cos(angle))) for angle in np.linspace(np.pi / 2, 0, 7)
        ]
    profile = [(rim_width, -rim_width), (flare + rim_width, size[2]), *inner_profile]
    rings = [np.column_stack([outline + offset * outward, np.full(len(outline), z)]) for offset, z in profile]
    grid = np.arange(len(rings) * len(outline)).reshape(len(rings), -1)
    following = np.roll(grid, -1, axis=1)
    faces = np.stack([grid[:-1], following[:-1], following[1:], grid[:-1], following[1:], grid[1:]], -1).reshape(-1, 3)
    if has_base:
        faces = np.vstack([faces, np.column_stack([np.full(len(outline), grid.size), grid[-1], following[-1]])])
        rings.append(np.zeros((1, 3)))
    return make_traced_mesh(np.vstack(rings), faces.astype(np.int32), rim_width / 2)
