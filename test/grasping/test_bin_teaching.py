import cv2
import numpy as np
import pytest

from robust_perception.cli.main import main
from robust_perception.errors import InputError
from robust_perception.geometry.pose import Pose
from robust_perception.grasping.bin import Bin, load_bin
from robust_perception.grasping.bin_teaching import estimate_bin_from_corners, estimate_bin_from_depth
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera, demo_part


def make_scene(part_count):
    return SimulatedBin([demo_part()], demo_camera(), DEMO_DISTANCE, part_count, seed=2)


def get_corners(bin, z):
    half_size = np.array(bin.size) / 2 + bin.flare * z / bin.height
    signs = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    return bin.world_from_bin.apply(np.column_stack([signs * half_size, np.full(4, z)]))


def assert_same_bin(actual, expected, tolerance):
    for fraction in (0, 1):
        offsets = get_corners(actual, fraction * actual.height)[:, None] - get_corners(
            expected, fraction * expected.height
        )
        assert np.linalg.norm(offsets, axis=2).min(axis=0).max() < tolerance


def test_bin_command_measures_an_empty_bin(tmp_path, demo_camera_path):
    scene = make_scene(0)
    cv2.imwrite(str(tmp_path / "depth.png"), np.rint(1000 * scene.measure_depth()).astype(np.uint16))
    arguments = ["bin", "--camera", demo_camera_path, "--depth", tmp_path / "depth.png", "--out", tmp_path / "bin.yaml"]
    assert main([*map(str, arguments), "--camera-pose", "1", "0", "0", "0", "0", "0", "1"]) == 0
    expected = scene.geometry.transform(Pose(np.eye(3), np.array([1.0, 0, 0])))
    assert_same_bin(load_bin(tmp_path / "bin.yaml"), expected, 0.003)
    assert not load_bin(tmp_path / "bin.yaml").is_in_camera_frame
    assert main(list(map(str, arguments))) == 0
    assert load_bin(tmp_path / "bin.yaml").is_in_camera_frame


def test_depth_without_an_empty_bin_is_rejected():
    for depth in (np.full((480, 640), 0.5), np.zeros((480, 640)), make_scene(10).measure_depth()):
        with pytest.raises(InputError, match="no empty rectangular bin"):
            estimate_bin_from_depth(depth, demo_camera())


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [1, 0, 3, 2]])
def test_corners_locate_the_bin_in_either_winding_order(order):
    expected = Bin(make_scene(0).camera_from_bin, (0.2, 0.12), 0.05, 0.01)
    pixels = demo_camera().project(get_corners(expected, expected.height))[order]
    assert_same_bin(estimate_bin_from_corners(pixels, demo_camera(), (0.22, 0.14), 0.05, 0.01), expected, 1e-5)
    with pytest.raises(InputError, match="pixels from those"):
        estimate_bin_from_corners(pixels, demo_camera(), (0.14, 0.22), 0.05)
    with pytest.raises(InputError, match="no convex quadrilateral"):
        estimate_bin_from_corners(pixels[[0, 2, 1, 3]], demo_camera(), (0.22, 0.14), 0.05)


def test_wall_boxes_touch_the_floor_edges_and_the_rim():
    boxes = Bin(Pose.identity(), (0.2, 0.1), 0.04, 0.03).make_boxes()

    def is_solid(point):
        return any(np.all(np.abs(pose.inverse().apply(np.array(point))) < size / 2) for pose, size in boxes)

    for x, y, z in ([0.1075, 0, 0.01], [-0.1225, 0, 0.03], [0, 0.065, 0.02], [0, -0.065, 0.02]):
        assert is_solid([1.01 * x, 1.01 * y, z])
        assert not is_solid([0.99 * x, 0.99 * y, z])
    assert is_solid([0, 0, -0.001])
