"""Sample the viewing region, and map any view direction to the nearest sampled view.

A view direction is a unit vector in the part's frame, from the camera to the part's center.
"""

import numpy as np
from scipy.spatial import cKDTree

from robust_perception.array_types import FloatArray, Int32Array
from robust_perception.geometry.directions import sample_sphere_directions
from robust_perception.geometry.pose import make_rotation_to_z
from robust_perception.geometry.symmetry import Symmetry, make_axis_rotations
from robust_perception.prediction.viewpoint_model import CUBE_MAP_SIZE, ViewpointModel
from robust_perception.settings import TrainingSettings

SPHERE_VIEW_COUNT = 1200  # 6 degrees apart, so a limb's position error is at most 0.3% of its radius.
MERIDIAN_STEP_RAD = np.radians(2)  # Between the views of a part with continuous symmetry, which needs one meridian.
MAX_VIEW_DISTANCE_RAD = np.radians(8)  # A direction farther than this from every sampled view has no view.
# Of symmetrically equivalent directions, the nearest to this one is sampled. It lies on no common symmetry axis.
REFERENCE_DIRECTION = np.array([0.31, 0.17, 0.935])


def sample_views(symmetry: Symmetry, settings: TrainingSettings) -> tuple[FloatArray, FloatArray]:
    """Return directions (n, 3) that cover the viewing region once up to exact symmetry, and area fractions (n,)."""
    exact = symmetry.exact or symmetry
    group_order = len(exact.rotations)
    if exact.axis is None:
        directions = sample_sphere_directions(SPHERE_VIEW_COUNT * min(group_order, 1 + group_order // 4))
        cosines = directions @ (exact.rotations @ REFERENCE_DIRECTION).T
        directions = directions[cosines[:, 0] >= cosines.max(1) - 1e-9]
        areas = np.ones(len(directions))
    else:
        polar_angles = np.arange(MERIDIAN_STEP_RAD / 2, np.pi / group_order, MERIDIAN_STEP_RAD)
        perpendicular = make_rotation_to_z(exact.axis)[0]
        directions = np.outer(np.cos(polar_angles), exact.axis) + np.outer(np.sin(polar_angles), perpendicular)
        areas = np.sin(polar_angles)
    tilts = compute_tilts(directions, symmetry, settings)
    is_in_region = tilts <= np.radians(settings.max_tilt_deg) + MAX_VIEW_DISTANCE_RAD / 2
    return directions[is_in_region], areas[is_in_region] / areas[is_in_region].sum()


def compute_tilts(directions: FloatArray, symmetry: Symmetry, settings: TrainingSettings) -> FloatArray:
    """Return the angles (n,) in radians between `settings.up` and the camera, modulo `symmetry`."""
    up = np.array(settings.up) / np.linalg.norm(settings.up)
    return np.asarray(np.arccos(np.clip((-directions @ (_discretize_symmetry(symmetry) @ up).T).max(1), -1, 1)))


def build_view_lookup(directions: FloatArray, symmetry: Symmetry) -> tuple[Int32Array, FloatArray]:
    """Return `ViewpointModel.view_lookup` and `ViewpointModel.symmetry_lookup` for the sampled `directions` (n, 3)."""
    coordinates = (np.arange(CUBE_MAP_SIZE) + 0.5) * 2 / CUBE_MAP_SIZE - 1
    first, second = np.meshgrid(coordinates, coordinates, indexing="ij")
    faces = [
        np.roll(np.stack([np.full_like(first, sign), first, second], axis=-1), axis, axis=-1)
        for axis in range(3)
        for sign in (-1.0, 1.0)
    ]
    cell_centers = np.reshape(faces, (-1, 3))
    cell_directions = cell_centers / np.linalg.norm(cell_centers, axis=1, keepdims=True)
    rotations = _discretize_symmetry(symmetry)
    equivalent_directions = np.einsum("gij,vj->gvi", rotations, directions).reshape(-1, 3)
    distances, nearest = cKDTree(equivalent_directions).query(cell_directions)
    rotation_indices, view_indices = np.divmod(nearest, len(directions))
    view_lookup = np.where(distances < MAX_VIEW_DISTANCE_RAD, view_indices, -1)
    return view_lookup.astype(np.int32), rotations[rotation_indices]


def read_view_symmetry(viewpoint_model: ViewpointModel) -> Symmetry:
    """Return the rotations under which `viewpoint_model` shares its views. A continuous symmetry is discretised."""
    rotations = viewpoint_model.symmetry_lookup
    keys = rotations.reshape(-1, 9) @ np.sqrt(np.arange(2, 11) + np.pi)  # Distinct rotations give distinct keys.
    return Symmetry(rotations[np.unique(keys, return_index=True)[1]])


def _discretize_symmetry(symmetry: Symmetry) -> FloatArray:
    """Return the symmetry group's rotations (k, 3, 3), with a continuous symmetry sampled every MERIDIAN_STEP_RAD."""
    if symmetry.axis is None:
        return symmetry.rotations
    axial_rotations = make_axis_rotations(symmetry.axis, np.arange(0, 2 * np.pi - 1e-9, MERIDIAN_STEP_RAD))
    return np.asarray(axial_rotations[:, None] @ symmetry.rotations[None]).reshape(-1, 3, 3)
