"""Seeds that put one model into the pose of another, so that similar parts compete for each instance.

The CAD files need not share a frame or a size: the surfaces are registered after scaling both to unit size.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from robust_perception.array_types import FloatArray
from robust_perception.geometry.mesh import compute_face_areas, compute_principal_axes
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose_error import compute_symmetric_angle
from robust_perception.geometry.symmetry import make_axis_rotations

SURFACE_POINT_COUNT = 3000
TEST_POINT_COUNT = 100  # Of those, for ranking and refining the transforms.
MAX_EXTENT_DIFFERENCE = 0.2  # Along any principal axis, in sizes. Parts that differ more cannot be confused.
MAX_MEAN_DISTANCE = 0.15  # Between the registered surfaces, in sizes.
ROLL_COUNT = 12  # About each principal axis, since a part with equal moments has no unique axes.
MAX_TRANSFORM_COUNT = 6
MIN_START_SEPARATION_RAD = 0.35
ICP_ITERATION_COUNT = 6
MIN_SCALE_LOG_RATIO = 0.03  # Alignment converges across a smaller difference in size.


class NormalizedSurface(NamedTuple):
    points: FloatArray  # (n, 3) in the centred frame, divided by `size`
    size: float  # metres: the surface's root mean square distance from the centre
    axes: FloatArray  # (3, 3) principal axes as rows, right-handed

    @classmethod
    def from_part(cls, part: Part) -> "NormalizedSurface":
        rng = np.random.default_rng(0)
        cumulative_areas = np.cumsum(compute_face_areas(part.vertices, part.faces))
        quantiles = (rng.permutation(SURFACE_POINT_COUNT) + 0.5) / SURFACE_POINT_COUNT
        triangles = part.vertices[part.faces[np.searchsorted(cumulative_areas, quantiles * cumulative_areas[-1])]]
        points = np.einsum("nk,nkc->nc", rng.dirichlet(np.ones(3), SURFACE_POINT_COUNT), triangles)
        size = float(np.sqrt((points**2).sum(axis=1).mean()))
        axes = compute_principal_axes(part.vertices, part.faces)
        return cls(points / size, size, axes * np.linalg.det(axes))

    @property
    def extents(self) -> FloatArray:
        """The root mean square coordinate along each principal axis."""
        return np.asarray(np.sqrt(((self.points @ self.axes.T) ** 2).mean(axis=0)))


class LookAlikeTransforms(NamedTuple):
    """Seed i of a source pose (R, t) is (R @ rotations[i], scales[i] * (t + R @ translations[i]))."""

    rotations: FloatArray  # (k, 3, 3) source_from_target
    translations: FloatArray  # (k, 3) metres
    scales: FloatArray  # (k,) a larger part has the same image at a proportionally larger distance

    def generate_seeds(self, poses: FloatArray) -> FloatArray:
        """Return the target's seeds (n, k, 3, 4) for the source's `poses` (n, 3, 4)."""
        seeds = np.empty((len(poses), len(self.scales), 3, 4))
        seeds[..., :3] = poses[:, None, :, :3] @ self.rotations
        positions = poses[:, None, :, 3] + self.translations @ poses[:, :, :3].swapaxes(1, 2)
        seeds[..., 3] = self.scales[:, None] * positions
        return seeds


def register_look_alike(source: NormalizedSurface, target: NormalizedSurface, part: Part) -> LookAlikeTransforms | None:
    """Register `target`, the surface of `part`, with `source`. Returns None if the two have different shapes."""
    if np.abs(source.extents - target.extents).max() > MAX_EXTENT_DIFFERENCE:
        return None
    tree = cKDTree(source.points)
    points = target.points[:TEST_POINT_COUNT]
    starts = _make_start_rotations(source.axes, target.axes)
    distances = tree.query(points @ starts.swapaxes(1, 2))[0].mean(axis=1)
    starts = starts[np.argsort(distances, kind="stable")]
    distinct_starts: list[FloatArray] = []
    while len(starts) and len(distinct_starts) < MAX_TRANSFORM_COUNT:
        distinct_starts.append(starts[0])
        starts = starts[compute_symmetric_angle(part.symmetry, starts[0], starts) > MIN_START_SEPARATION_RAD]
    size_ratio = target.size / source.size
    transforms = []
    for scale in [size_ratio, 1.0] if abs(np.log(size_ratio)) > MIN_SCALE_LOG_RATIO else [1.0]:
        for start in distinct_starts:
            rotation, translation, distance = _run_icp(tree, points * size_ratio / scale, start)
            if distance < MAX_MEAN_DISTANCE:
                transforms.append((rotation, translation * source.size, scale))
    return LookAlikeTransforms(*map(np.array, zip(*transforms, strict=True))) if transforms else None


def _make_start_rotations(source_axes: FloatArray, target_axes: FloatArray) -> FloatArray:
    """Return the identity, for CAD files with the same axes, and rotations that share a principal axis."""
    angles = np.arange(ROLL_COUNT) * 2 * np.pi / ROLL_COUNT
    starts = [np.eye(3)[None]]
    for axis in np.eye(3):
        rolls = make_axis_rotations(axis, angles)
        flip = np.diag(2 * np.roll(axis, 1) - 1)
        starts.append(source_axes.T @ np.concatenate([rolls, rolls @ flip]) @ target_axes)
    return np.concatenate(starts)


def _run_icp(tree: cKDTree, points: FloatArray, rotation: FloatArray) -> tuple[FloatArray, FloatArray, float]:
    """Register `points` with those of `tree`. Returns the rotation, the translation and the mean distance."""
    translation = np.zeros(3)
    for _ in range(ICP_ITERATION_COUNT):
        distances, indices = tree.query(points @ rotation.T + translation)
        matches = tree.data[indices]
        left, _, right = np.linalg.svd((matches - matches.mean(axis=0)).T @ points)
        rotation = left * [1, 1, np.linalg.det(left @ right)] @ right
        translation = matches.mean(axis=0) - rotation @ points.mean(axis=0)
    return rotation, translation, float(distances.mean())
