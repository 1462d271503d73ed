"""The edge network. It finds creases and occluding contours, and ignores shadows, print, tool marks and reflections.

A small U-Net, trained on path-traced scenes, predicts a ridge along each edge of the sharp CAD geometry.
"""

import threading
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from robust_perception.array_types import Float32Array, UInt8Array
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.segmentation.edge_network_inputs import (
    SIZE_MULTIPLE_PX,
    compute_network_inputs,
    select_contrast_channels,
)

NETWORK_PATH = Path(__file__).with_name("edge_network.onnx")
MIN_DIAMETER_PX = 90.0  # The image is resized so that the network sees a part at a size that it was trained for.
MAX_DIAMETER_PX = 150.0
MAX_SCALE = 1.6

# The planes of `EdgeField.directions`.
DOUBLE_COSINE_PLANE, DOUBLE_SINE_PLANE = 0, 1  # Of twice the angle of the edge's normal.
OUTLINE_U_PLANE, OUTLINE_V_PLANE = 2, 3  # The normal off an object on its outline; 0 on an edge inside it.
DIRECTION_PLANE_COUNT = 4

_network_lock = threading.Lock()  # A cv2.dnn network holds its activations, so it serves one caller at a time.


class EdgeField(NamedTuple):
    """The network's outputs. The pixel (u, v) of the image lies at `scale` * (u, v) + (`offset_u`, `offset_v`)."""

    logits: Float32Array  # (height, width) of the ridges
    directions: Float32Array  # (DIRECTION_PLANE_COUNT, at least height / 2, at least width / 2)
    scale: float
    offset_u: float
    offset_v: float


NO_EDGE_FIELD = EdgeField(np.zeros((0, 0), np.float32), np.zeros((0, 0, 0), np.float32), 1.0, 0.0, 0.0)


def compute_edge_field(
    pixels: UInt8Array, diameter_px: float, depth: Float32Array | None = None, focal: float = 1.0, thread_count: int = 1
) -> EdgeField:
    """Run the network on `pixels` (height, width, 1 or 3), in which the smallest part is `diameter_px` across.

    `depth` (height, width) is in metres, 0 where invalid, and `focal` in pixels.
    """
    scale = min(max(diameter_px, MIN_DIAMETER_PX), MAX_DIAMETER_PX) / diameter_px
    scale = min(max(scale, 1 / min(pixels.shape[:2])), MAX_SCALE)
    interpolation = cv2.INTER_CUBIC if scale > 1 else cv2.INTER_AREA
    resized = cv2.resize(select_contrast_channels(pixels), None, fx=scale, fy=scale, interpolation=interpolation)
    if depth is not None:
        depth = _pad_image(cv2.resize(depth, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST_EXACT))
    planes = compute_network_inputs(np.atleast_3d(_pad_image(resized)), depth, scale * focal)
    outputs = _run_network(planes, thread_count)
    logits = np.empty((2 * planes.shape[1], 2 * planes.shape[2]), np.float32)
    for index in range(4):
        logits[index // 2 :: 2, index % 2 :: 2] = outputs[index]
    height, width = resized.shape[:2]
    offset = (scale - 1) / 2
    return EdgeField(np.ascontiguousarray(logits[:height, :width]), outputs[4:].copy(), scale, offset, offset)


def reproject_edge_field(field: EdgeField, source: Pinhole, target: Pinhole) -> EdgeField:
    """Return the `field` of an image of `source` for the image of `target`, which has the same optical frame."""
    ratio = source.focal / target.focal
    return field._replace(
        scale=float(field.scale * ratio),
        offset_u=float(field.offset_u + field.scale * (source.cx - ratio * target.cx)),
        offset_v=float(field.offset_v + field.scale * (source.cy - ratio * target.cy)),
    )


@cache
def load_edge_network() -> Any:
    return cv2.dnn.readNetFromONNX(str(NETWORK_PATH))


def _pad_image(image: Any) -> Any:
    bottom, right = (-size % SIZE_MULTIPLE_PX for size in image.shape[:2])
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE)


def _run_network(planes: Float32Array, thread_count: int) -> Float32Array:
    """Run the network on `thread_count` of OpenCV's threads (0: as many as OpenCV is set to use)."""
    with _network_lock:
        network = load_edge_network()
        network.setInput(planes[None])
        original_thread_count = cv2.getNumThreads()
        cv2.setNumThreads(thread_count or original_thread_count)
        try:
            return np.asarray(network.forward()[0], np.float32)
        finally:
            cv2.setNumThreads(original_thread_count)
