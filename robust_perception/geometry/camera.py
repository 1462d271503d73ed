"""A calibrated camera: intrinsics, lens distortion, and the transform from the image header's frame to the lens."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.errors import InputError
from robust_perception.geometry.pose import Pose

COEFFICIENT_COUNTS = {"plumb_bob": 5, "rational_polynomial": 8, "equidistant": 4}
EXTENDED_COEFFICIENT_COUNT = 14  # rational_polynomial with OpenCV's thin prism (4) and sensor tilt (2) terms
MAX_PIXEL_COUNT = 70_000_000  # above the largest common machine-vision sensor, 65 megapixels
MAX_SIDE_PX = 32_000  # the addressing limit of cv2.remap
MAX_DISTORTED_SLOPE = 3.0  # tangent of the largest off-axis angle at which a distortion model is used (72 degrees)
IDENTITY_ROTATION = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)
NEWTON_ITERATION_COUNT = 6
FINITE_DIFFERENCE_STEP = 1e-7  # in normalised image coordinates


@dataclass(frozen=True)
class Camera:
    """The camera model of the input images. Pixel centres are at integer coordinates.

    `distortion` is in the order of ROS and OpenCV. `rotation` (row-major) and `offset` (metres) transform the header's
    frame to the lens frame; they differ from the identity only for rectified stereo images. All three accept any
    sequence or array, and are stored as tuples.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    lens: str = "plumb_bob"
    distortion: Sequence[float] | FloatArray = ()
    skew: float = 0.0
    rotation: Sequence[float] | FloatArray = IDENTITY_ROTATION
    offset: Sequence[float] | FloatArray = (0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        for name, length in (("distortion", None), ("rotation", 9), ("offset", 3)):
            object.__setattr__(self, name, _convert_to_tuple(name, getattr(self, name), length))
        parameters = [self.fx, self.fy, self.cx, self.cy, self.skew, *self.distortion, *self.rotation, *self.offset]
        if not np.isfinite(parameters).all():
            raise InputError("The calibration contains NaN or infinity. Calibrate the camera again.")
        if min(self.fx, self.fy) <= 0:
            raise InputError(
                f"The camera is uncalibrated: fx ({self.fx:g}) and fy ({self.fy:g}) must be positive. Calibrate it."
            )
        validate_image_size(self.width, self.height)
        self._validate_intrinsics()
        self._validate_lens()

    def _validate_intrinsics(self) -> None:
        longer_side = max(self.width, self.height)
        if not (longer_side / 50 < self.focal < 1e7 and 0.2 < self.fx / self.fy < 5 and abs(self.skew) < self.fx):
            raise InputError(
                f"The focal lengths fx = {self.fx:g} and fy = {self.fy:g}, with skew {self.skew:g}, are implausible "
                f"for a {self.width}x{self.height} camera. Give them in pixels."
            )
        if max(abs(self.cx), abs(self.cy)) > MAX_SIDE_PX:
            raise InputError(
                f"The principal point ({self.cx:g}, {self.cy:g}) is far outside the image. Calibrate the camera again."
            )
        rotation = np.reshape(self.rotation, (3, 3))
        if not np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-3) or np.linalg.det(rotation) < 0:
            raise InputError("The rectification matrix R is not a rotation. Calibrate the camera again.")

    def _validate_lens(self) -> None:
        if self.lens not in COEFFICIENT_COUNTS:
            raise InputError(f"The lens model {self.lens!r} is unknown. Use one of {', '.join(COEFFICIENT_COUNTS)}.")
        is_rational = self.lens == "rational_polynomial"
        coefficient_count = EXTENDED_COEFFICIENT_COUNT if is_rational else COEFFICIENT_COUNTS[self.lens]
        if any(self.distortion[coefficient_count:]):
            raise InputError(
                f"The lens model {self.lens} has {coefficient_count} coefficients, but {len(self.distortion)} are "
                "given. Name the model that the camera was calibrated with."
            )

    @classmethod
    def pinhole(
        cls, width: int, height: int, focal: float, cx: float | None = None, cy: float | None = None
    ) -> "Camera":
        """Construct an ideal camera. The principal point defaults to the image centre."""
        cx = (width - 1) / 2 if cx is None else cx
        cy = (height - 1) / 2 if cy is None else cy
        return cls(int(width), int(height), float(focal), float(focal), float(cx), float(cy))

    @classmethod
    def from_matrix(
        cls,
        width: int,
        height: int,
        matrix: FloatArray,
        distortion: Sequence[float] | FloatArray = (),
        lens: str = "plumb_bob",
    ) -> "Camera":
        """Construct from the 3x3 camera matrix K and the distortion coefficients D."""
        fx, skew, cx, _, fy, cy, *_ = np.asarray(matrix, float).ravel().tolist()
        coefficients = np.trim_zeros(np.asarray(distortion, float).ravel(), "b")
        return cls(int(width), int(height), fx, fy, cx, cy, lens, coefficients, skew)

    @property
    def focal(self) -> float:
        """The focal length in pixels: the geometric mean of fx and fy."""
        return float(self.fx if self.fx == self.fy else np.sqrt(self.fx * self.fy))

    @property
    def matrix(self) -> FloatArray:
        """The 3x3 camera matrix K."""
        return np.array([[self.fx, self.skew, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @property
    def coefficients(self) -> list[float]:
        """`distortion`, padded with zeros to the lens model's coefficient count."""
        count = EXTENDED_COEFFICIENT_COUNT if any(self.distortion[8:]) else COEFFICIENT_COUNTS[self.lens]
        return [*self.distortion, *[0.0] * (count - len(self.distortion))]

    @property
    def has_distortion(self) -> bool:
        return self.lens == "equidistant" or any(self.distortion)

    @property
    def lens_from_camera(self) -> Pose:
        """The transform from the header's frame to the lens frame."""
        left, _, right = np.linalg.svd(np.reshape(self.rotation, (3, 3)))  # orthonormalise rounded entries
        return Pose(left @ right, np.array(self.offset))

    @property
    def max_slope(self) -> float:
        """The tangent of the off-axis angle up to which the radial distortion is monotonic, and the model valid."""
        if not self.has_distortion:
            return np.inf
        slopes = np.linspace(0, MAX_DISTORTED_SLOPE, 601)
        is_increasing = np.diff(self._distort(slopes, np.zeros_like(slopes))[0]) > 0
        return float(slopes[-1 if is_increasing.all() else np.argmin(is_increasing)])

    def crop(self, x: int, y: int, width: int, height: int, binning: tuple[int, int] = (1, 1)) -> "Camera":
        """Return the camera of this region of the sensor, after (horizontal, vertical) `binning`."""
        binning_x, binning_y = binning
        return replace(
            self,
            width=width // binning_x,
            height=height // binning_y,
            fx=self.fx / binning_x,
            fy=self.fy / binning_y,
            skew=self.skew / binning_x,
            cx=(self.cx - x + 0.5) / binning_x - 0.5,
            cy=(self.cy - y + 0.5) / binning_y - 0.5,
        )

    def project(self, points: FloatArray) -> FloatArray:
        """Return the pixels (..., 2) of `points` (..., 3) in the header's frame; NaN beyond `max_slope`."""
        x, y, z = np.moveaxis(self.lens_from_camera.apply(np.asarray(points, float)), -1, 0)
        z = np.where((z > 0) & (np.hypot(x, y) / self.max_slope <= z), z, np.nan)
        return np.stack(self.project_normalized(x / z, y / z), axis=-1)

    def unproject(self, pixels: FloatArray) -> FloatArray:
        """Return the unit rays (..., 3), in the header's axes, of `pixels` (..., 2); NaN where a pixel has no ray."""
        u, v = np.moveaxis(np.asarray(pixels, float), -1, 0)
        y = (v - self.cy) / self.fy
        x = (u - self.cx - self.skew * y) / self.fx
        if self.has_distortion:
            x, y = self._undistort(x, y)
        rays = np.stack([x, y, np.ones_like(x)], axis=-1)
        return np.asarray(rays / np.linalg.norm(rays, axis=-1, keepdims=True) @ self.lens_from_camera.rotation)

    def project_normalized(self, x: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the pixel coordinates (u, v) of the rays (x, y, 1) in the lens frame."""
        if self.has_distortion:
            x, y = self._distort(x, y)
        return self.fx * x + self.skew * y + self.cx, self.fy * y + self.cy

    def _distort(self, x: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Apply the Kannala-Brandt model for an equidistant lens, else Brown's with a rational radial term."""
        k = (*self.distortion, *[0.0] * EXTENDED_COEFFICIENT_COUNT)
        radius_squared = x * x + y * y
        if self.lens == "equidistant":
            radius = np.sqrt(radius_squared) + 1e-12
            angle = np.arctan(radius)
            scale = angle / radius * np.polyval([k[3], k[2], k[1], k[0], 1], angle * angle)
            return scale * x, scale * y
        scale = np.polyval([k[4], k[1], k[0], 1], radius_squared) / np.polyval([k[7], k[6], k[5], 1], radius_squared)
        distorted_x = scale * x + 2 * k[2] * x * y + k[3] * (radius_squared + 2 * x * x)
        distorted_y = scale * y + 2 * k[3] * x * y + k[2] * (radius_squared + 2 * y * y)
        if not any(k[8:]):
            return distorted_x, distorted_y
        distorted_x += radius_squared * (k[8] + k[9] * radius_squared)
        distorted_y += radius_squared * (k[10] + k[11] * radius_squared)
        return _project_to_tilted_sensor(distorted_x, distorted_y, k[12], k[13])

    def _undistort(self, distorted_x: FloatArray, distorted_y: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Invert `_distort` by Newton's method, from the inverse of the radial term. NaN where it does not converge."""
        slopes = np.linspace(0, self.max_slope, 200)
        radius = np.hypot(distorted_x, distorted_y) + 1e-12
        scale = np.interp(radius, self._distort(slopes, np.zeros_like(slopes))[0], slopes) / radius
        x = scale * distorted_x
        y = scale * distorted_y
        with np.errstate(all="ignore"):
            for _ in range(NEWTON_ITERATION_COUNT):
                predicted = np.array(self._distort(x, y))
                # The Jacobian is [[a, b], [c, d]].
                a, c = (self._distort(x + FINITE_DIFFERENCE_STEP, y) - predicted) / FINITE_DIFFERENCE_STEP
                b, d = (self._distort(x, y + FINITE_DIFFERENCE_STEP) - predicted) / FINITE_DIFFERENCE_STEP
                determinant = a * d - b * c
                residual_x = distorted_x - predicted[0]
                residual_y = distorted_y - predicted[1]
                x = x + (d * residual_x - b * residual_y) / determinant
                y = y + (a * residual_y - c * residual_x) / determinant
            is_converged = (np.hypot(residual_x, residual_y) < 1e-6) & (np.hypot(x, y) <= slopes[-1])
        return np.where(is_converged, x, np.nan), np.where(is_converged, y, np.nan)


def validate_image_size(width: int, height: int) -> None:
    """Raise InputError if the image is empty, or exceeds MAX_PIXEL_COUNT or MAX_SIDE_PX."""
    if min(width, height) < 1:
        raise InputError(f"The image size is {width}x{height}. Give the width and height in pixels.")
    if width * height > MAX_PIXEL_COUNT or max(width, height) > MAX_SIDE_PX:
        raise InputError(
            f"The image size {width}x{height} is over the limit of {MAX_PIXEL_COUNT // 10**6} megapixels and "
            f"{MAX_SIDE_PX} pixels a side. Use binning or a region of interest."
        )


def _project_to_tilted_sensor(
    x: FloatArray, y: FloatArray, tau_x: float, tau_y: float
) -> tuple[FloatArray, FloatArray]:
    """Apply the homography of OpenCV's Scheimpflug model, for a sensor tilted by `tau_x` and `tau_y` radians."""
    cos_x, sin_x, cos_y, sin_y = np.cos(tau_x), np.sin(tau_x), np.cos(tau_y), np.sin(tau_y)
    denominator = sin_y * x - cos_y * sin_x * y + cos_y * cos_x
    return cos_x * x / denominator, (cos_y * y - sin_x * sin_y * x) / denominator


def _convert_to_tuple(name: str, value: Any, length: int | None) -> tuple[float, ...]:
    """Flatten the field `name` to a tuple of floats, which keeps a Camera hashable. `length` None allows any."""
    try:
        numbers = tuple(np.asarray(value, float).ravel().tolist())
    except (TypeError, ValueError):
        raise InputError(f"{name} is {value!r:.60}. Give a sequence of numbers.") from None
    if length not in (None, len(numbers)):
        raise InputError(f"{name} has {len(numbers)} numbers. Give {length}.")
    return numbers
