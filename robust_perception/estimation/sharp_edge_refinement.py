"""The last refinement of a part whose edges are sharp.

The learned edge model allows for fillets that the CAD lacks, which costs precision where there are none. If blurred
steps explain the image within its noise, they locate the edges instead.
"""

import math
from typing import NamedTuple

import numpy as np

from robust_perception.array_types import FloatArray, IntArray
from robust_perception.estimation.edge_residuals import (
    MIN_SAMPLE_COUNT,
    EdgeModality,
    EdgeResiduals,
    group_located_samples,
)
from robust_perception.estimation.edge_samples import EdgeSamples, compute_edge_jacobian, sample_edges
from robust_perception.estimation.edge_strips import NO_MASK
from robust_perception.estimation.profiles import STRIP_WIDTH_PX, extract_profiles
from robust_perception.estimation.refinement import (
    FINE_PRIOR_RADII,
    RefinementResult,
    adjust_pose,
    apply_pose_update,
    compute_pose_sigmas,
)
from robust_perception.estimation.residuals import POSE_PARAMETER_COUNT, Modality, NuisanceParameter, ResidualBlock
from robust_perception.estimation.robust import ESTIMATORS
from robust_perception.estimation.step_edge_fit import StepEdgeMeasurements, fit_step_edges
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_pose_error
from robust_perception.jit.compilation import kernel, kernel_no_alloc
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.rendering.edges import MAX_NEIGHBOR_DISTANCE_PX

PASS_COUNT = 2
LEARNED_VARIANCE_FACTOR = 4.0  # By which the learned model's errors typically exceed its formal covariance.
MAX_VARIANCE_FACTOR = 1.0  # The steps fit within their own sigmas.
MAX_SQUARED_MAHALANOBIS_DISTANCE = 16.8  # The pose stays within the 99% region of the learned model's estimate.

# Biases of an edge's position and their part-to-part sigmas, fitted to parts at known poses.
GAMMA_BIAS = 0.48  # Blur sigmas towards the dark side, at a contrast of 1, per unit by which gamma exceeds 1.
NOMINAL_GAMMA = 1.5  # Between a linear camera and sRGB.
GAMMA_SIGMA = 0.45
DILATION_SIGMA_PX = 0.03  # Of the whole silhouette.
NOMINAL_LIMB_INSET_PX = 0.12  # Shading rounds a limb off, so its step lies inside the silhouette.
LIMB_INSET_SIGMA_PX = 0.1
BLOOM_BIAS = 0.15  # Blur sigmas by which a saturated side spreads.
NEIGHBOR_BIAS_PX = 0.05  # Towards another edge at zero distance.

# Random errors. A step's sigma comes from the image; JPEG and shading correlate it along the edge.
INDEPENDENT_NOISE_SCALE = 1.3
MIN_INDEPENDENT_SIGMA_PX = 0.02
CORRELATED_NOISE_SCALE = 0.6
MIN_CORRELATED_SIGMA_PX = 0.012
LIMB_SIGMA_PX = 0.1
NEIGHBOR_SIGMA_PX = 0.1  # With another edge at zero distance.
BLOOM_SIGMA = 0.1  # Blur sigmas.


class SharpEdgeFit(NamedTuple):
    """The final pose, and the step fit's statistics. The defaults are those of a fit with too few steps."""

    pose: Pose
    is_used: bool = False  # If False, `pose` is that of the learned edge model.
    variance_factor: float = 10.0
    located_fraction: float = 0.0
    sigma_ratio: float = 1.0  # Of the distance: the step fit's sigma over the learned model's.
    mahalanobis_distance: float = 0.0  # Between the two estimates.


class _Observations(NamedTuple):
    offsets: FloatArray
    bias_jacobian: FloatArray  # (n, 3) by gamma, silhouette dilation and limb inset
    independent_sigmas: FloatArray
    correlated_sigmas: FloatArray


def fit_sharp_edges(
    mesh: EdgeMesh, refinement: RefinementResult, depth_modality: Modality | None = None
) -> SharpEdgeFit:
    """Fit steps to the edges, and if they are sharp, combine both estimates by their covariances.

    If `refinement` used depth, `depth_modality` must be given.
    """
    edges = refinement.block_fits[0].block
    assert isinstance(edges, EdgeResiduals)
    pose = refinement.pose
    pose_sigmas = compute_pose_sigmas(mesh.radius, pose, FINE_PRIOR_RADII)
    for _ in range(PASS_COUNT):
        if not (block := _compute_step_residuals(mesh, pose, edges.modality, edges.samples.spacing_px)):
            return SharpEdgeFit(refinement.pose)
        depth_block = depth_modality and depth_modality.compute_residuals(mesh, pose, False)
        blocks = [block, depth_block] if depth_block else [block]
        result = adjust_pose(pose, blocks, pose_sigmas, ESTIMATORS[edges.modality.settings.estimator])
        pose = result.pose
        variance_factor = result.block_fits[0].variance_factor
        if variance_factor > MAX_VARIANCE_FACTOR:
            break
    learned, sharp = (
        each.adjustment.covariance[:POSE_PARAMETER_COUNT, :POSE_PARAMETER_COUNT] for each in (refinement, result)
    )
    difference = compute_pose_error(refinement.pose, pose)
    weighted_difference = np.linalg.solve(LEARNED_VARIANCE_FACTOR * learned + sharp, difference)
    squared_distance = float(difference @ weighted_difference)
    is_used = variance_factor <= MAX_VARIANCE_FACTOR and squared_distance < MAX_SQUARED_MAHALANOBIS_DISTANCE
    update = LEARNED_VARIANCE_FACTOR * learned @ weighted_difference
    return SharpEdgeFit(
        pose=apply_pose_update(refinement.pose, update) if is_used else refinement.pose,
        is_used=is_used,
        variance_factor=variance_factor,
        located_fraction=len(result.block_fits[0].weights) / len(edges.samples.labels),
        sigma_ratio=math.sqrt(sharp[2, 2] / learned[2, 2]),
        mahalanobis_distance=math.sqrt(squared_distance),
    )


def _compute_step_residuals(
    mesh: EdgeMesh, pose: Pose, modality: EdgeModality, spacing_px: float
) -> ResidualBlock | None:
    image = modality.image
    samples = sample_edges(mesh, pose, image.pinhole, spacing_px)
    valid_mask = NO_MASK if image.valid_mask is None else image.valid_mask
    profiles = extract_profiles(image.pixels, valid_mask, samples.pixels, samples.normals, STRIP_WIDTH_PX)
    steps = fit_step_edges(profiles, samples.neighbor_distances, samples.is_limb, float(modality.noise_sigma))
    groups = group_located_samples(samples, steps.sigmas)
    if len(groups.sample_indices) < MIN_SAMPLE_COUNT:
        return None
    observations = _build_observations(samples, steps, groups.positions)
    pose_jacobian = compute_edge_jacobian(samples, pose.translation, image.pinhole.focal)
    return ResidualBlock(
        residuals=observations.offsets,
        pose_jacobian=pose_jacobian[groups.sample_indices],
        nuisance_jacobian=observations.bias_jacobian,
        nuisance_parameters=(
            NuisanceParameter("gamma", GAMMA_SIGMA),
            NuisanceParameter("silhouette_dilation", DILATION_SIGMA_PX),
            NuisanceParameter("limb_inset", LIMB_INSET_SIGMA_PX),
        ),
        independent_sigmas=observations.independent_sigmas,
        correlated_sigmas=observations.correlated_sigmas,
        correlations=groups.correlations,
        group_offsets=groups.group_offsets,
        convergence_threshold=0.0,
    )


@kernel
def _build_observations(samples: EdgeSamples, steps: StepEdgeMeasurements, positions: IntArray) -> _Observations:
    """Remove the known biases of the steps at `positions` of the label order, and assign their sigmas."""
    bias_jacobian = np.zeros((len(positions), 3))
    offsets = np.zeros(len(positions))
    independent = np.zeros(len(positions))
    correlated = np.zeros(len(positions))
    for row in range(len(positions)):
        position = positions[row]
        i = samples.label_order[position]
        behind, ahead = samples.neighbor_distances[i, 0], samples.neighbor_distances[i, 1]
        bias_jacobian[row, 0] = -GAMMA_BIAS * steps.blur_px * steps.contrasts[i]
        bias_jacobian[row, 1] = 1.0 * samples.is_occluding[i]
        bias_jacobian[row, 2] = -1.0 * samples.is_limb[i]
        bloom = -steps.blur_px * np.sign(steps.contrasts[i]) if steps.is_saturated[i] else 0.0
        bias = (NOMINAL_GAMMA - 1) * bias_jacobian[row, 0] + NOMINAL_LIMB_INSET_PX * bias_jacobian[row, 2]
        bias += BLOOM_BIAS * bloom
        # Blur and the strip's width both move a curved edge towards its centre of curvature.
        bias += _estimate_curvature(samples, position) * (steps.blur_px**2 + STRIP_WIDTH_PX**2 / 12) / 2
        bias += np.sign(behind - ahead) * NEIGHBOR_BIAS_PX * (1 - min(behind, ahead) / MAX_NEIGHBOR_DISTANCE_PX)
        offsets[row] = steps.offsets[i] - bias
        independent[row] = np.sqrt((INDEPENDENT_NOISE_SCALE * steps.sigmas[i]) ** 2 + MIN_INDEPENDENT_SIGMA_PX**2)
        variance = (CORRELATED_NOISE_SCALE * steps.sigmas[i]) ** 2 + MIN_CORRELATED_SIGMA_PX**2
        variance += (LIMB_SIGMA_PX * samples.is_limb[i]) ** 2 + (BLOOM_SIGMA * bloom) ** 2
        variance += (NEIGHBOR_SIGMA_PX / (1 + (min(behind, ahead) / 2) ** 2)) ** 2
        correlated[row] = np.sqrt(variance)
    return _Observations(offsets, bias_jacobian, independent, correlated)


@kernel_no_alloc
def _estimate_curvature(samples: EdgeSamples, position: int) -> float:
    """Estimate the curvature towards the normal, in 1 / px, from the adjacent samples of the same edge."""
    i = samples.label_order[position]
    curvature_sum = 0.0
    neighbor_count = 0
    for neighbor_position in range(position - 1, position + 2, 2):
        j = samples.label_order[neighbor_position % len(samples.label_order)]
        du, dv = samples.pixels[j, 0] - samples.pixels[i, 0], samples.pixels[j, 1] - samples.pixels[i, 1]
        squared_distance = du * du + dv * dv
        if samples.labels[j] == samples.labels[i] and 0.25 < squared_distance / samples.spacing_px**2 < 2:
            curvature_sum += 2 * (du * samples.normals[i, 0] + dv * samples.normals[i, 1]) / squared_distance
            neighbor_count += 1
    return curvature_sum / max(neighbor_count, 1)
