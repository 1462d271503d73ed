"""Changes of coordinate frame for detections and their covariances."""

from dataclasses import replace

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.geometry.pose import Pose, translate_covariance
from robust_perception.results import Detection, Rival
from robust_perception.sensors.view import View


def rotate_covariance(covariance: FloatArray, rotation: FloatArray) -> FloatArray:
    """Express a pose covariance (6, 6) in other axes."""
    transform = np.zeros((6, 6))
    transform[:3, :3] = transform[3:, 3:] = rotation
    rotated = transform @ covariance @ transform.T
    return (rotated + rotated.T) / 2


def compute_camera_pose_covariance(view: View, point: FloatArray) -> FloatArray:
    """Return the covariance (6, 6) that the camera's pose adds at `point`, in the camera's frame."""
    sigmas = np.repeat([view.pose_sigma_mm / 1000, np.radians(view.pose_sigma_deg)], 3)
    return translate_covariance(np.diag(sigmas**2), point)


def transform_rival(rival: Rival, target_from_source: Pose) -> Rival:
    return replace(rival, pose=target_from_source @ rival.pose)


def transform_detection(detection: Detection, target_from_source: Pose) -> Detection:
    return replace(
        detection,
        pose=target_from_source @ detection.pose,
        covariance=rotate_covariance(detection.covariance, target_from_source.rotation),
        rivals=tuple(transform_rival(rival, target_from_source) for rival in detection.rivals),
        grasps=tuple(grasp.transform(target_from_source) for grasp in detection.grasps),
    )
