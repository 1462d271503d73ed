"""A constant-velocity model of a part's motion, with a Kalman filter on the velocity.

The pose itself is not filtered. Most of its error is systematic, so averaging over frames would not reduce it.
"""

from dataclasses import dataclass

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.estimation.refinement import apply_pose_update
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_pose_error

# Sigmas of the displacement between two measurements, in radii for the translation and in radians for the rotation.
INITIAL_STEP_SIGMAS = (1.0, 0.1)  # Of a part whose velocity is unknown.
STEP_CHANGE_SIGMAS = (0.05, 0.005)  # Of its change from one step to the next.
MIN_SQUARED_MAHALANOBIS_SPEED = 22.5  # χ² with 6 degrees of freedom, at a significance of 0.001.
MAX_INSIGNIFICANT_EXTRAPOLATION_STEPS = 3.0  # Further on, a velocity that may be noise is taken as zero.


@dataclass(frozen=True, eq=False)
class Motion:
    """The last measured state of a centred part, in the world frame. Vectors are (translation, rotation)."""

    pose: Pose
    covariance: FloatArray  # (6, 6)
    time: float  # of the measurement, in seconds or in frames
    velocity: FloatArray  # (6,) metres and radians per unit of time; zero until the second measurement
    velocity_covariance: FloatArray | None = None  # (6, 6); None until the second measurement
    interval: float = 0.0  # between the last two measurements

    def predict_pose(self, time: float) -> Pose:
        if self.velocity_covariance is None:
            return self.pose
        duration = max(time - self.time, 0.0)
        if duration > MAX_INSIGNIFICANT_EXTRAPOLATION_STEPS * self.interval:
            squared_speed = self.velocity @ np.linalg.solve(self.velocity_covariance, self.velocity)
            if squared_speed < MIN_SQUARED_MAHALANOBIS_SPEED:
                return self.pose
        return apply_pose_update(self.pose, self.velocity * duration)

    def add_measurement(self, pose: Pose, covariance: FloatArray, time: float, radius: float) -> "Motion":
        """`pose` is the symmetric equivalent nearest to the last one. `radius` is the part's, in metres."""
        interval = time - self.time
        if interval <= 0:
            return Motion(pose, covariance, time, self.velocity, self.velocity_covariance, self.interval)
        translation_sigma, rotation_sigma = STEP_CHANGE_SIGMAS if self.interval else INITIAL_STEP_SIGMAS
        prior = np.diag([(translation_sigma * radius / interval) ** 2] * 3 + [(rotation_sigma / interval) ** 2] * 3)
        if self.velocity_covariance is not None:
            prior += self.velocity_covariance
        measured_velocity = compute_pose_error(self.pose, pose) / interval
        gain = np.linalg.solve(prior + (self.covariance + covariance) / interval**2, prior).T
        velocity = self.velocity + gain @ (measured_velocity - self.velocity)
        posterior = prior - gain @ prior
        return Motion(pose, covariance, time, velocity, (posterior + posterior.T) / 2, interval)
