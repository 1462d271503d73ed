"""From radiance to an 8-bit photograph, through a random lens, sensor and image processor."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from robust_perception.array_types import BoolArray, Float32Array, UInt8Array
from robust_perception.simulation.path_tracing.appearance import sample_log_uniform

READ_NOISE_ELECTRONS = 5.0
BLOOM_SIGMA_PX = 5.0
MIN_METERED_FRACTION = 0.4  # of the image's highlights: limits the overexposure of the background
MAX_METERED_PART_MEDIANS = 10.0  # limits the underexposure of the parts


@dataclass(frozen=True)
class ImageSensor:
    is_color: bool
    has_bayer_filter: bool
    blur_sigma_px: float
    bloom: float  # fraction of the light that is scattered widely
    vignetting: float  # loss at the middle of the image's sides
    meters_parts: bool  # whether the exposure is set on the parts or on the whole image
    exposure: float  # signal of the metered brightness; 1 saturates
    full_well: float  # electrons
    gamma: float
    sharpening: float  # gain of the unsharp mask
    sharpening_sigma_px: float
    jpeg_quality: int | None

    @classmethod
    def sample_random(cls, is_color: bool, rng: np.random.Generator) -> "ImageSensor":
        is_defocused = rng.random() < 0.12
        meters_parts = rng.random() < 0.5
        return cls(
            is_color=is_color,
            has_bayer_filter=rng.random() < (0.6 if is_color else 0.2),
            blur_sigma_px=rng.uniform(1.0, 1.6) if is_defocused else rng.uniform(0.35, 1.0),
            bloom=rng.uniform(0, 0.07),
            vignetting=rng.uniform(0, 0.2),
            meters_parts=meters_parts,
            exposure=sample_log_uniform(rng, 0.3, 1.5) if meters_parts else rng.uniform(0.45, 1.15),
            full_well=sample_log_uniform(rng, 2000, 20000),
            gamma=float(rng.choice([1.0, 1.5, 2.2, 2.2])),
            sharpening=rng.uniform(0.3, 1.3) * (rng.random() < 0.35),
            sharpening_sigma_px=rng.uniform(0.8, 1.6),
            jpeg_quality=int(rng.integers(65, 97)) if rng.random() < 0.6 else None,
        )

    def capture_image(self, radiance: Float32Array, part_mask: BoolArray, rng: np.random.Generator) -> UInt8Array:
        """The (height, width) grey or (height, width, 3) BGR image of the BGR `radiance`."""
        signal: Any = radiance if self.is_color or self.has_bayer_filter else cv2.cvtColor(radiance, cv2.COLOR_BGR2GRAY)
        signal = self._apply_lens(signal)
        brightness = signal if signal.ndim == 2 else np.maximum(cv2.cvtColor(signal, cv2.COLOR_BGR2GRAY), 0)
        metered = np.percentile(brightness[::3, ::3], 98.5)
        if part_mask.any():
            part_median, part_highlight = np.percentile(brightness[part_mask], [50, 88])
            if self.meters_parts:
                metered = max(part_highlight, MIN_METERED_FRACTION * metered)
            metered = min(metered, MAX_METERED_PART_MEDIANS * part_median)
        signal *= np.float32(self.exposure / max(metered, 1e-6))
        if self.has_bayer_filter:
            signal = _sample_bayer_mosaic(signal)
        signal = add_sensor_noise(signal, self.full_well, rng)
        image: Any = (255 * signal.clip(0, 1) ** np.float32(1 / self.gamma) + 0.5).astype(np.uint8)
        if self.has_bayer_filter:
            image = cv2.cvtColor(image, cv2.COLOR_BayerBG2BGR_EA if self.is_color else cv2.COLOR_BayerBG2GRAY)
        if self.sharpening:
            blurred = cv2.GaussianBlur(image, (0, 0), self.sharpening_sigma_px)
            image = cv2.addWeighted(image, 1 + self.sharpening, blurred, -self.sharpening, 0)
        if self.jpeg_quality is not None:
            encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])[1]
            image = cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)
        return np.asarray(image, np.uint8)

    def _apply_lens(self, radiance: Float32Array) -> Float32Array:
        height, width = radiance.shape[:2]
        signal = cv2.GaussianBlur(radiance, (0, 0), self.blur_sigma_px)
        signal = cv2.addWeighted(signal, 1, cv2.GaussianBlur(radiance, (0, 0), BLOOM_SIGMA_PX), self.bloom, 0)
        squared_radii = np.linspace(-1, 1, height)[:, None] ** 2 + np.linspace(-1, 1, width) ** 2
        falloff = (1 - self.vignetting * squared_radii).astype(np.float32)
        return np.asarray(signal * (falloff if signal.ndim == 2 else falloff[..., None]), np.float32)


def add_sensor_noise(signal: Float32Array, full_well: float, rng: np.random.Generator) -> Float32Array:
    """Add shot and read noise to a `signal` for which 1 is `full_well` electrons."""
    sigma = np.sqrt(signal.clip(0) * full_well + READ_NOISE_ELECTRONS**2) / full_well
    return np.asarray(signal + rng.standard_normal(signal.shape, np.float32) * sigma, np.float32)


def _sample_bayer_mosaic(signal: Float32Array) -> Float32Array:
    """The RGGB mosaic, which OpenCV calls BayerBG, of a BGR image."""
    mosaic = signal[..., 1].copy()
    mosaic[::2, ::2] = signal[::2, ::2, 2]
    mosaic[1::2, 1::2] = signal[1::2, 1::2, 0]
    return mosaic
