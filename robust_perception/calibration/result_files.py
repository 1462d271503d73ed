"""The files that apply a calibration: a launch file, the node's parameters, and each camera's intrinsics."""

from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from robust_perception.calibration.problem import CellCalibration
from robust_perception.calibration.static_transforms import StaticTransform
from robust_perception.io.calibration import format_camera_file
from robust_perception.output_files import write_output
from robust_perception.workcell.configuration import Configuration

FILE_SIGNATURE = b"# Written by robust-perception calibrate.\n"
LAUNCH_FILE_NAME = "transforms.launch.yaml"
PARAMETER_FILE_NAME = "parameters.yaml"
MIN_SIZE_ERROR_SIGMAS = 2.0  # A smaller difference from the CAD file's size is not significant.


def list_output_paths(output_directory: Path, camera_count: int) -> list[Path]:
    """Return the paths of the launch file, the parameter file and each camera's calibration file."""
    camera_names = [f"camera_{number}.yaml" for number in range(1, camera_count + 1)]
    return [output_directory / name for name in (LAUNCH_FILE_NAME, PARAMETER_FILE_NAME, *camera_names)]


def write_calibration(
    output_directory: Path,
    calibration: CellCalibration,
    transforms: Sequence[StaticTransform],
    camera_infos: Sequence[Any],
    parameters: dict[str, Any],
) -> list[Path]:
    documents = [
        {"launch": [_build_publisher_entry(number, item) for number, item in enumerate(transforms, 1)]},
        {"/**": {"ros__parameters": parameters}},
    ]
    for number, (camera, camera_info) in enumerate(zip(calibration.cameras, camera_infos, strict=True), 1):
        documents.append(_build_camera_file(f"camera_{number}", camera_info, camera.focal_factor.value))
    paths = list_output_paths(output_directory, len(camera_infos))
    for path, document in zip(paths, documents, strict=True):
        flow_style = False if path.name == PARAMETER_FILE_NAME else None  # Users add lines to the parameter file.
        text = yaml.safe_dump(document, default_flow_style=flow_style, sort_keys=False, width=1000)
        write_output(path, FILE_SIGNATURE + text.encode())
    return paths


def recommend_parameters(calibration: CellCalibration, configuration: Configuration) -> dict[str, Any]:
    """Return the node's sigmas and corrections. No sigma is reduced: errors common to all poses are unobservable."""
    cameras = calibration.cameras
    position_variance = max(np.linalg.eigvalsh(camera.covariance[:3, :3])[-1] for camera in cameras)
    rotation_variance = max(np.linalg.eigvalsh(camera.covariance[3:, 3:])[-1] for camera in cameras)
    position_sigma_mm = 1000 * np.sqrt(position_variance + calibration.robot_sigma_m**2)
    rotation_sigma_deg = np.degrees(np.sqrt(rotation_variance + calibration.robot_sigma_rad**2))
    size_errors = [
        np.hypot(factor.value - 1, factor.sigma) if abs(factor.value - 1) > MIN_SIZE_ERROR_SIGMAS * factor.sigma else 0
        for factor in calibration.size_factors.values()
    ]
    sigmas = {
        "hand_eye_sigma_mm": max(position_sigma_mm, configuration.cell.hand_eye_sigma_mm),
        "hand_eye_sigma_deg": max(rotation_sigma_deg, configuration.cell.hand_eye_sigma_deg),
        "focal_sigma": max(configuration.search.focal_sigma, *(camera.focal_factor.sigma for camera in cameras)),
        "size_sigma": max(configuration.search.size_sigma, *size_errors),
    }
    parameters: dict[str, Any] = {name: round(float(sigma), 4) for name, sigma in sigmas.items()}
    parameters["focal_factors"] = [round(camera.focal_factor.value, 5) for camera in cameras]
    if any(camera.depth_factor for camera in cameras):
        parameters["depth_factors"] = [
            round(camera.depth_factor.value, 5) if camera.depth_factor else 1.0 for camera in cameras
        ]
    return parameters


def _build_publisher_entry(number: int, transform: StaticTransform) -> dict[str, Any]:
    node = {"pkg": "tf2_ros", "exec": "static_transform_publisher", "name": f"camera_{number}_transform"}
    return {"node": node | {"args": transform.format_arguments()}}


def _build_camera_file(name: str, camera_info: Any, focal_factor: float) -> dict[str, Any]:
    """Return `camera_info` in the format of camera_calibration, with the focal lengths in K and P corrected."""
    camera_matrix = np.array(camera_info.k, float).reshape(3, 3)
    camera_matrix[:2, :2] *= focal_factor
    projection = np.array(camera_info.p, float).reshape(3, 4)
    projection[:2, [0, 1, 3]] *= focal_factor
    corrected_info = copy(camera_info)
    corrected_info.k = camera_matrix.ravel()
    corrected_info.p = projection.ravel()
    return format_camera_file(name, corrected_info)
