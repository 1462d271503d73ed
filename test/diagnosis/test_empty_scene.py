"""`nothing_found` needs positive evidence, and an empty bin gets it."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from depth_scenes import CAMERA, add_noise, compute_plane_depth, make_depth_scene, make_frame

from robust_perception.diagnosis.empty_scene import diagnose_no_detection
from robust_perception.io.calibration import load_camera
from robust_perception.settings import Settings

FIXTURES = Path(__file__).parents[1] / "fixtures"
EMPTY_BIN = cv2.imread(str(FIXTURES / "empty_bin.png"), cv2.IMREAD_GRAYSCALE)


def get_codes(model, image, depth=None, camera=CAMERA, roi=None):
    frame = make_frame(model, image, depth, camera, Settings(roi=roi))
    return [reason.code for reason in diagnose_no_detection(frame)]


def make_bin_depth():
    """A tilted floor inside a 60 mm high rim."""
    depth = compute_plane_depth([0.1, -0.15, 1], 0.5)
    depth[20:460, 20:620] -= 0.06
    depth[40:440, 40:600] += 0.06
    return add_noise(depth, 0.001)


@pytest.mark.parametrize("seed", range(4))
def test_an_empty_bin_does_not_flicker_with_noise(demo_model, seed):
    image = np.random.default_rng(seed).normal(EMPTY_BIN, seed).clip(0, 255).astype(np.uint8)
    assert get_codes(demo_model, image) == ["nothing_found"]


def test_10_bit_data_with_a_hot_pixel_is_not_too_dark(demo_model):
    image = 4 * EMPTY_BIN.astype(np.uint16)
    image[100, 100] = 65535
    assert get_codes(demo_model, image) == ["nothing_found"]


@pytest.mark.parametrize(("level", "sigma"), [(0, 0), (20, 8), (64, 2), (240, 30), (4096, 60)])
def test_a_black_16_bit_frame_is_too_dark(demo_model, level, sigma):
    image = np.random.default_rng(0).normal(level, sigma, EMPTY_BIN.shape).clip(0).astype(np.uint16)
    assert get_codes(demo_model, image) == ["fault", "too_dark"]


def test_saturated_and_blurred_images_are_faults(demo_model):
    assert get_codes(demo_model, np.full_like(EMPTY_BIN, 255)) == ["fault", "saturated"]
    assert get_codes(demo_model, cv2.GaussianBlur(EMPTY_BIN, (0, 0), 12)) == ["fault", "blurred"]


@pytest.mark.parametrize("roi", [(700, 100, 200, 200), (-300, -300, 200, 200), (635, 0, 300, 480)])
def test_a_roi_outside_the_image_is_a_fault(demo_model, roi):
    assert get_codes(demo_model, EMPTY_BIN, roi=roi) == ["fault"]


def test_a_lens_model_that_is_invalid_in_most_of_the_image_is_named(demo_model):
    camera = load_camera(FIXTURES / "rational_pole.yaml")
    image = cv2.imread(str(FIXTURES / "rational_pole.png"), cv2.IMREAD_GRAYSCALE)
    assert get_codes(demo_model, image, camera=camera) == ["fault", "lens_model"]


def test_only_content_inside_the_roi_counts(demo_model):
    image = EMPTY_BIN.copy()
    cv2.fillConvexPoly(image, np.array([[420, 200], [500, 230], [480, 310], [400, 270]]), 40)
    assert get_codes(demo_model, image, roi=(360, 160, 180, 200)) == ["unrecognised_content"]
    assert get_codes(demo_model, image, roi=(100, 100, 200, 250)) == ["nothing_found"]


@pytest.mark.parametrize("image", [EMPTY_BIN, None])
@pytest.mark.parametrize("window", [np.s_[200:250, 300:360], np.s_[200:250, 40:90]])
def test_an_object_above_the_floor_is_content(demo_model, image, window):
    depth = make_bin_depth()
    assert get_codes(demo_model, image, depth) == ["nothing_found"]
    depth[window] -= 0.012
    assert get_codes(demo_model, image, depth) == ["unrecognised_content"]


def test_unusable_depth_is_not_an_empty_bin(demo_model):
    assert get_codes(demo_model, None, np.zeros(EMPTY_BIN.shape)) == ["fault", "no_depth"]
    assert get_codes(demo_model, EMPTY_BIN, 1000 * make_bin_depth()) == ["fault", "depth_units"]


def test_unrecognised_parts_are_content(demo_model):
    assert get_codes(demo_model, make_depth_scene(demo_model.part).image) == ["unrecognised_content"]
