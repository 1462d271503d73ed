"""sensor_msgs/Image equivalents, built from a BGR image according to the definition of each encoding."""

from types import SimpleNamespace

import cv2
import numpy as np

BAYER_ENCODINGS = [f"bayer_{order}{bits}" for order in ("rggb", "bggr", "gbrg", "grbg") for bits in (8, 16)]
COLOR_ENCODINGS = [f"{order}{bits}" for order in ("rgb", "bgr", "rgba", "bgra") for bits in (8, 16)]
ENCODINGS = ["mono8", "mono16", *COLOR_ENCODINGS, "yuv422", "yuv422_yuy2", *BAYER_ENCODINGS]


def make_image_message(bgr, encoding, padding=0, big_endian=False):
    """Encode `bgr` with `padding` extra bytes per row. 16-bit encodings contain 12-bit values."""
    values = _encode_pixels(bgr, encoding)
    if encoding.endswith("16"):
        values = (values.astype(np.uint16) * 16).astype(">u2" if big_endian else "<u2")
    rows = np.pad(np.ascontiguousarray(values).reshape(len(bgr), -1).view(np.uint8), ((0, 0), (0, padding)), "reflect")
    dimensions = {"height": bgr.shape[0], "width": bgr.shape[1], "step": rows.shape[1]}
    return SimpleNamespace(encoding=encoding, is_bigendian=int(big_endian), data=rows.tobytes(), **dimensions)


def _encode_pixels(bgr, encoding):
    planes = {**dict(zip("bgr", np.moveaxis(bgr, 2, 0), strict=True)), "a": np.full(bgr.shape[:2], 255, np.uint8)}
    if encoding.startswith("mono"):
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    if encoding.startswith("bayer"):
        mosaic = np.empty(bgr.shape[:2], np.uint8)
        for index, channel in enumerate(encoding[6:10]):
            mosaic[index // 2 :: 2, index % 2 :: 2] = planes[channel][index // 2 :: 2, index % 2 :: 2]
        return mosaic
    if encoding.startswith("yuv"):  # ITU-R BT.601
        weights = np.array([[0.098, 0.504, 0.257], [0.439, -0.291, -0.148], [-0.071, -0.368, 0.439]])
        y, u, v = np.moveaxis(bgr @ weights.T + [16, 128, 128], 2, 0)
        chroma = np.dstack([(plane[:, ::2] + plane[:, 1::2]) / 2 for plane in (u, v)]).reshape(y.shape)
        return np.rint(np.dstack([chroma, y] if encoding == "yuv422" else [y, chroma])).astype(np.uint8)
    return np.dstack([planes[name] for name in encoding.rstrip("0123456789")])
