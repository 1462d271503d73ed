"""Depth cameras with a projector, registered to the image. Depth is float32 metres, and 0 where invalid."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from robust_perception.array_types import Float32Array
from robust_perception.geometry.pose import Pose
from robust_perception.simulation.path_tracing.appearance import sample_log_uniform
from robust_perception.simulation.path_tracing.image_sensor import add_sensor_noise
from robust_perception.simulation.path_tracing.records import LAMP_DTYPE
from robust_perception.simulation.path_tracing.renderer import Renderer, Viewpoint
from robust_perception.simulation.path_tracing.scene import Lighting

INFRARED_SAMPLE_COUNT = 3
INFRARED_BOUNCE_COUNT = 3
DISPARITY_COUNT = 96
PROJECTOR_RADIUS = 0.004  # of the working distance


@dataclass(frozen=True)
class ActiveStereoSensor:
    """Semi-global matching of a path-traced infrared pair under a random dot pattern."""

    distance: float  # working distance, in metres
    disparity_px: float  # at the working distance
    dot_size_px: float
    ambient: float  # radiance, relative to a white surface under the projector
    block_size_px: int
    quantization: float  # metres

    @classmethod
    def sample_random(cls, distance: float, rng: np.random.Generator) -> "ActiveStereoSensor":
        return cls(
            distance,
            disparity_px=rng.uniform(60, 115),
            dot_size_px=rng.uniform(1.8, 3.2),
            ambient=sample_log_uniform(rng, 0.01, 0.25),
            block_size_px=int(rng.choice([5, 7, 7, 9])),
            quantization=float(rng.choice([1e-4, 1e-3, 1e-3])),
        )

    def capture_depth(
        self, renderer: Renderer, viewpoint: Viewpoint, true_depth: Float32Array, rng: np.random.Generator
    ) -> Float32Array:
        pinhole = viewpoint.pinhole
        baseline = self.disparity_px * self.distance / pinhole.focal
        disparity_offset = 0.55 * self.disparity_px  # the smallest disparity that is searched
        pair = []
        for side in (0, 1):
            position = ((0.4 - side) * baseline, 0.1 * baseline, 0.0)
            lighting = _make_projector(position, self.distance, pinhole.focal / self.dot_size_px, self.ambient)
            cx = pinhole.cx + DISPARITY_COUNT + side * disparity_offset
            left_from_side = Pose(np.eye(3), np.array([side * baseline, 0, 0]))
            extended = pinhole._replace(cx=cx, width=pinhole.width + DISPARITY_COUNT)
            side_viewpoint = Viewpoint(extended, viewpoint.world_from_camera @ left_from_side)
            infrared = _render_infrared(renderer, side_viewpoint, lighting, INFRARED_BOUNCE_COUNT, rng)
            pair.append(cv2.GaussianBlur(infrared, (0, 0), 0.8))
        signals = np.array(pair) / max(float(np.percentile(pair[0][::3, ::3], 97)), 1e-6)
        left, right = (255 * add_sensor_noise(signals, 3000, rng).clip(0, 1) ** 0.6).astype(np.uint8)
        block_area = self.block_size_px**2
        matcher = cv2.StereoSGBM.create(
            numDisparities=DISPARITY_COUNT,
            blockSize=self.block_size_px,
            P1=4 * block_area,
            P2=32 * block_area,
            disp12MaxDiff=1,
            preFilterCap=31,
            uniquenessRatio=15,
            speckleWindowSize=80,
            speckleRange=1,
            mode=cv2.STEREO_SGBM_MODE_HH4,
        )
        disparity = matcher.compute(left, right)[:, DISPARITY_COUNT:] / 16
        depth = pinhole.focal * baseline / (disparity + disparity_offset)
        return np.where(disparity > 0, np.round(depth / self.quantization) * self.quantization, 0).astype(np.float32)


@dataclass(frozen=True)
class StructuredLightSensor:
    """A fringe projection or time-of-flight camera: the true depth, degraded by the path-traced projector light."""

    distance: float
    baseline: float  # between camera and projector, in metres
    noise: float  # metres, on a surface of typical brightness
    noise_correlation_px: float
    min_signal: float  # relative to the typical brightness
    max_signal: float
    multipath_error: float  # metres, where all the light is interreflected
    flying_pixel_fraction: float  # of the pixels at depth discontinuities

    @classmethod
    def sample_random(cls, distance: float, rng: np.random.Generator) -> "StructuredLightSensor":
        return cls(
            distance,
            baseline=distance * rng.uniform(0.03, 0.28),
            noise=sample_log_uniform(rng, 1e-4, 1e-3),
            noise_correlation_px=rng.uniform(0.4, 1.6),
            min_signal=sample_log_uniform(rng, 0.01, 0.1),
            max_signal=sample_log_uniform(rng, 8, 60),
            multipath_error=distance * sample_log_uniform(rng, 0.004, 0.04),
            flying_pixel_fraction=rng.uniform(0, 0.7),
        )

    def capture_depth(
        self, renderer: Renderer, viewpoint: Viewpoint, true_depth: Float32Array, rng: np.random.Generator
    ) -> Float32Array:
        lighting = _make_projector((self.baseline, 0.0, 0.0), self.distance, 0.0, 0.0)
        direct = _render_infrared(renderer, viewpoint, lighting, 1, rng)
        total = _render_infrared(renderer, viewpoint, lighting, INFRARED_BOUNCE_COUNT, rng)
        signal = direct / max(float(np.percentile(direct[::3, ::3], 70)), 0.01)
        indirect_fraction = 1 - cv2.blur(direct, (5, 5)) / (cv2.blur(total, (5, 5)) + 1e-6)
        multipath = np.clip(2.5 * indirect_fraction - 1.5, 0, 1) ** 2  # the decoder rejects weaker interreflection

        shape = true_depth.shape
        sigma = self.noise / np.sqrt(signal.clip(0.04, 2))
        depth = true_depth + sigma * _sample_correlated_noise(shape, self.noise_correlation_px, rng)
        depth += self.multipath_error * multipath * (0.7 + _sample_correlated_noise(shape, 4.0, rng))
        window = np.ones((3, 3), np.uint8)
        is_discontinuity = cv2.morphologyEx(true_depth, cv2.MORPH_GRADIENT, window) > 0.01 * self.distance
        draws = rng.random(shape, np.float32)
        is_flying = is_discontinuity & (draws < self.flying_pixel_fraction)
        depth = np.where(is_flying, cv2.blur(depth, (3, 3)), depth)
        dropout = _sample_correlated_noise(shape, 2.0, rng)
        is_valid = (true_depth > 0) & (signal > self.min_signal * np.exp(0.4 * dropout)) & (signal < self.max_signal)
        is_valid &= (multipath < 0.6 * np.exp(0.4 * dropout)) & ~(is_discontinuity & (draws > 0.7))
        return np.where(is_valid, depth, 0).astype(np.float32)


def _make_projector(
    position: tuple[float, float, float], distance: float, dot_frequency: float, ambient: float
) -> Lighting:
    """A small lamp at `position` in the camera frame, under which a white surface at `distance` has radiance 1."""
    lamps = np.zeros(1, LAMP_DTYPE)
    lamps[0] = (position, PROJECTOR_RADIUS * distance, PROJECTOR_RADIUS**-2, 1.0, dot_frequency)
    return Lighting(lamps, [True], np.full(3, ambient))


def _render_infrared(
    renderer: Renderer, viewpoint: Viewpoint, lighting: Lighting, bounce_count: int, rng: np.random.Generator
) -> Any:
    seed = int(rng.integers(2**30))
    radiance = renderer.render_radiance(viewpoint, lighting, INFRARED_SAMPLE_COUNT, seed, bounce_count)
    return cv2.transform(radiance, np.full((1, 3), 1 / 3))


def _sample_correlated_noise(shape: tuple[int, ...], sigma_px: float, rng: np.random.Generator) -> Float32Array:
    """Gaussian noise of unit variance."""
    noise = cv2.GaussianBlur(rng.standard_normal(shape, np.float32), (0, 0), sigma_px)
    return np.asarray(noise / np.std(noise), np.float32)
