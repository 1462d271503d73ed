"""A rectified window holds a point where its pinhole says, for any lens and scale."""

from types import SimpleNamespace

import numpy as np
import pytest

from robust_perception.geometry.camera import Camera
from robust_perception.sensors.depth_image import DepthImage
from robust_perception.sensors.rectification import rectify_image
from robust_perception.sensors.view import View
from robust_perception.tracking.window import WindowSource


@pytest.mark.parametrize("max_focal", [np.inf, 310.0])
@pytest.mark.parametrize("distortion", [(), (-0.25, 0.05, 0.001, 0.0, 0.0)])
def test_window_shows_a_blob_at_its_projection(distortion, max_focal):
    camera = Camera(400, 300, 500.0, 500.0, 203.3, 148.6, distortion=distortion)
    point = np.array([0.11, -0.07, 0.5])
    u, v = camera.project(point)
    rows, columns = np.indices((camera.height, camera.width))
    blob = np.exp(-((columns - u) ** 2 + (rows - v) ** 2) / 32)
    view = View(np.rint(250 * blob).astype(np.uint8), camera, 0.5 + 1e-3 * blob)
    rectified = rectify_image(view.image, camera, max_focal)
    frame = SimpleNamespace(camera=camera, refinement_image=rectified, depth=DepthImage(None, None, 1e-3))
    source = WindowSource.from_view(view, frame)

    window = source.extract_window(point[None], 20)
    for weights, pinhole in ((window.gray, window.image.pinhole), (window.depth.depths - 0.5, window.depth.pinhole)):
        centroid = [np.average(indices, weights=weights) for indices in np.indices(weights.shape)[::-1]]
        assert centroid == pytest.approx(pinhole.focal * point[:2] / point[2] + (pinhole.cx, pinhole.cy), abs=0.05)
    assert source.extract_window(np.array([[2.0, 0, 0.5]]), 20) is None
    assert source.extract_window(-point[None], 20) is None
