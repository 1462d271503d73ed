"""Rigid transforms and rotation utilities."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from robust_perception.array_types import FloatArray
from robust_perception.jit.compilation import kernel


@dataclass(frozen=True, eq=False)
class Pose:
    """The rigid transform x' = rotation @ x + translation."""

    rotation: FloatArray  # (3, 3)
    translation: FloatArray  # (3,) metres

    @classmethod
    def identity(cls) -> "Pose":
        return cls(np.eye(3), np.zeros(3))

    @classmethod
    def from_quaternion(cls, position: FloatArray, orientation: FloatArray) -> "Pose":
        """Construct from a position and a quaternion in the order x, y, z, w."""
        return cls(Rotation.from_quat(orientation).as_matrix(), np.array(position, float))

    @classmethod
    def from_matrix(cls, matrix: FloatArray) -> "Pose":
        """Construct from a 3x4 or 4x4 matrix [R | t]."""
        return cls(matrix[:3, :3].copy(), matrix[:3, 3].copy())

    @property
    def matrix(self) -> FloatArray:
        """The 3x4 matrix [R | t], as a new array in C order."""
        matrix = np.empty((3, 4))
        matrix[:, :3] = self.rotation
        matrix[:, 3] = self.translation
        return matrix

    @property
    def quaternion(self) -> FloatArray:
        """The rotation as x, y, z, w, with w >= 0."""
        return compute_quaternion(self.rotation)

    def apply(self, points: FloatArray) -> FloatArray:
        """Transform `points` (..., 3)."""
        return np.asarray(points @ self.rotation.T + self.translation)

    def inverse(self) -> "Pose":
        return Pose(self.rotation.T.copy(), -self.rotation.T @ self.translation)

    def __matmul__(self, other: "Pose") -> "Pose":
        return Pose(self.rotation @ other.rotation, self.apply(other.translation))


def compute_quaternion(rotation: FloatArray) -> FloatArray:
    """Convert `rotation` (3, 3) to a unit quaternion x, y, z, w with w >= 0, by Shepperd's method."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotation.tolist()
    # Each row is the quaternion times one of its entries. The largest entry is the best conditioned.
    rows = (
        (1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
        (zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
    )
    row = rows[max(range(4), key=lambda index: rows[index][index])]
    return np.array(row) / (math.hypot(*row) if row[3] >= 0 else -math.hypot(*row))


def translate_covariance(covariance: FloatArray, lever_arm: FloatArray) -> FloatArray:
    """Move the reference point of a 6x6 (translation, rotation) covariance by `lever_arm`, in the same axes."""
    x, y, z = lever_arm
    jacobian = np.eye(6)
    jacobian[:3, 3:] = [[0, z, -y], [-z, 0, x], [y, -x, 0]]
    return np.asarray(jacobian @ covariance @ jacobian.T)


@kernel
def rotate_in_place(rotation: FloatArray, x: float, y: float, z: float) -> None:
    """Left-multiply the first three columns of `rotation` by exp([x, y, z]), using Rodrigues' formula."""
    angle = np.sqrt(x * x + y * y + z * z) + 1e-12
    x, y, z = x / angle, y / angle, z / angle
    sine = np.sin(angle)
    cosine = np.cos(angle)
    for column in range(3):
        a, b, c = rotation[0, column], rotation[1, column], rotation[2, column]
        axial_term = (x * a + y * b + z * c) * (1 - cosine)
        rotation[0, column] = a * cosine + (y * c - z * b) * sine + x * axial_term
        rotation[1, column] = b * cosine + (z * a - x * c) * sine + y * axial_term
        rotation[2, column] = c * cosine + (x * b - y * a) * sine + z * axial_term


def make_rotation_to_z(direction: FloatArray) -> FloatArray:
    """Return the minimal rotation (3, 3) that maps the unit vector `direction` to +z."""
    x, y, z = direction
    if z < -1 + 1e-9:
        return np.diag([1.0, -1.0, -1.0])
    k = 1 / (1 + z)
    return np.array([[1 - k * x * x, -k * x * y, -x], [-k * x * y, 1 - k * y * y, -y], [x, y, z]])
