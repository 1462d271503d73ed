"""Cameras from sensor_msgs/CameraInfo, and from calibration files."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import yaml

from robust_perception.array_types import FloatArray
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.io.calibration_formats import ROI_KEYS, is_placeholder_matrix, parse_camera_info
from robust_perception.io.yaml_file import read_text
from robust_perception.output_files import write_output

# A tangential coefficient of 0.02 corresponds to about 2 degrees of lens tilt, far beyond assembly tolerances.
MAX_TANGENTIAL_COEFFICIENT = 0.02
MINIMAL_FILE = """
image_width: 640
image_height: 480
camera_matrix: [800.0, 0, 319.5, 0, 800.0, 239.5, 0, 0, 1]  # fx 0 cx, 0 fy cy, 0 0 1, in pixels
distortion_model: plumb_bob  # or rational_polynomial, or equidistant
distortion_coefficients: [0, 0, 0, 0, 0]  # k1 k2 p1 p2 k3; zeros only if the images have no distortion"""


def convert_camera_info(info: Any, rectified: bool = False) -> Camera:
    """Return the camera of raw (K, D) or rectified (P) images, after binning and the region of interest."""
    has_only_projection = is_placeholder_matrix(info.k)
    camera = _make_rectified_camera(info) if rectified or has_only_projection else _make_raw_camera(info)
    x, y, width, height = (int(getattr(info.roi, key)) for key in ROI_KEYS)
    # Ensenso's driver gives the stereo matcher's area as the roi of uncropped images, one pixel short.
    is_matching_area = has_only_projection or (x, y, width, height) == (0, 0, camera.width - 1, camera.height - 1)
    if width == 0 or height == 0 or is_matching_area:
        x, y, width, height = 0, 0, camera.width, camera.height
    if x + width > camera.width or y + height > camera.height:
        raise InputError(
            f"The region of interest, {width}x{height} at ({x}, {y}), exceeds the calibrated {camera.width}x"
            f"{camera.height} pixels. CameraInfo must state the size of the full sensor."
        )
    binning = (max(int(info.binning_x), 1), max(int(info.binning_y), 1))
    is_full_frame = (width, height, *binning) == (camera.width, camera.height, 1, 1)
    return camera if is_full_frame else camera.crop(x, y, width, height, binning)


def validate_binning(info: Any, image_width: int, image_height: int) -> None:
    """Raise InputError if `info` has been scaled to the binned image and states the binning as well."""
    binning_x = max(int(info.binning_x), 1)
    binning_y = max(int(info.binning_y), 1)
    if binning_x * binning_y > 1 and (image_width, image_height) == (info.width, info.height):
        raise InputError(
            f"The image and CameraInfo are both {info.width}x{info.height}, but its binning of {binning_x}x{binning_y} "
            f"reduces the calibration to {info.width // binning_x}x{info.height // binning_y}. "
            "Set binning_x and binning_y to 0, or give the calibration of the full sensor."
        )


def _make_raw_camera(info: Any) -> Camera:
    distortion = np.array(info.d, float)
    lens = info.distortion_model or "plumb_bob"
    if lens == "plumb_bob" and distortion[5:].any():  # as older releases of camera_calibration label it
        lens = "rational_polynomial"
    if not info.distortion_model and len(distortion) == 4 and distortion.any():
        raise InputError("Four distortion coefficients are ambiguous. Set distortion_model: plumb_bob or equidistant.")
    if lens == "plumb_bob":
        _validate_tangential_distortion(distortion)
    matrix = np.reshape(info.k, (3, 3))
    _validate_camera_matrix(matrix, "K")
    return Camera.from_matrix(info.width, info.height, matrix, distortion, lens)


def _make_rectified_camera(info: Any) -> Camera:
    """As in image_geometry, P alone projects the points of the header's frame: R is not applied."""
    projection = np.reshape(np.array(info.p, float), (3, 4))
    _validate_camera_matrix(projection[:, :3], "P")
    camera = Camera.from_matrix(info.width, info.height, projection[:, :3])
    return replace(camera, offset=np.linalg.solve(camera.matrix, projection[:, 3]))


def _validate_tangential_distortion(distortion: FloatArray) -> None:
    """Detect a fisheye calibration's k3 and k4 at the indices of p1 and p2. Drivers often hard-code plumb_bob."""
    if not distortion[4:].any() and (np.abs(distortion[2:4]) > MAX_TANGENTIAL_COEFFICIENT).any():
        raise InputError(
            f"The tangential coefficients {distortion[2:4].tolist()} are implausible for plumb_bob. If this is a "
            "fisheye calibration, set distortion_model: equidistant. Otherwise calibrate again, or confirm the "
            "values by setting distortion_model: rational_polynomial."
        )


def _validate_camera_matrix(matrix: FloatArray, name: str) -> None:
    if matrix[0, 0] == 0:
        raise InputError(f"The camera is uncalibrated: {name}[0] is 0. Calibrate it, and give the driver the result.")
    if matrix[1, 0] or matrix[2, 0] or matrix[2, 1] or matrix[2, 2] not in (0, 1):
        raise InputError(f"The matrix {name} must read fx 0 cx, 0 fy cy, 0 0 1, row by row. Is it transposed?")


def load_camera(path: str | Path, rectified: bool = False) -> Camera:
    """Read a calibration of ROS, OpenCV, Kalibr or MATLAB. A format error's message includes MINIMAL_FILE."""
    text = read_text(path, "calibration file")
    try:
        info = parse_camera_info(text, path, rectified)
    except InputError as error:
        raise InputError(f"{error} This is a minimal calibration file:{MINIMAL_FILE}") from None
    try:
        return convert_camera_info(info, rectified)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def save_camera(camera: Camera, path: Path) -> None:
    """Write the calibration of a single camera's raw images, as camera_calibration does."""
    info = SimpleNamespace(
        width=camera.width,
        height=camera.height,
        distortion_model=camera.lens,
        k=camera.matrix,
        d=camera.coefficients,
        r=np.eye(3),
        p=np.column_stack([camera.matrix, np.zeros(3)]),
    )
    write_output(path, yaml.safe_dump(format_camera_file(path.stem, info), default_flow_style=None, sort_keys=False))


def format_camera_file(name: str, info: Any) -> dict[str, Any]:
    """Return the YAML document of camera_calibration for `info`, which has the attributes of CameraInfo."""
    matrices = {
        "camera_matrix": np.reshape(info.k, (3, 3)),
        "distortion_coefficients": np.array([info.d if len(info.d) else np.zeros(5)]),
        "rectification_matrix": np.reshape(info.r, (3, 3)),
        "projection_matrix": np.reshape(info.p, (3, 4)),
    }
    document: dict[str, Any] = {"image_width": int(info.width), "image_height": int(info.height)}
    document |= {"camera_name": name, "distortion_model": info.distortion_model or "plumb_bob"}
    for key, matrix in matrices.items():
        document[key] = {"rows": len(matrix), "cols": matrix.shape[1], "data": matrix.astype(float).ravel().tolist()}
    return document
