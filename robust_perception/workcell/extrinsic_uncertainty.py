"""Pose errors from the camera's extrinsics: hand-eye calibration, ambiguous axes, and motion around the stamp."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from robust_perception.array_types import FloatArray
from robust_perception.diagnosis.decision import add_pose_uncertainty, add_reasons
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import translate_covariance
from robust_perception.geometry.pose_error import compute_rotation_angle
from robust_perception.results import Detection, Reason
from robust_perception.workcell.configuration import CellSettings, Configuration
from robust_perception.workcell.stamps import SECOND_NS, to_nanoseconds
from robust_perception.workcell.transforms import CameraTrajectory
from robust_perception.workcell.view_builder import LocatedView

MAX_UNSAMPLED_NS = SECOND_NS // 20  # An arm that starts at 1 m/s² moves about 1 mm in this time.
NOMINAL_CENTER = np.array([0.0, 0.0, 0.5])  # Stands for the parts' positions before they are detected.


def compute_hand_eye_covariance(center: FloatArray, settings: CellSettings) -> FloatArray:
    """Return the 6x6 covariance of a part at `center` in the camera's frame, which is the rotation's lever arm."""
    sigmas = np.repeat([settings.hand_eye_sigma_mm / 1000, np.radians(settings.hand_eye_sigma_deg)], 3)
    return translate_covariance(np.diag(sigmas**2), center)


def compute_max_motion_error(trajectory: CameraTrajectory, center: FloatArray, diameter: float) -> FloatArray:
    """Return the largest pose error over the possible exposure times, as (translation of `center`, rotation vector).

    Errors are ranked by a bound on the displacement of a point `diameter / 2` from `center`.
    """
    stamped_from_exposed = np.linalg.inv(trajectory.matrices[0]) @ trajectory.matrices
    translations = stamped_from_exposed[:, :3, :3] @ center + stamped_from_exposed[:, :3, 3] - center
    rotation_vectors = Rotation.from_matrix(stamped_from_exposed[:, :3, :3]).as_rotvec()
    displacements = np.linalg.norm(translations, axis=1) + diameter / 2 * np.linalg.norm(rotation_vectors, axis=1)
    index = np.argmax(displacements)
    return np.concatenate([translations[index], rotation_vectors[index]])


def compute_rolling_shutter_error(
    trajectory: CameraTrajectory, center: FloatArray, camera: Camera, readout_time_s: float
) -> FloatArray:
    """Return the largest pose error (6,) along the line of sight that the readout's distortion causes.

    A part that moves by d pixels during the readout of h rows is stretched or sheared by d / h along one image axis.
    A fitted pose takes half of that as a change of scale, and so of distance.
    """
    previous_from_next = np.linalg.inv(trajectory.matrices[1:-1]) @ trajectory.matrices[2:]
    steps = previous_from_next[:, :3, :3] @ center + previous_from_next[:, :3, 3] - center
    lateral_speed = np.linalg.norm(steps[:, :2], axis=1).max(initial=0) / trajectory.step_s
    distance_error = lateral_speed * readout_time_s * camera.focal / camera.height / 2
    return np.concatenate([distance_error * center / np.linalg.norm(center), np.zeros(3)])


def compute_second_moment(max_error: FloatArray) -> FloatArray:
    """Return d dᵀ / 3, for an error that is uniform between 0 and d.

    The resulting 99% bound exceeds 1.5 d, so it holds for any actual error in that range.
    """
    return np.outer(max_error, max_error) / 3


def compute_pose_sigmas(located: LocatedView, settings: CellSettings) -> tuple[float, float]:
    """Return the isotropic sigmas, in millimetres and degrees, that cover all errors of a fused view's pose."""
    trajectory = located.fixed_trajectory
    motion_error = compute_max_motion_error(trajectory, np.zeros(3), 2 * NOMINAL_CENTER[2])
    shutter_error = compute_rolling_shutter_error(
        trajectory, NOMINAL_CENTER, located.view.camera, settings.readout_time
    )
    errors = (motion_error, shutter_error, _compute_axes_error(located, np.zeros(3)))
    variances = np.diag(sum(map(compute_second_moment, errors), np.zeros((6, 6))))
    return (
        float(np.hypot(settings.hand_eye_sigma_mm, 1000 * np.sqrt(variances[:3].sum()))),
        float(np.hypot(settings.hand_eye_sigma_deg, np.degrees(np.sqrt(variances[3:].sum())))),
    )


def add_extrinsic_uncertainty(
    detection: Detection, part: Part, views: Sequence[LocatedView], primary: LocatedView, configuration: Configuration
) -> Detection:
    """Decide again on a detection in `primary`'s frame, with the errors of the camera poses that it lacks so far."""
    settings = configuration.cell
    center = detection.pose.apply(part.centre)
    if len(views) > 1:
        covariances = _compute_shared_covariances(center, views, settings)
    else:
        covariances = _compute_single_view_covariances(center, part, primary, settings)
    if covariances:
        detection = add_pose_uncertainty(detection, part, configuration.search, covariances)

    reasons = []
    is_hand_eye_cause = any(reason.code == "hand_eye_uncertain" for reason in detection.reasons)
    axes_angle_deg = np.degrees(compute_rotation_angle(np.eye(3), primary.axes_ambiguity))
    if is_hand_eye_cause and axes_angle_deg > settings.hand_eye_sigma_deg:
        message = (
            f"The raw and rectified axes of '{primary.frame_id}' differ by {axes_angle_deg:.2f}°. "
            "Set frame_axes to the kind of image that the hand-eye calibration used: raw or rectified."
        )
        reasons.append(Reason("ambiguous_axes", message))
    unsampled_ns = max(max(view.target_trajectory.unsampled_ns, view.fixed_trajectory.unsampled_ns) for view in views)
    if unsampled_ns > MAX_UNSAMPLED_NS + to_nanoseconds(settings.readout_time):
        message = (
            f"TF ends {unsampled_ns / SECOND_NS:.2f} s before the image's arrival, so the camera may have "
            "moved before the exposure. Publish TF more often, or set stamp_delay to 0 if the stamps are exact."
        )
        reasons.append(Reason("motion_unknown", message))
    return add_reasons(detection, reasons) if reasons else detection


def _compute_single_view_covariances(
    center: FloatArray, part: Part, located: LocatedView, settings: CellSettings
) -> dict[str, FloatArray]:
    """Return the covariances of the part's centre, keyed by the reason code that each can raise."""
    if not settings.fixed_frame:
        return {}
    trajectory = located.target_trajectory if settings.target_frame else located.fixed_trajectory
    motion_error = compute_max_motion_error(trajectory, center, part.diameter)
    shutter_error = compute_rolling_shutter_error(trajectory, center, located.view.camera, settings.readout_time)
    covariances = {"camera_moving": compute_second_moment(motion_error) + compute_second_moment(shutter_error)}
    if settings.target_frame:
        axes_covariance = compute_second_moment(_compute_axes_error(located, center))
        covariances["hand_eye_uncertain"] = compute_hand_eye_covariance(center, settings) + axes_covariance
    return covariances


def _compute_shared_covariances(
    center: FloatArray, views: Sequence[LocatedView], settings: CellSettings
) -> dict[str, FloatArray]:
    """Fusion averages the hand-eye error over all views, but the views of one camera share it. Return the rest."""
    shared_fraction = 1 / len({view.camera_index for view in views}) - 1 / len(views)
    if not shared_fraction:
        return {}
    return {"hand_eye_uncertain": shared_fraction * compute_hand_eye_covariance(center, settings)}


def _compute_axes_error(located: LocatedView, center: FloatArray) -> FloatArray:
    """Return the pose error (6,) at `center` if the camera's frame has the other of the raw and rectified axes."""
    rotation_vector = Rotation.from_matrix(located.axes_ambiguity).as_rotvec()
    return np.concatenate([np.cross(rotation_vector, center), rotation_vector])
