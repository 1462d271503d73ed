"""Device functions: arithmetic on 3-tuples, and hash-based random numbers and noise."""

import math
from typing import Any

import numpy as np

Vector = tuple[float, float, float]
Frame = tuple[Vector, Vector, Vector]  # orthonormal axes; the last one is the normal

PI = math.pi
ZERO = (0.0, 0.0, 0.0)
ONE = (1.0, 1.0, 1.0)
to_float: Any = np.float32


def load_vector(array: Any) -> Vector:
    return array[0], array[1], array[2]


def load_frame(matrix: Any) -> Frame:
    """The columns of a 3x3 rotation matrix."""
    return (
        (matrix[0, 0], matrix[1, 0], matrix[2, 0]),
        (matrix[0, 1], matrix[1, 1], matrix[2, 1]),
        (matrix[0, 2], matrix[1, 2], matrix[2, 2]),
    )


def add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


def multiply(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


def scale(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


def add_scaled(a: Vector, b: Vector, factor: float) -> Vector:
    return a[0] + b[0] * factor, a[1] + b[1] * factor, a[2] + b[2] * factor


def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def normalize(a: Vector) -> Vector:
    return scale(a, 1.0 / math.sqrt(dot(a, a) + 1e-30))


def get_maximum(a: Vector) -> float:
    return max(a[0], max(a[1], a[2]))


def rotate_to_frame(frame: Frame, a: Vector) -> Vector:
    return dot(frame[0], a), dot(frame[1], a), dot(frame[2], a)


def rotate_from_frame(frame: Frame, a: Vector) -> Vector:
    return add_scaled(add_scaled(scale(frame[0], a[0]), frame[1], a[1]), frame[2], a[2])


def make_frame(normal: Vector, tangent_hint: Vector) -> Frame:
    """A frame about `normal`, whose first axis is the projection of `tangent_hint` unless the two are parallel."""
    bitangent = cross(normal, tangent_hint)
    if dot(bitangent, bitangent) < 1e-4:
        bitangent = cross(normal, (1.0, 0.0, 0.0) if abs(normal[0]) < 0.6 else (0.0, 1.0, 0.0))
    bitangent = normalize(bitangent)
    return cross(bitangent, normal), bitangent, normal


def make_direction(cosine: float, turn: float) -> Vector:
    """The unit vector with z = `cosine`, at an azimuth of `turn` revolutions."""
    sine = math.sqrt(max(0.0, 1.0 - cosine * cosine))
    return sine * math.cos(2.0 * PI * turn), sine * math.sin(2.0 * PI * turn), cosine


def hash_integer(value: int) -> int:
    """A 32-bit integer hash (Wellons' lowbias32)."""
    value &= 0xFFFFFFFF
    value = ((value ^ (value >> 16)) * 0x7FEB352D) & 0xFFFFFFFF
    value = ((value ^ (value >> 15)) * 0x846CA68B) & 0xFFFFFFFF
    return value ^ (value >> 16)


def hash_to_uniform(value: int) -> float:
    """A hash of `value` in [0, 1)."""
    return to_float(np.int32(hash_integer(value) >> 8)) * (1.0 / 16777216.0)


def hash_cell(x: int, y: int, z: int) -> float:
    """A hash of a lattice point in [-1, 1)."""
    return 2.0 * hash_to_uniform((x * 73856093) ^ (y * 19349663) ^ (z * 83492791)) - 1.0


def draw_uniform(seed: int, sample_index: int, generator: int) -> float:
    """Element `sample_index` of a randomly shifted Kronecker sequence with stride `generator` / 2^24."""
    shifted = hash_integer(seed + generator) + sample_index * generator
    return to_float(np.int32(shifted & 0xFFFFFF)) * (1.0 / 16777216.0)


def split_coordinate(coordinate: float) -> tuple[int, float]:
    """The lattice cell of a coordinate, and its smoothstep interpolation weight."""
    cell = int(math.floor(coordinate))  # on CUDA, floor returns a float
    fraction = coordinate - to_float(cell)
    return cell, fraction * fraction * (3.0 - 2.0 * fraction)


def compute_noise(point: Vector) -> float:
    """Value noise in [-1, 1], with a correlation length of 1."""
    x, weight_x = split_coordinate(point[0])
    y, weight_y = split_coordinate(point[1])
    z, weight_z = split_coordinate(point[2])
    total = 0.0
    for corner in range(4):
        step_y = corner & 1
        step_z = corner >> 1
        low = hash_cell(x, y + step_y, z + step_z)
        high = hash_cell(x + 1, y + step_y, z + step_z)
        weight = (weight_y if step_y else 1.0 - weight_y) * (weight_z if step_z else 1.0 - weight_z)
        total += weight * (low + weight_x * (high - low))
    return total
