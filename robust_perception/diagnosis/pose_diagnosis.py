"""Förstner's table for a refined pose: its covariance, its error bounds, and the reasons that prevent green."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from robust_perception.array_types import FloatArray, IntArray
from robust_perception.diagnosis.bounds import CONFIDENCE, ErrorBounds, compute_error_bounds, get_symmetry_projection
from robust_perception.diagnosis.covariance_factors import load_covariance_factors
from robust_perception.diagnosis.groups import GroupTests, examine_groups
from robust_perception.diagnosis.precision import (
    compare_each_with_criterion,
    compare_with_criterion,
    compute_variance_p_value,
)
from robust_perception.diagnosis.reason_messages import describe_group, describe_motion, suggest_remedy
from robust_perception.diagnosis.systematic_errors import ErrorEstimate, describe_distortion
from robust_perception.diagnosis.testability import DELTA_0, ErrorTests, compute_confusion_probability, examine_errors
from robust_perception.estimation.adjustment import MIN_REDUNDANCY
from robust_perception.estimation.edge_residuals import RADIAL_DISTORTION, EdgeResiduals
from robust_perception.estimation.refinement import RefinementResult
from robust_perception.estimation.residuals import POSE_PARAMETER_COUNT
from robust_perception.estimation.robust import CRITICAL_Z
from robust_perception.geometry.part import Part
from robust_perception.geometry.tolerance import get_tolerance
from robust_perception.results import Reason
from robust_perception.settings import Settings

AXIAL_ROTATION_VARIANCE = np.pi**2 / 3  # rad², of an angle that is uniform over the circle.
# A part's visible edges deviate from its rigid pose by about this many size sigmas, in radii and in radians.
SHAPE_ERROR_FACTOR = 4.0
MIN_VARIANCE_FACTOR = 0.4  # Residuals far below their sigmas arise by chance, and do not make a pose more precise.
MAX_EXCESS_SIGMA_PX = 0.9
CRITICAL_DISTORTION_STATISTIC = 4.37  # At a significance of 0.001, for the bounds' Student's t of unit variance.
MIN_DISTORTION_INFLATION_FACTOR = 2.0  # The step fit lowers a pose's factor, but does not estimate the distortion.
MAX_RADIAL_DISTORTION = 1.0  # |k1| of any lens that passes for a pinhole. A larger estimate has another cause.
MAX_CONFUSION_PROBABILITY = 0.05  # A cause is named alone if another is mistaken for it less often than this.

CheckResult = tuple[dict[str, float], list[Reason]]  # figures and reasons


@dataclass(frozen=True, eq=False)
class PoseDiagnosis:
    covariance: FloatArray  # (6, 6) of the translation of the part's centre and its rotation, in the pose's frame
    bounds: ErrorBounds  # valid if the observations belong to this part
    reasons: tuple[Reason, ...]  # empty if all checks pass
    figures: dict[str, float]
    formal_covariance: FloatArray  # (6, 6) the term of `covariance` that the observations' sigmas predict, not inflated
    distortion: ErrorEstimate  # of the radial distortion k1 that the calibration lacks
    distortion_effect: FloatArray  # (6,) the pose error for k1 = 1


class _Covariances(NamedTuple):
    formal: FloatArray
    measured: FloatArray  # the inflated formal one, and the scatter of the groups
    total: FloatArray  # with the declared sigmas, and the axial rotation of a round part


@dataclass(frozen=True, eq=False)
class _DiagnosticContext:
    refinement: RefinementResult
    part: Part
    settings: Settings
    projection: FloatArray  # (6, u) from the adjustment's parameters to the pose without its axial rotation
    symmetry_projection: FloatArray  # (6, 6)
    variance_factor: float
    inflation_factor: float

    @classmethod
    def from_refinement(
        cls, refinement: RefinementResult, part: Part, settings: Settings, inflation_factor: float | None
    ) -> "_DiagnosticContext":
        adjustment = refinement.adjustment
        symmetry_projection = get_symmetry_projection(refinement.pose, part)
        projection = np.zeros((POSE_PARAMETER_COUNT, len(adjustment.parameters)))
        projection[:, :POSE_PARAMETER_COUNT] = symmetry_projection
        variance_factor = max(adjustment.variance_factor, MIN_VARIANCE_FACTOR)
        factor = inflation_factor or get_typical_factor(refinement)
        return cls(refinement, part, settings, projection, symmetry_projection, variance_factor, factor)

    @cached_property
    def criterion(self) -> FloatArray:
        return get_tolerance(self.part, self.settings).compute_criterion_matrix(self.refinement.pose)

    @cached_property
    def groups(self) -> GroupTests:
        return examine_groups(self.refinement.adjustment, self.refinement.group_offsets)

    def normalize_errors(self, errors: FloatArray) -> FloatArray:
        """Return each column of `errors` (6, m) as a fraction of the tolerance."""
        tolerance = get_tolerance(self.part, self.settings)
        return tolerance.normalize_errors(np.ascontiguousarray(errors), self.refinement.pose)

    def describe_motion(self, error: FloatArray) -> str:
        return describe_motion(error, self.refinement.pose, self.part.diameter / 2)


def diagnose_pose(
    refinement: RefinementResult, part: Part, settings: Settings, inflation_factor: float | None = None
) -> PoseDiagnosis:
    """Check a refined pose against the tolerance in `settings`.

    `inflation_factor` scales the formal covariance. By default, it is that of a typical green.
    """
    context = _DiagnosticContext.from_refinement(refinement, part, settings, inflation_factor)
    covariances = _compute_covariances(context)
    distortion, distortion_effect = _estimate_distortion(context)
    bounds = compute_error_bounds(covariances.total, refinement.pose, part, settings)
    checks = (
        _check_lens(context, distortion, distortion_effect),
        _check_residuals(context),
        _check_precision(context, covariances.measured, bounds),
        _check_sensitivity(context),
    )
    figures = {name: value for check_figures, _ in checks for name, value in check_figures.items()}
    figures["covariance_factor"] = context.inflation_factor
    reasons = tuple(reason for _, check_reasons in checks for reason in check_reasons)
    return PoseDiagnosis(covariances.total, bounds, reasons, figures, covariances.formal, distortion, distortion_effect)


def get_typical_factor(refinement: RefinementResult) -> float:
    """Return the inflation factor of a typical green that has the modalities of `refinement`."""
    return load_covariance_factors()["depth" if len(refinement.block_fits) > 1 else "edges"]


def estimate_pose_covariance(
    refinement: RefinementResult, part: Part, settings: Settings, inflation_factor: float
) -> FloatArray:
    """Return the `covariance` of `diagnose_pose`, without its checks."""
    return _compute_covariances(_DiagnosticContext.from_refinement(refinement, part, settings, inflation_factor)).total


def estimate_formal_covariance(refinement: RefinementResult, part: Part, settings: Settings) -> FloatArray:
    """Return the `formal_covariance` of `diagnose_pose`."""
    return _split_covariance(_DiagnosticContext.from_refinement(refinement, part, settings, 1.0))[0]


def compute_shape_sigmas(part: Part, size_sigma: float) -> FloatArray:
    """Return the sigmas (6,) of the pose error that the part's deviation from its CAD shape causes."""
    return SHAPE_ERROR_FACTOR * size_sigma * np.array([part.diameter / 2] * 3 + [1] * 3)


def _compute_covariances(context: _DiagnosticContext) -> _Covariances:
    formal, declared = _split_covariance(context)
    # The errors far beyond the sigmas are those of poses that depend on few groups, so their scatter is added.
    effects = context.groups.estimated_effects @ context.projection.T
    measured = context.inflation_factor * formal + effects.T @ effects
    total = measured + declared
    total = (total + total.T) / 2 + AXIAL_ROTATION_VARIANCE * (np.eye(6) - context.symmetry_projection)
    return _Covariances(formal, measured, total)


def _split_covariance(context: _DiagnosticContext) -> tuple[FloatArray, FloatArray]:
    """Split the pose's covariance into the effect of the observations' sigmas and that of the declared sigmas."""
    refinement = context.refinement
    cross_covariance = context.projection @ refinement.adjustment.covariance
    is_declared = [False] * POSE_PARAMETER_COUNT + [each.is_declared for each in refinement.estimated_parameters]
    declared = (cross_covariance * (refinement.adjustment.prior * is_declared)) @ cross_covariance.T
    formal = context.variance_factor * (cross_covariance @ context.projection.T - declared)
    shape_sigmas = compute_shape_sigmas(context.part, context.settings.size_sigma)
    shape_effects = context.projection[:, :POSE_PARAMETER_COUNT] * shape_sigmas
    return formal, declared + shape_effects @ shape_effects.T


def _check_residuals(context: _DiagnosticContext) -> CheckResult:
    """The F-test and the excess sigma of the edges."""
    redundancy = context.refinement.adjustment.redundancy
    fit = context.refinement.block_fits[0]
    assert isinstance(fit.block, EdgeResiduals)
    figures = {
        "variance_factor": fit.variance_factor,
        "variance_test": compute_variance_p_value(fit.variance_factor, redundancy),
        "redundancy": redundancy,
        "misfit_px": fit.excess_sigma / fit.block.modality.image.scale,
        "measured_share": len(fit.weights) / len(fit.block.samples.labels),
    }
    if fit.excess_sigma < MAX_EXCESS_SIGMA_PX:
        return figures, []
    message = (
        f"The image's edges lie about {figures['misfit_px']:.1f} px off the model's. "
        "Check that this is the part of the CAD file, and the camera's focus and calibration."
    )
    return figures, [Reason("poor_fit", message)]


def _check_precision(context: _DiagnosticContext, measured_covariance: FloatArray, bounds: ErrorBounds) -> CheckResult:
    """Determinability: whether the pose is precise enough, and if not, whether image or calibration dominates."""
    figures = {"tolerance_used": bounds.normalized_bound}
    if bounds.tolerance_probability >= CONFIDENCE:
        return figures, []
    magnitude = f"up to {bounds.error_bound_mm:.1f} mm and {bounds.error_bound_deg:.1f}°"
    measured_bounds = compute_error_bounds(measured_covariance, context.refinement.pose, context.part, context.settings)
    if measured_bounds.normalized_bound**2 < bounds.normalized_bound**2 / 2:
        message = (
            f"The stated uncertainty of the calibration and of the part's size allows errors of {magnitude}, more than "
            "the tolerance. Calibrate and measure more exactly and lower the sigmas, or move the camera nearer."
        )
        return figures, [Reason("calibration_too_coarse", message)]
    _, error = compare_with_criterion(measured_covariance, context.criterion)
    message = f"The part's {context.describe_motion(error)} is weakly determined: errors of {magnitude} are possible."
    return figures, [Reason("weak_direction", f"{message} {suggest_remedy(context.refinement, error)}")]


def _check_sensitivity(context: _DiagnosticContext) -> CheckResult:
    """Sensitivity: whether an undetected error in one group could have moved the pose out of tolerance."""
    refinement = context.refinement
    group, error = _find_least_testable_group(context)
    effects = context.projection @ context.groups.estimated_effects.T
    theoretical, *empirical = context.normalize_errors(np.column_stack([error, effects])).tolist()
    figures = {"theoretical_sensitivity": theoretical, "empirical_sensitivity": max(empirical)}
    reasons = []
    if theoretical > 1:
        message = (
            f"The part's {context.describe_motion(error)} depends on {describe_group(refinement, group)}, "
            "which the other observations cannot check."
        )
        reasons.append(Reason("untestable_edge", f"{message} {suggest_remedy(refinement, error)}"))
    if max(empirical) > 1:
        group = int(np.argmax(empirical))
        error = effects[:, group]
        message = (
            f"The other observations disagree with {describe_group(refinement, group)} about the part's "
            f"{context.describe_motion(error)}: it may be a shadow, a burr or another part."
        )
        reasons.append(Reason("conflicting_edge", f"{message} {suggest_remedy(refinement, error)}"))
    return figures, reasons


def _find_least_testable_group(context: _DiagnosticContext) -> tuple[int, FloatArray]:
    """Return the group whose undetectable error is the largest against the criterion, and that error's effect (6,)."""
    losses = context.projection @ context.groups.losses @ context.projection.T
    # The largest eigenvalue lies between the trace and a sixth of it, which rules out most groups.
    traces = losses.reshape(len(losses), -1) @ np.linalg.inv(context.criterion).ravel()
    groups = np.flatnonzero(~(traces < traces.max() / POSE_PARAMETER_COUNT))
    ratios, errors = compare_each_with_criterion(context.variance_factor * losses[groups], context.criterion)
    return int(groups[ratios.argmax()]), DELTA_0 * errors[ratios.argmax()]


def _estimate_distortion(context: _DiagnosticContext) -> tuple[ErrorEstimate, FloatArray]:
    """A systematic error: estimate the radial distortion from the residuals, and its effect on the pose."""
    adjustment = context.refinement.adjustment
    tests = examine_errors(adjustment, context.refinement.nuisance_columns[RADIAL_DISTORTION][:, None])
    squared_residual_sum = adjustment.variance_factor * adjustment.redundancy
    remaining_variance_factor = (squared_residual_sum - tests.statistics[0] ** 2) / (adjustment.redundancy - 1)
    factor = max(context.inflation_factor, MIN_DISTORTION_INFLATION_FACTOR)
    variance = factor * max(remaining_variance_factor, MIN_VARIANCE_FACTOR) / tests.weights[0]
    estimate = ErrorEstimate(float(tests.estimated_errors[0]), float(np.sqrt(variance)))
    return estimate, context.projection @ tests.influence[0]


def _compute_jackknife_variance(tests: ErrorTests, group_offsets: IntArray) -> float:
    """Sum the squared changes of one estimated error as each group is left out.

    One displaced edge can imitate a systematic error. The estimate then depends on that group alone.
    """
    column = tests.columns[:, 0] - tests.adjustment.design @ tests.influence[0]  # What the parameters cannot absorb.
    residuals = tests.adjustment.residuals + column * tests.estimated_errors[0]
    gradients, weights = np.add.reduceat([column * residuals, column * column], group_offsets[:-1], axis=1)
    return float(np.square(gradients / np.maximum(tests.weights[0] - weights, MIN_REDUNDANCY)).sum())


def _check_lens(context: _DiagnosticContext, distortion: ErrorEstimate, effect: FloatArray) -> CheckResult:
    """Whether this part alone shows a distortion that moves its pose out of tolerance.

    Displaced edges give the statistic heavy tails, so the lens is named only if a stricter, robust test agrees.
    """
    statistic = distortion.value / distortion.sigma
    figures = {"distortion_test": statistic}
    is_significant = abs(statistic) > CRITICAL_Z and abs(distortion.value) < MAX_RADIAL_DISTORTION
    if not is_significant or context.normalize_errors(distortion.value * effect[:, None])[0] <= 1:
        return figures, []
    refinement = context.refinement
    tests = examine_errors(refinement.adjustment, refinement.nuisance_columns[RADIAL_DISTORTION][:, None])
    variance = max(distortion.sigma**2, _compute_jackknife_variance(tests, refinement.group_offsets))
    if abs(distortion.value) < CRITICAL_DISTORTION_STATISTIC * np.sqrt(variance):
        message = (
            f"Some edges disagree with the others about the part's {context.describe_motion(effect)}: they may be "
            "shadows, burrs or another part's. If all parts far from the image's middle show this, calibrate again."
        )
        return figures, [Reason("conflicting_edge", message)]
    reason = describe_distortion(distortion.value)
    return figures, [Reason(reason.code, reason.message + _describe_alternative_cause(context, statistic))]


def _describe_alternative_cause(context: _DiagnosticContext, statistic: float) -> str:
    """Locatability: name the group whose displacement could be mistaken for the distortion, if there is one."""
    refinement = context.refinement
    group = int((context.groups.statistics - context.groups.sizes).argmax())
    rows = slice(*refinement.group_offsets[group : group + 2])
    columns = np.zeros((len(refinement.adjustment.residuals), 2))
    columns[:, 0] = refinement.nuisance_columns[RADIAL_DISTORTION]
    columns[rows, 1] = refinement.adjustment.residuals[rows]
    correlation = examine_errors(refinement.adjustment, columns).correlations[0, 1]
    if compute_confusion_probability(statistic, correlation) < MAX_CONFUSION_PROBABILITY:
        return ""
    return f" An error in {describe_group(refinement, group)} would look the same: check with a part mid-image."
