"""Detection of views in which a pose outside the tolerance projects to nearly the same edges."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.spatial import cKDTree

from robust_perception.array_types import FloatArray
from robust_perception.estimation.edge_residuals import EdgeModality
from robust_perception.estimation.edge_samples import EdgeSamples, sample_edges
from robust_perception.estimation.refinement import refine_pose
from robust_perception.geometry.ambiguity import AmbiguityKind, AmbiguityTransforms
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import exceeds_tolerance
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.sensors.noise import estimate_noise
from robust_perception.sensors.rectification import RectifiedImage
from robust_perception.settings import Settings

MAX_AMBIGUOUS_EDGE_DIFFERENCE = 0.06  # A shadow or a low-contrast face can hide this fraction of the edges.
MAX_REFINEMENT_EDGE_DIFFERENCE = 0.5  # A seed that differs by more is not refined.
MATCH_THRESHOLD_PX = 1.5
SAMPLE_SPACING_PX = 2.0
ORIENTATION_WEIGHT_PX_PER_RAD = 3.0  # Converts a difference in edge orientation to a distance.

_get_ambiguity_transforms = lru_cache(maxsize=1)(AmbiguityTransforms.from_part)


@dataclass(frozen=True, eq=False)
class AmbiguousPose:
    pose: Pose
    kind: AmbiguityKind
    edge_difference: float  # The fraction of both poses' edge samples that have no match in the other pose.


def find_most_similar_pose(
    part: Part, mesh: EdgeMesh, pose: Pose, image: RectifiedImage, settings: Settings
) -> AmbiguousPose | None:
    """Return the rival outside the tolerance whose edges differ least from those of `pose`, which `image` shows."""
    reference_edges = sample_edges(mesh, pose, image.pinhole, SAMPLE_SPACING_PX)
    modality = EdgeModality(image, estimate_noise(image.pixels).sigma, settings)

    def compare_rival(rival: Pose, kind: AmbiguityKind) -> AmbiguousPose:
        rival_edges = sample_edges(mesh, rival, image.pinhole, SAMPLE_SPACING_PX)
        return AmbiguousPose(rival, kind, _compute_edge_difference(reference_edges, rival_edges))

    candidates = []
    for kind, seed in _generate_rival_seeds(part, pose):
        if not exceeds_tolerance(pose, seed, part, settings):
            continue
        candidates.append(compare_rival(seed, kind))
        if candidates[-1].edge_difference < MAX_REFINEMENT_EDGE_DIFFERENCE:
            refinement = refine_pose(mesh, [modality], seed, settings)
            if refinement is not None and exceeds_tolerance(pose, refinement.pose, part, settings):
                candidates.append(compare_rival(refinement.pose, kind))
    return min(candidates, key=lambda candidate: candidate.edge_difference, default=None)


def _generate_rival_seeds(part: Part, pose: Pose) -> Iterator[tuple[AmbiguityKind, Pose]]:
    """Yield the detector's rival seeds for `pose`, except the small tilts, which the covariance accounts for."""
    transforms = _get_ambiguity_transforms(part, part.symmetry)
    seeds = transforms.generate_seeds(np.column_stack([pose.rotation, pose.translation])[None])[0]
    for kind, seed in zip(transforms.kinds, seeds, strict=True):
        if kind not in (AmbiguityKind.IDENTITY, AmbiguityKind.TILT):
            yield kind, Pose(seed[:, :3].copy(), seed[:, 3].copy())


def _compute_edge_difference(first: EdgeSamples, second: EdgeSamples) -> float:
    """Return the fraction of all samples without a neighbour of similar position and orientation in the other set."""
    if not (len(first.pixels) and len(second.pixels)):
        return 1.0
    first_points = _embed_samples(first)
    second_points = _embed_samples(second)
    first_distances, _ = cKDTree(second_points).query(first_points)
    second_distances, _ = cKDTree(first_points).query(second_points)
    distances = np.concatenate([first_distances, second_distances])
    return float(np.mean(distances > np.hypot(MATCH_THRESHOLD_PX, SAMPLE_SPACING_PX / 2)))


def _embed_samples(edges: EdgeSamples) -> FloatArray:
    """Return (n, 4) points in pixels: the position, and the doubled normal angle, which ignores polarity."""
    doubled_angles = 2 * np.arctan2(edges.normals[:, 1], edges.normals[:, 0])
    radius = ORIENTATION_WEIGHT_PX_PER_RAD / 2
    return np.column_stack([edges.pixels, radius * np.cos(doubled_angles), radius * np.sin(doubled_angles)])
