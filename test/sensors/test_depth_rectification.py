"""Resampling and noise estimation of depth images, against closed forms."""

import cv2
import numpy as np
import pytest

from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.sensors.depth_image import find_dominant_ratio
from robust_perception.sensors.depth_rectification import rectify_depth
from robust_perception.sensors.rectification import rectify_image

CAMERA = Camera(320, 240, 400.0, 400.0, 158.0, 121.0)
DISTORTED_CAMERA = Camera(320, 240, 400.0, 404.0, 158.0, 121.0, distortion=(-0.2, 0.05, 0.001, 0.0, 0.0))


def rectify(depth, camera=CAMERA, focal=np.inf):
    return rectify_depth(depth, camera, rectify_image(np.zeros((240, 320), np.uint8), camera, focal))


def compute_plane_depth(x, y):
    return 0.5 / (1 + 0.6 * x - 0.3 * y)


@pytest.mark.parametrize("camera", [CAMERA, DISTORTED_CAMERA])
@pytest.mark.parametrize("focal", [np.inf, 200.0, 170.0])
def test_a_plane_is_resampled_exactly(camera, focal):
    pixels = np.indices((240, 320))[::-1].reshape(2, -1).T.astype(float)
    slopes = cv2.undistortPoints(pixels[:, None], camera.matrix, np.array(camera.coefficients or [0.0] * 5))[:, 0]
    rectified = rectify(compute_plane_depth(*slopes.T).reshape(240, 320), camera, focal)
    pinhole = rectified.pinhole
    rows, columns = np.indices(rectified.depths.shape)
    expected = compute_plane_depth((columns - pinhole.cx) / pinhole.focal, (rows - pinhole.cy) / pinhole.focal)
    is_valid = rectified.depths > 0
    assert is_valid.mean() > 0.9
    assert np.quantile(np.abs(rectified.depths - expected)[is_valid], 0.97) < 1e-5


def test_jumps_and_invalid_pixels_are_not_interpolated():
    depth = np.full((240, 320), 0.5, np.float32)
    depth[:, 101:] = 0.52
    depth[51:60], depth[81:90], depth[111:120], depth[141:150] = np.nan, 0, np.inf, -1
    assert np.unique(rectify(depth, DISTORTED_CAMERA, 170.0).depths) == pytest.approx([0, 0.5, 0.52])


@pytest.mark.parametrize(("sigma", "correlation_px"), [(1e-4, 0.1), (2e-3, 0.1), (2e-3, 1.5)])
def test_noise_is_estimated_from_the_data(sigma, correlation_px):
    rng = np.random.default_rng(0)
    noise = cv2.GaussianBlur(rng.normal(size=(240, 320)), (0, 0), correlation_px)
    depth = 0.5 + sigma * noise / noise.std()
    depth[60:120, 80:200] -= 0.03
    depth[rng.random(depth.shape) < 0.02] = 0
    assert 0.5 * rectify(depth).relative_noise == pytest.approx(sigma, rel=0.2)


def test_quantization_counts_as_noise():
    depth = np.round(np.tile(np.linspace(0.5, 0.504, 320), (240, 1)), 3)
    assert 0.5 * rectify(depth).relative_noise == pytest.approx(0.001 / np.sqrt(12), rel=0.05)


def test_a_depth_image_without_valid_pixels_is_accepted():
    rectified = rectify(np.full((240, 320), np.nan))
    assert not rectified.depths.any()
    assert rectified.relative_noise > 0


@pytest.mark.parametrize(
    ("depth", "message"),
    [(np.ones((240, 320), np.uint16), "uint16.*metres"), (np.ones((120, 160)), r"\(120, 160\).*\(240, 320\)")],
)
def test_invalid_depth_is_named(depth, message):
    with pytest.raises(InputError, match=message):
        rectify(depth)


def test_the_dominant_ratio_ignores_holes_and_occluders():
    rng = np.random.default_rng(0)
    ratios = rng.permutation(np.r_[rng.normal(1.2, 0.002, 100), rng.uniform(0.9, 1.15, 50), np.zeros(50)])
    assert find_dominant_ratio(ratios.astype(np.float32), 0.006) == pytest.approx(1.2, abs=0.001)
