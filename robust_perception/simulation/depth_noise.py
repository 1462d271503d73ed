"""A simple noise model of a stereo depth camera."""

import cv2
import numpy as np

from robust_perception.array_types import Float32Array

RELATIVE_SIGMA = 0.001  # Of the distance.
CORRELATION_SIGMA_PX = 2.0  # Stereo matching smooths over a window.
MAX_RELATIVE_JUMP = 0.01  # Pixels whose 3x3 neighbourhood spans more of the distance are invalid.
FATTENING_KERNEL = np.ones((3, 3), np.uint8)


def add_depth_noise(depth: Float32Array, rng: np.random.Generator) -> Float32Array:
    """Widen foreground surfaces by a pixel, add correlated noise, and set the pixels at depth jumps to 0."""
    fattened = cv2.erode(depth, FATTENING_KERNEL)
    noise = cv2.GaussianBlur(rng.standard_normal(depth.shape, np.float32), (0, 0), CORRELATION_SIGMA_PX)
    is_jump = cv2.morphologyEx(fattened, cv2.MORPH_GRADIENT, FATTENING_KERNEL) > MAX_RELATIVE_JUMP * fattened
    return np.where(is_jump, 0, fattened * (1 + RELATIVE_SIGMA * noise / np.std(noise))).astype(np.float32)
