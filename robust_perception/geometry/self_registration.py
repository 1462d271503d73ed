"""Multi-start registration of a surface, or of its mirror image, with itself."""

import numpy as np
from scipy.spatial.transform import Rotation

from robust_perception.array_types import FloatArray, IntArray
from robust_perception.geometry.pose import make_rotation_to_z
from robust_perception.geometry.pose_error import compute_symmetric_angle
from robust_perception.geometry.surface_samples import SampledSurface
from robust_perception.geometry.symmetry import Symmetry, make_axis_rotations

RANDOM_START_COUNT = 400  # Any rotation is about 25 degrees from a start, within ICP's basin of convergence.
REFINED_START_COUNT = 60  # starts that proceed to fine ICP
MIN_ROTATION_SEPARATION_RAD = np.radians(20)  # Pose refinement converges across smaller differences.
MIN_CHIRAL_DISTANCE_DIAMETERS = 0.03  # A part is chiral if its mirror image differs by more.
MAX_REFLECTION_COUNT = 5


def make_flips(axis: FloatArray, azimuths: FloatArray) -> FloatArray:
    """Return the 180-degree rotations (n, 3, 3) about the lines perpendicular to `axis` at `azimuths` (n,)."""
    lines = np.column_stack([np.cos(azimuths), np.sin(azimuths)]) @ make_rotation_to_z(axis)[:2]
    return np.asarray(2 * lines[:, :, None] * lines[:, None] - np.eye(3))


def register_with_self(
    surface: SampledSurface, principal_axes: FloatArray, chirality: int = 1
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Find transforms x' = chirality * rotation @ x + translation that map much of `surface` on to itself.

    Returns the rotations, translations and overlaps: first those started from the 180-degree rotations about
    `principal_axes`, then the rest by decreasing overlap. With `chirality` -1 the transforms are reflections.
    """
    matrices = chirality * _make_start_rotations(principal_axes)
    translations = np.zeros((len(matrices), 3))
    matrices, translations = surface.run_icp(matrices, translations, 100, np.geomspace(0.1, 0.01, 9), coarse=True)
    order = _rank_starts(surface.compute_overlaps(matrices, translations, 400, coarse=True))
    excluded = np.eye(3) if chirality > 0 else None
    order = order[select_distinct_rotations(Symmetry(), chirality * matrices[order], REFINED_START_COUNT, excluded)]
    matrices, translations = surface.run_icp(matrices[order], translations[order], 400, np.geomspace(0.01, 0.002, 4))
    overlaps = surface.compute_overlaps(matrices, translations, 1000)
    order = _rank_starts(overlaps)
    return chirality * matrices[order], translations[order], overlaps[order]


def find_near_reflections(
    surface: SampledSurface, principal_axes: FloatArray, symmetry: Symmetry
) -> tuple[FloatArray, FloatArray]:
    """Return the R and t of the reflections x' = -R @ x + t with the highest overlap; none for an achiral surface."""
    if symmetry.axis is None:
        rotations, translations, overlaps = register_with_self(surface, principal_axes, chirality=-1)
        if not surface.is_invariant_under_any(-rotations, translations, MIN_CHIRAL_DISTANCE_DIAMETERS):
            order = np.argsort(-overlaps, kind="stable")
            order = order[select_distinct_rotations(symmetry, rotations[order], MAX_REFLECTION_COUNT)]
            return rotations[order], translations[order]
    return np.zeros((0, 3, 3)), np.zeros((0, 3))


def select_distinct_rotations(
    symmetry: Symmetry, rotations: FloatArray, max_count: int, excluded: FloatArray | None = None
) -> IntArray:
    """Return the indices of the first rotations that are separated from each other and from `excluded` (3, 3)."""
    selected: list[int] = []
    remaining = np.arange(len(rotations))
    while len(selected) < max_count:
        if excluded is not None:
            angles = compute_symmetric_angle(symmetry, excluded, rotations[remaining])
            remaining = remaining[angles > MIN_ROTATION_SEPARATION_RAD]
        if not len(remaining):
            break
        selected.append(remaining[0])
        excluded = rotations[remaining[0]]
    return np.array(selected, int)


def _make_start_rotations(principal_axes: FloatArray) -> FloatArray:
    """Return the three principal flips, regular rotations and flips about each principal axis, and random rotations."""
    angles = np.radians(np.r_[30:360:30, 45:360:90, 72:360:72])
    starts = [make_axis_rotations(axis, np.array([np.pi])) for axis in principal_axes]
    for axis in principal_axes:
        starts += [make_axis_rotations(axis, angles), make_flips(axis, angles / 2)]
    starts.append(Rotation.from_quat(np.random.default_rng(0).normal(size=(RANDOM_START_COUNT, 4))).as_matrix())
    return np.concatenate(starts)


def _rank_starts(overlaps: FloatArray) -> IntArray:
    """Order the starts by decreasing overlap, but keep the three principal flips first."""
    return np.asarray(np.r_[:3, 3 + np.argsort(-overlaps[3:], kind="stable")])
