"""A frame's result: the detections, best first, or else the reasons for red."""

from collections.abc import Sequence
from dataclasses import replace

from robust_perception.array_types import FloatArray
from robust_perception.diagnosis.decision import add_pose_uncertainty, add_reasons, select_reported
from robust_perception.diagnosis.depth_consistency import check_depth_consistency
from robust_perception.diagnosis.empty_scene import diagnose_no_detection
from robust_perception.diagnosis.shape_deviation import compute_deviation_covariance, estimate_shape_deviation
from robust_perception.diagnosis.systematic_errors import LensMonitor, describe_distortion
from robust_perception.results import Detection, Reason, Result, Rival
from robust_perception.verification.frames import rotate_covariance, transform_rival
from robust_perception.verification.verifier import VerifiedInstance, build_rejected_candidate
from robust_perception.verification.view_search import ViewSearch

MIN_POOLED_PROBABILITY = 0.3  # Of an instance's presence, for its residuals to enter the tests of a whole view.
RED_PRIORITIES = {"fault": 0, "unrecognised_content": 1, "nothing_found": 2}  # The bin is empty if all views agree.


def check_camera(
    search: ViewSearch, instances: Sequence[VerifiedInstance], lens_monitor: LensMonitor
) -> tuple[list[VerifiedInstance], list[Reason]]:
    """Test for errors that a view's instances share. Returns them, decided again, and the view's own reasons."""
    instances, depth_reasons = _check_depth(search, instances)
    instances, lens_reasons = _check_lens(search, instances, lens_monitor)
    return [_check_shape(instance, instances) for instance in instances], depth_reasons + lens_reasons


def _check_shape(instance: VerifiedInstance, instances: Sequence[VerifiedInstance]) -> VerifiedInstance:
    """Widen the covariance of `instance` if the `instances` of its part deviate from their CAD shape."""
    excess_sigmas = [
        other.detection.figures["fit_misfit"]
        for other in instances
        if other.detection.part == instance.detection.part and other.presence_probability > MIN_POOLED_PROBABILITY
    ]
    if not (deviation_px := estimate_shape_deviation(excess_sigmas)):
        return instance
    best, frame = instance.refined.best, instance.context.frame
    assert best.refinement is not None
    has_depth = len(best.refinement.block_fits) > 1
    radius = frame.models[best.model_index].mesh.radius
    covariance = compute_deviation_covariance(
        deviation_px, best.pose, radius, frame.refinement_image.pinhole.focal, has_depth
    )
    return _add_uncertainty(instance, "part_shape", covariance)


def _add_uncertainty(instance: VerifiedInstance, code: str, covariance: FloatArray) -> VerifiedInstance:
    """`covariance` (6, 6) is in the rectified frame's axes, and `code` is the reason that it raises."""
    frame = instance.context.frame
    part = frame.models[instance.refined.best.model_index].part
    covariances = {code: rotate_covariance(covariance, frame.detection_image.camera_from_pinhole.rotation)}
    return replace(instance, detection=add_pose_uncertainty(instance.detection, part, frame.settings, covariances))


def _check_depth(
    search: ViewSearch, instances: Sequence[VerifiedInstance]
) -> tuple[list[VerifiedInstance], list[Reason]]:
    checked = {instance: instance for instance in instances}
    frame_reasons = []
    for context in search.contexts:
        members = [instance for instance in instances if instance.context is context]
        members.sort(key=lambda instance: -instance.presence_probability)
        candidates = [member.refined.best for member in members]
        fits = [(context.frame.models[each.model_index], each.refinement) for each in candidates if each.refinement]
        check_result = check_depth_consistency(context.frame, fits)
        frame_reasons += check_result.frame_reasons
        for member, reasons in zip(members, check_result.instance_reasons, strict=True):
            if reasons:
                detection = add_reasons(member.detection, reasons)
                checked[member] = replace(member, detection=detection, pose_reasons=(*reasons, *member.pose_reasons))
    return list(checked.values()), frame_reasons


def _check_lens(
    search: ViewSearch, instances: Sequence[VerifiedInstance], lens_monitor: LensMonitor
) -> tuple[list[VerifiedInstance], list[Reason]]:
    estimates = [
        instance.diagnosis.distortion
        for instance in instances
        if instance.presence_probability > MIN_POOLED_PROBABILITY
    ]
    if not (distortion := lens_monitor.update_distortion(search.view.camera, estimates)):
        return list(instances), []
    checked = [
        _add_uncertainty(each, "lens_model", distortion.compute_pose_covariance(each.diagnosis.distortion_effect))
        for each in instances
    ]
    return checked, [describe_distortion(distortion.value)]


def build_result(
    detections: Sequence[Detection], frame_reasons: Sequence[Reason], searches: Sequence[ViewSearch]
) -> Result:
    """`detections` are in the world frame of the searches' views."""
    reported = sorted(select_reported(detections), key=lambda each: (each.light != "green", -each.score))
    if reported:
        codes = {reason.code for reason in reported[0].reasons}
        other_reasons = [reason for reason in dict.fromkeys(frame_reasons) if reason.code not in codes]
        return Result(tuple(reported), (*reported[0].reasons, *other_reasons))
    diagnoses = [diagnose_no_detection(context.frame) for search in searches for context in search.contexts]
    reasons = min(diagnoses, key=lambda each: RED_PRIORITIES[each[0].code])
    return Result(reasons=tuple(dict.fromkeys([*reasons, *frame_reasons])), rejected=_find_best_candidate(searches))


def _find_best_candidate(searches: Sequence[ViewSearch]) -> Rival | None:
    candidates = [
        transform_rival(build_rejected_candidate(instance, context.frame), search.view.world_from_camera)
        for search in searches
        for context in search.contexts
        for instance in context.instances_in_roi[:1]
    ]
    return max(candidates, key=lambda candidate: candidate.score, default=None)
