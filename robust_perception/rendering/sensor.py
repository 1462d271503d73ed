"""A sensor model from radiance to grey levels: lens blur, shot and read noise, gamma and quantisation."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from robust_perception.array_types import Float32Array, IntArray, UInt8Array
from robust_perception.jit.compilation import kernel

BLUR_SIGMA_RANGE_PX = (0.5, 1.0)
GAMMAS = (1.0, 1.5, 2.2)
FULL_WELL_RANGE_ELECTRONS = (6000.0, 25000.0)  # Typical of small industrial cameras.
READ_NOISE_RANGE_ELECTRONS = (2.0, 10.0)
UNSHARP_MASK_SIGMA_PX = 1.3
ADC_LEVEL_COUNT = 1 << 14  # Before gamma.
NOISE_BLOCK_SIZE = 1 << 17  # Each image row reads cached normal deviates from a random offset below this value.


@dataclass(frozen=True)
class Sensor:
    """A lens and an 8-bit camera. A radiance of 1 saturates a pixel."""

    blur_sigma_px: float
    gamma: float
    full_well: float  # electrons
    read_noise: float  # electrons, standard deviation
    sharpening: float = 0.0  # gain of the unsharp mask that consumer cameras apply after gamma

    @classmethod
    def sample_random(cls, rng: np.random.Generator) -> "Sensor":
        """Draw the parameters of an industrial camera without sharpening."""
        return cls(
            blur_sigma_px=rng.uniform(*BLUR_SIGMA_RANGE_PX),
            gamma=GAMMAS[rng.integers(len(GAMMAS))],
            full_well=rng.uniform(*FULL_WELL_RANGE_ELECTRONS),
            read_noise=rng.uniform(*READ_NOISE_RANGE_ELECTRONS),
        )

    def apply_blur(self, radiance: Float32Array) -> Float32Array:
        """Return `radiance` (height, width, channels) convolved with the Gaussian blur of the lens."""
        kernel_size = 2 * int(np.ceil(3 * self.blur_sigma_px)) + 1
        blurred = cv2.GaussianBlur(radiance, (kernel_size, kernel_size), self.blur_sigma_px)
        return np.asarray(blurred, np.float32).reshape(radiance.shape)

    def expose_image(self, radiance: Float32Array, gain: float, rng: np.random.Generator) -> UInt8Array:
        """Return an 8-bit image of `gain` * `radiance` (height, width, channels), with noise drawn from `rng`."""
        rows = radiance.reshape(len(radiance), -1)
        noise_table = _get_noise_table(rows.shape[1] // NOISE_BLOCK_SIZE + 2)
        noise_offsets = rng.integers(NOISE_BLOCK_SIZE, size=len(rows))
        shot_variance = 1 / self.full_well
        read_variance = (self.read_noise / self.full_well) ** 2
        response_curve = _get_response_curve(self.gamma)
        image = _digitize_rows(
            rows, float(gain), shot_variance, read_variance, noise_table, noise_offsets, response_curve
        ).reshape(radiance.shape)
        if not self.sharpening:
            return image
        blurred = cv2.GaussianBlur(image, (0, 0), UNSHARP_MASK_SIGMA_PX)
        sharpened = cv2.addWeighted(image, 1 + self.sharpening, blurred, -self.sharpening, 0)
        return np.asarray(sharpened, np.uint8).reshape(radiance.shape)


@cache
def _get_noise_table(block_count: int) -> Float32Array:
    return np.random.default_rng(0).standard_normal(block_count * NOISE_BLOCK_SIZE, np.float32)


@cache
def _get_response_curve(gamma: float) -> UInt8Array:
    """Return the grey level of each ADC level."""
    linear_levels = (np.arange(ADC_LEVEL_COUNT) + 0.5) / ADC_LEVEL_COUNT
    return np.asarray(np.round(255 * linear_levels ** (1 / gamma)), np.uint8)


@kernel
def _digitize_rows(
    rows: Float32Array,
    gain: float,
    shot_variance: float,
    read_variance: float,
    noise_table: Float32Array,
    noise_offsets: IntArray,
    response_curve: UInt8Array,
) -> UInt8Array:
    """Add noise of variance `shot_variance` * signal + `read_variance`, quantise, and apply `response_curve`."""
    image = np.empty(rows.shape, np.uint8)
    adc_levels = np.empty(rows.shape[1], np.uint32)
    scale = np.float32(gain)
    variance_slope = np.float32(shot_variance)
    variance_offset = np.float32(read_variance)
    zero = np.float32(0)
    max_level = np.float32(ADC_LEVEL_COUNT - 1)
    for y in range(len(rows)):
        row = rows[y]
        noise = noise_table[noise_offsets[y] :]
        output_row = image[y]
        for x in range(len(row)):
            signal = max(scale * row[x], zero)
            noisy_signal = signal + noise[x] * np.sqrt(variance_slope * signal + variance_offset)
            adc_levels[x] = np.int32(min(max(noisy_signal * max_level, zero), max_level))
        for x in range(len(row)):
            output_row[x] = response_curve[adc_levels[x]]
    return image
