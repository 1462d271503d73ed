"""Registration against the closed-form depth of a disc above a tilted plane."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pose import Pose
from robust_perception.sensors.depth_registration import register_depth, register_points

CAMERA = replace(Camera.pinhole(160, 120, 300), distortion=(-0.2, 0.05))
CAMERA_FROM_DEPTH = Pose(Rotation.from_rotvec([0.02, -0.03, 0.3]).as_matrix(), np.array([0.03, 0.0, 0.004]))
PLANE_NORMAL = np.array([0.3, 0.2, 1.0])


def cast_rays(camera, world_from_camera):
    """Return the (h, w, 3) surface points in the frame of `camera`, and the mask of those on the disc."""
    rays = camera.unproject(np.dstack(np.meshgrid(np.arange(camera.width), np.arange(camera.height))))
    directions = rays @ world_from_camera.rotation.T
    origin = world_from_camera.translation
    plane_ranges = (0.6 - origin @ PLANE_NORMAL) / (directions @ PLANE_NORMAL)
    disc_ranges = (0.5 - origin[2]) / directions[..., 2]
    is_disc = np.linalg.norm(origin[:2] + disc_ranges[..., None] * directions[..., :2], axis=-1) < 0.04
    return (rays * np.where(is_disc, disc_ranges, plane_ranges)[..., None]).astype(np.float32), is_disc


@pytest.mark.parametrize("resolution_ratio", [0.3, 1, 2.5])
@pytest.mark.parametrize("input_type", ["image", "unorganised"])
def test_registered_depth_matches_ray_casting(resolution_ratio, input_type):
    size = int(240 * resolution_ratio)
    depth_camera = replace(Camera.pinhole(size, size, 300 * resolution_ratio), distortion=(0.1,))
    points, _ = cast_rays(depth_camera, CAMERA_FROM_DEPTH)
    if input_type == "image":
        depth = register_depth(points[..., 2], depth_camera, CAMERA_FROM_DEPTH, CAMERA)
    else:
        depth = register_points(np.random.default_rng(0).permutation(points.reshape(-1, 3)), CAMERA_FROM_DEPTH, CAMERA)
    expected_points, is_disc = cast_rays(CAMERA, Pose.identity())
    errors = np.abs(depth - expected_points[..., 2])
    disc_interior = cv2.erode(is_disc.astype(np.uint8), np.ones((7, 7))) > 0
    plane_interior = cv2.dilate(is_disc.astype(np.uint8), np.ones((15, 15))) == 0
    assert errors[disc_interior | plane_interior].max() < 3e-4
    assert not ((depth > 0.501) & (depth < 0.55) & ~plane_interior).any()
    assert (depth == 0).any()  # The disc occludes part of the plane from the depth camera.


def test_aligned_cloud_preserves_values_and_holes():
    points, _ = cast_rays(CAMERA, Pose.identity())
    rng = np.random.default_rng(0)
    points *= rng.normal(1, 0.002, (120, 160, 1))
    points[rng.random((120, 160)) < 0.5] = np.nan
    assert register_points(points, Pose.identity(), CAMERA) == pytest.approx(np.nan_to_num(points[..., 2]), abs=1e-5)


def test_organised_cloud_on_another_grid_is_resampled():
    points, _ = cast_rays(CAMERA, Pose.identity())
    depth = register_points(np.roll(points, 7, axis=1), Pose.identity(), CAMERA)
    assert depth == pytest.approx(points[..., 2], abs=1e-5)


def test_downsampling_does_not_bias_noisy_depth():
    noisy_depth = np.random.default_rng(0).normal(0.5, 0.001, (600, 800)).astype(np.float32)
    depth = register_depth(noisy_depth, Camera.pinhole(800, 600, 1200), Pose.identity(), CAMERA)
    assert depth.mean() == pytest.approx(0.5, abs=2e-5)


def test_empty_cloud_gives_no_depth_and_wrong_size_is_rejected():
    for shape in ((1, 0, 3), (4, 5, 3)):
        assert not register_points(np.zeros(shape, np.float32), CAMERA_FROM_DEPTH, CAMERA).any()
    with pytest.raises(InputError, match=r"80x60.*160x120"):
        register_depth(np.ones((60, 80), np.float32), CAMERA, Pose.identity(), CAMERA)
