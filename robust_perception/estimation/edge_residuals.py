"""The intensity-edge modality.

An observation is the distance, in pixels along the normal, from the model's edge to its position in the image.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robust_perception.array_types import FloatArray, Int32Array, IntArray
from robust_perception.estimation.edge_samples import EdgeSamples, compute_edge_jacobian, sample_edges
from robust_perception.estimation.edge_strips import NO_MASK, StripMeasurements, measure_strips
from robust_perception.estimation.residuals import OBJECT_SCALE, NuisanceParameter, ResidualBlock
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.jit.compilation import kernel
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.segmentation.edge_field import NO_EDGE_FIELD, EdgeField
from robust_perception.sensors.rectification import RectifiedImage
from robust_perception.settings import Settings

FOCAL_SCALE = "focal_scale"
RADIAL_DISTORTION = "radial_distortion"

COARSE_SPACING_PX = 14.0
FINE_SPACING_PX = 7.0
NOMINAL_RADIUS_PX = 100.0  # A larger part is sampled more sparsely: correlated errors limit the precision anyway.
MAX_SAMPLE_COUNT = 400
MIN_SAMPLE_COUNT = 12  # With fewer observations, no test has any power.
COARSE_PRIOR_SIGMA_PX = 1.2
FINE_PRIOR_SIGMA_PX = 0.5
CONVERGENCE_THRESHOLD_PX = 0.7

# The edge model predicts each strip's total error. These give its components, in the predicted sigmas.
INDEPENDENT_NOISE_SCALE = 0.95
CORRELATED_NOISE_SCALE = 0.6
CORRELATION_LENGTH_PX = 45.0
SILHOUETTE_BIAS_SIGMA = 0.7  # Common to the whole outline, as from a fillet radius.
SILHOUETTE_EXCESS_GAIN = 2.0  # Per pixel of excess sigma.
POLARITY_BIAS_SIGMA = 0.3  # Towards the brighter side, as from gamma and bloom.


@dataclass(frozen=True, eq=False)
class EdgeResiduals(ResidualBlock):
    """Residuals in pixels, with one group for each edge of the model."""

    samples: EdgeSamples  # All visible samples, located or not.
    measurements: StripMeasurements  # of all samples
    sample_indices: IntArray  # (n,) the sample of each row
    modality: "EdgeModality"


class SampleGroups(NamedTuple):
    """The located samples as the rows of a residual block, sorted by label."""

    sample_indices: IntArray
    positions: IntArray  # of the rows in the samples' `label_order`
    correlations: FloatArray
    group_offsets: IntArray


@dataclass(frozen=True, eq=False)
class EdgeModality:
    """Measures the edges of one image. `noise_sigma` is in grey levels."""

    image: RectifiedImage
    noise_sigma: float
    settings: Settings
    field: EdgeField = NO_EDGE_FIELD  # of `image`

    def measure_edges(self, mesh: EdgeMesh, pose: Pose, is_coarse: bool) -> tuple[EdgeSamples, StripMeasurements]:
        """Sample the edges of the centred part at `pose`, and locate each sample in the image."""
        radius_px = self.image.pinhole.focal * mesh.radius / max(pose.translation[2], mesh.radius)
        spacing = (COARSE_SPACING_PX if is_coarse else FINE_SPACING_PX) * max(1.0, radius_px / NOMINAL_RADIUS_PX)
        samples = sample_edges(mesh, pose, self.image.pinhole, spacing)
        if len(samples.labels) > MAX_SAMPLE_COUNT:
            samples = sample_edges(mesh, pose, self.image.pinhole, spacing * len(samples.labels) / MAX_SAMPLE_COUNT)
        valid_mask = NO_MASK if self.image.valid_mask is None else self.image.valid_mask
        prior_sigma = COARSE_PRIOR_SIGMA_PX if is_coarse else FINE_PRIOR_SIGMA_PX
        return samples, measure_strips(
            self.image.pixels, valid_mask, samples, float(self.noise_sigma), prior_sigma, self.field
        )

    def compute_residuals(self, mesh: EdgeMesh, pose: Pose, is_coarse: bool) -> EdgeResiduals | None:
        samples, measurements = self.measure_edges(mesh, pose, is_coarse)
        pinhole = self.image.pinhole
        pose_jacobian = compute_edge_jacobian(samples, pose.translation, pinhole.focal)
        groups = group_located_samples(samples, measurements.sigmas)
        indices = groups.sample_indices
        if len(indices) < MIN_SAMPLE_COUNT:
            return None
        sigmas = measurements.sigmas[indices]
        return EdgeResiduals(
            residuals=measurements.offsets[indices],
            pose_jacobian=pose_jacobian[indices],
            nuisance_jacobian=_differentiate_nuisance(samples, measurements, indices, pose_jacobian, pinhole),
            nuisance_parameters=self._list_nuisance_parameters(),
            independent_sigmas=INDEPENDENT_NOISE_SCALE * sigmas,
            correlated_sigmas=CORRELATED_NOISE_SCALE * sigmas,
            correlations=groups.correlations,
            group_offsets=groups.group_offsets,
            convergence_threshold=CONVERGENCE_THRESHOLD_PX,
            samples=samples,
            measurements=measurements,
            sample_indices=indices,
            modality=self,
        )

    def _list_nuisance_parameters(self) -> tuple[NuisanceParameter, ...]:
        principal_point_sigma = self.settings.principal_point_sigma * self.image.scale
        return (
            NuisanceParameter("silhouette_bias", SILHOUETTE_BIAS_SIGMA, excess_sigma_gain=SILHOUETTE_EXCESS_GAIN),
            NuisanceParameter("polarity_bias", POLARITY_BIAS_SIGMA),
            NuisanceParameter(FOCAL_SCALE, self.settings.focal_sigma, is_declared=True),
            NuisanceParameter("principal_point_u", principal_point_sigma, is_declared=True),
            NuisanceParameter("principal_point_v", principal_point_sigma, is_declared=True),
            NuisanceParameter(RADIAL_DISTORTION, 0.0),
            NuisanceParameter(OBJECT_SCALE, self.settings.size_sigma, is_declared=True),
        )


def group_located_samples(samples: EdgeSamples, sigmas: FloatArray) -> SampleGroups:
    """Select the samples with finite `sigmas`, and make a group of each label."""
    correlation = math.exp(-samples.spacing_px / CORRELATION_LENGTH_PX)
    return SampleGroups(*_group_by_label(samples.labels, samples.label_order, sigmas, correlation))


@kernel
def _group_by_label(
    labels: Int32Array, label_order: IntArray, sigmas: FloatArray, correlation: float
) -> tuple[IntArray, IntArray, FloatArray, IntArray]:
    indices = np.empty(len(labels), np.int64)
    positions = np.empty(len(labels), np.int64)
    group_offsets = np.empty(len(labels) + 1, np.int64)
    correlations = np.zeros(len(labels))
    row = 0
    group_count = 0
    for position in range(len(labels)):
        i = label_order[position]
        if not sigmas[i] < np.inf:
            continue
        if row and labels[indices[row - 1]] == labels[i]:
            correlations[row] = correlation
        else:
            group_offsets[group_count] = row
            group_count += 1
        indices[row] = i
        positions[row] = position
        row += 1
    group_offsets[group_count] = row
    return indices[:row], positions[:row], correlations[:row], group_offsets[: group_count + 1]


@kernel
def _differentiate_nuisance(
    samples: EdgeSamples,
    measurements: StripMeasurements,
    indices: IntArray,
    pose_jacobian: FloatArray,
    pinhole: Pinhole,
) -> FloatArray:
    """Return the derivatives of the samples `indices`, with the columns of `_list_nuisance_parameters`."""
    jacobian = np.zeros((len(indices), 7))
    for row in range(len(indices)):
        i = indices[row]
        u, v = samples.pixels[i, 0] - pinhole.cx, samples.pixels[i, 1] - pinhole.cy
        jacobian[row, 0] = measurements.sigmas[i] * samples.is_occluding[i]
        jacobian[row, 1] = measurements.sigmas[i] * measurements.polarities[i]
        jacobian[row, 2] = u * samples.normals[i, 0] + v * samples.normals[i, 1]
        jacobian[row, 3] = samples.normals[i, 0]
        jacobian[row, 4] = samples.normals[i, 1]
        jacobian[row, 5] = jacobian[row, 2] * (u * u + v * v) / pinhole.focal**2
        for axis in range(3):
            jacobian[row, 6] += pose_jacobian[i, axis] * samples.lever_arms[i, axis]
    return jacobian
