"""A part as it was last verified, and its local refinement in later frames.

A later frame inherits the verified identity only while the view is similar and the part looks the same. Its pose,
covariance and light come from its own observations.
"""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from robust_perception.array_types import FloatArray
from robust_perception.diagnosis.bounds import compute_error_bounds
from robust_perception.diagnosis.decision import decide_status
from robust_perception.diagnosis.pose_diagnosis import diagnose_pose, estimate_pose_covariance, get_typical_factor
from robust_perception.diagnosis.reasons import check_distance
from robust_perception.diagnosis.systematic_errors import ErrorEstimate
from robust_perception.estimation.depth_residuals import DepthModality
from robust_perception.estimation.edge_residuals import EdgeModality, EdgeResiduals
from robust_perception.estimation.edge_samples import EdgeSamples
from robust_perception.estimation.refinement import RefinementResult, refine_pose
from robust_perception.estimation.residuals import Modality
from robust_perception.estimation.sharp_edge_refinement import fit_sharp_edges
from robust_perception.geometry.pose import Pose, translate_covariance
from robust_perception.geometry.pose_error import exceeds_tolerance
from robust_perception.geometry.tolerance import HULL_POINT_COUNT
from robust_perception.prediction.model import Model
from robust_perception.results import Detection, Reason
from robust_perception.sensors.view import View
from robust_perception.tracking.appearance import Appearance
from robust_perception.tracking.observation_support import ObservationSupport
from robust_perception.tracking.shift_search import SEARCH_RADIUS_PX, ShiftTemplate
from robust_perception.tracking.window import Window, WindowSource
from robust_perception.verification.frames import compute_camera_pose_covariance, rotate_covariance, transform_rival

WINDOW_MARGIN_PX = SEARCH_RADIUS_PX + 14  # Leaves room for a strip at the largest shift.
MIN_SHIFT_CORRELATION = 0.5
MAX_FINE_START_SHIFT_PX = 1.5  # The shift's own error. Within it, the prediction is the better start.
MAX_VIEW_ANGLE_RAD = math.radians(10)  # From the verified view. Further on, other edges and rivals matter.
MAX_DISTANCE_RATIO = 1.15
MAX_OUTSIDE_FRACTION = 0.02  # Of the verified surface. A change outside the image cannot be seen.
LEAVING_REASON = Reason("occluded", "The part is leaving the image. Bring it wholly into view.")


class _ChangeLimits(NamedTuple):
    changed_fraction: float  # of the appearance's blocks
    inlier_fraction_drop: float  # of the edge samples
    depth_inlier_drop: float  # relative


# A green is verified again at a quarter of this change, so that a highlight or a shadow does not creep up to it.
GREEN_LIMITS = _ChangeLimits(0.02, 0.15, 0.25)
MAX_GRADUAL_CHANGE = GREEN_LIMITS.changed_fraction / 4  # About three blocks. A new edge changes at least four.
YELLOW_LIMITS = _ChangeLimits(0.25, 0.3, 1.0)


class Failure(Enum):
    """Why a part has to be verified again."""

    OUTDATED = auto()  # The view or the image has changed gradually, or the part was not green.
    CHANGED = auto()  # A green has changed abruptly, so it may have been swapped or covered.


class Location(NamedTuple):
    """Where a part is expected in a new frame."""

    window: Window
    pose: Pose  # pinhole_from_part
    is_shifted: bool  # from the prediction


class LocalMeasurement(NamedTuple):
    detection: Detection  # in the world frame
    pose: Pose  # world_from_part, of the centred part
    covariance: FloatArray  # (6, 6) of that pose


class TrackedFrame(NamedTuple):
    view: View
    pinhole_from_world: Pose
    world_from_pinhole: Pose
    distortion: ErrorEstimate | None  # The k1 that the calibration is known to lack.


@dataclass(frozen=True, eq=False)
class Keyframe:
    model: Model
    detection: Detection  # in the world frame
    part_from_world: Pose
    camera_position: FloatArray  # (3,) in the centred part's frame
    template: ShiftTemplate
    appearance: Appearance
    support: ObservationSupport

    @classmethod
    def from_detection(
        cls, detection: Detection, model: Model, source: WindowSource, frame: TrackedFrame
    ) -> "Keyframe | None":
        """Returns None if local refinement does not reproduce the verified pose."""
        world_from_part = model.part.to_centered_pose(detection.pose)
        pose = frame.pinhole_from_world @ world_from_part
        if not (window := _extract_part_window(source, model, pose)):
            return None
        refinement = _refine_in_window(model, source, Location(window, pose, is_shifted=False))
        if not refinement or exceeds_tolerance(pose, refinement.pose, model.part, source.frame.settings):
            return None
        pose = refinement.pose
        samples = _get_edge_samples(refinement)
        return cls(
            model,
            detection,
            world_from_part.inverse(),
            pose.inverse().translation,
            ShiftTemplate.from_window(window, model.mesh, pose),
            Appearance.from_window(window, samples, pose, source.estimate_surface_noise()),
            ObservationSupport.from_refinement(refinement),
        )

    def locate_part(self, source: WindowSource, predicted_pose: Pose) -> Location | None:
        """Search around `predicted_pose`, in the rectified frame. Returns None if that is outside the image."""
        if not (window := _extract_part_window(source, self.model, predicted_pose)):
            return None
        shift = self.template.find_shift(window, predicted_pose)
        is_shifted = shift.distance_px > MAX_FINE_START_SHIFT_PX and shift.correlation > MIN_SHIFT_CORRELATION
        return Location(window, shift.pose if is_shifted else predicted_pose, is_shifted)

    def _has_view_changed(self, pose: Pose) -> bool:
        position = -pose.translation @ pose.rotation
        distance, verified_distance = math.hypot(*position), math.hypot(*self.camera_position)
        cosine = position @ self.camera_position / (distance * verified_distance)
        is_distance_similar = 1 / MAX_DISTANCE_RATIO < distance / verified_distance < MAX_DISTANCE_RATIO
        return bool(cosine < math.cos(MAX_VIEW_ANGLE_RAD)) or not is_distance_similar

    def measure_part(self, source: WindowSource, location: Location, frame: TrackedFrame) -> LocalMeasurement | Failure:
        """Refine, test and decide."""
        was_green = self.detection.light == "green"
        if not (refinement := _refine_in_window(self.model, source, location)):
            return Failure.CHANGED if was_green else Failure.OUTDATED
        change = self.appearance.measure_change(location.window, _get_edge_samples(refinement), refinement.pose)
        support = ObservationSupport.from_refinement(refinement)
        reasons = check_distance(refinement.pose, self.model.settings)
        if change.outside_fraction > MAX_OUTSIDE_FRACTION:
            reasons += (LEAVING_REASON,)
        is_green_expected = was_green and not reasons
        limits = GREEN_LIMITS if is_green_expected else YELLOW_LIMITS
        if (
            change.changed_fraction > limits.changed_fraction
            or support.inlier_fraction < self.support.inlier_fraction - limits.inlier_fraction_drop
            or support.depth_inlier_count < (1 - limits.depth_inlier_drop) * self.support.depth_inlier_count
            or (is_green_expected and support.has_lost_edge(self.support))
        ):
            return Failure.CHANGED if is_green_expected else Failure.OUTDATED
        if self._has_view_changed(refinement.pose) or (
            is_green_expected and change.changed_fraction > MAX_GRADUAL_CHANGE
        ):
            return Failure.OUTDATED
        # The verified pose may owe a low factor to the step fit, which runs here only if the green depends on it.
        verified_factor = self.detection.figures["covariance_factor"]
        factor = max(verified_factor, get_typical_factor(refinement))
        measurement = self._build_measurement(refinement, factor, reasons, source, frame)
        if is_green_expected and measurement.detection.light != "green":
            depth = location.window.depth if len(refinement.block_fits) > 1 else None
            step_fit = fit_sharp_edges(
                self.model.mesh, refinement, depth and DepthModality(depth, source.frame.settings)
            )
            if step_fit.is_used:
                sharp = replace(refinement, pose=step_fit.pose)
                measurement = self._build_measurement(sharp, verified_factor, reasons, source, frame)
        return Failure.OUTDATED if is_green_expected and measurement.detection.light != "green" else measurement

    def _build_measurement(
        self,
        refinement: RefinementResult,
        inflation_factor: float,
        new_reasons: tuple[Reason, ...],
        source: WindowSource,
        frame: TrackedFrame,
    ) -> LocalMeasurement:
        part = self.model.part
        settings = source.frame.settings
        covariance = _estimate_total_covariance(refinement, self.model, source, frame, inflation_factor)
        bounds = compute_error_bounds(covariance, refinement.pose, part, settings)
        verified = self.detection
        new_codes = {reason.code for reason in new_reasons}
        reasons = (*(reason for reason in verified.reasons if reason.code not in new_codes), *new_reasons)
        score, light = decide_status(verified.figures["identity_probability"], bounds.tolerance_probability, reasons)
        pose = frame.world_from_pinhole @ refinement.pose
        covariance = rotate_covariance(covariance, frame.world_from_pinhole.rotation)
        cad_pose = part.to_cad_pose(pose)
        figures = {"tolerance_used": bounds.normalized_bound, "tolerance_probability": bounds.tolerance_probability}
        detection = replace(
            verified,
            light=light,
            score=score,
            pose=cad_pose,
            covariance=translate_covariance(covariance, cad_pose.translation - pose.translation),
            error_bound_mm=bounds.error_bound_mm,
            error_bound_deg=bounds.error_bound_deg,
            reasons=reasons,
            rivals=tuple(transform_rival(rival, pose @ self.part_from_world) for rival in verified.rivals),
            figures=verified.figures | figures,
        )
        return LocalMeasurement(detection, pose, covariance)


def _extract_part_window(source: WindowSource, model: Model, pose: Pose) -> Window | None:
    return source.extract_window(pose.apply(model.part.hull[:HULL_POINT_COUNT]), WINDOW_MARGIN_PX)


def _refine_in_window(model: Model, source: WindowSource, location: Location) -> RefinementResult | None:
    """Returns None unless the edges are among the observations."""
    window = location.window
    settings = source.frame.settings
    modalities: list[Modality] = [EdgeModality(window.image, source.frame.refinement_noise_sigma, settings)]
    if window.depth is not None:
        modalities.append(DepthModality(window.depth, settings))
    refinement = refine_pose(model.mesh, modalities, location.pose, settings, start_coarse=location.is_shifted)
    return refinement if refinement and isinstance(refinement.block_fits[0].block, EdgeResiduals) else None


def _get_edge_samples(refinement: RefinementResult) -> EdgeSamples:
    block = refinement.block_fits[0].block
    assert isinstance(block, EdgeResiduals)
    return block.samples


def _estimate_total_covariance(
    refinement: RefinementResult, model: Model, source: WindowSource, frame: TrackedFrame, inflation_factor: float
) -> FloatArray:
    """Add the uncertainty of the lens and of the camera's pose. The result is in the rectified frame's axes."""
    if frame.distortion is None:
        covariance = estimate_pose_covariance(refinement, model.part, source.frame.settings, inflation_factor)
    else:
        diagnosis = diagnose_pose(refinement, model.part, source.frame.settings, inflation_factor)
        covariance = diagnosis.covariance + frame.distortion.compute_pose_covariance(diagnosis.distortion_effect)
    if frame.view.pose_sigma_mm or frame.view.pose_sigma_deg:
        lever_arm = refinement.pose.translation - frame.view.camera.offset
        covariance = covariance + compute_camera_pose_covariance(frame.view, lever_arm)
    return covariance
