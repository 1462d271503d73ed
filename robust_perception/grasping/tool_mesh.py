"""Approximation of a tool's mesh by a few enclosing boxes."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.errors import InputError
from robust_perception.geometry.mesh import IndexArray, get_half_edges
from robust_perception.io.cad import load_part

SLICE_COUNT = 8
MAX_TOOL_SIZE_M = 2.0  # A larger mesh has the wrong units.


def load_tool_boxes(path: Path, units: str) -> FloatArray:
    """Return boxes (n, 2, 3) that enclose a mesh of the tool's body, which is modelled in the grasp's frame."""
    tool = load_part(path, units or None)
    vertices = tool.vertices + tool.centre
    if tool.diameter > MAX_TOOL_SIZE_M:
        raise InputError(f"The mesh {path} is {tool.diameter:g} m across. Correct mesh_units ({units!r}).")
    if vertices[:, 2].max() >= 0:
        raise InputError(
            f"The mesh {path} reaches z = {vertices[:, 2].max():g} m, but must lie behind the tips, at z < 0. "
            "Export the body alone, in the grasp's frame."
        )
    return enclose_mesh(vertices, tool.faces)


def enclose_mesh(vertices: FloatArray, faces: IndexArray) -> FloatArray:
    """Cut the mesh into slices along z, and return the bounding box (2, 3) of each non-empty slice."""
    starts, ends = vertices[get_half_edges(faces).T]
    boxes = []
    for min_z, max_z in pairwise(np.linspace(vertices[:, 2].min(), vertices[:, 2].max(), SLICE_COUNT + 1)):
        contained_vertices = vertices[(min_z <= vertices[:, 2]) & (vertices[:, 2] <= max_z)]
        points = np.vstack([contained_vertices, _cut_edges(starts, ends, min_z), _cut_edges(starts, ends, max_z)])
        if len(points):
            boxes.append([points.min(axis=0), points.max(axis=0)])
    return np.array(boxes)


def _cut_edges(starts: FloatArray, ends: FloatArray, z: float) -> FloatArray:
    """Return the points (n, 3) at which the edges cross the plane at `z`."""
    is_crossing = (starts[:, 2] - z) * (ends[:, 2] - z) < 0
    origins = starts[is_crossing]
    directions = ends[is_crossing] - origins
    return np.asarray(origins + directions * (z - origins[:, 2:]) / directions[:, 2:])
