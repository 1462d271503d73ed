"""Among the rotations that a symmetry makes equivalent, the one nearest to a reference."""

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.geometry.pose import rotate_in_place
from robust_perception.jit.compilation import kernel

NO_AXIS = np.zeros(3)


def find_nearest_equivalents(
    symmetry_rotations: FloatArray, axis: FloatArray | None, rotation: FloatArray, references: FloatArray
) -> FloatArray:
    """Return the equivalent of `rotation` that is nearest to `references` (3, 3), or to each of (n, 3, 3).

    The equivalents are rotation @ symmetry_rotations[i], each also rotated about the part's `axis` if there is one.
    """
    candidates = rotation @ symmetry_rotations
    axes = candidates @ (NO_AXIS if axis is None else axis)
    stacked = np.array(references, float, order="C").reshape(-1, 3, 3)
    return _select_nearest(candidates, axes, stacked).reshape(references.shape)


@kernel
def _select_nearest(candidates: FloatArray, axes: FloatArray, references: FloatArray) -> FloatArray:
    """Maximise trace(referenceᵀ exp(angle axis) candidate) = constant + cosine cos(angle) + sine sin(angle)."""
    nearest = np.empty(references.shape)
    for i in range(len(references)):
        best_trace = -np.inf
        best_angle = 0.0
        best = 0
        for j in range(len(candidates)):
            x, y, z = axes[j, 0], axes[j, 1], axes[j, 2]
            total = constant = sine = 0.0
            for column in range(3):
                a, b, c = candidates[j, 0, column], candidates[j, 1, column], candidates[j, 2, column]
                p, q, r = references[i, 0, column], references[i, 1, column], references[i, 2, column]
                total += a * p + b * q + c * r
                constant += (x * a + y * b + z * c) * (x * p + y * q + z * r)
                sine += p * (y * c - z * b) + q * (z * a - x * c) + r * (x * b - y * a)
            cosine = total - constant
            trace = constant + np.sqrt(cosine * cosine + sine * sine) if x or y or z else total
            if trace > best_trace:
                best_trace = trace
                best_angle = np.arctan2(sine, cosine)
                best = j
        for row in range(3):
            for column in range(3):
                nearest[i, row, column] = candidates[best, row, column]
        rotate_in_place(nearest[i], best_angle * axes[best, 0], best_angle * axes[best, 1], best_angle * axes[best, 2])
    return nearest
