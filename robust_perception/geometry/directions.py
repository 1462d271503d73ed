"""Unit vectors, and uniform sampling of directions."""

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.geometry.pose import make_rotation_to_z


def normalize_vectors(vectors: FloatArray) -> FloatArray:
    """Scale the vectors along the last axis to unit length. A zero vector is returned unchanged."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30))


def sample_sphere_directions(count: int) -> FloatArray:
    """Return `count` unit vectors distributed uniformly over the sphere."""
    return _make_fibonacci_lattice(count, 1.0)


def sample_cap_directions(count: int, axis: FloatArray, angle: float) -> FloatArray:
    """Return `count` unit vectors distributed uniformly within `angle` radians of `axis`."""
    lattice = _make_fibonacci_lattice(count, compute_cap_fraction(angle))
    return np.asarray(lattice @ make_rotation_to_z(normalize_vectors(axis)))


def compute_cap_fraction(angle: float) -> float:
    """Return the fraction of the sphere's area within `angle` radians of a direction."""
    return float(1 - np.cos(angle)) / 2


def _make_fibonacci_lattice(count: int, cap_fraction: float) -> FloatArray:
    """Return `count` unit vectors on the cap about +z that covers `cap_fraction` of the sphere."""
    index = np.arange(count) + 0.5
    z = 1 - 2 * cap_fraction * index / count
    longitude = index * np.pi * (3 - 5**0.5)
    radius = np.sqrt(1 - z * z)
    return np.column_stack([radius * np.cos(longitude), radius * np.sin(longitude), z])
