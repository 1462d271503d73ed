import numpy as np
import pytest

from robust_perception.geometry.pinhole import Pinhole
from robust_perception.sensors.depth_shading import compute_filled_log_depth, render_depth_shading

PINHOLE = Pinhole(600.0, 59.5, 39.5, 120, 80)


def make_roof_depth():
    """Two planes at 45 degrees that meet in column 60."""
    return np.tile(0.6 + 0.001 * np.abs(np.arange(120) - 60), (80, 1)).astype(np.float32)


def test_faces_of_a_crease_differ_in_level():
    shading = render_depth_shading(make_roof_depth(), PINHOLE)
    assert shading.shape == (80, 120, 1)
    assert shading.dtype == np.uint8
    assert abs(int(shading[40, 30, 0]) - int(shading[40, 90, 0])) > 40


def test_shading_is_independent_of_the_scene_scale():
    depth = make_roof_depth()
    difference = render_depth_shading(depth, PINHOLE).astype(int) - render_depth_shading(3 * depth, PINHOLE)
    assert np.abs(difference).max() <= 1


@pytest.mark.parametrize("invalid_value", [0.0, np.nan, np.inf, -1.0])
def test_holes_take_the_nearest_valid_depth(invalid_value):
    depth = np.full((80, 120), 0.5, np.float32)
    depth[:, 60:] = 0.7
    expected = 600 * np.log(depth / depth[0, 0])
    depth[20:30, 10:20] = depth[50:60, 90:100] = invalid_value
    filled = compute_filled_log_depth(depth, 600.0)
    np.testing.assert_allclose(filled - filled[0, 0], expected, atol=1e-3)


def test_depth_without_valid_pixels_gives_a_uniform_image():
    assert np.ptp(render_depth_shading(np.zeros((80, 120), np.float32), PINHOLE)) == 0
