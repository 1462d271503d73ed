"""Conversion of a camera image to the 8-bit image of an ideal pinhole camera."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from robust_perception.array_types import BoolArray, Float32Array, FloatArray, ImageArray, UInt8Array
from robust_perception.errors import InputError
from robust_perception.geometry.camera import MAX_SIDE_PX, Camera
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose

MAX_UNDISTORTION_GROWTH = 2.0  # Factor on each image side. Further out, a fisheye image has too little resolution.
MIN_SIDE_PX = 2  # After downscaling.


@dataclass(frozen=True, eq=False)
class RectifiedImage:
    """An image resampled to the ideal camera `pinhole`."""

    pixels: UInt8Array  # (height, width, 1 or 3), contiguous
    pinhole: Pinhole
    valid_mask: UInt8Array | None  # (height, width), 0 outside the camera image; None if every pixel is valid
    scale: float  # rectified pixels per camera pixel
    camera_from_pinhole: Pose  # the camera frame is the frame in the image header


def rectify_image(image: ImageArray, camera: Camera, max_focal: float = np.inf) -> RectifiedImage:
    """Undistort `image`, make its pixels square, and downscale it to a focal length of at most `max_focal` pixels."""
    pixels = convert_to_uint8(image)
    if pixels.shape[:2] != (camera.height, camera.width):
        raise InputError(
            f"The image is {pixels.shape[1]}x{pixels.shape[0]}, but the calibration is for {camera.width}x"
            f"{camera.height}. Calibrate at this size, or state the binning and region of interest in CameraInfo."
        )
    scale = min(1.0, max(max_focal / camera.focal, MIN_SIDE_PX / min(camera.width, camera.height)))
    if scale < 1:
        pixels = np.asarray(cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    if camera.has_distortion or camera.fx != camera.fy or camera.skew:
        pinhole, map_u, map_v, valid_mask = _build_undistortion_maps(camera, scale)
        pixels = np.asarray(cv2.remap(pixels, map_u, map_v, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE))
    else:
        height, width = pixels.shape[:2]
        cx, cy = _scale_coordinates(np.array([camera.cx, camera.cy]), scale).tolist()
        pinhole = Pinhole(camera.focal * scale, cx, cy, width, height)
        valid_mask = None
    pixels = np.require(pixels.reshape(pinhole.height, pinhole.width, -1), requirements=["C", "W"])
    return RectifiedImage(pixels, pinhole, valid_mask, scale, camera.lens_from_camera.inverse())


def convert_to_uint8(image: ImageArray) -> UInt8Array:
    """Convert a grey or BGR(A) `image` to (height, width, 1 or 3). Of 16 bits, the highest eight in use are kept."""
    pixels: NDArray[Any] = np.asarray(image)  # Any dtype, until it is validated.
    if pixels.dtype.kind != "u" or pixels.dtype.itemsize > 2:
        raise InputError(f"The image has dtype {pixels.dtype}. Give 8-bit or 16-bit brightness, not depth.")
    if pixels.ndim not in (2, 3) or pixels.size == 0 or np.atleast_3d(pixels).shape[2] not in (1, 3, 4):
        raise InputError(f"The image has the shape {pixels.shape}. Give (height, width) or BGR (height, width, 3).")
    pixels = np.atleast_3d(pixels)[:, :, :3]
    if pixels.dtype.itemsize == 2:
        pixels = np.ascontiguousarray(pixels, np.uint16)
        maximum = int(cv2.erode(pixels, np.ones((2, 2), np.uint8)).max())  # Erosion removes hot pixels.
        pixels = np.minimum(pixels >> max(maximum.bit_length() - 8, 0), 255)
    return np.ascontiguousarray(pixels, np.uint8)


def _scale_coordinates(coordinates: FloatArray, scale: float) -> FloatArray:
    """Convert pixel `coordinates` to those of the image resized by `scale`. Pixel centres are at integers."""
    return coordinates if scale == 1 else (coordinates + 0.5) * scale - 0.5


@lru_cache(maxsize=4)
def _build_undistortion_maps(
    camera: Camera, scale: float
) -> tuple[Pinhole, Float32Array, Float32Array, UInt8Array | None]:
    """Return a pinhole that covers the field of view, its u and v maps into the resized image, and its valid mask.

    cv2.initUndistortRectifyMap ignores skew, and does not mask directions where the lens polynomial is not monotonic.
    """
    focal = camera.focal * scale
    cx, cy = _scale_coordinates(np.array([camera.cx, camera.cy]), scale).tolist()
    (left, top), (right, bottom) = np.rint(_compute_view_bounds(camera) * focal + [cx, cy]).astype(int).tolist()
    width = min(right - left + 1, MAX_SIDE_PX)
    height = min(bottom - top + 1, MAX_SIDE_PX)
    pinhole = Pinhole(focal, cx - left, cy - top, width, height)
    map_u, map_v = np.empty((2, height, width), np.float32)
    valid_mask = np.empty((height, width), np.uint8)
    x = (np.arange(width) - pinhole.cx) / focal
    for rows in np.array_split(np.arange(height), height // 64 + 1):  # Bands of rows keep the temporaries small.
        u, v, is_visible = _project_directions(camera, *np.meshgrid(x, (rows - pinhole.cy) / focal))
        map_u[rows] = _scale_coordinates(u, scale)
        map_v[rows] = _scale_coordinates(v, scale)
        valid_mask[rows] = 255 * is_visible
    return pinhole, map_u, map_v, None if valid_mask.all() else valid_mask


def _compute_view_bounds(camera: Camera) -> FloatArray:
    """Return the (2, 2) minimum and maximum of the normalised coordinates (x / z, y / z) in the field of view."""
    corner_pixels = np.array([[0, 0], [camera.width - 1, camera.height - 1]])
    corners = (corner_pixels - [camera.cx, camera.cy]) / [camera.fx, camera.fy]
    if not camera.has_distortion:
        return np.asarray(corners)
    limits = MAX_UNDISTORTION_GROWTH * corners
    x, y = np.meshgrid(*np.linspace(np.minimum(limits, corners)[0], np.maximum(limits, corners)[1], 500).T)
    is_visible = _project_directions(camera, x, y)[2]
    if not is_visible.any():
        raise InputError(
            f"The distortion coefficients {camera.distortion} leave no valid pixel. Calibrate the camera again."
        )
    x, y = x[is_visible], y[is_visible]
    return np.array([[x.min(), y.min()], [x.max(), y.max()]])


def _project_directions(camera: Camera, x: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Return the camera pixels u and v of the directions (x, y, 1), and whether each is in the field of view."""
    with np.errstate(all="ignore"):
        u, v = (np.clip(np.nan_to_num(value), -1, MAX_SIDE_PX) for value in camera.project_normalized(x, y))
    is_inside = (u >= -0.5) & (u <= camera.width - 0.5) & (v >= -0.5) & (v <= camera.height - 0.5)
    return u, v, is_inside & (np.hypot(x, y) <= camera.max_slope)
