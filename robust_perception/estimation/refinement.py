"""The refiner: one robust adjustment of a pose to the residual blocks of all modalities."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robust_perception.array_types import FloatArray, IntArray
from robust_perception.estimation.adjustment import Adjustment, adjust, decorrelate
from robust_perception.estimation.residuals import POSE_PARAMETER_COUNT, Modality, NuisanceParameter, ResidualBlock
from robust_perception.estimation.robust import (
    ESTIMATORS,
    Estimator,
    compute_redescending_weights,
    compute_robust_scale,
    estimate_excess_sigma,
)
from robust_perception.geometry.pose import Pose, rotate_in_place
from robust_perception.jit.compilation import kernel
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.settings import Settings

COARSE_PRIOR_RADII = 0.04  # Prior on the displacement of the part's rim in the coarse pass: about 3 px.
FINE_PRIOR_RADII = 0.2  # In the fine passes, the prior only bounds directions that no observation determines.
MAX_FINE_PASS_COUNT = 5  # A tilt that closely spaced edges constrain converges slowly.
CONVERGENCE_EXCESS_SIGMAS = 2.0  # Observations that fit badly vary between passes; iterating on them only drifts.


@dataclass(frozen=True, eq=False)
class BlockFit:
    """How one residual block fits the refined pose."""

    block: ResidualBlock
    rows: slice  # of the adjustment
    residuals: FloatArray  # (n,) after the robust estimate, in the block's unit
    weights: FloatArray  # (n,) from 0 for an outlier to 1
    variance_factor: float  # robust, relative to the block's own sigmas
    excess_sigma: float  # scatter beyond those sigmas, in the block's unit, as when the part differs from its CAD


@dataclass(frozen=True, eq=False)
class RefinementResult:
    """A pose of the centred part, and the last adjustment."""

    pose: Pose
    adjustment: Adjustment  # whitened, with outliers weighted down; over the pose and then `estimated_parameters`
    estimated_parameters: tuple[NuisanceParameter, ...]
    nuisance_columns: dict[str, FloatArray]  # (n,) whitened column of every nuisance parameter, estimated or not
    block_fits: tuple[BlockFit, ...]

    @cached_property
    def group_offsets(self) -> IntArray:
        """The first adjustment row of each group of all blocks, then the row count."""
        starts = [fit.rows.start + fit.block.group_offsets[:-1] for fit in self.block_fits]
        return np.concatenate([*starts, [len(self.adjustment.residuals)]])


def refine_pose(
    mesh: EdgeMesh, modalities: Sequence[Modality], initial_pose: Pose, settings: Settings, start_coarse: bool = True
) -> RefinementResult | None:
    """Refine a pose that is within about two pixels, or within one without `start_coarse`.

    Returns None if no modality has enough observations.
    """
    pose = initial_pose
    for is_coarse in [True] * start_coarse + [False] * MAX_FINE_PASS_COUNT:
        blocks = [block for modality in modalities if (block := modality.compute_residuals(mesh, pose, is_coarse))]
        if not blocks:
            return None
        pose_sigmas = compute_pose_sigmas(mesh.radius, pose, COARSE_PRIOR_RADII if is_coarse else FINE_PRIOR_RADII)
        result = adjust_pose(pose, blocks, pose_sigmas, ESTIMATORS[settings.estimator])
        pose = result.pose
        if not is_coarse and _has_converged(result):
            break
    return result


def adjust_pose(
    pose: Pose, blocks: Sequence[ResidualBlock], pose_sigmas: FloatArray, estimator: Estimator
) -> RefinementResult:
    """Estimate robustly as if the rows were independent, then weight them and adjust with their correlations."""
    by_name = {parameter.name: parameter for block in blocks for parameter in block.nuisance_parameters}
    estimated = tuple(parameter for parameter in by_name.values() if parameter.sigma > 0)
    names = [parameter.name for parameter in estimated] + [name for name in by_name if by_name[name].sigma == 0]
    columns = {name: POSE_PARAMETER_COUNT + index for index, name in enumerate(names)}
    parameter_count = POSE_PARAMETER_COUNT + len(estimated)
    system, row_slices = _stack_blocks(blocks, columns)
    variances = np.square([*pose_sigmas.tolist(), *(parameter.sigma for parameter in estimated)])

    sigmas = np.concatenate([block.sigmas for block in blocks])
    design = system[:, :parameter_count] / sigmas[:, None]
    observed = system[:, -1] / sigmas
    residuals = design @ estimator(design, observed, 1 / variances) - observed

    fits = []
    for block, rows in zip(blocks, row_slices, strict=True):
        noise = block.independent_sigmas, block.correlated_sigmas, block.correlations
        weighed = _weigh_block(system[rows], residuals[rows], sigmas[rows], *noise)
        system[rows] = weighed[0]
        fit = BlockFit(block, rows, *weighed[1:])
        fits.append(fit)
        for parameter in block.nuisance_parameters:
            if parameter.excess_sigma_gain:
                variances[columns[parameter.name]] += (parameter.excess_sigma_gain * fit.excess_sigma) ** 2
    adjustment = adjust(system[:, :parameter_count], system[:, -1], 1 / variances)
    nuisance_columns = {name: system[:, column] for name, column in columns.items()}
    adjusted_pose = apply_pose_update(pose, adjustment.parameters)
    return RefinementResult(adjusted_pose, adjustment, estimated, nuisance_columns, tuple(fits))


def _stack_blocks(blocks: Sequence[ResidualBlock], columns: dict[str, int]) -> tuple[FloatArray, list[slice]]:
    """Return the matrix [pose Jacobian | nuisance Jacobian | residuals] of all blocks, and each block's rows."""
    system = np.zeros((sum(len(block.residuals) for block in blocks), POSE_PARAMETER_COUNT + len(columns) + 1))
    row_slices: list[slice] = []
    for block in blocks:
        start = row_slices[-1].stop if row_slices else 0
        rows = slice(start, start + len(block.residuals))
        system[rows, :POSE_PARAMETER_COUNT] = block.pose_jacobian
        system[rows, [columns[parameter.name] for parameter in block.nuisance_parameters]] = block.nuisance_jacobian
        system[rows, -1] = block.residuals
        row_slices.append(rows)
    return system, row_slices


@kernel
def _weigh_block(
    rows: FloatArray,
    standardized_residuals: FloatArray,
    sigmas: FloatArray,
    independent_sigmas: FloatArray,
    correlated_sigmas: FloatArray,
    correlations: FloatArray,
) -> tuple[FloatArray, FloatArray, FloatArray, float, float]:
    """Return the whitened `rows` of one block, then the statistics of its BlockFit.

    The excess sigma may belong to single rows or to whole groups, so it is added to both components.
    """
    residuals = np.zeros(len(rows))
    for i in range(len(rows)):
        residuals[i] = standardized_residuals[i] * sigmas[i]
    weights = compute_redescending_weights(standardized_residuals)
    excess_sigma = estimate_excess_sigma(residuals, sigmas)
    independent = np.zeros(len(rows))
    correlated = np.zeros(len(rows))
    for i in range(len(rows)):
        independent[i] = np.sqrt((independent_sigmas[i] ** 2 + excess_sigma**2) / weights[i])
        correlated[i] = np.sqrt((correlated_sigmas[i] ** 2 + excess_sigma**2) / weights[i])
    whitened = decorrelate(rows, independent, correlated, correlations)
    return whitened, residuals, weights, compute_robust_scale(standardized_residuals) ** 2, excess_sigma


def compute_pose_sigmas(radius: float, pose: Pose, rim_sigma_radii: float) -> FloatArray:
    """Return sigmas of the pose parameters that each move the image of the part's rim by `rim_sigma_radii`."""
    return rim_sigma_radii * np.array([radius, radius, pose.translation[2], 1, 1, 1])


def apply_pose_update(pose: Pose, update: FloatArray) -> Pose:
    """Translate the origin by update[:3], and rotate about it by the rotation vector update[3:6]."""
    rotation = np.array(pose.rotation, order="C")
    rotate_in_place(rotation, update[3], update[4], update[5])
    return Pose(rotation, pose.translation + update[:3])


def _has_converged(result: RefinementResult) -> bool:
    update = result.adjustment.parameters[:POSE_PARAMETER_COUNT]
    return all(
        np.abs(fit.block.pose_jacobian @ update).max()
        < fit.block.convergence_threshold + CONVERGENCE_EXCESS_SIGMAS * fit.excess_sigma
        for fit in result.block_fits
    )
