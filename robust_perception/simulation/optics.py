"""The simulated camera's true projection, which may differ from its calibration."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from robust_perception.array_types import BoolArray, Float32Array, FloatArray, IntArray
from robust_perception.geometry.camera import IDENTITY_ROTATION, Camera
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.settings import Settings

PINHOLE_TOLERANCE_PX = 1e-4  # A camera that deviates less from a pinhole is rendered without resampling.
OVERSAMPLING_FACTOR = 1.5  # Of the pinhole image relative to the distorted one, to limit the blur of resampling.
MAX_NORMALIZED_COORDINATE = 2.5  # Pixels with a larger |x / z| or |y / z| (68 degrees) are black.
TEST_GRID_SIZE = 33  # Points per side at which the camera is compared with a pinhole.


@dataclass(frozen=True)
class SystematicErrors:
    """Errors of the calibration and of the CAD file's scale: true value minus declared value."""

    focal: float = 0.0  # relative
    principal_point: tuple[float, float] = (0.0, 0.0)  # pixels
    size: float = 0.0  # relative, about the part's center

    @classmethod
    def sample(cls, settings: Settings, rng: np.random.Generator) -> "SystematicErrors":
        """Draw normally distributed errors with the sigmas of `settings`."""
        x, y = rng.normal(0, settings.principal_point_sigma, 2)
        return cls(rng.normal(0, settings.focal_sigma), (x, y), rng.normal(0, settings.size_sigma))


@dataclass(frozen=True, eq=False)
class SimulatedLens:
    """A pinhole in the lens frame that covers the camera's field of view, and the map between their images."""

    pinhole: Pinhole
    source_pixels: Float32Array | None  # (height, width, 2) pinhole coordinates of each pixel; None for the identity.

    @classmethod
    def from_camera(cls, camera: Camera, errors: SystematicErrors) -> "SimulatedLens":
        camera = replace(camera, rotation=IDENTITY_ROTATION, offset=(0.0, 0.0, 0.0))
        test_pixels = _make_pixel_grid(
            np.linspace(0, camera.width - 1, TEST_GRID_SIZE), np.linspace(0, camera.height - 1, TEST_GRID_SIZE)
        )
        normalized = _unproject_pixels(camera, errors, test_pixels)
        focal = float(np.ptp(test_pixels[:, 0]) / np.ptp(normalized[:, 0]))
        principal_points = test_pixels - focal * normalized
        if np.ptp(principal_points, axis=0).max() < PINHOLE_TOLERANCE_PX:
            cx, cy = principal_points[0].tolist()
            return cls(Pinhole(focal, cx, cy, camera.width, camera.height), None)

        pixels = _make_pixel_grid(np.arange(camera.width), np.arange(camera.height))
        normalized = _unproject_pixels(camera, errors, pixels)
        focal = float(camera.focal * OVERSAMPLING_FACTOR)
        is_rendered = np.abs(normalized).max(1) < MAX_NORMALIZED_COORDINATE
        principal_point = 1 - focal * normalized[is_rendered].min(0)
        cx, cy = principal_point.tolist()
        width, height = (focal * normalized[is_rendered].max(0) + principal_point + 3).astype(int).tolist()
        source_pixels = np.where(is_rendered[:, None], focal * normalized + principal_point, -2).astype(np.float32)
        return cls(Pinhole(focal, cx, cy, width, height), source_pixels.reshape(camera.height, camera.width, 2))

    def distort_image(self, image: Float32Array) -> Float32Array:
        """Resample the pinhole's (height, width, channels) `image` to the camera's pixels."""
        if self.source_pixels is None:
            return image
        distorted = cv2.remap(image, self.source_pixels[..., 0], self.source_pixels[..., 1], cv2.INTER_LINEAR)
        return np.atleast_3d(np.asarray(distorted, np.float32))

    def convert_inverse_depth(self, inverse_depth: Float32Array, camera_from_lens: Pose) -> Float32Array:
        """Convert the pinhole's 1 / z to z in the camera's frame, on the camera's pixels. Empty pixels are 0."""
        x = (np.arange(self.pinhole.width) - self.pinhole.cx) / self.pinhole.focal
        y = (np.arange(self.pinhole.height)[:, None] - self.pinhole.cy) / self.pinhole.focal
        x_weight, y_weight, z_weight, offset = camera_from_lens.matrix[2]
        depth = (x_weight * x + y_weight * y + z_weight) / np.maximum(inverse_depth, 1e-9) + offset
        depth = np.where(inverse_depth > 0, depth, 0).astype(np.float32)
        if self.source_pixels is not None:
            depth = cv2.remap(depth, self.source_pixels[..., 0], self.source_pixels[..., 1], cv2.INTER_NEAREST)
        return np.asarray(depth, np.float32)

    def compute_view_mask(self) -> BoolArray:
        """Return the mask of the pinhole's pixels that lie in the camera's field of view."""
        shape = (self.pinhole.height, self.pinhole.width)
        if self.source_pixels is None:
            return np.ones(shape, bool)
        mask = np.zeros(shape, np.uint8)
        columns, rows = np.round(self.source_pixels[self.source_pixels[..., 0] >= 0]).astype(int).T
        mask[rows, columns] = 1
        return cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((15, 15), np.uint8)) > 0


def _make_pixel_grid(columns: FloatArray | IntArray, rows: FloatArray | IntArray) -> FloatArray:
    """Return all (column, row) pairs as (n, 2), in row-major order."""
    return np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2).astype(float)


def _unproject_pixels(camera: Camera, errors: SystematicErrors, pixels: FloatArray) -> FloatArray:
    """Return the normalised coordinates (x / z, y / z) of `pixels` (n, 2), for `camera` with `errors` applied."""
    principal_point = np.array([camera.cx, camera.cy])
    rays = camera.unproject(principal_point + (pixels - principal_point - errors.principal_point) / (1 + errors.focal))
    return np.asarray(rays[:, :2] / rays[:, 2:])
