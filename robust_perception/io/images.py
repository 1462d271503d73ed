"""Images from files and from ROS messages, as uint8 or uint16 arrays: grey (h, w) or BGR (h, w, 3)."""

import io
import re
import warnings
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robust_perception.array_types import ImageArray
from robust_perception.errors import InputError
from robust_perception.files import read_bytes
from robust_perception.geometry.camera import validate_image_size
from robust_perception.output_files import write_output

MAX_IMAGE_MEGABYTES = 500
FILE_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "PPM", "WEBP")
ORIENTATION_TAG = 0x0112  # Of TIFF and EXIF.
_COLOR_LAYOUTS = {
    "mono": (1, None),
    "bgr": (3, None),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "bgra": (4, cv2.COLOR_BGRA2BGR),
    "rgba": (4, cv2.COLOR_RGBA2BGR),
    # OpenCV names a Bayer pattern after its second row and column.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2BGR),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2BGR),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2BGR),
}
# For each encoding: bytes per channel, channel count, and OpenCV's conversion code to BGR.
ENCODINGS: dict[str, tuple[int, int, int | None]] = {
    **{f"{name}{bits}": (bits // 8, *layout) for name, layout in _COLOR_LAYOUTS.items() for bits in (8, 16)},
    **dict.fromkeys(("yuv422", "uyvy"), (1, 2, cv2.COLOR_YUV2BGR_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), (1, 2, cv2.COLOR_YUV2BGR_YUY2)),
    "8uc1": (1, 1, None),
    "16uc1": (2, 1, None),
    "8uc3": (1, 3, None),
    "8uc4": (1, 4, cv2.COLOR_BGRA2BGR),
}
SEMI_PLANAR_ENCODINGS = {"nv12": cv2.COLOR_YUV2BGR_NV12, "nv21": cv2.COLOR_YUV2BGR_NV21, "nv24": cv2.COLOR_YUV2BGR_NV12}
FLOAT_DTYPES = {"32fc1": "f4", "64fc1": "f8"}
DEPTH_ERROR_MESSAGE = (
    "This is a depth image ({}). Give it as the depth input, or give the camera's grey or colour image; "
    "16-bit brightness is mono16."
)
INFRARED_FRAME_ID = re.compile(r"(?<![a-z])(ir|infra|infrared)(?![a-z])")
# Adjacent pixels of a surface differ in depth by slope / focal length, about 0.2%. Shot noise alone exceeds this
# limit in an image with fewer than 10,000 electrons a pixel.
MAX_RELATIVE_DEPTH_STEP = 0.01


def decode_image(message: Any) -> ImageArray:
    """Decode a sensor_msgs/Image. The result may share the message's memory."""
    encoding = message.encoding.lower()
    if encoding in FLOAT_DTYPES:
        return _convert_float_intensity(unpack_pixels(message, FLOAT_DTYPES[encoding], 1), message.encoding)
    if encoding in SEMI_PLANAR_ENCODINGS:
        return _decode_semi_planar(message, encoding)
    if encoding not in ENCODINGS:
        known_encodings = ", ".join([*ENCODINGS, *SEMI_PLANAR_ENCODINGS, *FLOAT_DTYPES])
        raise InputError(f"The encoding {message.encoding!r:.40} is unknown. Use one of {known_encodings}.")
    channel_bytes, channel_count, conversion = ENCODINGS[encoding]
    pixels = unpack_pixels(message, f"u{channel_bytes}", channel_count)
    if encoding == "16uc1":
        _validate_infrared(pixels, message)
    return _convert_color(pixels, conversion)


def unpack_pixels(message: Any, dtype: str, channel_count: int) -> NDArray[Any]:
    """Return the data of a sensor_msgs/Image without row padding, in native byte order: (h, w) or (h, w, channels)."""
    width = int(message.width)
    height = int(message.height)
    step = int(message.step)
    validate_image_size(width, height)
    data = np.frombuffer(message.data, np.uint8)
    row_bytes = width * channel_count * np.dtype(dtype).itemsize
    if step < row_bytes or len(data) != height * step:
        raise InputError(
            f"The image has {len(data)} bytes with a step of {step}, but {width}x{height} {message.encoding} needs "
            f"{height} rows of at least {row_bytes} bytes. It is cut short or mislabelled: check the camera's driver."
        )
    rows = np.ascontiguousarray(data.reshape(height, step)[:, :row_bytes])
    byte_order = ">" if message.is_bigendian else "<"
    values = rows.view(byte_order + dtype).astype(f"={dtype}", copy=False)
    return values.reshape((height, width, channel_count) if channel_count > 1 else (height, width))


def decode_compressed(message: Any) -> ImageArray:
    """Decode a sensor_msgs/CompressedImage, whose format has the form "rgb8; jpeg compressed bgr8"."""
    encoding, _, codec = message.format.lower().partition(";")
    if encoding in FLOAT_DTYPES or "compresseddepth" in codec:
        raise InputError(DEPTH_ERROR_MESSAGE.format(message.format[:60]))
    pixels = _decompress_image(bytes(message.data), "The compressed image")
    if encoding == "16uc1":
        _validate_infrared(pixels, message)
    # The transport names the stored encoding if it converts the image. It stores TIFF unconverted.
    stored_encoding = codec.partition("compressed")[2].strip()
    if not stored_encoding and (pixels.ndim == 2 or "tiff" in codec):
        stored_encoding = encoding
    if pixels.ndim == 2:
        is_bayer = stored_encoding.startswith("bayer") and stored_encoding in ENCODINGS
        return _convert_color(pixels, ENCODINGS[stored_encoding][2] if is_bayer else None)
    return _convert_color(pixels, cv2.COLOR_RGB2BGR if stored_encoding.startswith("rgb") else None)


def read_image(path: str | Path) -> ImageArray:
    """Read an image file. EXIF orientation is ignored, since the calibration refers to the stored pixels."""
    return _decompress_image(read_bytes(path, "image", MAX_IMAGE_MEGABYTES), f"The image {path}")


def write_image(path: Path, image: ImageArray) -> None:
    """Write a PNG file, creating its parent directories."""
    write_output(path, cv2.imencode(".png", image)[1].tobytes())


def _decode_semi_planar(message: Any, encoding: str) -> ImageArray:
    """Decode a luma plane followed by an interleaved chroma plane. The chroma of nv24 is subsampled to 4:2:0."""
    width = int(message.width)
    height = int(message.height)
    validate_image_size(width, height)
    data = np.frombuffer(message.data, np.uint8)
    # The stride follows from the size, since drivers set `step` to either the stride or the size / height.
    stride, remainder = divmod(len(data), 3 * height if encoding == "nv24" else height + (height + 1) // 2)
    if remainder or stride < width + (width % 2) * (encoding != "nv24"):
        raise InputError(
            f"The image has {len(data)} bytes, which does not fit {width}x{height} {encoding}. "
            "It is cut short or mislabelled: check the camera's driver."
        )
    luma = data[: height * stride].reshape(height, stride)[:, :width]
    chroma = data[height * stride :]
    if encoding == "nv24":
        chroma = chroma.reshape(height, stride, 2)[::2, :width:2].reshape((height + 1) // 2, -1)
    else:
        chroma = chroma.reshape(-1, stride)[:, : width + width % 2]
    planes = np.vstack([np.pad(luma, ((0, height % 2), (0, width % 2))), chroma])  # OpenCV requires even sizes.
    return cast(ImageArray, cv2.cvtColor(planes, SEMI_PLANAR_ENCODINGS[encoding])[:height, :width])


def _validate_infrared(pixels: ImageArray, message: Any) -> None:
    """Drivers use 16UC1 for both infrared and depth. Raise InputError unless its frame_id or noise shows infrared."""
    if hasattr(message, "header") and INFRARED_FRAME_ID.search(message.header.frame_id.lower()):
        return
    if not _has_shot_noise(pixels):
        raise InputError(DEPTH_ERROR_MESSAGE.format("16UC1"))


def _convert_float_intensity(pixels: NDArray[Any], encoding: str) -> ImageArray:
    """Scale float brightness, such as Photoneo's texture, to 16 bits. Raise InputError for a depth image."""
    values = np.nan_to_num(pixels, posinf=0, neginf=0).clip(0, None)
    if values.ndim != 2 or not _has_shot_noise(values):
        raise InputError(DEPTH_ERROR_MESSAGE.format(encoding))
    full_scale = 2 ** np.ceil(np.log2(float(values.max())))  # A power of 2 stays constant from frame to frame.
    return cast(ImageArray, np.rint(values * (65535 / full_scale)).astype(np.uint16))


def _has_shot_noise(pixels: NDArray[Any]) -> bool:
    """Return whether adjacent non-zero pixels differ by more than those of a depth image do."""
    rows = pixels[::8].astype(float)
    lower_values = np.minimum(rows[:, 1:], rows[:, :-1])
    relative_steps = np.abs(np.diff(rows, axis=1))[lower_values > 0] / lower_values[lower_values > 0]
    return len(relative_steps) > 0 and bool(np.median(relative_steps) >= MAX_RELATIVE_DEPTH_STEP)


def _convert_color(pixels: ImageArray, conversion: int | None) -> ImageArray:
    if conversion is None:
        return pixels
    if pixels.shape[2:] == (2,) and pixels.shape[1] % 2:
        raise InputError(f"A YUV 4:2:2 image cannot be {pixels.shape[1]} pixels wide. Check the camera's driver.")
    if pixels.ndim == 2 and min(pixels.shape) < 3:
        raise InputError("A Bayer image needs at least 3x3 pixels. Check the camera's driver.")
    return cast(ImageArray, cv2.cvtColor(pixels, conversion))


def _decode_jpeg(file: Image.Image) -> ImageArray:
    if file.mode == "L":
        return np.array(file)
    return _convert_color(np.array(file.convert("RGB")), cv2.COLOR_RGB2BGR)


def _undo_tiff_orientation(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Return the pixels as they are stored. OpenCV applies a TIFF file's orientation, whatever its flags."""
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    row_step = -1 if orientation in (3, 4, 6, 7) else 1
    column_step = -1 if orientation in (2, 3, 7, 8) else 1
    return np.ascontiguousarray(pixels[::row_step, ::column_step])


def _decompress_image(data: bytes, subject: str) -> ImageArray:
    pixels = decode_image_file(data, subject)
    if pixels.dtype.kind == "f":
        return _convert_float_intensity(pixels, str(pixels.dtype))
    if pixels.dtype not in (np.uint8, np.uint16):
        raise InputError(DEPTH_ERROR_MESSAGE.format(pixels.dtype))
    return _convert_color(pixels, cv2.COLOR_BGRA2BGR if pixels.shape[2:] == (4,) else None)


def decode_image_file(data: bytes, subject: str) -> NDArray[Any]:
    """Decode an image file's bytes, in their stored type. `subject` names the image in error messages.

    Pillow reads the size before decoding, and rejects a truncated JPEG. OpenCV preserves 16-bit colour.
    """
    pixels: Any
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            file = Image.open(io.BytesIO(data), formats=FILE_FORMATS)
        validate_image_size(*file.size)
        if file.format in ("JPEG", "MPO"):
            pixels = _decode_jpeg(file)
        else:
            pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        if file.format == "TIFF":
            pixels = _undo_tiff_orientation(pixels, file.getexif().get(ORIENTATION_TAG, 1))
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{subject} is far over the limit on pixels. Use binning or a region of interest.") from None
    except Exception:  # The codecs raise arbitrary exception types on corrupt data.
        pixels = None
    if pixels is None:
        raise InputError(f"{subject} is cut off, corrupt, or none of {', '.join(FILE_FORMATS)}. Save it again.")
    return np.asarray(pixels)
