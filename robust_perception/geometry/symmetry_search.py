"""Symmetry detection on a mesh.

Self-registration gives the near-symmetries and proposes axes, in addition to the principal axes. A rotation about a
proposed axis is an exact symmetry only if it keeps every test point on the surface.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.spatial.transform import Rotation

from robust_perception.array_types import FloatArray, IntArray
from robust_perception.errors import InputError
from robust_perception.geometry.mesh import IndexArray, compute_principal_axes
from robust_perception.geometry.self_registration import (
    MIN_ROTATION_SEPARATION_RAD,
    find_near_reflections,
    make_flips,
    register_with_self,
    select_distinct_rotations,
)
from robust_perception.geometry.surface_samples import SampledSurface
from robust_perception.geometry.symmetry import MAX_SYMMETRY_ORDER, DeclaredSymmetry, Symmetry, make_axis_rotations

INCOMMENSURATE_ANGLES_RAD = np.array([2.4, 1.0, 0.37, 1.77])  # No n-fold symmetry contains all of them.
MAX_NEAR_ROTATION_COUNT = 12
MIN_NEAR_ROTATION_OVERLAP = 0.5
MIN_NEAR_AXIS_OVERLAP = 0.7  # higher, since any plate overlaps half of its surface when rotated about its normal
MIN_CANDIDATE_AXIS_OVERLAP = 0.9  # for a rotation's axis to be tested for exact symmetry
MAX_CANDIDATE_AXIS_COUNT = 9  # Two axes suffice to generate any finite rotation group.
ANGLE_TOLERANCE_RAD = np.radians(0.8)  # under half a step of MAX_SYMMETRY_ORDER
OCTAHEDRAL_GROUP_ORDER = 24
ICOSAHEDRAL_GROUP_ORDER = 60
FLIP_AZIMUTH_STEP_RAD = np.radians(0.25)
MAX_FLIP_ATTEMPT_COUNT = 12
COUNTEREXAMPLE_BATCH_SIZE = 8


def find_symmetry(
    vertices: FloatArray, faces: IndexArray, diameter: float, declared: Sequence[DeclaredSymmetry] = ()
) -> Symmetry:
    """Detect the symmetries about the origin, and merge them with `declared`."""
    surface = SampledSurface(vertices / diameter, faces)
    principal_axes = compute_principal_axes(vertices, faces)
    rotations, translations, overlaps = register_with_self(surface, principal_axes)
    axes = _select_candidate_axes(principal_axes, rotations[overlaps > MIN_CANDIDATE_AXIS_OVERLAP])
    exact = _find_exact_symmetry(_SymmetryValidator(surface), axes)
    symmetry = replace(_merge_declared_symmetries(exact, declared), exact=exact) if declared else exact
    indices = np.flatnonzero(overlaps > MIN_NEAR_ROTATION_OVERLAP)
    indices = indices[select_distinct_rotations(exact, rotations[indices], MAX_NEAR_ROTATION_COUNT, np.eye(3))]
    indices = indices[np.argsort(-overlaps[indices], kind="stable")]
    mirror_rotations, mirror_translations = find_near_reflections(surface, principal_axes, symmetry)
    return replace(
        symmetry,
        mirror_rotations=mirror_rotations,
        mirror_shifts=mirror_translations * diameter,
        near_rotations=rotations[indices],
        near_shifts=translations[indices] * diameter,
        near_axis=_find_near_axis(surface, axes) if exact.axis is None else None,
    )


def estimate_declared_center(
    vertices: FloatArray, faces: IndexArray, diameter: float, declared: Sequence[DeclaredSymmetry]
) -> FloatArray:
    """Position each declared axis for maximum overlap, and return their common point nearest to the origin."""
    rotations = np.concatenate([_make_generators(symmetry) for symmetry in declared])
    surface = SampledSurface(vertices / diameter, faces)
    loss_scales = np.geomspace(0.1, 0.002, 14)
    _, translations = surface.run_icp(
        rotations, np.zeros((len(rotations), 3)), 2000, loss_scales, update_rotation=False
    )
    center = np.linalg.lstsq((np.eye(3) - rotations).reshape(-1, 3), translations.ravel(), rcond=1e-3)[0]
    return np.asarray(center * diameter)


def _make_generators(symmetry: DeclaredSymmetry) -> FloatArray:
    angles = np.array([2 * np.pi / symmetry.order]) if symmetry.order else INCOMMENSURATE_ANGLES_RAD
    return make_axis_rotations(symmetry.direction, angles)


class _SymmetryValidator:
    """Tests rotations for exact symmetry. Test points that rejected one rotation are tried first on the next."""

    def __init__(self, surface: SampledSurface) -> None:
        self.surface = surface
        self._counterexamples = surface.test_points[: 3 * COUNTEREXAMPLE_BATCH_SIZE]

    def filter_candidates(self, rotations: FloatArray) -> IntArray:
        """Return the indices of the rotations that no known counterexample rejects."""
        remaining = np.arange(len(rotations))
        for start in range(0, len(self._counterexamples), COUNTEREXAMPLE_BATCH_SIZE):
            if len(remaining):
                batch = self._counterexamples[start : start + COUNTEREXAMPLE_BATCH_SIZE]
                remaining = remaining[self.surface.compute_deviations(rotations[remaining], batch).max(axis=1) <= 1]
        return remaining

    def are_symmetries(self, rotations: FloatArray) -> bool:
        """Whether all `rotations` are symmetries. At most four of them are checked against all test points."""
        if len(self.filter_candidates(rotations)) < len(rotations):
            return False
        for rotation in rotations[np.unique((np.array([0, 0.27, 0.5, 0.83]) * len(rotations)).astype(int))]:
            for test_points in np.split(self.surface.test_points, [500]):
                failures = test_points[self.surface.compute_deviations(rotation[None], test_points)[0] > 1]
                if len(failures):
                    self._counterexamples = np.vstack([failures[:COUNTEREXAMPLE_BATCH_SIZE], self._counterexamples])
                    return False
        return True


def _make_continuous_symmetry(axis: FloatArray, has_flip: bool) -> Symmetry:
    identity = np.eye(3)[None]
    return Symmetry(np.concatenate([identity, make_flips(axis, np.zeros(1))]) if has_flip else identity, axis)


def _find_exact_symmetry(validator: _SymmetryValidator, axes: FloatArray) -> Symmetry:
    for axis in axes:
        if validator.are_symmetries(make_axis_rotations(axis, INCOMMENSURATE_ANGLES_RAD)):
            return _make_continuous_symmetry(axis, validator.are_symmetries(make_flips(axis, np.zeros(1))))
    groups: list[FloatArray] = []
    for axis in axes:
        group = _find_cyclic_group(validator, axis)
        flip = _find_flip(validator, axis)
        groups.append(group if flip is None else np.concatenate([group, group @ flip]))
        if len(groups[-1]) > OCTAHEDRAL_GROUP_ORDER:  # No other axis can extend so large a cyclic or dihedral group.
            break
    largest_group = max(groups, key=len)
    for group in groups:  # The polyhedral groups have several axes of order above 2.
        if len(largest_group) >= ICOSAHEDRAL_GROUP_ORDER:
            break
        merged = _generate_group(np.concatenate([largest_group, group]), ICOSAHEDRAL_GROUP_ORDER)
        if merged is not None and len(merged) > len(largest_group) and validator.are_symmetries(merged[1:]):
            largest_group = merged
    return Symmetry(largest_group)


def _find_cyclic_group(validator: _SymmetryValidator, axis: FloatArray) -> FloatArray:
    """Return the largest cyclic symmetry group (n, 3, 3) about `axis`, starting with the identity."""
    all_orders = np.arange(MAX_SYMMETRY_ORDER, 1, -1)
    orders = all_orders
    # Prefilter each order by its generator, and by its elements near 180 and 120 degrees.
    for step_counts in (np.ones_like(all_orders), all_orders // 2, (all_orders + 1) // 3):
        if len(orders):
            angles = 2 * np.pi * step_counts[MAX_SYMMETRY_ORDER - orders] / orders
            orders = orders[validator.filter_candidates(make_axis_rotations(axis, angles))]
    for order in orders:
        group = make_axis_rotations(axis, 2 * np.pi * np.arange(order) / order)
        if validator.are_symmetries(group[1:]):
            return group
    return np.eye(3)[None]


def _find_flip(validator: _SymmetryValidator, axis: FloatArray) -> FloatArray | None:
    """Return a symmetry (3, 3) that reverses `axis`, or None."""
    surface = validator.surface
    azimuths = np.arange(0, np.pi, FLIP_AZIMUTH_STEP_RAD)

    def compute_mean_deviation(azimuth: float) -> float:
        flips = make_flips(axis, np.array([azimuth]))
        return float(np.mean(surface.compute_deviations(flips, surface.test_points[:600])))

    for _ in range(MAX_FLIP_ATTEMPT_COUNT):  # Each failed attempt adds counterexamples.
        azimuths = azimuths[validator.filter_candidates(make_flips(axis, azimuths))]
        if not len(azimuths):
            break
        interval = np.split(azimuths, np.flatnonzero(np.diff(azimuths) > 1.5 * FLIP_AZIMUTH_STEP_RAD) + 1)[0]
        bounds = (interval[0] - FLIP_AZIMUTH_STEP_RAD, interval[-1] + FLIP_AZIMUTH_STEP_RAD)
        best_azimuth = minimize_scalar(compute_mean_deviation, bounds=bounds, method="bounded").x
        for flip in make_flips(axis, np.array([best_azimuth, np.median(interval)])):
            if validator.are_symmetries(flip[None]):
                return np.asarray(flip)
        azimuths = np.setdiff1d(azimuths, interval[len(interval) // 2])
        if not len(azimuths):
            break
    return None


def _generate_group(generators: FloatArray, max_order: int) -> FloatArray | None:
    """Return the closure of `generators`, starting with the identity; None if it has over `max_order` elements."""
    group = np.eye(3)[None]
    index = 0
    while index < len(group) <= max_order:
        for product in group[index] @ generators:
            if np.sum(group * product, axis=(1, 2)).max() < 1 + 2 * np.cos(ANGLE_TOLERANCE_RAD):
                group = np.concatenate([group, product[None]])
        index += 1
    return group if len(group) <= max_order else None


def _merge_declared_symmetries(detected: Symmetry, declared: Sequence[DeclaredSymmetry]) -> Symmetry:
    """Return the group that `detected` and `declared` generate. Raises InputError if that is all of SO(3)."""
    continuous_axes = [symmetry.direction for symmetry in declared if symmetry.order == 0]
    if detected.axis is not None:
        continuous_axes.append(detected.axis)
    generators = np.concatenate([*map(_make_generators, declared), detected.rotations])
    if continuous_axes:
        axis = continuous_axes[0]
        generator_cosines = generators @ axis @ axis
        axis_cosines = np.array(continuous_axes) @ axis
        if min(np.abs(generator_cosines).min(), np.abs(axis_cosines).min()) > np.cos(ANGLE_TOLERANCE_RAD):
            return _make_continuous_symmetry(axis, has_flip=bool(generator_cosines.min() < 0))
    elif (group := _generate_group(generators, 2 * MAX_SYMMETRY_ORDER)) is not None:
        return Symmetry(group)
    raise InputError(
        f"The declared symmetries and the part's own ({detected.describe()}) together make every pose the same. "
        "Check the declared axes, which are directions in the CAD file."
    )


def _select_candidate_axes(principal_axes: FloatArray, rotations: FloatArray) -> FloatArray:
    """Return the principal axes, then the distinct axes of `rotations`, those with angles nearest 90 degrees first."""
    rotation_vectors = Rotation.from_matrix(np.concatenate([np.eye(3)[None], rotations])).as_rotvec()
    angles = np.linalg.norm(rotation_vectors, axis=1)
    axes = list(principal_axes)
    for index in np.argsort(np.abs(angles - np.pi / 2), kind="stable"):
        max_projection = np.abs(np.array(axes) @ rotation_vectors[index]).max()
        is_new_axis = max_projection < angles[index] * np.cos(ANGLE_TOLERANCE_RAD / 4)
        if angles[index] > MIN_ROTATION_SEPARATION_RAD and is_new_axis:
            axes.append(rotation_vectors[index] / angles[index])
    return np.array(axes[:MAX_CANDIDATE_AXIS_COUNT])


def _find_near_axis(surface: SampledSurface, axes: FloatArray) -> FloatArray | None:
    """Return the best axis of approximate continuous symmetry, or None if its overlap is too low."""
    rotations = np.concatenate([make_axis_rotations(axis, INCOMMENSURATE_ANGLES_RAD) for axis in axes])
    translations = np.zeros((len(rotations), 3))
    loss_scales = np.geomspace(0.04, 0.01, 4)
    _, translations = surface.run_icp(rotations, translations, 200, loss_scales, coarse=True, update_rotation=False)
    overlaps = surface.compute_overlaps(rotations, translations, 500).reshape(len(axes), -1).mean(axis=1)
    return axes[np.argmax(overlaps)] if overlaps.max() > MIN_NEAR_AXIS_OVERLAP else None
