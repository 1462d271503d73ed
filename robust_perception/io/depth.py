"""Depth images and point clouds from files and ROS messages, as float32 in metres, with 0 where invalid."""

import io
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robust_perception.array_types import Float32Array
from robust_perception.errors import InputError
from robust_perception.files import read_bytes
from robust_perception.geometry.camera import validate_image_size
from robust_perception.io.images import FLOAT_DTYPES, MAX_IMAGE_MEGABYTES, decode_image_file, unpack_pixels
from robust_perception.io.rvl import decode_rvl

DEFAULT_DEPTH_SCALE = 0.001  # metres per unit of an integer depth image (REP 118)
MAX_MEDIAN_DEPTH_M = 50.0  # The limit of distance_max. Float depth beyond it is in millimetres, as Photoneo's is.
SATURATED_UINT16 = 65535  # the output of a sensor whose range is exceeded
DEPTH_DTYPES = {"16uc1": "u2", "mono16": "u2", **FLOAT_DTYPES}
POINT_FIELD_DTYPES = {7: "f4", 8: "f8"}  # sensor_msgs/PointField's FLOAT32 and FLOAT64
COMPRESSED_DEPTH_HEADER = struct.Struct("<iff")  # the format id, and a and b of depth = a / (value - b)
NPY_MAGIC = b"\x93NUMPY"


def decode_depth_image(message: Any) -> Float32Array:
    """Decode a sensor_msgs/Image to (h, w)."""
    dtype = DEPTH_DTYPES.get(message.encoding.lower())
    if dtype is None:
        raise InputError(
            f"The depth image has the encoding {message.encoding!r:.40}. Give a topic with 16UC1 or 32FC1 depth."
        )
    return _convert_to_meters(unpack_pixels(message, dtype, 1), None, "The depth image")


def decode_compressed_depth(message: Any) -> Float32Array:
    """Decode a sensor_msgs/CompressedImage of the compressedDepth transport, or with a plain PNG or TIFF file."""
    subject = "The compressed depth image"
    encoding, _, codec = message.format.lower().partition(";")
    data = bytes(message.data)
    if "compresseddepth" not in codec:
        return _convert_to_meters(decode_image_file(data, subject), None, subject)
    payload = data[COMPRESSED_DEPTH_HEADER.size :]
    values = decode_rvl(payload) if "rvl" in codec else decode_image_file(payload, subject)
    if encoding.strip() != "32fc1":
        return _convert_to_meters(values, None, subject)
    _, numerator, offset = COMPRESSED_DEPTH_HEADER.unpack_from(data)
    with np.errstate(all="ignore"):
        # The encoder truncates the inverse depth, so adding 0.5 removes a bias of half a quantisation step.
        depth = np.where(values > 0, numerator / (values.astype(np.float32) + (0.5 - offset)), 0)
    return _convert_to_meters(depth, 1.0, subject)


def decode_point_cloud(message: Any) -> Float32Array:
    """Decode a sensor_msgs/PointCloud2 to (height, width, 3). A non-finite point becomes (0, 0, 0)."""
    height = int(message.height)
    width = int(message.width)
    point_step = int(message.point_step)
    data = np.frombuffer(message.data, np.uint8)
    row_step = int(message.row_step) if height > 1 else len(data)  # some drivers leave it stale in a filtered cloud
    if height * width == 0:
        return np.zeros((1, 0, 3), np.float32)
    if point_step == 0 or row_step < width * point_step or len(data) != height * row_step:
        raise InputError(
            f"The point cloud has {len(data)} bytes with a row_step of {row_step}, but needs {height} rows of "
            f"{width} points of {point_step} bytes. It is truncated or mislabelled: check the camera's driver."
        )
    points = np.empty((height, width, 3), np.float32)
    is_valid = np.ones((height, width), bool)
    for axis, name in enumerate("xyz"):
        dtype, offset = _find_point_field(message, name)
        coordinates = np.ndarray((height, width), dtype, data, offset, (row_step, point_step))
        points[..., axis] = coordinates
        is_valid &= np.isfinite(coordinates)
    points[~is_valid] = 0
    return points


def read_depth(path: str | Path, scale: float | None = None) -> Float32Array:
    """Read a PNG, TIFF or NPY file. `scale` is in metres per unit; None infers it from the values."""
    subject = f"The depth image {path}"
    data = read_bytes(path, "depth image", MAX_IMAGE_MEGABYTES)
    values = _decode_npy(data, subject) if data.startswith(NPY_MAGIC) else decode_image_file(data, subject)
    return _convert_to_meters(values, scale, subject)


def _find_point_field(message: Any, name: str) -> "tuple[np.dtype[Any], int]":
    """Return the dtype and the byte offset of the coordinate `name`."""
    for field in message.fields:
        if field.name == name and field.datatype in POINT_FIELD_DTYPES:
            dtype = np.dtype((">" if message.is_bigendian else "<") + POINT_FIELD_DTYPES[field.datatype])
            if field.offset + dtype.itemsize <= message.point_step:
                return dtype, int(field.offset)
    raise InputError(
        f"The point cloud has no FLOAT32 or FLOAT64 field {name!r} within its point_step of {message.point_step}. "
        "Give a cloud with x, y and z in metres."
    )


def _decode_npy(data: bytes, subject: str) -> NDArray[Any]:
    try:
        values: NDArray[Any] = np.load(io.BytesIO(data), allow_pickle=False)
    except Exception:  # The header parser raises arbitrary exception types on corrupt data.
        raise InputError(f"{subject} is truncated, corrupt or contains Python objects. Save it again.") from None
    return values[..., 0] if values.shape[2:] == (1,) else values


def _infer_scale(values: NDArray[Any]) -> float:
    """Return metres per unit: integers are millimetres, and floats are metres unless their median is too large."""
    if values.dtype.kind != "f":
        return DEFAULT_DEPTH_SCALE
    samples = values[::8, ::8]
    samples = samples[np.isfinite(samples) & (samples > 0)]
    return DEFAULT_DEPTH_SCALE if len(samples) and np.median(samples) > MAX_MEDIAN_DEPTH_M else 1.0


def _convert_to_meters(values: NDArray[Any], scale: float | None, subject: str) -> Float32Array:
    """Multiply `values` by `scale` or by the inferred one, and set saturated, negative and non-finite pixels to 0."""
    if scale is not None and not 0 < scale < np.inf:
        raise InputError(f"The depth scale ({scale:g}) must be positive: metres per unit, such as 0.001.")
    if values.ndim != 2 or values.dtype.kind not in "uif" or values.dtype.itemsize < 2:
        raise InputError(
            f"{subject} has the shape {values.shape} and the type {values.dtype}. Give one channel of 16-bit "
            "integers or of floats, not a colour-mapped or 8-bit preview."
        )
    validate_image_size(values.shape[1], values.shape[0])
    with np.errstate(all="ignore"):
        depth = np.multiply(values, scale or _infer_scale(values), dtype=np.float32, order="C")
        is_valid = (depth > 0) & (depth < np.inf)
    if values.dtype.str[1:] == "u2":
        is_valid &= values != SATURATED_UINT16
    depth[~is_valid] = 0
    return np.asarray(depth)
