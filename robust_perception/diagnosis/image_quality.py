"""Faults of the image itself that could hide a part."""

import cv2
import numpy as np

from robust_perception.array_types import ImageArray
from robust_perception.results import Reason
from robust_perception.segmentation.edgels import GRADIENT_NOISE_GAIN
from robust_perception.segmentation.segmenter import EdgeMap

PIXEL_STRIDE = 4
DARK_LEVEL = 12
MAX_BLACK_LEVEL = 5000  # Of a 16-bit image. Cameras add up to a sixteenth of the range.
SATURATED_LEVEL = 250
MAX_SATURATED_FRACTION = 0.97  # With more saturated pixels, no part could be seen.
MIN_RELATIVE_GRADIENT = 0.04  # Of the intensity range, per pixel. An image blurred by 8 px has no edge this steep.
MIN_BLUR_TEST_RANGE = 40  # Grey levels. An image with a smaller range may show a plain floor, in focus or not.
MIN_SIGNAL_NOISE_SIGMAS = 1.0  # The range of the smoothed image. Noise alone gives about 0.4.
SIGNAL_WINDOW_PX = 15


def check_image_quality(source_image: ImageArray, edge_map: EdgeMap) -> Reason | None:
    """Test the exposure and the focus. `edge_map` holds the intensity edges of the rectified `source_image`."""
    pixels = edge_map.pixels[::PIXEL_STRIDE, ::PIXEL_STRIDE]
    darkest, brightest = np.percentile(pixels.max(axis=2), [0.5, 99.9])
    if brightest < DARK_LEVEL or _is_black_level(source_image, edge_map):
        return Reason("too_dark", "The image is black or nearly so. Check the lamps, the lens cap and the exposure.")
    if np.mean(pixels.min(axis=2) > SATURATED_LEVEL) > MAX_SATURATED_FRACTION:
        return Reason("saturated", "The image is white or nearly so. Shorten the exposure or dim the lamps.")
    intensity_range = brightest - darkest
    max_gradient = edge_map.edgels.strengths.max(initial=0) * GRADIENT_NOISE_GAIN * edge_map.noise.sigma
    if intensity_range > MIN_BLUR_TEST_RANGE and max_gradient < MIN_RELATIVE_GRADIENT * intensity_range:
        return Reason("blurred", "The image has no sharp edge. Check the focus, the lens, and that nothing moves.")
    return None


def _is_black_level(image: ImageArray, edge_map: EdgeMap) -> bool:
    """Whether a 16-bit `image` is only noise on a low level, which the conversion to 8 bits has amplified."""
    samples = np.asarray(image)[::PIXEL_STRIDE, ::PIXEL_STRIDE]
    if samples.itemsize == 1 or np.median(samples.astype(float)) > MAX_BLACK_LEVEL:
        return False
    smoothed = cv2.blur(edge_map.pixels.mean(axis=2), (SIGNAL_WINDOW_PX, SIGNAL_WINDOW_PX))
    darkest, brightest = np.percentile(smoothed[::PIXEL_STRIDE, ::PIXEL_STRIDE], [0.5, 99.5])
    return bool(brightest - darkest < MIN_SIGNAL_NOISE_SIGMAS * edge_map.noise.sigma + 1)
