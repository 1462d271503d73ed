"""How a measured pose depends on the calibration's unknowns. Pose changes are (translation, rotation vector)."""

import numpy as np
from scipy.linalg import null_space
from scipy.spatial.transform import Rotation

from robust_perception.array_types import FloatArray
from robust_perception.calibration.problem import Observation
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pose import Pose

FINITE_DIFFERENCE_STEP = 1e-6  # Metres and radians.


def perturb_pose(pose: Pose, change: FloatArray) -> Pose:
    """Translate and rotate a frame about its own origin, in its parent's axes."""
    return Pose(Rotation.from_rotvec(change[3:]).as_matrix() @ pose.rotation, pose.translation + change[:3])


def compute_motion_jacobian(camera_from_axes: FloatArray, lever_arm: FloatArray) -> FloatArray:
    """Return the (6, 6) change of a part's pose in the camera's frame, for a rigid motion given in other axes.

    `lever_arm` is from the motion's centre of rotation to the part's centre, in the camera's axes.
    """
    jacobian = np.kron(np.eye(2), camera_from_axes)
    jacobian[:3, 3:] = np.cross(camera_from_axes.T, lever_arm).T
    return np.asarray(jacobian)


def compute_focal_jacobian(observation: Observation, camera: Camera) -> FloatArray:
    """Return the (6,) change of the measured pose per relative increase of the assumed focal length.

    It is the change that keeps the image positions of the part's convex hull, by least squares.
    """
    pose = observation.camera_from_center
    poses = [pose, *(perturb_pose(pose, step) for step in FINITE_DIFFERENCE_STEP * np.eye(6))]
    pixels = camera.project(np.array([item.apply(observation.part.hull) for item in poses])) - (camera.cx, camera.cy)
    pixels = pixels[:, np.isfinite(pixels).all(axis=(0, 2))].reshape(len(poses), -1)
    pixel_jacobian = (pixels[1:] - pixels[0]).T / FINITE_DIFFERENCE_STEP
    return np.asarray(np.linalg.lstsq(pixel_jacobian, -pixels[0], rcond=None)[0])


def compute_whitening(observation: Observation) -> FloatArray:
    """Return the (6, 6) matrix that whitens a pose error; (5, 6) if it omits a continuous symmetry's rotation."""
    basis = np.eye(6)
    if (axis := observation.part.symmetry.axis) is not None:
        unobservable = np.concatenate([np.zeros(3), observation.camera_from_center.rotation @ axis])
        basis = null_space(unobservable[None]).T
    return np.asarray(np.linalg.solve(np.linalg.cholesky(basis @ observation.covariance @ basis.T), basis))
