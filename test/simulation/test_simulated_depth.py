import numpy as np

from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera, demo_part


def get_heights(scene):
    bin_from_camera = scene.camera_from_bin.inverse()
    return np.array([(bin_from_camera @ instance.pose).apply(demo_part().centre)[2] for instance in scene.truth])


def test_depth_of_an_empty_bin_lies_on_its_floor():
    scene = SimulatedBin([demo_part()], demo_camera(), DEMO_DISTANCE, 0, seed=1)
    rows, columns = np.mgrid[200:280, 280:360]
    rays = demo_camera().unproject(np.dstack([columns, rows]))
    points = rays * (scene.measure_depth()[rows, columns] / rays[..., 2])[..., None]
    heights = scene.camera_from_bin.inverse().apply(points)[..., 2]
    assert abs(heights.mean()) < 0.0003
    assert 0.0002 < heights.std() < 0.001


def test_parts_descend_when_their_supports_are_removed():
    scene = SimulatedBin([demo_part()], demo_camera(), DEMO_DISTANCE, 12, seed=1)
    while len(scene.truth) > 2:
        scene.remove(int(np.argmin(get_heights(scene))))
    unsupported_heights = get_heights(scene)
    scene.settle()
    assert np.all(get_heights(scene) < unsupported_heights - 0.005)
    vertices = [each.pose.apply(demo_part().vertices + demo_part().centre) for each in scene.truth]
    assert abs(scene.camera_from_bin.inverse().apply(np.vstack(vertices))[:, 2].min()) < 1e-6
