import json

import cv2
import numpy as np
import pytest

from robust_perception.cli.main import main
from robust_perception.errors import InputError
from robust_perception.explanation import explain_pixel
from robust_perception.recognizer import Recognizer
from robust_perception.results import Result
from robust_perception.sensors.view import View
from robust_perception.settings import Settings
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera


@pytest.fixture(scope="module")
def scene(demo_model):
    """A view of one part, and the pixel of its centre."""
    simulated_bin = SimulatedBin([demo_model.part], demo_camera(), DEMO_DISTANCE, 1, seed=1, finish="matte")
    pixel = demo_camera().project(simulated_bin.truth[0].pose.apply(demo_model.part.centre))
    return View(simulated_bin.photograph(), demo_camera()), pixel


def test_reported_detection_comes_first(demo_model, scene):
    view, pixel = scene
    result = Recognizer([demo_model]).recognize(view.image, view.camera)
    hypothesis = explain_pixel(pixel, view, result, [demo_model], Settings())[0]
    assert (hypothesis.stage, hypothesis.pose) == ("reported", result.detections[0].pose)


def test_part_that_the_result_lacks_is_found_by_the_traced_search(demo_model, scene):
    view, pixel = scene
    hypothesis = explain_pixel(pixel, view, Result(), [demo_model], Settings())[0]
    assert hypothesis.stage == "verification"
    np.testing.assert_allclose(view.camera.project(hypothesis.pose.apply(demo_model.part.centre)), pixel, atol=2)


def test_pixel_without_edges_has_no_hypothesis(demo_model):
    view = View(np.full((480, 640), 100, np.uint8), demo_camera())
    (hypothesis,) = explain_pixel((300, 200), view, Result(), [demo_model], Settings())
    assert (hypothesis.stage, hypothesis.pose) == ("view classification", None)


def test_pixel_outside_the_roi_or_the_image_is_named(demo_model, scene):
    view, pixel = scene
    (hypothesis,) = explain_pixel(pixel, view, Result(), [demo_model], Settings(roi=(0, 0, 50, 50)))
    assert hypothesis.stage == "region of interest"
    with pytest.raises(InputError, match="outside the 640x480 image"):
        explain_pixel((10, 500), view, Result(), [demo_model], Settings())


def test_recognize_command_prints_the_explanation(scene, demo_model_path, demo_camera_path, tmp_path, capsys):
    view, pixel = scene
    cv2.imwrite(str(tmp_path / "image.png"), view.image)
    arguments = [tmp_path / "image.png", "--model", demo_model_path, "--camera", demo_camera_path, "--explain", *pixel]
    assert main(["recognize", *map(str, arguments)]) == 0
    output = json.loads(capsys.readouterr().out)
    assert output["explanation"][0]["position"] == output["detections"][0]["position"]
