"""Errors of a camera's calibration, tested over all the parts of a frame together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.estimation.robust import compute_robust_scale, estimate_reweighted
from robust_perception.geometry.camera import Camera
from robust_perception.results import Reason

CRITICAL_POOLED_Z = 4.0  # Stricter than for one part, since the finding affects all parts and later frames.
MIN_RADIAL_DISTORTION = 0.03  # A smaller k1 is within what a good calibration leaves.
MAX_REMEMBERED_CAMERA_COUNT = 16


class ErrorEstimate(NamedTuple):
    value: float
    sigma: float

    @property
    def is_significant(self) -> bool:
        return abs(self.value) > CRITICAL_POOLED_Z * self.sigma

    def compute_pose_covariance(self, pose_effect: FloatArray) -> FloatArray:
        """Return the second moment (6, 6) of the pose error, if an error of 1 causes `pose_effect` (6,)."""
        return (self.value**2 + self.sigma**2) * np.outer(pose_effect, pose_effect)


def pool_estimates(estimates: Sequence[ErrorEstimate]) -> ErrorEstimate:
    """Return the robust weighted mean. Scatter beyond the estimates' sigmas widens its sigma."""
    if not estimates:
        return ErrorEstimate(0.0, np.inf)
    values, sigmas = np.array(estimates).T
    value = float(estimate_reweighted(1 / sigmas[:, None], values / sigmas, np.zeros(1))[0])
    scale = max(compute_robust_scale((values - value) / sigmas), 1.0)
    return ErrorEstimate(value, scale / float(np.linalg.norm(1 / sigmas)))


class LensMonitor:
    """Tests for a radial distortion that the calibration lacks, and remembers it while the calibration is the same."""

    def __init__(self) -> None:
        self._findings: dict[Camera, ErrorEstimate] = {}

    def get_distortion(self, camera: Camera) -> ErrorEstimate | None:
        return self._findings.get(camera)

    def update_distortion(self, camera: Camera, estimates: Sequence[ErrorEstimate]) -> ErrorEstimate | None:
        """Return the distortion k1, if it is significant. A more precise frame replaces an earlier finding."""
        pooled = pool_estimates(estimates)
        finding = self._findings.pop(camera, None)
        if finding is None or pooled.sigma < finding.sigma:
            finding = pooled if pooled.is_significant and abs(pooled.value) > MIN_RADIAL_DISTORTION else None
        if finding is not None:
            self._findings[camera] = finding
        if len(self._findings) > MAX_REMEMBERED_CAMERA_COUNT:
            del self._findings[next(iter(self._findings))]
        return finding


def describe_distortion(distortion: float) -> Reason:
    message = (
        f"The edges are displaced as by a lens distortion of k1 = {distortion:+.2f} that the calibration lacks. "
        "Calibrate the camera again, and check whether its images are raw or rectified."
    )
    return Reason("lens_model", message)
