"""Seeds for rival poses, whose image resembles a given pose's: near-symmetries, flips, depth reversals and tilts."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from robust_perception.array_types import FloatArray
from robust_perception.geometry.mesh import compute_principal_axes
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import make_rotation_to_z
from robust_perception.geometry.pose_error import compute_symmetric_angle
from robust_perception.geometry.symmetry import Symmetry, make_axis_rotations

AXIAL_STEP_COUNT = 20  # per revolution about an axis of approximate continuous symmetry
TILT_RINGS = ((0.12, 4), (0.3, 6))  # tilt angle in radians, and the number of tilt directions
MIN_SEED_SEPARATION_RAD = 0.15  # Closer seeds converge to the same pose.
_DEPTH_REFLECTION = np.diag([1.0, 1.0, -1.0])  # leaves an orthographic image unchanged
_IDENTITY = np.eye(3)


class AmbiguityKind(Enum):
    """Why a seed may resemble the pose that it is generated from."""

    IDENTITY = auto()
    NEAR_SYMMETRY = auto()
    AXIAL_ROTATION = auto()  # about Symmetry.near_axis
    FLIP = auto()  # 180 degrees about a principal axis
    DEPTH_REVERSAL = auto()
    TILT = auto()
    MIRROR_IMAGE = auto()


class _Transform(NamedTuple):
    kind: AmbiguityKind
    view_transform: FloatArray = _IDENTITY
    part_transform: FloatArray = _IDENTITY
    translation: FloatArray = np.zeros(3)


@dataclass(frozen=True, eq=False)
class AmbiguityTransforms:
    """Transforms from a pose (R, t) of the centred part to k seeds.

    Seed i is R' = Sᵀ @ view_transforms[i] @ S @ R @ part_transforms[i] and t' = t + R @ translations[i], where S
    rotates the line of sight to +z.
    """

    kinds: tuple[AmbiguityKind, ...]
    view_transforms: FloatArray  # (k, 3, 3)
    part_transforms: FloatArray  # (k, 3, 3)
    translations: FloatArray  # (k, 3) metres

    @classmethod
    def from_part(cls, part: Part, symmetry: Symmetry) -> "AmbiguityTransforms":
        """Build the transforms to poses of `part` that differ modulo `symmetry`. The first is the identity."""
        return cls._from_list(_remove_duplicates(_list_shape_ambiguities(part), symmetry) + _list_tilts())

    @classmethod
    def from_near_symmetries(cls, part: Part, symmetry: Symmetry) -> "AmbiguityTransforms | None":
        """Build the transforms that nearly map `part` on to itself, modulo `symmetry`. None if it has none."""
        transforms = _remove_duplicates(_list_near_symmetries(part.symmetry), symmetry)[1:]
        return cls._from_list(transforms) if transforms else None

    @classmethod
    def from_mirrored_part(cls, part: Part) -> "AmbiguityTransforms":
        """Build the transforms to poses of the mirror image of `part`. The seeds' matrices have determinant -1."""
        reflections = zip(-part.symmetry.mirror_rotations, part.symmetry.mirror_shifts, strict=True)
        transforms = [_Transform(AmbiguityKind.MIRROR_IMAGE, _IDENTITY, *reflection) for reflection in reflections]
        return cls._from_list([*transforms, _Transform(AmbiguityKind.MIRROR_IMAGE, _DEPTH_REFLECTION)])

    @classmethod
    def _from_list(cls, transforms: list[_Transform]) -> "AmbiguityTransforms":
        kinds, view_transforms, part_transforms, translations = zip(*transforms, strict=True)
        return cls(kinds, np.array(view_transforms), np.array(part_transforms), np.array(translations))

    def generate_seeds(self, poses: FloatArray) -> FloatArray:
        """Return the seeds (n, k, 3, 4) of `poses` (n, 3, 4)."""
        view_from_camera = np.array([make_rotation_to_z(t / np.linalg.norm(t)) for t in poses[:, :, 3]])[:, None]
        view_from_part = view_from_camera @ poses[:, None, :, :3]
        seeds = np.empty((len(poses), len(self.kinds), 3, 4))
        seeds[..., :3] = view_from_camera.swapaxes(2, 3) @ self.view_transforms @ view_from_part @ self.part_transforms
        seeds[..., 3] = poses[:, None, :, 3] + self.translations @ poses[:, :, :3].swapaxes(1, 2)
        return seeds


def _list_near_symmetries(symmetry: Symmetry) -> list[_Transform]:
    """The first is the identity."""
    transforms = [_Transform(AmbiguityKind.IDENTITY)]
    for rotation, translation in zip(symmetry.near_rotations, symmetry.near_shifts, strict=True):
        transforms.append(_Transform(AmbiguityKind.NEAR_SYMMETRY, _IDENTITY, rotation, translation))
    if symmetry.near_axis is not None:
        angles = np.arange(1, AXIAL_STEP_COUNT) * 2 * np.pi / AXIAL_STEP_COUNT
        rotations = make_axis_rotations(symmetry.near_axis, angles)
        transforms += [_Transform(AmbiguityKind.AXIAL_ROTATION, _IDENTITY, rotation) for rotation in rotations]
    return transforms


def _list_shape_ambiguities(part: Part) -> list[_Transform]:
    transforms = _list_near_symmetries(part.symmetry)
    reflections = [_IDENTITY - 2 * np.outer(axis, axis) for axis in compute_principal_axes(part.vertices, part.faces)]
    transforms += [_Transform(AmbiguityKind.FLIP, _IDENTITY, -reflection) for reflection in reflections]
    transforms += [
        _Transform(AmbiguityKind.DEPTH_REVERSAL, _DEPTH_REFLECTION, reflection) for reflection in reflections
    ]
    return transforms


def _remove_duplicates(transforms: list[_Transform], symmetry: Symmetry) -> list[_Transform]:
    """Keep the first of the transforms that are within MIN_SEED_SEPARATION_RAD of each other, modulo `symmetry`."""
    distinct: list[_Transform] = []
    for transform in transforms:
        angles = (
            compute_symmetric_angle(symmetry, transform.part_transform @ other.part_transform.T, _IDENTITY)
            for other in distinct
            if other.view_transform is transform.view_transform
        )
        if all(angle > MIN_SEED_SEPARATION_RAD for angle in angles):
            distinct.append(transform)
    return distinct


def _list_tilts() -> list[_Transform]:
    transforms = []
    for angle, direction_count in TILT_RINGS:
        azimuths = np.arange(direction_count) * 2 * np.pi / direction_count + angle
        axes = np.column_stack([np.cos(azimuths), np.sin(azimuths), np.zeros(direction_count)])
        transforms += [_Transform(AmbiguityKind.TILT, tilt) for tilt in Rotation.from_rotvec(angle * axes).as_matrix()]
    return transforms
