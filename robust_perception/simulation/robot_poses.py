"""The camera poses of a simulated calibration run."""

import numpy as np
from scipy.spatial.transform import Rotation

from robust_perception.array_types import FloatArray
from robust_perception.geometry.pose import Pose

TILT_RANGE_DEG = (15, 35)
MAX_ROLL_DEG = 90
MAX_AIM_ERROR_DEG = 6  # Moves the target across the image.


def sample_camera_poses(
    target: FloatArray, distance_range: tuple[float, float], pose_count: int, rng: np.random.Generator
) -> list[Pose]:
    """Return home_from_camera poses that view `target`, a point in the home frame, from all around the home z axis."""
    poses = []
    distances = rng.permutation(np.linspace(*distance_range, pose_count))
    for azimuth_deg, distance in zip(np.linspace(0, 360, pose_count, endpoint=False), distances, strict=True):
        roll_deg = rng.uniform(-MAX_ROLL_DEG, MAX_ROLL_DEG)
        angles_deg = [azimuth_deg, rng.uniform(*TILT_RANGE_DEG), roll_deg - azimuth_deg]
        aimed = Rotation.from_euler("ZYZ", angles_deg, degrees=True)
        aim_error = Rotation.from_euler("xy", rng.uniform(-MAX_AIM_ERROR_DEG, MAX_AIM_ERROR_DEG, 2), degrees=True)
        poses.append(Pose((aimed * aim_error).as_matrix(), target - aimed.apply([0, 0, distance])))
    return poses
