"""The `check` command: pose measurements from a bag, and the settings that their repeatability supports."""

from dataclasses import replace

import numpy as np

from robust_perception.array_types import FloatArray, IntArray
from robust_perception.calibration.pose_statistics import CLUSTER_RADIUS_DIAMETERS, MAX_STATIC_DISPLACEMENT_M
from robust_perception.calibration.repeatability import (
    AXIS_GROUPS,
    MIN_ROBOT_POSE_COUNT,
    DepthScale,
    PoseMeasurement,
    RepeatabilityReport,
)
from robust_perception.errors import InputError
from robust_perception.geometry.part import Part
from robust_perception.replay.bag_reader import Bag
from robust_perception.replay.camera_selection import NO_TOPIC, TopicSelection, read_first_message, select_cameras
from robust_perception.replay.frames import read_transform_tree
from robust_perception.replay.run import ReplayJob, process_bag_frames
from robust_perception.workcell.configuration import Configuration
from robust_perception.workcell.extrinsic_uncertainty import compute_hand_eye_covariance, compute_max_motion_error
from robust_perception.workcell.reference_frames import center_detection

MAX_CLUSTER_SEED_COUNT = 200
MAX_SIGMA_RATIO = 2.0  # Observed over predicted sigma. A few robot poses rarely exceed this by chance.


def split_job_by_camera(job: ReplayJob) -> dict[str, ReplayJob]:
    """Return one job per camera, by its topic: fused views would hide a single camera's errors."""
    settings = Configuration().with_values(job.parameters).cell
    with Bag(job.bag_path) as bag:
        cameras = select_cameras(bag, job.topics, settings.use_depth)
    if len(cameras) == 1:
        return {cameras[0].name: job}
    jobs = {}
    for index, camera in enumerate(cameras):
        topics = TopicSelection((camera.image or NO_TOPIC,), (camera.camera_info,), (camera.depth or NO_TOPIC,))
        parameters = dict(job.parameters)
        parameters["depth_factors"] = settings.depth_factors[index : index + 1]
        parameters["focal_factors"] = settings.focal_factors[index : index + 1]
        if index > 0:
            parameters["frame_id"] = None
        jobs[camera.name] = replace(job, topics=topics, parameters=parameters)
    return jobs


def collect_static_measurements(job: ReplayJob) -> tuple[Part, list[PoseMeasurement]]:
    """Return the green poses of the instance that is detected most often while the camera is stationary.

    The covariances exclude the hand-eye uncertainty.
    """
    parameters = {
        **job.parameters,
        "target_frame": job.parameters.get("target_frame") or _find_root_frame(job),
        "hand_eye_sigma_mm": 0,
        "hand_eye_sigma_deg": 0,
        "follow": 0,
        "gather_views": False,
        "gripper": None,
        "bin": None,
    }
    measurements: list[tuple[Part, PoseMeasurement]] = []
    last_reason_text = ""
    for processor, frame_result, _ in process_bag_frames(replace(job, parameters=parameters)):
        last_reason_text = " ".join(reason.message for reason in frame_result.result.reasons) or last_reason_text
        if frame_result.camera_result is None:
            continue
        trajectory = frame_result.camera_result.trajectory
        for detection in frame_result.camera_result.result.greens:
            part = processor.parts[detection.part]
            centered = center_detection(detection, part)
            motion_error = compute_max_motion_error(trajectory, centered.pose.translation, part.diameter)
            if np.linalg.norm(motion_error[:3]) < MAX_STATIC_DISPLACEMENT_M:
                measurement = PoseMeasurement(centered.pose, centered.covariance, trajectory.target_from_camera)
                measurements.append((part, measurement))
    if not measurements:
        raise InputError(
            f"{job.bag_path} has no green pose from a stationary camera. "
            f"Record an unoccluded part, and stop the robot at each pose. {last_reason_text}".strip()
        )
    return _select_largest_cluster(measurements)


def format_report(report: RepeatabilityReport, configuration: Configuration) -> str:
    """Return a table of standard deviations, their comparison with the predicted ones, and settings as YAML."""
    hand_eye_variances = [
        np.diag(compute_hand_eye_covariance(mean.camera_from_center.translation, configuration.cell))
        for mean in report.robot_pose_means
    ]
    predicted_bias_variances = report.predicted_variances + np.mean(hand_eye_variances, axis=0)
    table_rows = {
        "scatter between frames": report.scatter_variances,
        "  claimed": report.predicted_variances,
        "bias between robot poses": report.bias_variances,
        "  claimed, with hand-eye": None if report.bias_variances is None else predicted_bias_variances,
    }
    lines = [f"{'standard deviation':26}{'sideways mm':>13}{'depth mm':>13}{'rotation deg':>14}"]
    for label, variances in table_rows.items():
        if variances is not None:
            lines.append("{:26}{:13.3f}{:13.3f}{:14.3f}".format(label, *_compute_sigmas(variances)))
    lines.append("")
    scatter_comparison = _format_comparison("scatter", report.scatter_variances, report.predicted_variances)
    if report.bias_variances is None:
        lines += [
            scatter_comparison,
            f"Bias and depth scale need {MIN_ROBOT_POSE_COUNT} or more robot poses, "
            "with /tf and /tf_static in the bag.",
        ]
    else:
        lines += [
            f"Depth scale: {_format_depth_scale(report.depth_scale)}.",
            scatter_comparison,
            _format_comparison("bias", report.bias_variances, predicted_bias_variances),
            "",
            "Settings to use:",
            *(f"  {name}: {value:.4f}" for name, value in recommend_settings(report, configuration).items()),
        ]
    return "\n".join(lines)


def recommend_settings(report: RepeatabilityReport, configuration: Configuration) -> dict[str, float]:
    """Return sigmas that cover the measured bias.

    No sigma is reduced, because an error that is common to all robot poses is unobservable.
    """
    assert report.residual_bias_variances is not None
    excess_variances = np.maximum(report.residual_bias_variances - report.predicted_variances, 0)
    lateral_sigma_mm, depth_sigma_mm, rotation_sigma_deg = _compute_sigmas(excess_variances)
    depth_scale = report.depth_scale
    size_sigma = float(np.hypot(depth_scale.value - 1, depth_scale.sigma)) if depth_scale else 0.0
    return {
        "size_sigma": max(size_sigma, configuration.search.size_sigma),
        "hand_eye_sigma_mm": max(lateral_sigma_mm, depth_sigma_mm, configuration.cell.hand_eye_sigma_mm),
        "hand_eye_sigma_deg": max(rotation_sigma_deg, configuration.cell.hand_eye_sigma_deg),
    }


def _compute_sigmas(variances: FloatArray) -> FloatArray:
    """Convert (6,) variances to the lateral and depth sigmas in millimetres and the rotation sigma in degrees."""
    sigmas = np.sqrt([variances[axes].mean() for axes in AXIS_GROUPS.values()])
    return np.asarray(sigmas * [1000, 1000, 180 / np.pi])


def _format_depth_scale(depth_scale: DepthScale | None) -> str:
    if depth_scale is None:
        return "not determined: move the robot further between its poses"
    return f"{depth_scale.value:.4f} ± {depth_scale.sigma:.4f} (measured over true distance)"


def _format_comparison(label: str, observed_variances: FloatArray | None, predicted_variances: FloatArray) -> str:
    if observed_variances is None:
        return f"The {label} needs two or more frames at one robot pose."
    ratios = _compute_sigmas(observed_variances) / _compute_sigmas(predicted_variances)
    excesses = [
        f"{ratio:.1f} times in {axis_name}"
        for axis_name, ratio in zip(AXIS_GROUPS, ratios, strict=True)
        if ratio > MAX_SIGMA_RATIO
    ]
    if excesses:
        return f"The {label} exceeds the claim: {', '.join(excesses)}."
    return f"The {label} agrees with the claim."


def _find_root_frame(job: ReplayJob) -> str:
    """Return the root of the TF tree that contains the camera's frame, or "" if that frame has no parent."""
    with Bag(job.bag_path) as bag:
        message = read_first_message(bag, select_cameras(bag, job.topics)[0].name)
        camera_frame = job.parameters.get("frame_id") or (message.header.frame_id if message else "")
        root_frame = read_transform_tree(bag).get_root_frame(camera_frame)
    return "" if root_frame == camera_frame.lstrip("/") else root_frame


def _select_largest_cluster(measurements: list[tuple[Part, PoseMeasurement]]) -> tuple[Part, list[PoseMeasurement]]:
    """Return the largest set of measurements of one part within CLUSTER_RADIUS_DIAMETERS of a seed measurement."""
    parts = [part for part, _ in measurements]
    part_names = np.array([part.name for part in parts])
    positions = np.array(
        [
            measurement.fixed_from_camera.apply(measurement.camera_from_center.translation)
            for _, measurement in measurements
        ]
    )

    def find_neighbors(seed_index: int) -> IntArray:
        distances = np.linalg.norm(positions - positions[seed_index], axis=1)
        is_near = distances < CLUSTER_RADIUS_DIAMETERS * parts[seed_index].diameter
        return np.flatnonzero(is_near & (part_names == part_names[seed_index]))

    seed_indices = np.unique(np.linspace(0, len(measurements) - 1, MAX_CLUSTER_SEED_COUNT).astype(int))
    cluster_indices = max(map(find_neighbors, seed_indices), key=len)
    return parts[cluster_indices[0]], [measurements[index][1] for index in cluster_indices]
